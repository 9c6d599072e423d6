"""Sequential regression for many replicates and regimes at once.

With Q_k a stage's regression, V_k its prediction under the regime's arm, V_{K+1} the outcome, and
W_k the inverse probability weight of those who follow the regime through stage k:

    value = mean(V_1) + sum over k of  sum(W_k (V_{k+1} - Q_k)) / sum(W_k)

The first term alone is the g-formula. Q_k is refitted to V_{k+1} for every regime, but its Gram
matrix involves no regime, so each stage costs two matrix products: coefficients to predictions, and
predictions to the previous stage's moments. For a follower Q_k equals V_k, so only V_k is formed,
in tiles of (replicate, regime, patient) that stay in the processor's cache.
"""

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from bayesdtr.regimes.chunks import CACHE_ELEMENTS, chunks
from bayesdtr.regimes.estimators.weighting import AssignmentSurface, following, ratio
from bayesdtr.regimes.nuisance.outcome import OutcomeModels
from bayesdtr.regimes.rules import Codes
from bayesdtr.runtime.arrays import Booleans, Floats

if TYPE_CHECKING:
    from bayesdtr.regimes.study import Study

_AVERAGE = -1  # the "stage" before the first
_TILE_REGIMES = 64


class RegressionSurface(AssignmentSurface):
    """`combined` holds replicate times inverse weights by stage; None gives the g-formula."""

    def __init__(
        self, study: "Study", weights: Floats, models: OutcomeModels, combined: list[Floats] | None
    ) -> None:
        super().__init__(study, weights)
        self.regressions, self.handoffs = models.regressions, models.handoffs
        self.combined = combined
        self.own, self.effects = self.regressions[-1].predictions(study.outcome, weights)

    def _finish(self, values: Floats, follows: Booleans) -> Floats:
        if self.combined is None:  # otherwise a total weight of 0 has said so already
            values[:, ~(follows & self.study.decisions[-1].stays).any(axis=1)] = np.nan
        return values.clip(0, 1) if self.study.binary else values


class OneStageSurface(RegressionSurface):
    """With one stage no regression depends on the regime, and values are plain matrix products."""

    def __init__(
        self, study: "Study", weights: Floats, models: OutcomeModels, combined: list[Floats] | None
    ) -> None:
        super().__init__(study, weights, models, combined)
        regression = self.regressions[0]
        own = np.where(regression.modelled, self.own, study.outcome)
        self._gains = [weights * effect / study.n_patients for effect in self.effects]
        self._first_arm = (weights * own).mean(axis=1, keepdims=True)
        for arm, gain in enumerate(self._gains, start=1):
            self._first_arm -= gain @ (regression.received == arm)[:, None]
        self._residuals = combined[0] * (study.outcome - own) if combined else None

    def of_assignments(self, assigned: Sequence[Codes]) -> Floats:
        (follows,) = following(self.study, assigned)
        values = self._first_arm.repeat(len(follows), axis=1)
        for arm, gain in enumerate(self._gains, start=1):
            values += gain @ (assigned[0] == arm).astype(float).T
        if self.combined:
            followers = follows.astype(float).T
            values += ratio(self._residuals @ followers, self.combined[0] @ followers)
        return self._finish(values, follows)


class ManyStageSurface(RegressionSurface):
    def __init__(
        self, study: "Study", weights: Floats, models: OutcomeModels, combined: list[Floats] | None
    ) -> None:
        super().__init__(study, weights, models, combined)
        earlier = self.regressions[:-1]
        self.inverse_grams = [regression.inverse_grams(weights) for regression in earlier]
        # What outcomes that are handed straight back give to a stage's moments.
        self.outcome_moments = [
            (weights * (study.outcome * (self.handoffs[-1].get(k, False) & r.fitted))) @ r.design
            for k, r in enumerate(earlier)
        ]

    def of_assignments(self, assigned: Sequence[Codes]) -> Floats:
        follows = following(self.study, assigned)
        return self._finish(_BackwardPass(self, assigned, follows).values(), follows[-1])

    def _elements_per_regime(self) -> int:
        columns = sum(len(regression.penalty) for regression in self.regressions)
        return max(self.study.n_patients, len(self.weights) * columns)


class _BackwardPass:
    """The running sums of one block of regimes."""

    def __init__(
        self, surface: ManyStageSurface, assigned: Sequence[Codes], follows: list[Booleans]
    ) -> None:
        self.surface, self.assigned, self.follows = surface, assigned, follows
        self.shape = replicates, regimes = len(surface.weights), len(assigned[0])
        self.moments = [m[:, None].repeat(regimes, axis=1) for m in surface.outcome_moments]
        self.average = np.zeros(self.shape)
        self.residuals = np.zeros((len(assigned), replicates, regimes))

    def values(self) -> Floats:
        surface, study = self.surface, self.surface.study
        for stage in reversed(range(len(self.assigned))):
            self._predict_and_hand_back(stage)
        outcomes = {k: study.outcome * rows for k, rows in surface.handoffs[-1].items()}
        if _AVERAGE in outcomes:
            self.average += (surface.weights @ outcomes[_AVERAGE])[:, None]
        values = self.average / study.n_patients
        for stage, combined in enumerate(surface.combined or ()):
            followers = self.follows[stage].astype(float)
            if stage in outcomes:
                self.residuals[stage] += combined @ (followers * outcomes[stage]).T
            values += ratio(self.residuals[stage], combined @ followers.T)
        return values

    def _predict_and_hand_back(self, stage: int) -> None:
        surface, (replicates, regimes) = self.surface, self.shape
        last = stage == len(self.moments)
        coefficients = None if last else self.moments[stage] @ surface.inverse_grams[stage]
        height = min(regimes, _TILE_REGIMES)
        for block, rows in itertools.product(
            chunks(regimes, 1, height), chunks(surface.study.n_patients, height, CACHE_ELEMENTS)
        ):
            tile = _Tile(self, stage, block, rows)
            for batch in chunks(replicates, height * (rows.stop - rows.start), CACHE_ELEMENTS):
                tile.hand_back(batch, tile.predict(batch, coefficients))


class _Tile:
    """One stage, a few regimes and a run of patients: what all replicates share."""

    def __init__(self, sums: _BackwardPass, stage: int, block: slice, rows: slice) -> None:
        self.sums, self.surface = sums, sums.surface
        self.stage, self.block, self.rows = stage, block, rows
        self.regression = self.surface.regressions[stage]
        self.switches = self.regression.switches(sums.assigned[stage][block, rows], rows)
        self.takers = {k: mask[rows] for k, mask in self.surface.handoffs[stage].items()}
        self.designs = {}
        for k in self.takers.keys() - {_AVERAGE}:
            earlier = self.surface.regressions[k]
            self.designs[k] = (
                earlier.design[rows] * (self.takers[k] & earlier.fitted[rows])[:, None]
            )
        self.followers = {}
        if self.surface.combined:
            self.followers[stage] = -sums.follows[stage][block, rows].astype(float)
            for k in self.designs:
                self.followers[k] = (sums.follows[k][block, rows] & self.takers[k]).astype(float)

    def predict(self, batch: slice, coefficients: Floats | None) -> Floats:
        """V for this stage, shaped (replicate, regime, patient)."""
        regression, rows = self.regression, self.rows
        if coefficients is None:
            own = self.surface.own[batch, None, rows]
            predictions = own.repeat(self.block.stop - self.block.start, axis=1)
            for switch, effect in zip(self.switches, self.surface.effects, strict=True):
                predictions += switch * effect[batch, None, rows]
            return predictions
        chosen = coefficients[batch, self.block]
        predictions = _product(chosen, regression.design[rows].T)
        for switch, shift in zip(self.switches, regression.shifts, strict=True):
            effect = _product(chosen[:, :, regression.varying], shift[rows].T)
            effect *= switch
            predictions += effect
        return predictions

    def hand_back(self, batch: slice, predictions: Floats) -> None:
        sums, block, rows = self.sums, self.block, self.rows
        for k, followers in self.followers.items():
            assert self.surface.combined
            combined = self.surface.combined[k][batch, rows, None]
            sums.residuals[k, batch, block] += ((predictions * followers) @ combined)[:, :, 0]
        weights = self.surface.weights[batch, rows]
        if _AVERAGE in self.takers:
            first = (weights * self.takers[_AVERAGE])[:, :, None]
            sums.average[batch, block] += (predictions @ first)[:, :, 0]
        if self.designs:
            predictions *= weights[:, None]
        for k, design in self.designs.items():
            sums.moments[k][batch, block] += _product(predictions, design)


def _product(stack: Floats, matrix: Floats) -> Floats:
    """`stack @ matrix` as one matrix product rather than one for each replicate."""
    replicates, regimes, size = stack.shape
    return (stack.reshape(replicates * regimes, size) @ matrix).reshape(replicates, regimes, -1)
