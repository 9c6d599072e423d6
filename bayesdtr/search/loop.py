"""The one search loop, on arrays: `ask` for a point, and `tell` its value.

`BaseLoop` alone writes the history, and decides which points may be tried. A subclass plugs in the
surrogate: `Loop` emulates one value at a point, and calibration a vector of them.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from bayesdtr.emulators.emulator import Emulator
from bayesdtr.emulators.fit import EmulatorFit
from bayesdtr.emulators.gp.posterior import Posterior
from bayesdtr.emulators.inference.importance import Particles
from bayesdtr.emulators.inference.refit import RunningFit, refit
from bayesdtr.emulators.inputs import check_size
from bayesdtr.runtime.arrays import Booleans, Box, Floats
from bayesdtr.runtime.errors import require_option
from bayesdtr.runtime.seeds import stream
from bayesdtr.search.acquisition import Acquisition, AcquisitionContext, Score, expected_improvement
from bayesdtr.search.maximize import Candidates, best_of, maximize
from bayesdtr.search.region import Region
from bayesdtr.space.space import SIGNS

_SAME_AS_ASKED = 1e-3  # in the unit cube: callers often round what they were given


@dataclass(frozen=True)
class Strategy:
    """How to search; one strategy can serve many searches."""

    region: Region
    emulator: Emulator
    acquisition: Acquisition
    direction: str

    def __post_init__(self) -> None:
        require_option("direction", self.direction, SIGNS)
        check_size(0, len(self.region.encoding.names))

    @property
    def sign(self) -> float:
        return SIGNS[self.direction]


class BaseLoop(ABC):
    """A search's history. Values have `shape` at each point, and NaN marks a failed evaluation."""

    def __init__(self, region: Region, seed: int, noisy: bool, shape: tuple[int, ...] = ()) -> None:
        self.region, self.encoding, self.seed = region, region.encoding, seed
        self.points = np.empty((0, len(region.space)))
        self.values = np.empty((0, *shape))
        self.succeeded: Booleans = np.empty(0, dtype=bool)
        self.pending = self.points  # asked for, and not yet told
        self.improvements: list[float] = []  # the best expected at each step, in SDs of the values
        self.notices: list[str] = []
        self._rng = stream(seed, "proposals")
        # Only a noisy function on a finite space is worth evaluating twice at a point.
        self.noisy, self._repeats_points = noisy, noisy and region.enumerated

    @abstractmethod
    def _suggest(self, among: Floats | None, watch_plateau: bool) -> tuple[Floats, float] | None:
        """The surrogate's choice, and the improvement that it expects."""

    def ask(self, among: Floats | None = None, *, watch_plateau: bool = False) -> Floats | None:
        """The next point, from `among` if given; None when no point is left to try."""
        informed = self.succeeded.any()
        found = self._suggest(among, watch_plateau) if informed else self._farthest(among)
        if found is None:
            return None
        self.improvements.append(found[1])
        return self.reserve(found[0])

    def reserve(self, point: Floats) -> Floats:
        """Keep later proposals away from a point, such as a design's, until it is told."""
        self.pending = np.concatenate([self.pending, point[None]])
        return point

    def release(self, points: Floats) -> None:
        """Stop waiting for the values at `points`."""
        if points.tobytes() == self.pending.tobytes():  # the usual case, which needs no distances
            self.pending = self.pending[:0]
        for point in points if len(self.pending) else ():
            distances = self.distances(self.pending, point[None])[:, 0]
            if distances.min(initial=np.inf) < _SAME_AS_ASKED:
                self.pending = np.delete(self.pending, distances.argmin(), axis=0)

    def tell(self, points: Floats, values: Floats) -> None:
        """Add values to the history, whether or not their points were asked for."""
        check_size(len(self.values) + len(values), len(self.encoding.names))
        longer = np.concatenate([self.points, points]), np.concatenate([self.values, values])
        succeeded = ~np.isnan(longer[1]).any(axis=tuple(range(1, longer[1].ndim)))
        # In one step, so that Ctrl-C cannot leave them with different lengths.
        self.points, self.values, self.succeeded = longer[0], longer[1], succeeded
        self.release(points)

    def _data(self) -> tuple[Floats, Floats, Box]:
        kept = self.succeeded
        return (
            self.encoding.inputs(self.points.compress(kept, axis=0)),
            self.values[kept],
            self.encoding.box,
        )

    def distances(self, a: Floats, b: Floats) -> Floats:
        span = self.encoding.box.span
        return cdist(self.encoding.inputs(a) / span, self.encoding.inputs(b) / span)

    def _gaps(self, points: Floats) -> Floats:
        taken = np.concatenate([self.points, self.pending])
        return self.distances(points, taken).min(axis=1, initial=np.inf)

    def is_new(self, points: Floats) -> Booleans:
        return self._gaps(points) > self.region.resolution

    def _acceptable(self, points: Floats) -> Booleans:
        return self.region.probably_allows(points) & (self._repeats_points or self.is_new(points))

    def is_safe(self, points: Floats) -> Booleans:
        """Failures say nothing of the surface, so keep to where the nearest point succeeded."""
        return self.succeeded[self.distances(points, self.points).argmin(axis=1)]

    def _acceptable_and_safe(self, points: Floats) -> Booleans:
        return self._acceptable(points) & self.is_safe(points)

    def working_region(self) -> Region:
        """The region, less the surroundings of failures."""
        if self.succeeded.all():
            return self.region
        return Region(self.region.space, lambda x: self.region.allows(x) & self.is_safe(x))

    def _highest(
        self,
        score: Score,
        candidates: Candidates,
        among: Floats | None,
        within: Region | None = None,
        **options: Any,
    ) -> tuple[Floats, float] | None:
        """The best point that may be tried, away from failures if possible, and its score."""
        failures = not self.succeeded.all()
        for acceptable in [self._acceptable_and_safe] * failures + [self._acceptable]:
            if among is not None:
                if len(open_ := among[acceptable(among)]):
                    scores = score(self.encoding.inputs(open_))
                    return open_[scores.argmax()], float(scores.max())
            elif found := maximize(score, within or self.region, candidates, acceptable, **options):
                return found
        return None

    def _farthest(self, among: Floats | None) -> tuple[Floats, float] | None:
        """With no value to learn from, the point farthest from all that were tried."""
        points = self.region.cover(self.region.effort, self._rng) if among is None else among
        if (gaps := self._gaps(points)).max(initial=0) <= self.region.resolution:
            return None
        return points[gaps.argmax()], math.nan


class Loop(BaseLoop):
    """A search on one value at each point, with its current fit."""

    def __init__(self, strategy: Strategy, seed: int) -> None:
        super().__init__(strategy.region, seed, strategy.acquisition.noisy)
        self.strategy = strategy
        self.first_draws: Particles | None = None  # of a similar search, to start from
        self._last_used: RunningFit | None = None

    def tell(self, points: Floats, values: Floats) -> None:
        for name in ("fit", "working_fit"):
            vars(self).pop(name, None)
        super().tell(points, values)

    @cached_property
    def fit(self) -> RunningFit:
        """Starts from the fit behind the last proposal, so that looking never alters the search."""
        emulator = self.strategy.emulator
        return refit(emulator, *self._data(), self._last_used, self.seed, self.first_draws)

    @cached_property
    def working_fit(self) -> RunningFit:
        """The fit behind the next proposal, whose hyperparameters may be a few points old."""
        return (self._last_used and self._last_used.carried(*self._data()[:2])) or self.fit

    @property
    def fitted_values(self) -> Floats:
        """Posterior means at the points that succeeded."""
        return self.fit.posterior.weights @ self.fit.posterior.fitted

    def best_mean(self, posterior: Posterior, region: Region, rng: np.random.Generator) -> Floats:
        """The point of `region` with the best posterior mean, evaluated or not."""
        center, scale = posterior.density.values.mean(), posterior.density.scale

        def merit(using: Posterior) -> Score:
            return lambda inputs: self.strategy.sign * (using.mean(inputs) - center) / scale

        rough = merit(posterior.thinned(16)) if len(posterior.weights) > 16 else None
        found = best_of(
            merit(posterior), region, self.points[self.succeeded], region.allows, rng,
            effort=2, rough_score=rough, tolerance=1e-9,
        )  # fmt: skip
        assert found is not None  # the cover holds allowed points
        return found

    def full_fit(self) -> EmulatorFit:
        """A fit from scratch, with all of the emulator's draws and diagnostics."""
        emulator = self.strategy.emulator
        return EmulatorFit.from_data(emulator, *self._data(), self.encoding.names, self.seed)

    def context(self, candidates: Floats, rng: np.random.Generator) -> AcquisitionContext:
        posterior = self.working_fit.posterior
        if len(self.pending):
            posterior = posterior.fantasize(self.encoding.inputs(self.pending))
        return AcquisitionContext(
            posterior, self.strategy.sign, self.encoding.inputs(candidates), rng
        )

    def _suggest(self, among: Floats | None, watch_plateau: bool) -> tuple[Floats, float] | None:
        fit = self._last_used = self.working_fit
        if fit.notice:
            self.notices.append(fit.notice)
        if (found := self._best(self.strategy.acquisition, among)) is None:
            return None
        point, score = found
        if not self.strategy.acquisition.measures_improvement:
            other = watch_plateau and self._best(expected_improvement(noisy=True), among)
            score = other[1] if other else math.nan
        return point, math.exp(score) / fit.density.scale

    def _best(self, acquisition: Acquisition, among: Floats | None) -> tuple[Floats, float] | None:
        posterior = self.working_fit.posterior
        merits = self.strategy.sign * posterior.weights.dot(posterior.fitted)
        candidates = Candidates.around(
            self.region, self.points.compress(self.succeeded, axis=0), merits, self._rng
        )
        score = acquisition.build(self.context(candidates.points, self._rng))
        return self._highest(score, candidates, among, climbs=not self.region.is_coarse)
