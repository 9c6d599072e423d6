"""Does the interval for `value` cover the true value of the recommended regime?

    uv run python -m tests.studies.value_coverage grid|emulator|defaults [--checkpoint FOLDER]

"grid" runs every mechanism with both estimators; "emulator" confirms on two of them with the
noisier one, and "defaults" on Simulation III with `bd.optimize`'s own choices.
"""

import argparse
from pathlib import Path

import pandas as pd

import bayesdtr as bd
from models.simulations import MECHANISMS

SEED = 2027
SHOWN = {
    "value coverage": "covers",
    "apparent_value coverage": "apparent covers",
    "value bias": "bias",
    "apparent_value bias": "apparent bias",
    "value width / uncorrected": "width ratio",
    "beats every static regime": "beats static",
    "regret": "regret",
    "refused": "refused",
}


def cells(method):
    if method == "grid":
        options = {"search": bd.grid_search, "data_sets": 400}
        return [
            (name, estimator, options | {"grid": regimes, "bootstrap": replicates})
            for estimator, regimes, replicates in [("ipw", 1024, 500), ("dr", 400, 200)]
            for name in MECHANISMS
        ]
    # `value` does not depend on sample paths, so few are drawn.
    options = {"bootstrap": bd.Bootstrap(200, paths=5, report_steps=()), "data_sets": 200}
    if method == "defaults":
        return [("simulation_3", "dr", options | {"data_sets": 50})]
    return [(name, "ipw", options) for name in ("simulation_3", "flat")]


def row(summary):
    gains = summary.filter(like="gain[", axis=0).query("data_sets >= 40")["estimate"]
    measures = summary["estimate"][list(SHOWN)].rename(SHOWN)
    return pd.concat([measures, pd.Series({"least gain coverage": gains.min()})])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("method", choices=["grid", "emulator", "defaults"])
    parser.add_argument("--checkpoint", type=Path)
    parser.add_argument("--cores", type=int)
    parser.add_argument("--estimator", choices=["ipw", "dr"], help="only this one's cells")
    parser.add_argument("--data-sets", type=int)
    given = parser.parse_args()
    rows = {}
    for name, estimator, options in cells(given.method):
        if given.estimator not in (None, estimator):
            continue
        folder = given.checkpoint and given.checkpoint / f"{given.method}-{name}-{estimator}"
        result = bd.simulate_study(
            MECHANISMS[name],
            estimator=estimator,
            random_seed=SEED,
            progressbar=False,
            compute=bd.Compute(cores=given.cores, checkpoint=folder),
            **options | {"data_sets": given.data_sets or options["data_sets"]},
        )
        rows[estimator, name] = row(result.summary())
        print(
            f"\n{name}, {estimator}: {result.dataset['seconds'].mean():.2f} s a data set\n{result}"
        )
    table = pd.DataFrame(rows).T
    print(table.to_string(float_format="{:.3f}".format))
    print("Pooled coverage:", table["covers"].groupby(level=0).mean().round(4).to_dict())
