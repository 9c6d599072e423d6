"""Find the best regime by estimating every regime of a grid."""

from typing import Any

import numpy as np
from joblib import hash as fingerprint

from bayesdtr.regimes.optimum.method import Choices, Finding
from bayesdtr.regimes.surface import Surface
from bayesdtr.runtime.arrays import Floats
from bayesdtr.runtime.errors import InputError

_MOST_REFERENCE_POINTS = 1024
_MOST_CELLS = 5_000_000  # replicates times the larger of regimes and patients, held at once
_LARGEST_BATCH = 100


class Gridded:
    name = "grid"

    def __init__(self, grid: Floats, sign: float, patients: int) -> None:
        self.grid, self.sign, self.steps = grid, sign, [0]
        self.batch = 2 * int(
            np.clip(_MOST_CELLS // max(len(grid), patients) // 2, 1, _LARGEST_BATCH // 2)
        )
        # At random, since every k-th point of a grid can fall on a few of its lines.
        self._referenced = np.sort(
            np.random.default_rng(0).permutation(len(grid))[:_MOST_REFERENCE_POINTS]
        )
        self.reference = grid[self._referenced]

    def describe(self) -> dict[str, Any]:
        return {"grid_points": len(self.grid), "grid_fingerprint": fingerprint(self.grid)}

    def _best(self, surface: Surface, values: Floats) -> tuple[Floats, Floats]:
        """Each replicate's best regime and its height."""
        best = np.nanargmax(self.sign * values, axis=1)
        return self.grid[best], values[np.arange(len(values)), best]

    def _choices(self, surface: Surface, values: Floats) -> Choices:
        if np.isnan(values).all(axis=1).any():
            raise InputError("The estimator gave no value for any regime of the grid. Check it.")
        regime, height = self._best(surface, values)
        reference, trouble = values[:, self._referenced], np.zeros(len(values))
        return Choices(regime, regime[:, None, None], height[:, None, None], reference, trouble)

    def choose(self, surface: Surface, replicates: range) -> Choices:
        return self._choices(surface, surface.values(self.grid))

    def find(self, surface: Surface, progressbar: bool) -> Finding:
        values = surface.values(self.grid)
        choices = self._choices(surface, values)
        search = {
            "points": (("point", "parameter"), self.grid),
            "estimate": ("point", values[0]),
            "best_regime": (("step", "parameter"), choices.regime),
            "best_height": ("step", choices.heights.ravel()),
        }
        return Finding(choices, search)
