"""The dynamic marginal structural model: the value as a formula in the regime's parameters."""

from typing import Any

import numpy as np
import pandas as pd

from bayesdtr.regimes.estimators.base import Surface
from bayesdtr.regimes.optimum.feasibility import ConstraintValues
from bayesdtr.regimes.optimum.methods.base import ObservedSearch, SupportedGrid
from bayesdtr.regimes.optimum.methods.grid import Gridded, open_to_choice
from bayesdtr.regimes.patients.layout import Layout
from bayesdtr.regimes.patients.table import Table
from bayesdtr.regimes.rules.formulas import Formula
from bayesdtr.regimes.study.study import Study
from bayesdtr.runtime.arrays import Floats
from bayesdtr.runtime.chunks import chunks
from bayesdtr.runtime.errors import InputError, suggest
from bayesdtr.search.region import Region
from bayesdtr.space.design import even_grid

_FINE_POINTS = 40_401  # 201 values each of two parameters
_FINE_POINTS_IN_ONE_DIMENSION = 2001


class StructuralModel(Gridded):
    """Regresses the values of a grid of regimes on a formula, and takes the fit's optimum.

    With inverse probability weighting each regime counts by its followers' total weight, which
    makes this the weighted regression over every pair of a patient and a regime that they follow
    (Orellana, Rotnitzky and Robins, 2010). With other estimators all regimes count alike.
    """

    name = "msm"
    on_grid = False

    def __init__(
        self,
        formula: str,
        supported: SupportedGrid,
        region: Region,
        sign: float,
        study: Study,
        feasible: ConstraintValues | None,
    ) -> None:
        super().__init__(supported, sign, study, feasible)
        self.formula, self.supported, grid = formula, region, self.grid
        space = region.space
        if len(space) <= 3:
            fine = even_grid(
                space, _FINE_POINTS if len(space) > 1 else _FINE_POINTS_IN_ONE_DIMENSION
            )
        else:
            fine = region.cover(_FINE_POINTS, np.random.default_rng(0))
        self._fine = np.vstack([grid, fine[region.probably_allows(fine)]])
        everywhere = np.ones(len(self._fine), dtype=bool)
        self._fine_feasible = feasible(self._fine)[0] if feasible else everywhere
        columns = _model_columns(formula, pd.DataFrame(space.labels(self._fine)))
        # An orthonormal basis on the grid: stable whatever the parameters' units.
        columns /= np.maximum(np.abs(columns).max(axis=0), 1e-300)
        _, strengths, directions = np.linalg.svd(columns[: len(grid)], full_matrices=False)
        kept = strengths > 1e-10 * strengths[0]
        if np.abs(columns - columns @ directions[kept].T @ directions[kept]).max() > 1e-6:
            raise InputError(
                f"The grid's {len(grid)} regimes cannot determine every term of {formula!r}. "
                "Give more values of each parameter, or fewer terms."
            )
        self._basis = columns @ (directions[kept].T / strengths[kept])

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"formula": self.formula}

    def _coefficients(self, surface: Surface, values: Floats) -> Floats:
        weights = surface.total_weights(self.grid) * ~np.isnan(values)
        basis = self._basis[: len(self.grid)]
        return np.array(
            [
                np.linalg.lstsq(basis.T * weight @ basis, (weight * np.nan_to_num(row)) @ basis)[0]
                for weight, row in zip(weights, values, strict=True)
            ]
        )

    def _best(
        self, surface: Surface, values: Floats, feasible: ConstraintValues | None
    ) -> tuple[Floats, Floats]:
        coefficients, best = self._coefficients(surface, values), np.empty(len(values), dtype=int)
        allowed = open_to_choice(self._fine, feasible, self._fine_feasible)
        allowed = np.broadcast_to(allowed, (len(values), len(self._fine)))
        for block in chunks(len(values), len(self._fine)):
            merits = self.sign * coefficients[block] @ self._basis.T
            merits[~allowed[block]] = -np.inf
            best[block] = merits.argmax(axis=1)
        return self._fine[best], (coefficients * self._basis[best]).sum(axis=1)

    def find(self, surface: Surface, progressbar: bool) -> ObservedSearch:
        finding = super().find(surface, progressbar)
        [coefficients] = self._coefficients(surface, finding.search["estimate"][1][None])
        finding.search["fitted"] = ("point", self._basis[: len(self.grid)] @ coefficients)
        return finding


def _model_columns(text: str, regimes: pd.DataFrame) -> Floats:
    if not isinstance(text, str):
        raise InputError(f"formula must be text, such as 'x + I(x**2)'; got {text!r}.")
    formula = Formula(text, Layout(), 0)
    for name in formula.names:
        if name not in regimes:
            raise InputError(
                f"The formula names {name!r}, not a parameter. {suggest(name, regimes)}"
            )
    if unused := [name for name in regimes if name not in formula.names]:
        raise InputError(
            f"The formula leaves out {unused}, so it has no single optimum. Add terms."
        )
    return np.hstack(list(formula.blocks([Table(regimes)], np.ones(len(regimes), bool)).values()))
