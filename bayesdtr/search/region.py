"""The part of a space that a search may propose, and points that cover it."""

import functools
from collections.abc import Callable

import numpy as np

from bayesdtr.runtime.arrays import Booleans, Floats
from bayesdtr.space.design import sobol
from bayesdtr.space.encoding import Encoding
from bayesdtr.space.space import Space

_MOST_ENUMERATED = 2048
_SCAN = 2048
_COARSE = 8
# Optima often lie on a bound, so covering points are spread over a wider cube and pulled back in.
_OVERHANG = 0.06


@functools.cache
def _lattice(count: int, dimensions: int) -> Floats:
    return sobol(count, dimensions, np.random.default_rng(0))


def _stretch_of(sequence: Floats, count: int, rng: np.random.Generator) -> Floats:
    """Any stretch of a Sobol sequence is evenly spread."""
    start = rng.integers(len(sequence) - count + 1) if len(sequence) > count else 0
    return sequence[start : start + count]


class Region:
    """A space, less any points that `allowed` rules out.

    Points within `resolution` of each other, in the unit cube, count as the same point.
    """

    def __init__(
        self,
        space: Space,
        allowed: Callable[[Floats], Booleans] | None = None,
        resolution: float = 1e-6,
    ) -> None:
        self.space, self.encoding, self._allowed = space, Encoding(space), allowed
        self.enumerated = space.size <= _MOST_ENUMERATED
        self.resolution = 1e-6 if self.enumerated else resolution
        self.excluded, self.excluded_share = np.empty((0, len(space))), 0.0  # of a scan
        self._pool: Floats | None = None  # allowed points, where not any point will do
        if self.enumerated or allowed:
            scan = space.grid({}) if self.enumerated else self._scan
            kept = self.allows(scan)
            self.excluded, self.excluded_share = scan[~kept], 1 - float(kept.mean())
            if self.enumerated or self.excluded_share:
                self._pool = scan[kept]

    @functools.cached_property
    def _scan(self) -> Floats:
        return self._spread(_SCAN, np.zeros(len(self.space)))

    def allows(self, points: Floats) -> Booleans:
        return self._allowed(points) if self._allowed else np.ones(len(points), dtype=bool)

    def probably_allows(self, points: Floats) -> Booleans:
        """`allows`, at no cost if the scan of the space found nothing to exclude."""
        return self.allows(points) if self.excluded_share else np.ones(len(points), dtype=bool)

    def _spread(self, count: int, shift: Floats) -> Floats:
        unit = _lattice(count, len(self.space)) + shift
        unit -= np.floor(unit)
        return self.space.from_unit((unit * (1 + 2 * _OVERHANG) - _OVERHANG).clip(0, 1))

    def cover(self, count: int, rng: np.random.Generator) -> Floats:
        """About `count` allowed points, spread evenly; all of them, if the space is small."""
        if self._pool is None:
            return self._spread(count, rng.random(len(self.space)))
        return self._pool if self.enumerated else _stretch_of(self._pool, count, rng)

    def scout(self, count: int, rng: np.random.Generator) -> Floats:
        """A `cover` for each step of a search: a few points are taken from the scan, for speed."""
        if self._pool is None and 4 * count <= _SCAN:
            return _stretch_of(self._scan, count, rng)
        return self.cover(count, rng)

    def near(self, centers: Floats, count: int, rng: np.random.Generator) -> Floats:
        """Points at many distances from `centers`; they may not be allowed."""
        if self.enumerated:
            return centers[:0]
        unit = self.space.to_unit(centers).take(np.arange(count), axis=0, mode="wrap")
        distances = 0.3 * 0.01 ** rng.random((count, 1))
        return self.space.from_unit(
            (unit + distances * rng.standard_normal(unit.shape)).clip(0.0, 1.0)
        )

    @property
    def effort(self) -> int:
        """How many covering points it takes to find a score's hills."""
        return min(2048, 128 * len(self.space))

    @property
    def is_coarse(self) -> bool:
        """Whether covering points lie within a few resolutions of any point, so that climbing from
        them finds little that counts as new."""
        return self.effort ** (-1 / len(self.space)) < _COARSE * self.resolution
