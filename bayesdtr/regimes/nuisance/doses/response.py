"""How an outcome regression's design changes when patients get other doses."""

import copy
from abc import ABC, abstractmethod

import numpy as np
from scipy.interpolate import CubicSpline

from bayesdtr.regimes.history.decisions import DoseDecision
from bayesdtr.regimes.nuisance.coding import extended, spline_curves, spline_knots
from bayesdtr.regimes.rules import syntax
from bayesdtr.regimes.rules.formulas import Formula
from bayesdtr.runtime.arrays import Booleans, Floats, Integers
from bayesdtr.runtime.errors import InputError, located

_KNOTS = 8


class DoseResponse(ABC):
    loadings: Floats  # turn the regression's coefficients into those of `_change`

    @abstractmethod
    def _change(self, doses: Floats) -> Floats:
        """Columns under one regime's doses, less those under the doses received."""

    def shift(self, coefficients: Floats, doses: Floats) -> Floats:
        """What each regime adds to the linear predictor, shaped (replicate, regime, patient)."""
        own = coefficients @ self.loadings
        own = np.broadcast_to(own, (len(own), len(doses), own.shape[2]))
        shifts = np.empty((len(doses), len(own), doses.shape[1]))
        for regime, given in enumerate(doses):
            np.matmul(own[:, regime], self._change(given).T, out=shifts[regime])
        return shifts.swapaxes(0, 1)


class DoseSpline:
    """A line and the curves of a natural cubic spline, the smoothest last, at any dose."""

    def __init__(self, decision: DoseDecision) -> None:
        self._decides, doses = decision.decides, decision.doses[decision.decides]
        self._mean, self._sd = doses.mean(), doses.std()
        standard = (doses - self._mean) / self._sd
        columns = np.column_stack([standard, spline_curves(standard, _KNOTS, extend=True)])
        knots = spline_knots(standard, _KNOTS) if columns.shape[1] > 1 else np.array([-1.0, 1.0])
        self._spline = CubicSpline(knots, np.eye(len(knots)), bc_type="natural")
        heights = np.linalg.lstsq(self(decision.doses)[self._decides], columns)[0]
        self._spline = CubicSpline(knots, heights, bc_type="natural")
        self.received = self(decision.doses)

    def __call__(self, doses: Floats) -> Floats:
        """Straight beyond the last knots, and 0 for patients without a decision."""
        return extended(self._spline, (doses - self._mean) / self._sd) * self._decides[:, None]


class SplineResponse(DoseResponse):
    """Each `own` column of the design is a modifier times one of the spline's `shapes`."""

    def __init__(
        self, spline: DoseSpline, modifiers: Floats, shapes: Integers, own: Booleans
    ) -> None:
        self._spline, self._modifiers, self._shapes = spline, modifiers, shapes
        self.loadings = np.eye(len(own))[:, own]

    def _change(self, doses: Floats) -> Floats:
        return (self._spline(doses) - self._spline.received)[:, self._shapes] * self._modifiers


class FormulaResponse(DoseResponse):
    """Evaluates the terms that name the dose afresh for each regime, with the observed knots."""

    def __init__(
        self,
        formula: Formula,
        decision: DoseDecision,
        rows: Booleans,
        transforms: dict[str, Floats],
    ) -> None:
        """`transforms` turn each term's columns, for `rows`, into the regression's design."""
        self._decision, self._rows, dose = decision, rows, decision.plan.treatment
        self._formula = copy.copy(formula)
        self._formula.terms = [
            term for term in formula.terms if any(dose in syntax.names(x.tree) for x in term)
        ]
        named = [transforms[name] for name in self._formula.blocks([decision.table], rows)]
        self.loadings = np.vstack([next(iter(transforms.values()))[:0], *named]).T

    def _change(self, doses: Floats) -> Floats:
        decision, count = self._decision, int(self._rows.sum())
        change = np.zeros((len(doses), self.loadings.shape[1]))
        if not change.size:
            return change
        table, rows = decision.table, decision.decides
        dosed = table.with_value(decision.plan.treatment, doses[rows], rows)
        with located(f"{decision.plan.title}, outcome_model"):
            blocks = self._formula.blocks([table, dosed], self._rows, alike=True)
            columns = np.hstack(list(blocks.values()))
            if columns.shape[1] != change.shape[1]:
                raise InputError(
                    "The formula treats the dose as a category, and the rule gives one that nobody "
                    "received. Use a curve, such as cr(dose, 4)."
                )
        change[self._rows] = columns[count:] - columns[:count]
        return change
