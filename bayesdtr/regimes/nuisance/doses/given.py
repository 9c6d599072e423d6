"""Which doses similar patients got: a Box-Cox location-scale regression with its own residuals."""

import numpy as np
from scipy.special import boxcox

from bayesdtr.regimes.history.decisions import DoseDecision
from bayesdtr.regimes.nuisance.design import dropped_notice, whiten
from bayesdtr.runtime.arrays import Booleans, Floats

# In standard deviations of similar patients' doses.
_FOLLOWS_WITHIN = 0.5
_SEEN_WITHIN = 0.25

_LEAST_SPREAD = 0.2  # of the mean, since a linear model of the spread can reach 0
_CELLS = 4096
_POWERS = 1.0, 0.5, 0.0


class DoseModel:
    """It judges support and enters no estimate, so it is fitted to the observed data alone."""

    def __init__(self, decision: DoseDecision, terms: dict[str, Floats], weights: Floats) -> None:
        self.decision, rows = decision, decision.decides
        design, _, self._dropped = whiten({"1": np.ones((rows.sum(), 1))} | terms)
        doses, weights = decision.doses[rows], weights[rows]
        if not weights.any():  # a subgroup in which nobody has this decision
            weights = np.ones(len(doses))
        roots = np.sqrt(weights)

        def fitted(target: Floats) -> Floats:
            return design @ np.linalg.lstsq(design * roots[:, None], target * roots)[0]

        def misfit(power: float) -> float:
            scaled = boxcox(doses / np.exp(np.average(np.log(doses), weights=weights)), power)
            return float(weights @ (scaled - fitted(scaled)) ** 2)

        self._power = min(_POWERS, key=misfit) if doses.min() > 0 else 1.0
        self._given = self._scaled(decision.doses)
        doses = self._given[rows]
        self.centre, self.spread = np.zeros(len(rows)), np.ones(len(rows))
        self.centre[rows] = fitted(doses)
        sizes = abs(doses - self.centre[rows]) * np.sqrt(np.pi / 2)  # whose mean is a normal's SD
        least = max(_LEAST_SPREAD * np.average(sizes, weights=weights), 1e-9 * np.ptp(doses))
        self.spread[rows] = np.maximum(fitted(sizes), least)

        residuals = ((self._given - self.centre) / self.spread)[rows]
        order = residuals.argsort()
        below = np.r_[0, weights[order].cumsum()] / weights.sum()
        # Searches ask about many regimes, so shares are tabulated.
        self._grid = np.linspace(residuals.min() - 1, residuals.max() + 1, _CELLS)
        self._near, self._seen = (
            below[residuals[order].searchsorted(self._grid + width)]
            - below[residuals[order].searchsorted(self._grid - width)]
            for width in (_FOLLOWS_WITHIN, _SEEN_WITHIN)
        )

    def _scaled(self, doses: Floats) -> Floats:
        return doses if self._power == 1 else boxcox(np.maximum(doses, 1e-300), self._power)

    def _is_within(self, width: float, doses: Floats) -> Booleans:
        return abs(self._scaled(doses) - self._given) <= width * self.spread

    def _share(self, shares: Floats, doses: Floats) -> Floats:
        start, step = self._grid[0], self._grid[1] - self._grid[0]
        cells = ((self._scaled(doses) - self.centre) / self.spread - start) / step + 0.5
        return shares[cells.clip(0, _CELLS - 1).astype(np.intp)]

    def follows(self, doses: Floats) -> Floats:
        """One over the probability of a dose near the regime's, for those who got one; else 0."""
        near = self._is_within(_FOLLOWS_WITHIN, doses)
        chances = np.maximum(self._share(self._near, doses), 1 / len(self.centre))
        return np.where(self.decision.decides, near / chances, 1.0)

    def seen(self, doses: Floats) -> Booleans:
        return self._is_within(_SEEN_WITHIN, doses)

    def unseen(self, doses: Floats, rare: float) -> Booleans:
        """Whether under `rare` of similar patients got about this dose, or it is out of range."""
        low, high = self.decision.limits
        rarely = self._share(self._seen, doses) < rare
        return (rarely | (doses < low) | (doses > high)) & self.decision.decides

    def observed(self) -> Floats:
        """There is no arm to have a probability."""
        return np.empty((0, len(self.centre)))

    def divide(self, target: Floats, weights: Floats) -> None:
        """A follower's probability depends on the regime, so `follows` holds it."""

    def notices(self) -> list[str]:
        return dropped_notice(f"{self.decision.plan.title}: the dose model", self._dropped)
