"""One estimator over several completed tables.

On the observed data a value is the mean over the tables. Replicate i uses table i mod m alone, so
the replicates mix the tables' posteriors at the cost of one table's bootstrap.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from bayesdtr.regimes.estimators.base import Decomposition, Prepared, Replicates, Surface
from bayesdtr.runtime.arrays import Floats


def rubin_excess(by_table: Floats, replicates: int) -> Floats:
    """What to add to each replicate so that the mixture of m tables, whose variance between them is
    (1 - 1/m) B, has the (1 + 1/m) B of Rubin's rules."""
    count = len(by_table)
    excess = (np.sqrt((count + 1) / (count - 1)) - 1) * (by_table - by_table.mean(axis=0))
    return excess[np.arange(replicates) % count]


class Spread[T]:
    """What each table's maker gives for its own part of a block of replicates."""

    def __init__(self, makers: Sequence[Callable[[Replicates], T]], replicates: Replicates) -> None:
        weights, indices, count = replicates.weights, replicates.indices, len(makers)
        self._size, self._share = len(weights), 1 / count if indices is None else 1
        if indices is None:
            self.parts = [(slice(None), make(replicates)) for make in makers]
            return
        self.parts = []
        for first, index in enumerate(indices[:count]):
            rows = slice(first, None, count)
            own = Replicates(weights[rows], indices[rows], replicates.seed)
            self.parts.append((rows, makers[index % count](own)))

    def gather(self, read: Callable[[T], Floats]) -> Floats:
        """`read` gives an array with a row for each of a part's replicates."""
        total = None
        for rows, part in self.parts:
            found = read(part)
            total = np.zeros((self._size, *found.shape[1:])) if total is None else total
            total[rows] += self._share * found
        assert total is not None
        return total


def pooled(parts: Sequence[Prepared]) -> Prepared:
    return parts[0] if len(parts) == 1 else Pooled(parts)


class Pooled(Prepared):
    def __init__(self, parts: Sequence[Prepared]) -> None:
        super().__init__(parts[0].support)
        self.parts = parts
        self.is_posterior, self.jackknifed = parts[0].is_posterior, parts[0].jackknifed
        self.weights_followers = parts[0].weights_followers

    def bounds(self, values: Floats) -> tuple[float, float] | None:
        return self.parts[0].bounds(values)

    def refit(self, replicates: Replicates) -> "PooledSurface":
        return PooledSurface(self, replicates)

    def notices(self) -> list[str]:
        """Those of the first table that has any, which the rest would mostly repeat."""
        return next(filter(None, (part.notices() for part in self.parts)), [])


class PooledSurface(Surface):
    def __init__(self, prepared: Pooled, replicates: Replicates) -> None:
        super().__init__(prepared.support, replicates)
        self._spread = Spread([part.refit for part in prepared.parts], replicates)
        self.tables = [surface for _, surface in self._spread.parts]

    def values(self, regimes: Floats) -> Floats:
        return self._spread.gather(lambda surface: surface.values(regimes))

    def regressions(self) -> Sequence[tuple[slice, Any]]:
        return [(rows, fits) for rows, part in self._spread.parts for _, fits in part.regressions()]

    def decompose(self, regimes: Floats) -> Decomposition:
        parts = [surface.decompose(regimes) for surface in self.tables]
        return Decomposition(*(np.mean(each, axis=0) for each in zip(*parts, strict=True)))

    def risks(self, regimes: Floats) -> Floats:
        return self._spread.gather(lambda surface: surface.risks(regimes))

    def total_weights(self, regimes: Floats) -> Floats:
        return self._spread.gather(lambda surface: surface.total_weights(regimes))

    def static_values(self) -> dict[str, Floats]:
        return self._static_values

    @cached_property
    def _static_values(self) -> dict[str, Floats]:
        found = {surface: surface.static_values() for surface in self.tables}
        columns = self._spread.gather(lambda x: np.column_stack(list(found[x].values())))
        return dict(zip(next(iter(found.values())), columns.T, strict=True))


def by_table(observed: Surface) -> list[Surface]:
    """Each completed table's part of the observed surface; none if nothing was imputed."""
    return observed.tables if isinstance(observed, PooledSurface) else []
