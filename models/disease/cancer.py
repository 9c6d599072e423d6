"""Well, metastatic, dead, in monthly cycles.

The time to death is the sum of two waiting times, so survival is the same when their probabilities
are swapped. The gain from a treatment that delays metastasis is not.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from bayesdtr.calibration import targets
from models.disease.case import Case, series

MONTHS = range(6, 61, 6)
RATIO_MONTH = 12
RELATIVE_RISK = 0.7  # of metastasis, under treatment
MONTHLY_COST = 500.0  # of treatment, while well
PATIENTS = 2000  # in each of the separate cohorts followed to one of the months
TRUTH = {"p_metastasis": 0.10, "p_death": 0.05}


def cancer(p_metastasis: float, p_death: float) -> dict[str, Any]:
    well, metastatic = [1.0], [0.0]
    for _ in range(MONTHS[-1]):
        metastatic.append(metastatic[-1] * (1 - p_death) + well[-1] * p_metastasis)
        well.append(well[-1] * (1 - p_metastasis))
    months_well_if_treated = 1 / (RELATIVE_RISK * p_metastasis)
    return {
        "survival": series([well[month] + metastatic[month] for month in MONTHS]),
        "metastatic_to_well": metastatic[RATIO_MONTH] / well[RATIO_MONTH],
        "life_years_gained": (months_well_if_treated - 1 / p_metastasis) / 12,
        "extra_cost": MONTHLY_COST * months_well_if_treated,
    }


_rng, _true = np.random.default_rng(1), cancer(**TRUTH)
_survival = targets.Binomial(_rng.binomial(PATIENTS, _true["survival"]), n=PATIENTS)
_ratio = targets.Normal(_rng.normal(_true["metastatic_to_well"], 0.2), se=0.2)

CANCER = Case(
    model=cancer,
    parameters={"p_metastasis": (0.03, 0.16), "p_death": (0.03, 0.16)},
    targets={"survival": _survival},
    truth=TRUTH,
)
CANCER_WITH_RATIO = replace(CANCER, targets={"survival": _survival, "metastatic_to_well": _ratio})
