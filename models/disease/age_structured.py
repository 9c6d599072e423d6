"""A cancer's natural history by decade of age: well, lesion, undetected cancer, diagnosed, dead.

Onset, progression and detection have an annual probability in each of seven decades. With lesions'
regression and cancer mortality that makes 23 parameters, which 11 targets cannot identify.
"""

from typing import Any

import numpy as np

from bayesdtr.calibration import targets
from models.disease.case import Case

DECADES = range(20, 90, 10)
SURVEYED = (30, 50, 70)  # decades at whose end lesions were looked for
PERSON_YEARS, SURVEY_SIZE = 400_000, 2000

_BY_DECADE = {
    "onset": [0.002, 0.004, 0.007, 0.011, 0.015, 0.018, 0.020],
    "progression": [0.008, 0.009, 0.011, 0.013, 0.016, 0.019, 0.022],
    "detection": [0.15, 0.17, 0.20, 0.24, 0.27, 0.27, 0.25],
}
TRUTH = {
    f"{kind}_{age}": values[index]
    for index, age in enumerate(DECADES)
    for kind, values in _BY_DECADE.items()
} | {"regression": 0.03, "mortality": 0.08}


def age_structured(**p: float) -> dict[str, Any]:
    well, lesion, undetected, diagnosed = 1.0, 0.0, 0.0, 0.0
    outputs, deaths, all_years = {}, 0.0, 0.0
    for decade in DECADES:
        cases, years = 0.0, 0.0
        for age in range(decade, decade + 10):
            years = years + well + lesion + undetected + diagnosed
            arising = well * p[f"onset_{decade}"] - lesion * p["regression"]
            invading = lesion * p[f"progression_{decade}"]
            found, dying = undetected * p[f"detection_{decade}"], diagnosed * p["mortality"]
            spared = 1 - 0.0005 * np.exp(0.08 * (age - 20))  # by other causes
            well, lesion = spared * (well - arising), spared * (lesion + arising - invading)
            undetected = spared * (undetected + invading - found)
            diagnosed = spared * (diagnosed + found - dying)
            cases, deaths = cases + found, deaths + dying
        outputs[f"incidence_{decade}"], all_years = cases / years, all_years + years
        if decade in SURVEYED:
            outputs[f"lesions_{decade}"] = lesion / (well + lesion + undetected)
    return outputs | {"deaths": deaths / all_years, "life_expectancy": 20 + all_years}


_rng, _true = np.random.default_rng(4), age_structured(**TRUTH)
# The search covers 50% either side of starting values that are themselves up to 30% off.
_starts = {name: value * _rng.uniform(0.7, 1.3) for name, value in TRUTH.items()}

AGE_STRUCTURED = Case(
    model=age_structured,
    parameters={name: (0.5 * start, 1.5 * start) for name, start in _starts.items()},
    targets={
        name: targets.Binomial(_rng.binomial(SURVEY_SIZE, value), n=SURVEY_SIZE)
        if name.startswith("lesions")
        else targets.Poisson(_rng.poisson(PERSON_YEARS * value), exposure=PERSON_YEARS)
        for name, value in _true.items()
        if name != "life_expectancy"
    },
    truth=TRUTH,
)
