"""A named set of parameters. A *point* is a row of coordinates, one per parameter."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesdtr.runtime.arrays import Booleans, Floats
from bayesdtr.runtime.decimals import without_round_off
from bayesdtr.runtime.errors import InputError, located, suggest
from bayesdtr.space.parameters import Choice, Integer, Parameter, ParameterLike, Real, as_parameter
from bayesdtr.space.priors import describe_prior

SIGNS = {"maximize": 1.0, "minimize": -1.0}
MAX_GRID_POINTS = 1_000_000
_FIELDS = ("low", "high", "log", "prior", "options")

type Points = Mapping[str, Any] | Sequence[Mapping[str, Any]] | pd.DataFrame


def _describe(parameter: Parameter) -> dict[str, Any]:
    fields = {k: v.item() if isinstance(v, np.generic) else v for k, v in vars(parameter).items()}
    if (prior := fields.pop("prior", None)) is not None:
        described = describe_prior(prior)
        fields["prior_text" if isinstance(described, str) else "prior"] = described
    return {"kind": type(parameter).__name__, **fields}


def _outside(parameter: Parameter, coordinates: Floats) -> Booleans:
    return (coordinates < parameter.low) | (coordinates > parameter.high)


class Space:
    """The parameters of a search or of a family of regimes, in their given order."""

    def __init__(self, parameters: Mapping[str, ParameterLike]) -> None:
        if not isinstance(parameters, Mapping):
            raise InputError(
                f"parameters must map names to bounds, as in {{'x': (0, 1)}}; got {parameters!r}."
            )
        self.parameters: dict[str, Parameter] = {}
        for name, given in parameters.items():
            if not isinstance(name, str) or not name.strip() or "/" in name:
                raise InputError(f"A parameter's name must be text without '/'; got {name!r}.")
            with located(f"Parameter {name!r}"):
                self.parameters[name] = as_parameter(given)
        self.names = tuple(self.parameters)

    def __len__(self) -> int:
        return len(self.names)

    @property
    def size(self) -> float:
        """How many points there are: infinite if any parameter is real."""
        return math.prod(item.levels or math.inf for item in self.parameters.values())

    def from_unit(self, unit: Floats) -> Floats:
        points = np.empty_like(unit)
        for column, parameter in enumerate(self.parameters.values()):
            points[..., column] = parameter.from_unit(unit[..., column])
        return points

    def to_unit(self, points: Floats) -> Floats:
        unit = np.empty_like(points)
        for column, parameter in enumerate(self.parameters.values()):
            unit[..., column] = parameter.to_unit(points[..., column])
        return unit

    def labels(self, points: Floats) -> dict[str, np.ndarray]:
        """The user's own values of each parameter, for rows of coordinates."""
        return {
            name: parameter.labels(points[..., column])
            for column, (name, parameter) in enumerate(self.parameters.items())
        }

    def as_dict(self, point: Floats) -> dict[str, Any]:
        return {name: labels.item() for name, labels in self.labels(point[None]).items()}

    def points(self, given: Points, *, within_bounds: bool = True, tidy: bool = False) -> Floats:
        """Rows of coordinates from a dict of values or arrays, a list of dicts or a DataFrame.

        `tidy` removes the round-off that `np.linspace` and the like leave.
        """
        if isinstance(given, list | tuple) and all(isinstance(row, Mapping) for row in given):
            return np.vstack(
                [np.empty((0, len(self)))]
                + [self.points(row, within_bounds=within_bounds, tidy=tidy) for row in given]
            )
        columns = self._columns(given, within_bounds, tidy)
        try:
            columns = list(np.broadcast_arrays(*columns))
        except ValueError:
            shapes = {name: column.shape for name, column in zip(self.names, columns, strict=True)}
            raise InputError(f"The parameters' arrays differ in shape: {shapes}.") from None
        return np.stack(columns, axis=-1).reshape(-1, len(self)) if columns else np.empty((1, 0))

    def grid(self, axes: Mapping[str, Any]) -> Floats:
        """Every combination of the values in `axes`; a discrete parameter left out takes all."""
        if isinstance(axes, Mapping):
            axes = {
                name: item.labels(np.arange(item.low, item.high + 1.0))
                for name, item in self.parameters.items()
                if item.levels and item.levels <= MAX_GRID_POINTS
            } | dict(axes)
        columns = [np.unique(column) for column in self._columns(axes, True, tidy=True)]
        size = math.prod(len(column) for column in columns)
        if not 0 < size <= MAX_GRID_POINTS:
            raise InputError(
                f"A grid must have from 1 to {MAX_GRID_POINTS:,} points; this one has {size:,}. "
                "Change the number of values for each parameter."
            )
        if not columns:
            return np.empty((1, 0))
        return np.stack(np.meshgrid(*columns, indexing="ij"), axis=-1).reshape(size, len(self))

    def _columns(self, given: Any, within_bounds: bool, tidy: bool) -> list[Floats]:
        if not isinstance(given, Mapping | pd.DataFrame):
            raise InputError(
                f"Expected values for {list(self.names)}, by name; got {type(given).__name__}."
            )
        for name in given:
            if name not in self.parameters:
                raise InputError(f"{name!r} is not a parameter. {suggest(name, self.names)}")
        columns = []
        for name, parameter in self.parameters.items():
            with located(f"Parameter {name!r}"):
                if name not in given:
                    raise InputError("No value was given.")
                column = parameter.coordinates(given[name])
                if tidy:
                    tidied = without_round_off(column)
                    strays = _outside(parameter, tidied) & ~_outside(parameter, column)
                    column = np.where(strays, column, tidied)
                if within_bounds and (outside := _outside(parameter, column)).any():
                    raise InputError(
                        f"{column[outside][0]} lies outside its bounds "
                        f"({parameter.low}, {parameter.high}). Move it, or widen them."
                    )
            columns.append(column)
        return columns

    def describe(self) -> dict[str, dict[str, Any]]:
        """Plain data, fit for JSON, from which `from_description` rebuilds the space."""
        return {name: _describe(item) for name, item in self.parameters.items()}

    @classmethod
    def from_description(cls, description: Mapping[str, Mapping[str, Any]]) -> "Space":
        kinds = {"Real": Real, "Integer": Integer, "Choice": Choice}
        return cls(
            {
                name: kinds[fields["kind"]](**{k: v for k, v in fields.items() if k in _FIELDS})
                for name, fields in description.items()
            }
        )
