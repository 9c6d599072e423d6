"""Between the regimes that users name and rows of coordinates."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from bayesdtr.runtime.arrays import Floats
from bayesdtr.runtime.errors import InputError
from bayesdtr.search.space import Points, Space

type Regimes = Points | None


def read_regimes(space: Space, regimes: Regimes) -> tuple[Floats, bool]:
    """Coordinates, and whether one regime was named. None stands for all of a finite family."""
    if regimes is None:
        if math.isinf(space.size):
            raise InputError(f"Name the regimes: give values for {list(space.names)}.")
        return space.grid({}), not len(space)
    points = space.points(regimes, within_bounds=False)
    if not len(points):
        raise InputError("No regime was given. Name at least one.")
    return points, isinstance(regimes, Mapping) and not any(map(np.ndim, regimes.values()))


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
