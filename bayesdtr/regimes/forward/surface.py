"""Values and curves from a forward simulation."""

from abc import abstractmethod
from functools import cached_property

import numpy as np

from bayesdtr.regimes.estimators.base import OBSERVED_CARE, Prepared, Replicates, Surface
from bayesdtr.regimes.forward.simulation import Simulation, Worlds
from bayesdtr.regimes.positivity.support import Support
from bayesdtr.regimes.rules.rule import NO_DECISION
from bayesdtr.runtime.arrays import Floats
from bayesdtr.runtime.errors import InputError


class PreparedSimulation(Prepared):
    weights_followers = False

    def __init__(self, support: Support, simulation: Simulation, copies: int) -> None:
        super().__init__(support)
        self.simulation, self.copies = simulation, copies

    @abstractmethod
    def worlds(self, replicates: Replicates) -> list[tuple[Worlds, Floats]]:
        """Parameters with the patients' weights: a row of those for each world, or one row under
        which the worlds are averaged."""

    def refit(self, replicates: Replicates) -> "SimulatedSurface":
        return SimulatedSurface(self, replicates)

    @property
    def natural_course(self) -> np.ndarray:
        return np.full((1, len(self.history.decisions)), NO_DECISION)

    @np.errstate(over="ignore")  # of the odds against an event that cannot happen
    def increments(
        self, worlds: Worlds, weights: Floats, regimes: np.ndarray, *, static: bool = False
    ) -> Floats:
        """What each period adds to the values, shaped (world, regime, period)."""
        sums = np.zeros((worlds.size, len(regimes), self.history.n_stages))
        for step in self.simulation.steps(worlds, regimes, self.copies, static=static):
            if step.increment is not None:
                own = weights if len(weights) == 1 else weights[step.worlds]
                means = weighted_means(step.increment, own[:, None, None])
                sums[step.worlds, step.regimes, step.patients.period] = means
        if not np.isfinite(sums).all():
            raise InputError(
                "The models give no finite outcome for some simulated patients. Check that their "
                "logarithms, roots and ratios hold for every value that can be drawn, that they "
                "read no empty cell, and that the outcome's distribution has a mean."
            )
        return sums


def weighted_means(values: np.ndarray, weights: Floats) -> Floats:
    """Over copies and patients."""
    if values.shape[-1:] != weights.shape[-1:]:
        values = np.broadcast_to(values, (*values.shape[:-1], weights.shape[-1]))
    sums = np.vecdot(values, weights)
    return sums.sum(axis=-1) / (sums.shape[-1] * weights.shape[-1])


class SimulatedSurface(Surface):
    def __init__(self, prepared: PreparedSimulation, replicates: Replicates) -> None:
        super().__init__(prepared.support, replicates)
        self._prepared, self._worlds = prepared, prepared.worlds(replicates)
        self._known: dict[bytes, Floats] = {}

    def _simulated(self, regimes: np.ndarray, *, static: bool = False) -> Floats:
        parts = []
        for worlds, weights in self._worlds:
            each = self._prepared.increments(worlds, weights, regimes, static=static)
            parts.append(each if len(each) == len(weights) else each.mean(axis=0, keepdims=True))
        return np.concatenate(parts)

    def _increments(self, regimes: Floats) -> Floats:
        """Values, curves and the correction for selection ask about the same regimes."""
        keys = [regime.tobytes() for regime in regimes]
        if new := [k for k, key in enumerate(keys) if key not in self._known]:
            found = self._simulated(regimes[new])
            found = found if len(self.history.times) else found[..., -1:]
            self._known |= {keys[k]: found[:, column] for column, k in enumerate(new)}
        none = np.empty((len(self.weights), 0, len(self.history.times) or 1))
        return np.stack([self._known[key] for key in keys], axis=1) if keys else none

    @cached_property
    def _comparators(self) -> Floats:
        statics = self.support.static_codes
        named = statics[:, 0] >= len(self.history.decisions[0].arms)  # these come last
        blocks = statics[~named], *statics[named][:, None], self._prepared.natural_course
        return np.concatenate([self._simulated(codes, static=True) for codes in blocks], axis=1)

    def values(self, regimes: Floats) -> Floats:
        return self._increments(regimes).sum(axis=2)

    def static_values(self) -> dict[str, Floats]:
        names = [*self.support.static_regimes, OBSERVED_CARE]
        return dict(zip(names, self._comparators.sum(axis=2).T, strict=True))

    def observed_care(self) -> Floats:
        return self._comparators[:, -1].sum(axis=1)

    def risks(self, regimes: Floats) -> Floats:
        return np.concatenate([self._increments(regimes), self._comparators], axis=1).cumsum(axis=2)
