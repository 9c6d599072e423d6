"""Restart a search on another hill once it has climbed one.

At a known peak, expected improvement only polishes, since beating the peak elsewhere looks too
unlikely. A restart is a second search that knows only the points away from the peaks found, so it
climbs the most promising hill among those. It needs no budget, so a longer search only adds points.
"""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from bayesdtr.emulators.gp.posterior import Posterior
from bayesdtr.runtime.arrays import Booleans, Floats
from bayesdtr.search.loop import Loop, Strategy
from bayesdtr.search.region import Region
from bayesdtr.space.encoding import Encoding

_CLIMBED = 1e-2  # expected improvement, in SDs of the values
_SAME_HILL = 0.3  # the least correlation with its peak
_POLISHING_STEPS = 10  # on the best hill so far, before leaving it
_LOWER_HILL_STEPS = 2  # enough to see that a hill is no higher


def _is_climbed(loop: Loop, steps: int, scale: float = 1.0) -> bool:
    recent = loop.improvements[-steps:]
    return len(recent) == steps and all(gain < _CLIMBED * min(1.0, scale) for gain in recent)


def _top(loop: Loop) -> tuple[Floats, float]:
    merits = np.nan_to_num(loop.strategy.sign * loop.values, nan=-np.inf)
    return loop.points[merits.argmax()], merits.max()


class RestartingLoop(Loop):
    """A noisy function gets no restarts, since one lucky value would pass for a higher hill."""

    def __init__(self, strategy: Strategy, seed: int) -> None:
        super().__init__(strategy, seed)
        self._restart: Loop | None = None
        self._peaks: list[Floats] = []
        self._to_beat, self._scale = -math.inf, 1.0  # as the restart began

    def release(self, points: Floats) -> None:
        super().release(points)
        if self._restart:
            self._restart.release(points)

    def tell(self, points: Floats, values: Floats) -> None:
        super().tell(points, values)
        if self._restart:
            self._restart.tell(points, values)

    def _suggest(self, among: Floats | None, watch_plateau: bool) -> tuple[Floats, float] | None:
        if among is None and not self.noisy and (point := self._on_another_hill()) is not None:
            return point, math.nan
        return super()._suggest(among, watch_plateau)

    def _on_another_hill(self) -> Floats | None:
        if self._restart is None and _is_climbed(self, _POLISHING_STEPS):
            self._restart = self._start_again()
        if (restart := self._restart) is None:
            return None
        shown = len(restart.notices)
        point = None if self._is_over(restart) else restart.ask()
        self.notices += restart.notices[shown:]
        if point is None or not self.is_new(point[None])[0]:
            self._peaks.append(_top(restart)[0])
            self._restart = None
            return None
        return point

    def _is_over(self, restart: Loop) -> bool:
        if _top(restart)[1] > self._to_beat:  # its emulator suits this hill best, so it polishes
            return _is_climbed(restart, _POLISHING_STEPS)
        tried = len(restart.improvements) > 2 * len(self.region.space)
        scale = self._scale / restart.working_fit.density.scale
        return tried and _is_climbed(restart, _LOWER_HILL_STEPS, scale)

    def _start_again(self) -> Loop | None:
        peak, self._to_beat = _top(self)
        peaks = self.encoding.inputs(np.array([*self._peaks, peak]))
        posterior = self.working_fit.posterior
        region = Region(self.region.space, partial(_is_elsewhere, self.encoding, posterior, peaks))
        known = region.allows(self.points)
        if region.excluded_share == 1 or not self.succeeded[known].any():
            return None
        self._peaks.append(peak)
        self._scale = posterior.density.scale
        restart = Loop(replace(self.strategy, region=region), self.seed ^ len(self.values))
        restart.first_draws = self.working_fit.draws
        restart.tell(self.points[known], self.values[known])
        return restart


def _is_elsewhere(
    encoding: Encoding, posterior: Posterior, peaks: Floats, points: Floats
) -> Booleans:
    """Whether each point is on none of the hills of `peaks`."""
    inputs, correlations = encoding.inputs(points), np.zeros((len(points), len(peaks)))
    for draw, weight in enumerate(posterior.weights):
        variance = posterior.prior_covariance(draw, peaks, peaks).diagonal()
        correlations += weight * posterior.prior_covariance(draw, inputs, peaks) / variance
    return correlations.max(axis=1) < _SAME_HILL
