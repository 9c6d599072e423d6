"""Healthy, sick, sicker, dead, in annual cycles: as a cohort, and person by person.

The treatment, given to the sick, slows their progression.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from bayesdtr.calibration import targets
from models.disease.case import Case, series

YEARS = (10, 20, 30)
P_DEATH, P_SICK, P_RECOVERY = 0.005, 0.15, 0.5
RELATIVE_RISK = 0.6  # of progression, under treatment
ANNUAL_COSTS = np.array([2000.0, 4000.0, 15000.0, 0.0])
TREATMENT_COSTS = np.array([0.0, 12000.0, 0.0, 0.0])
STUDY_SIZE = 1000
PEOPLE = 5000  # in the microsimulation
TRUTH = {"p_sicker": 0.105, "hr_sick": 3.0, "hr_sicker": 10.0}


def _transitions(p_sicker: Any, hr_sick: Any, hr_sicker: Any) -> np.ndarray:
    healthy, sick, sicker = ((1 - P_DEATH) ** ratio for ratio in (1, hr_sick, hr_sicker))
    rows = [
        [healthy * (1 - P_SICK), healthy * P_SICK, 0, 1 - healthy],
        [sick * P_RECOVERY, sick * (1 - P_RECOVERY - p_sicker), sick * p_sicker, 1 - sick],
        [0, 0, sicker, 1 - sicker],
        [0, 0, 0, 1],
    ]
    cells = series([cell for row in rows for cell in row])
    return cells.reshape(*cells.shape[:-1], 4, 4)


def _cohort_trace(transitions: np.ndarray) -> np.ndarray:
    """The share in each state after each year, (..., year, state)."""
    trace = [transitions[..., :1, :]]
    for _ in range(YEARS[-1] - 1):
        trace.append(trace[-1] @ transitions)
    return np.concatenate(trace, axis=-2)


def _individual_trace(transitions: np.ndarray, chances: np.ndarray) -> np.ndarray:
    thresholds = transitions.cumsum(axis=1).T[:3]
    states, trace = np.zeros(chances.shape[1], dtype=int), []
    for chance in chances:
        states = sum(chance > threshold[states] for threshold in thresholds)
        trace.append(np.bincount(states, minlength=4) / len(states))
    return np.array(trace)


def _outputs(trace_of: Callable, p_sicker: Any, *ratios: Any) -> dict[str, Any]:
    usual = trace_of(_transitions(p_sicker, *ratios))
    treated = trace_of(_transitions(RELATIVE_RISK * p_sicker, *ratios))
    _, sick, sicker, dead = np.moveaxis(usual[..., np.array(YEARS) - 1, :], -1, 0)
    costs = treated @ (ANNUAL_COSTS + TREATMENT_COSTS) - usual @ ANNUAL_COSTS
    return {
        "survival": 1 - dead,
        "prevalence": (sick + sicker) / (1 - dead),
        "share_sicker": sicker / (sick + sicker),
        "life_years_gained": (usual - treated)[..., 3].sum(axis=-1),
        "extra_cost": costs.sum(axis=-1),
    }


def sick_sicker(p_sicker: float, hr_sick: float, hr_sicker: float) -> dict[str, Any]:
    return _outputs(_cohort_trace, p_sicker, hr_sick, hr_sicker)


def microsimulation(
    p_sicker: float, hr_sick: float, hr_sicker: float, random_seed: int
) -> dict[str, Any]:
    # The same people, with the same luck, live through both strategies.
    chances = np.random.default_rng(random_seed).random((YEARS[-1], PEOPLE))
    return _outputs(lambda rows: _individual_trace(rows, chances), p_sicker, hr_sick, hr_sicker)


def _simulated_targets() -> dict[str, targets.Normal]:
    rng, true = np.random.default_rng(2), sick_sicker(**TRUTH)
    alive = STUDY_SIZE * true["survival"]
    sizes = {
        "survival": STUDY_SIZE,
        "prevalence": alive,
        "share_sicker": alive * true["prevalence"],
    }
    errors = {name: np.sqrt(true[name] * (1 - true[name]) / n) for name, n in sizes.items()}
    return {name: targets.Normal(rng.normal(true[name], se), se) for name, se in errors.items()}


SICK_SICKER = Case(
    model=sick_sicker,
    parameters={"p_sicker": (0.01, 0.5), "hr_sick": (1, 4.5), "hr_sicker": (5, 15)},
    targets=_simulated_targets(),
    truth=TRUTH,
)
MICROSIMULATION = replace(SICK_SICKER, model=microsimulation, expectation=sick_sicker)
