"""Between users' labels, of regimes and on their functions' output, and plain arrays."""

import math
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesdtr.runtime.arrays import Floats
from bayesdtr.runtime.errors import InputError
from bayesdtr.space.space import Points, Space

type Regimes = Points | None


def read_regimes(space: Space, regimes: Regimes) -> tuple[Floats, bool]:
    """Coordinates, and whether one regime was named. None stands for all of a finite family."""
    if regimes is None:
        if math.isinf(space.size):
            raise InputError(f"Name the regimes: give values for {list(space.names)}.")
        return space.grid({}), not len(space)
    points = space.points(regimes, within_bounds=False, tidy=True)
    if not len(points):
        raise InputError("No regime was given. Name at least one.")
    return points, isinstance(regimes, Mapping) and not any(map(np.ndim, regimes.values()))


def are_named(regimes: Any) -> bool:
    entries = list(regimes.values()) if isinstance(regimes, Mapping) else []
    return bool(entries) and all(isinstance(entry, Mapping) for entry in entries)


def labelled_regimes(space: Space, regimes: Any) -> tuple[list[str], Floats]:
    named = are_named(regimes)
    points, _ = read_regimes(space, list(regimes.values()) if named else regimes)
    labels = list(map(str, regimes)) if named else [regime_name(space, x) for x in points]
    if len(labels) != len(points):
        raise InputError("Each named regime must give one value for each parameter.")
    if len(set(labels)) < len(labels):  # a coordinate must tell repeated regimes apart
        labels = [f"{label} (#{position})" for position, label in enumerate(labels)]
    return labels, points


def regime_coordinates(space: Space, points: Floats) -> dict[str, Any]:
    """Each parameter's values along the dimension `regime`."""
    return {
        name: ("regime", labels.astype(str) if labels.dtype == object else labels)
        for name, labels in space.labels(points).items()
    }


def regime_name(space: Space, point: Floats) -> str:
    values = space.as_dict(point).items()
    named = [f"{k}={v:.10g}" if isinstance(v, float) else f"{k}={v}" for k, v in values]
    return ", ".join(named) or "the regime"


def by_label(output: Any, wanted: Sequence[pd.Index], source: str) -> np.ndarray:
    """What a user's function returned, with each labelled axis in the order of `wanted`."""
    if isinstance(output, xr.DataArray):
        names = [axis.name for axis in wanted]
        output = output.transpose(*names) if set(output.dims) == set(names) else output
        output = output.to_pandas() if output.ndim in (1, 2) else output
    elif isinstance(output, Mapping):
        output = pd.Series(output)
    if isinstance(output, pd.DataFrame) and len(wanted) == output.shape[1] == 1:
        output = output.iloc[:, 0]
    if not isinstance(output, pd.Series | pd.DataFrame) or output.ndim != len(wanted):
        return np.asarray(output)
    values = output.to_numpy()
    for axis, (given, labels) in enumerate(zip(output.axes, wanted, strict=True)):
        if not given.equals(labels):
            values = values.take(_positions(given, labels, source), axis)
    return values


def names_its_rows(output: Any) -> bool:
    """Whether it has labels other than 0, 1, 2 and so on, which a merge or `reset_index` gives."""
    if isinstance(output, xr.DataArray):
        return output.ndim > 0 and names_its_rows(output.to_pandas())
    if not isinstance(output, pd.Series | pd.DataFrame | Mapping):
        return False
    index = pd.Index(list(output)) if isinstance(output, Mapping) else output.index
    return not index.equals(pd.RangeIndex(len(index)))


def _positions(given: pd.Index, wanted: pd.Index, source: str) -> np.ndarray:
    numbered = len(given) == len(wanted) and given.equals(pd.RangeIndex(len(given)))
    positions = given.get_indexer(wanted) if given.is_unique else None
    if positions is None:
        problem = "some repeat"
    elif numbered and not (wanted.is_unique and (positions >= 0).all()):
        return np.arange(len(given))  # these are what pandas calls values without labels
    elif (positions < 0).any():
        problem = f"{wanted[positions < 0].tolist()[0]!r} is not among them"
    elif numbered:
        problem = "they may be mere row numbers"
    else:
        return positions
    raise InputError(
        f"{source} returned values labelled {reprlib.repr(given[:7].tolist())} where "
        f"{reprlib.repr(wanted[:7].tolist())} were expected, and {problem}. Use those labels in "
        "that order, or return a plain array in that order."
    )
