"""Plots. Each follows rcParams, as `az.style.use` sets them, and returns its figure.

All but `rotatable_surface` take `figure=`, a Matplotlib Figure or SubFigure to draw in.
"""

from bayesdtr.plots.budgets import budget_curve
from bayesdtr.plots.calibration import decision_outputs, target_fit
from bayesdtr.plots.history import progress
from bayesdtr.plots.intervals import gains, values
from bayesdtr.plots.optima import optimum, optimum_by_step, pairs
from bayesdtr.plots.perspective import rotatable_surface, surface_3d
from bayesdtr.plots.positivity import balance, overlap, weights
from bayesdtr.plots.simulations import simulation
from bayesdtr.plots.surfaces import estimated_surfaces, noise, surface, uncertainty

__all__ = [
    "balance",
    "budget_curve",
    "decision_outputs",
    "estimated_surfaces",
    "gains",
    "noise",
    "optimum",
    "optimum_by_step",
    "overlap",
    "pairs",
    "progress",
    "rotatable_surface",
    "simulation",
    "surface",
    "surface_3d",
    "target_fit",
    "uncertainty",
    "values",
    "weights",
]
