"""A function over a parameter space, and the lines and planes through it that can be drawn."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from bayesdtr.plots.canvas import Names, chosen
from bayesdtr.runtime.arrays import Booleans, Floats
from bayesdtr.runtime.errors import InputError, require_count
from bayesdtr.space.parameters import Choice, Parameter
from bayesdtr.space.space import Space

_RESOLUTION = {1: 201, 2: 61}


class Evaluated(NamedTuple):
    points: Floats
    values: Floats
    added: Booleans | bool = False  # by the search, after its initial design


@dataclass(frozen=True, kw_only=True)
class Landscape:
    space: Space
    quantity: str = "Value"  # what the heights measure
    name: str = "Value"  # where they come from
    height: Callable[[Floats], Floats] | None = None  # None if only `evaluated` is known
    predict: Callable[[Floats], xr.Dataset] | None = None  # an emulator's
    lattice: Sequence[Floats] | None = None  # each parameter's values, if known only on a grid
    evaluated: Evaluated | None = None
    best: Floats | None = None
    best_name: str = "Recommended"
    valued: bool = True  # False for an SD, which starts at 0 and is not on the values' scale

    def axis(self, column: int, count: int) -> Floats:
        if self.lattice is not None:
            return self.lattice[column]
        parameter = self.space.parameters[self.space.names[column]]
        if parameter.levels and (parameter.levels <= count or isinstance(parameter, Choice)):
            return np.arange(parameter.low, parameter.high + 1.0)
        return np.unique(parameter.from_unit(np.linspace(0, 1, count)))

    def nearest(self, point: Floats) -> Floats:
        if self.lattice is None:
            return point
        pairs = zip(self.lattice, point, strict=True)
        return np.array([values[np.abs(values - x).argmin()] for values, x in pairs])

    def view(self, names: Names, at: Mapping[str, Any] | None, resolution: int | None) -> "View":
        """Undrawn parameters are held at `at`, else at the best, else in the middle."""
        if not isinstance(at, Mapping | None):
            raise InputError(f"at must map parameters to values, as in {{'x': 1}}; got {at!r}.")
        space = self.space
        columns = list(map(space.names.index, chosen(space.names, names)))
        usual = space.from_unit(np.full(len(space), 0.5)) if self.best is None else self.best
        points = space.points(space.as_dict(usual) | dict(at or {}))
        if len(points) != 1:
            raise InputError(f"at takes one value for each parameter; got {at!r}.")
        return View(self, columns, self.nearest(points[0]), resolution)


@dataclass(frozen=True)
class View:
    """The part of a landscape that is drawn."""

    landscape: Landscape
    columns: list[int]
    anchor: Floats
    resolution: int | None = None

    @property
    def parameters(self) -> list[tuple[str, Parameter]]:
        return [list(self.landscape.space.parameters.items())[column] for column in self.columns]

    def _mesh(self, landscape: Landscape, columns: list[int]) -> tuple[list[Floats], Floats]:
        if self.resolution is not None:
            require_count("resolution", self.resolution, 2, 100_000 if len(columns) == 1 else 1000)
        axes = [landscape.axis(x, self.resolution or _RESOLUTION[len(columns)]) for x in columns]
        mesh = np.meshgrid(*axes)
        points = np.tile(landscape.nearest(self.anchor), (mesh[0].size, 1))
        points[:, columns] = np.column_stack([part.ravel() for part in mesh])
        return axes, points

    def plane(self, landscape: Landscape) -> tuple[Floats, Floats, Floats] | None:
        """x, y and the heights by (y, x), unless only scattered points are known."""
        if landscape.height is None:
            return None
        (x, y), points = self._mesh(landscape, self.columns)
        return x, y, landscape.height(points).reshape(len(y), len(x))

    def lines(
        self, landscape: Landscape, function: Callable[[Floats], Floats]
    ) -> list[tuple[Floats, Floats]]:
        """`function` along each parameter, from one call: an emulator is conditioned for each."""
        meshes = [self._mesh(landscape, [column]) for column in self.columns]
        axes = [x for [x], _ in meshes]
        values = function(np.concatenate([points for _, points in meshes]))
        return list(zip(axes, np.split(values, np.cumsum([len(x) for x in axes])), strict=False))

    @property
    def note(self) -> str:
        """Says where the other parameters are held, if any line or plane leaves some out."""
        space, columns = self.landscape.space, self.columns
        if len(space) == len(columns) <= 2 or not self.landscape.height:
            return ""
        values = [
            f"{name}={value:.4g}" if isinstance(value, float) else f"{name}={value}"
            for column, (name, value) in enumerate(space.as_dict(self.anchor).items())
            if len(columns) > 2 or column not in columns
        ]
        return f"Others held at {', '.join(values)}"
