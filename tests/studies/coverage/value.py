"""How often do 95% intervals cover the truth, on the bundled mechanisms?

    uv run python -m tests.studies.coverage.value [--data-sets 400] [--estimator dr] [mechanism ...]

Each data set gets a grid search, and an evaluation of the regime at the centre of the family.
With --emulator N the search is `bd.optimize`, by MAP and with N replicates. With --csv a study
continues from what the file holds.
"""

import argparse
import warnings
from contextlib import suppress
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

import bayesdtr as bd
from models.simulations import MECHANISMS

SEED, PATIENTS = 2027, 500
REPLICATES, GRIDS = {"ipw": 500, "dr": 250}, {"ipw": 400, "dr": 64}
CELL = ["estimator", "mechanism"]


def intervals(name, estimator, index, emulator=0):
    """A row for each quantity of one data set, with its interval and its true value."""
    mechanism = MECHANISMS[name]
    study = mechanism.study(mechanism.simulate(PATIENTS, np.random.default_rng([SEED, index])))
    options = {"estimator": estimator, "random_seed": index, "progressbar": False}
    options |= {"bootstrap": REPLICATES[estimator], "compute": bd.Compute(cores=1)}
    if emulator:
        bootstrap = bd.Bootstrap(emulator, paths=10, report_steps=())
        search = options | {"bootstrap": bootstrap, "emulator": bd.Emulator(inference="map")}
        result = bd.optimize(study, **search)
    else:
        result = bd.grid_search(study, GRIDS[estimator], **options)
    centre = study.space.as_dict(study.space.from_unit(np.full((1, len(study.space)), 0.5))[0])
    table = result.summary()
    table.loc["evaluate"] = bd.evaluate(study, centre, **options).summary().iloc[0]

    value, fixed = (float(mechanism.true_value(**regime)) for regime in (result.regime, centre))
    truths = {"evaluate": fixed, "value": value, "apparent_value": value}
    for arms, other in mechanism.comparator_values.items():
        if isinstance(arms, tuple):
            arms = f"always {arms[0]}" if len(set(arms)) == 1 else " then ".join(map(str, arms))
        truths[f"gain[{arms}]"] = value - other
    table["truth"] = pd.Series(truths | dict(mechanism.optimum or {}))
    table = table[["median", "lower", "upper", "truth"]].dropna().reset_index(names="quantity")
    return table.assign(mechanism=name, estimator=estimator, data_set=index)


def summary(table):
    rounding = 1e-12  # a regime's gain on itself is exactly 0, and its truth 0 to rounding
    covers = table["truth"].between(table["lower"] - rounding, table["upper"] + rounding)
    table = table.assign(covers=100 * covers, bias=table["median"] - table["truth"])
    cells = table.groupby([*CELL, "quantity"])
    width = (table["upper"] - table["lower"]).groupby(cells.ngroup()).median().to_numpy()
    return cells[["covers", "bias"]].mean().assign(median_width=width, data_sets=cells.size())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-sets", type=int, default=400)
    parser.add_argument("--estimator", choices=list(REPLICATES), help="only this one's cells")
    parser.add_argument("--emulator", type=int, default=0)
    parser.add_argument("--csv", type=Path, help="keep every interval in this file")
    parser.add_argument("mechanisms", nargs="*", default=list(MECHANISMS))
    given = parser.parse_args()
    warnings.simplefilter("ignore", bd.BayesDTRWarning)
    tables = [pd.read_csv(given.csv)] if given.csv and given.csv.exists() else []
    done = set(tables[0].set_index([*CELL, "data_set"]).index) if tables else set()
    estimators = [given.estimator] if given.estimator else REPLICATES
    for index, estimator, name in product(range(given.data_sets), estimators, given.mechanisms):
        if (estimator, name, index) in done:
            continue
        with suppress(bd.InputError):  # a refusal shows in the count of data sets
            tables.append(intervals(name, estimator, index, given.emulator))
            if given.csv:
                tables[-1].to_csv(given.csv, mode="a", header=len(tables) == 1, index=False)
    print(summary(pd.concat(tables, ignore_index=True)).to_string(float_format="{:.3f}".format))


if __name__ == "__main__":
    main()
