"""Weighted multinomial logistic regression, by Newton's method over many weights at once.

Coefficients are shaped (replicate, class, column) and logits (replicate, class, patient); both
leave out class 0, whose logit is 0.
"""

import itertools
from collections.abc import Iterator

import numpy as np

from bayesdtr.regimes.nuisance.design import TINY_PENALTY, weighted_grams
from bayesdtr.runtime.arrays import Booleans, Floats, Integers
from bayesdtr.runtime.chunks import CACHE_ELEMENTS, chunks

_MAX_STEPS = 200
_SAFE_REACH = 1.79  # the root of exp(r) = 1 + r + r²; see Bach (2010), Proposition 1
_TOLERANCE = 1e-9  # on the Newton decrement; the step taken after it squares the error
_SEPARATED = 1e-6
_LARGEST_INVERSE = 1e30


def logistic(logits: Floats) -> Floats:
    """SciPy's `expit`, in place and several times faster."""
    with np.errstate(over="ignore"):
        np.exp(np.negative(logits, out=logits), out=logits)
    logits += 1
    return np.reciprocal(logits, out=logits)


class Logistic:
    """A model fitted to the observed data, from which each replicate's fit starts."""

    def __init__(
        self,
        design: Floats,
        classes: Booleans,
        weights: Floats,
        *,
        offered: Booleans | None = None,
        penalty: Floats | float = TINY_PENALTY,
    ) -> None:
        """`classes` and `offered` are shaped (class, patient)."""
        self.design = np.asfortranarray(design)
        self.classes, self.offered = classes, offered
        self.penalty = np.broadcast_to(penalty, (len(classes) - 1, design.shape[1]))
        self._extremes = np.maximum(design.max(axis=0, initial=0), -design.min(axis=0, initial=0))
        self._binary = len(classes) == 2 and offered is None
        self.start = np.zeros(self.penalty.shape)
        self.start = self.fit(weights[None])[0]

    def fit(self, weights: Floats) -> Floats:
        """A step that raises the loss is halved. One that changes no log odds by more than
        `_SAFE_REACH` cannot, which spares most evaluations of the loss."""
        accepted = np.repeat(self.start[None], len(weights), axis=0)
        steps, lowest = np.zeros(accepted.shape), np.full(len(weights), np.inf)
        active = np.arange(len(weights) if self.start.size else 0)
        for taken in range(_MAX_STEPS):
            if not len(active):
                break
            last = steps[active]
            risky = not taken or self._reach(last) * min(last.shape[1], 2) > _SAFE_REACH
            tried = accepted[active] + last
            step, decrement, loss = self._newton_step(
                tried, weights, active, shared=not taken, with_loss=risky
            )
            if risky:
                worse = loss > lowest[active] + _TOLERANCE
                lowest[active] = np.minimum(loss, lowest[active])
                tried[worse], step[worse] = accepted[active[worse]], last[worse] / 2
                decrement[worse] = np.inf
            accepted[active], steps[active] = tried, step
            active = active[decrement > _TOLERANCE]
        return accepted + steps

    def probabilities(self, coefficients: Floats) -> Floats:
        """Shaped (replicate, class, patient), class 0 included."""
        odds = self._odds(coefficients, slice(None))
        odds *= 1 / odds.sum(axis=1, keepdims=True)
        return odds

    def inverse_likelihoods(self, coefficients: Floats) -> Iterator[tuple[slice, slice, Floats]]:
        """Tiles of replicates and patients, with one over the probability of each one's class."""
        for batch, rows in self._tiles(len(coefficients)):
            if not self._binary:
                odds = self._odds(coefficients[batch], rows)
                yield batch, rows, self._inverse(odds, odds.sum(axis=1), rows)
            else:
                yield batch, rows, self._binary_inverse(coefficients[batch], rows)

    def _odds(self, coefficients: Floats, rows: slice) -> Floats:
        """Proportional to the probabilities."""
        with_first = np.concatenate([np.zeros_like(coefficients[:, :1]), coefficients], axis=1)
        logits = np.concatenate(with_first) @ self.design[rows].T
        logits = logits.reshape(len(coefficients), len(self.classes), -1)
        if self.offered is not None:
            np.copyto(logits, -np.inf, where=~self.offered[:, rows])
        if self._reach(coefficients) > np.log(_LARGEST_INVERSE):
            logits -= logits.max(axis=1, keepdims=True)
        return np.exp(logits, out=logits)

    def _inverse(self, odds: Floats, total: Floats, rows: slice) -> Floats:
        own = odds[:, self.classes[:, rows].argmax(axis=0), np.arange(odds.shape[2])]
        return total / np.maximum(own, total / _LARGEST_INVERSE)

    def _reach(self, coefficients: Floats) -> float:
        """A bound on the size of any logit."""
        return (abs(coefficients) @ self._extremes).max(initial=0)

    def _against(self, rows: slice) -> Floats:
        """With two classes, a design signed by class gives the log odds against each one's own."""
        return self.design[rows].T * (2.0 * self.classes[0, rows] - 1)

    def _binary_inverse(self, coefficients: Floats, rows: slice) -> Floats:
        odds, limit = coefficients[:, 0] @ self._against(rows), np.log(_LARGEST_INVERSE)
        if self._reach(coefficients) > limit:
            np.minimum(odds, limit, out=odds)
        np.exp(odds, out=odds)
        odds += 1
        return odds

    def ruled_out(self) -> Booleans:
        """The classes that are open to a patient but have no chance in the observed fit."""
        ruled_out = self.probabilities(self.start[None])[0] < _SEPARATED
        return ruled_out if self.offered is None else ruled_out & self.offered

    def _tiles(self, replicates: int) -> Iterator[tuple[slice, slice]]:
        """Replicates and patients that fit in the cache. A wide design takes more replicates at
        once, as they share the products of its columns."""
        classes, columns = self.penalty.shape
        if classes > max(columns, 1):  # each replicate then has a product of its own
            runs = chunks(len(self.design), classes, CACHE_ELEMENTS)
            batches = chunks(replicates, classes * runs[0].stop, 4 * CACHE_ELEMENTS)
            return itertools.product(batches, runs)
        height = min(replicates, 16 * columns, 512)
        runs = chunks(len(self.design), min(height, 128), CACHE_ELEMENTS)
        return itertools.product(chunks(replicates, 1, height), runs)

    def _newton_step(
        self,
        coefficients: Floats,
        weights: Floats,
        active: Integers,
        *,
        shared: bool,
        with_loss: bool,
    ) -> tuple[Floats, Floats, Floats]:
        """The step, its decrement and the loss before it, for the `active` rows of `weights`. With
        `shared`, all have the same coefficients."""
        replicates, classes, columns = coefficients.shape
        score = -self.penalty * coefficients
        loss = -(score * coefficients).sum(axis=(1, 2)) / 2
        information = np.zeros((replicates, classes, columns, classes, columns))
        for batch, rows in self._tiles(replicates):
            tile = weights[batch if replicates == len(weights) else active[batch], rows]
            at = coefficients[:1] if shared else coefficients[batch]
            if not self._binary:
                total = (odds := self._odds(at, rows)).sum(axis=1)
                if with_loss:
                    loss[batch] += np.vecdot(tile, np.log(self._inverse(odds, total, rows)))
                self._add_multinomial(score[batch], information[batch], odds, total, tile, rows)
            else:
                inverse = self._binary_inverse(at, rows)
                if with_loss:
                    loss[batch] += np.vecdot(tile, np.log(inverse))
                self._add_binary(score[batch], information[batch], inverse, tile, rows)
        matrices = information.reshape(replicates, self.penalty.size, -1)
        matrices += np.diag(self.penalty.ravel())
        step = np.linalg.solve(matrices, score.reshape(replicates, -1, 1)).reshape(score.shape)
        return step, (step * score).sum(axis=(1, 2)), loss

    def _add_binary(
        self, score: Floats, information: Floats, inverse: Floats, weights: Floats, rows: slice
    ) -> None:
        own = np.divide(1, inverse, out=inverse)
        terms = np.subtract(1, own)
        terms = np.multiply(terms, weights, out=terms if len(own) == len(weights) else None)
        score[:, 0] -= terms @ self._against(rows).T
        terms *= own
        information[:, 0, :, 0] += weighted_grams(self.design[rows], terms)

    def _add_multinomial(
        self,
        score: Floats,
        information: Floats,
        odds: Floats,
        total: Floats,
        weights: Floats,
        rows: slice,
    ) -> None:
        (_, classes, columns), design = score.shape, self.design[rows]
        if classes > columns:  # one product for each replicate then beats one for each pair
            weighted = (weights[:, None] * design.T).mT
            score += self.classes[1:, rows] @ weighted - odds[:, 1:] @ (weighted / total[..., None])
            roots = (np.sqrt(weights) / total)[:, None] * design.T
            factors = (np.einsum("jn,cn->jcn", *x) for x in zip(itertools.cycle(odds), roots))
            flat = (factor.reshape(-1, len(design)) for factor in factors)
            pairs = np.reshape([x @ x.T for x in flat], (-1, *(classes + 1, columns) * 2))
            # The probabilities sum to 1, so p_j (1 - p_j) is the sum of p_j p_k over the other k.
            np.einsum("bjcjd->bjcd", pairs)[:] = 0
            np.einsum("bjcjd->bjcd", information)[:] += pairs[:, 1:].sum(axis=3)
            information -= pairs[:, 1:, :, 1:]
            return
        chances = np.multiply(odds[:, 1:], 1 / total[:, None], out=odds[:, 1:])
        for j in range(classes):
            expected = weights * chances[:, j]
            score[:, j] += (weights * self.classes[j + 1, rows] - expected) @ design
            information[:, j, :, j] += weighted_grams(design, expected * (1 - chances[:, j]))
            for k in range(j):
                information[:, j, :, k] -= weighted_grams(design, expected * chances[:, k])
                information[:, k, :, j] = information[:, j, :, k]
