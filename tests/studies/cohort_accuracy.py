"""On the cohort of 36 months: how far off are values, and does a search's `value` cover?

python -m tests.studies.cohort_accuracy errors [--cohorts 6] [--patients 30000]
python -m tests.studies.cohort_accuracy coverage [--cohorts 300] [--replicates 80]
"""

import argparse
import warnings

import numpy as np
import pandas as pd

import bayesdtr as bd
from models.simulations import when_to_start

GRACES = {"none": bd.Grace(0), "natural": bd.Grace(3), "uniform": bd.Grace(3, "uniform")}
GRID = {"threshold": np.arange(16, 23)}
RIGHT_HAZARD = {"outcome_model": "max(20 - x, 0) + a + age"}
FORWARD = bd.ForwardGFormula({"x": "lag(x) * lag(a)"}, competing="age")
# Models that differ from the mechanism's own study, and the estimators that are tried with them.
ANALYSES = [
    ({}, {"ipw": "ipw", "dr": "dr", "gformula": "gformula"}),
    (RIGHT_HAZARD, {"forward": FORWARD}),
    (
        {"propensity": "1", "censoring": "1"},
        {"dr, wrong weights": "dr", "ipw, wrong weights": "ipw"},
    ),
    ({"outcome_model": "1"}, {"dr, wrong hazard": "dr", "gformula, wrong hazard": "gformula"}),
]


def errors(cohorts=6, patients=30_000):
    rows = []
    for seed in range(cohorts):
        data = when_to_start.simulate(patients, np.random.default_rng([2028, seed]))
        for name, grace in GRACES.items():
            thresholds = [16, 18, 20, 22] + [-99, 99] * (name == "none")  # never and always
            truth = when_to_start.true_value(thresholds, grace)
            for models, estimators in ANALYSES:
                study = when_to_start.study(data, grace, **models)
                for label, estimator in estimators.items():
                    values = study.estimate({"threshold": thresholds}, estimator).values
                    rows += [
                        (name, x, label, e) for x, e in zip(thresholds, values - truth, strict=True)
                    ]
        table = pd.DataFrame(rows, columns=["grace", "threshold", "estimator", "error"])
        cells = table.groupby(["grace", "threshold", "estimator"], sort=False)["error"]
        for title, figures in {"Mean error": cells.mean(), "Its SE": cells.sem()}.items():
            print(
                f"\n{title} after {seed + 1} cohorts\n{figures.unstack().round(4).to_string()}",
                flush=True,
            )


def search(study, estimator, seed, replicates=0):
    return bd.grid_search(
        study, GRID, estimator=estimator, bootstrap=replicates, random_seed=seed, progressbar=False
    )


def interval(result, truth):
    """Interpolated quantiles of B draws hold only (B - 1) / (B + 1) of their level. Ranks out of
    B + 1 hold all of it, and so show what the limits of many replicates would do."""
    median, lower, upper = result.summary().loc["value", ["median", "lower", "upper"]]
    ranked = np.quantile(result.idata["posterior"]["value"], [0.025, 0.975], method="weibull")
    return {
        "covers": lower <= truth <= upper,
        "by ranks": ranked[0] <= truth <= ranked[1],
        "bias": median - truth,
        "width": upper - lower,
    }


def coverage(cohorts=300, patients=3000, replicates=80):
    mechanisms = {name: when_to_start.mechanism(GRACES[name]) for name in ("none", "natural")}
    rows = []
    for seed in range(cohorts):
        data = when_to_start.simulate(patients, np.random.default_rng([2027, seed]))
        for name, mechanism in mechanisms.items():
            study, row = mechanism.study(data), {"grace": name}
            for estimator in ("ipw", "gformula", "dr"):
                result = search(study, estimator, seed, replicates * (estimator == "dr"))
                truth = float(mechanism.true_value(**result.regime))
                row[f"regret {estimator}"] = truth - mechanism.optimal_value
            rows.append(row | interval(result, truth))
        means = pd.DataFrame(rows).groupby("grace").mean()
        print(f"\nAfter {seed + 1} cohorts\n{means.round(4).to_string()}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, argument_default=argparse.SUPPRESS)
    parser.add_argument("question", choices=["errors", "coverage"])
    for option in ("--cohorts", "--patients", "--replicates"):
        parser.add_argument(option, type=int)
    given = vars(parser.parse_args())
    warnings.simplefilter("ignore", bd.BayesDTRWarning)
    {"errors": errors, "coverage": coverage}[given.pop("question")](**given)
