"""Take the noise of later covariates out of an earlier stage's scores.

Much of an outcome is decided by what is measured after a decision. Adjusting for that would hide
any effect that passes through it. But if the treatment moves a later covariate alike in everyone,
its score has a constant mean, and so is a control variate for how the effect *varies*. The mean
effect is left as it was.
"""

import math
from collections.abc import Iterator

import numpy as np

from bayesdtr.regimes.history.decisions import Decision
from bayesdtr.regimes.learning.effects import EffectModel
from bayesdtr.regimes.learning.stepwise import Sample
from bayesdtr.regimes.nuisance.coding import code
from bayesdtr.regimes.nuisance.models import Nuisance
from bayesdtr.runtime.arrays import Floats

_MOST_CONTROLS = 10


class LaterNoise:
    """The controls are chosen once, on the observed data. Arrays cover those who have a decision,
    whose residuals become scores when multiplied by `contrasts` and `inverse` probabilities."""

    def __init__(
        self,
        nuisance: Nuisance,
        stage: int,
        contrasts: Floats,
        inverse: Floats,
        effects: EffectModel,
    ) -> None:
        history, rows = nuisance.history, nuisance.history.decisions[stage].decides
        sample, controls = Sample.of(history, rows, history.sampling_weights), []
        for surprise in _surprises(nuisance, stage):
            scores = contrasts * inverse * surprise[rows]
            if not effects.fit(scores, 0 * scores, 1, 1.0, sample).columns:
                controls.append(surprise[rows])
        self._controls = np.array(controls)
        self._contrasts, self._precision = contrasts, effects.precision

    def __call__(self, residuals: Floats, inverse: Floats, sample: Sample) -> Floats | float:
        """The part of the scores' `residuals` that the controls explain, with a mean of 0."""
        weights = sample.weights * self._precision
        if not (len(self._controls) and weights.any()):
            return 0.0
        scores = self._controls[:, None] * self._contrasts * inverse
        weighted = np.reshape(scores * weights, (len(scores), -1))
        gram = weighted @ scores.reshape(len(scores), -1).T
        noise = np.tensordot(np.linalg.lstsq(gram, weighted @ residuals.ravel())[0], scores, 1)
        return noise - (noise @ weights / weights.sum())[:, None]


def _surprises(nuisance: Nuisance, stage: int) -> Iterator[Floats]:
    """What the history and the arm leave unexplained of each later covariate that predicts the
    outcome, by the Bayesian information criterion."""
    decisions = nuisance.history.decisions
    past, later = decisions[: stage + 1], decisions[stage + 1 :]
    if not (columns := [x for each in later for x in _lines(each)]):
        return
    rows = past[-1].decides & past[-1].stays
    arms = [each.received == arm for each in past for arm in range(len(each.arms))]
    known = np.array([*arms, *(x for each in past for x in _lines(each))], float).T[rows]
    left = np.array([*columns, nuisance.outcome * decisions[-1].stays]) * rows
    left[:, rows] -= (known @ np.linalg.lstsq(known, left[:, rows].T)[0]).T
    surprises, outcome = left[:-1], left[-1]
    squares, freedom = (surprises**2).sum(axis=1), rows.sum() - known.shape[1]
    explained = (surprises @ outcome) ** 2 / np.where(squares > 1e-8, squares, np.inf)
    for k in np.argsort(-explained)[:_MOST_CONTROLS]:
        if freedom * explained[k] > math.log(len(rows)) * (outcome @ outcome):
            yield surprises[k]


def _lines(decision: Decision) -> Iterator[Floats]:
    for name in decision.covariates:
        if (known := decision.decides & ~decision.table.empty(name)).any():
            yield from code(decision.table, name, known, knots=2).linear.T
