"""Weighted multinomial logistic regression, by Newton's method over many weights at once.

Coefficients are shaped (replicate, class, column) and logits (replicate, class, patient); both
leave out class 0, whose logit is 0.
"""

import itertools

import numpy as np

from bayesdtr.regimes.chunks import CACHE_ELEMENTS, chunks
from bayesdtr.regimes.nuisance.design import TINY_PENALTY, weighted_grams
from bayesdtr.runtime.arrays import Booleans, Floats

_MAX_STEPS = 200
_MAX_HALVINGS = 40
_TOLERANCE = 1e-9  # on the Newton decrement; the step taken after it squares the error
_SEPARATED = 1e-6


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
        self.classes = classes.astype(float)
        self.offered = offered
        self.penalty = np.broadcast_to(penalty, (len(classes) - 1, design.shape[1]))
        self.start = np.zeros(self.penalty.shape)
        self.start = self.fit(weights[None])[0]

    def fit(self, weights: Floats) -> Floats:
        coefficients = np.repeat(self.start[None], len(weights), axis=0)
        active = np.arange(len(weights) if self.start.size else 0)
        for _ in range(_MAX_STEPS):
            if not len(active):
                break
            rows = weights if len(active) == len(weights) else weights[active]
            step, decrement = self._newton_step(coefficients[active], rows)
            coefficients[active] += self._damped(coefficients[active], step, rows, decrement)
            active = active[decrement > _TOLERANCE]
        return coefficients

    def probabilities(self, coefficients: Floats, rows: slice = slice(None)) -> Floats:
        """Shaped (replicate, class, patient), class 0 included."""
        logits = self._logits(coefficients, rows)
        odds = np.empty((len(logits), len(self.classes), logits.shape[2]))
        if len(self.classes) == 2 and self.offered is None:
            np.exp(np.minimum(logits, 500, out=logits), out=odds[:, 1:])
            np.reciprocal(odds[:, 1] + 1, out=odds[:, 0])
            odds[:, 1] *= odds[:, 0]
            return odds
        odds[:, 0], odds[:, 1:] = 0, logits
        if self.offered is not None:
            odds[:, ~self.offered[:, rows]] = -np.inf
        odds = np.exp(odds - odds.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)

    def likelihoods(self, coefficients: Floats) -> Floats:
        """The probability of each patient's own class, shaped (replicate, patient)."""
        own = np.empty((len(coefficients), len(self.design)))
        for rows in self._tiles(len(coefficients)):
            chances = self.probabilities(coefficients, rows)
            own[:, rows] = np.einsum("bcn,cn->bn", chances, self.classes[:, rows])
        return np.maximum(own, 1e-30, out=own)

    def separated(self) -> int:
        """For how many patients the observed fit rules out a class that is open to them."""
        ruled_out = self.probabilities(self.start[None])[0] < _SEPARATED
        return int((ruled_out if self.offered is None else ruled_out & self.offered).any(0).sum())

    def _tiles(self, replicates: int) -> list[slice]:
        return chunks(len(self.design), min(replicates, 256), 2 * CACHE_ELEMENTS)

    def _logits(self, coefficients: Floats, rows: slice) -> Floats:
        replicates, classes, columns = coefficients.shape
        logits = coefficients.reshape(replicates * classes, columns) @ self.design[rows].T
        return logits.reshape(replicates, classes, logits.shape[1])

    def _newton_step(self, coefficients: Floats, weights: Floats) -> tuple[Floats, Floats]:
        replicates, classes, columns = coefficients.shape
        score = -self.penalty * coefficients
        information = np.zeros((replicates, classes, columns, classes, columns))
        for rows in self._tiles(replicates):
            design, chances = self.design[rows], self.probabilities(coefficients, rows)[:, 1:]
            for j in range(classes):
                score[:, j] += (
                    weights[:, rows] * (self.classes[j + 1, rows] - chances[:, j])
                ) @ design
            for j, k in itertools.combinations_with_replacement(range(classes), 2):
                curvature = weights[:, rows] * chances[:, j] * ((j == k) - chances[:, k])
                information[:, j, :, k] += weighted_grams(design, curvature)
                information[:, k, :, j] = information[:, j, :, k]
        matrices = information.reshape(replicates, self.penalty.size, -1)
        matrices += np.diag(self.penalty.ravel())
        step = np.linalg.solve(matrices, score.reshape(replicates, -1, 1)).reshape(score.shape)
        return step, (step * score).sum(axis=(1, 2))

    def _damped(self, start: Floats, step: Floats, weights: Floats, decrement: Floats) -> Floats:
        """Halve steps until they lower the loss. A Newton step that changes no log odds by more
        than 1 always does, which spares nearly every evaluation of the loss."""
        reach = np.zeros(len(step))
        for rows in self._tiles(len(step)):
            reach = np.maximum(reach, abs(self._logits(step, rows)).max(axis=(1, 2)))
        risky = np.flatnonzero((reach * min(step.shape[1], 2) > 1) & (decrement > _TOLERANCE))
        if not len(risky):
            return step
        before = self._loss(start[risky], weights[risky])
        for _ in range(_MAX_HALVINGS):
            worse = self._loss(start[risky] + step[risky], weights[risky]) > before
            risky, before = risky[worse], before[worse]
            if not len(risky):
                break
            step[risky] /= 2
        return step

    def _loss(self, coefficients: Floats, weights: Floats) -> Floats:
        fit = np.einsum("bn,bn->b", weights, np.log(self.likelihoods(coefficients)))
        return (self.penalty * coefficients**2).sum(axis=(1, 2)) / 2 - fit
