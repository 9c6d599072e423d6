"""CPU seconds of each kind of analysis from one spec, by the command and in Python, on one core.

    uv run python -m tests.benchmarks.features [FEATURE ...]

Each has 100 replicates. The command reads a CSV file, and writes the result and the report.
"""

import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

import bayesdtr as bd
from bayesdtr.spec.reading import read_analysis

GRID = 'method = "grid"\ngrid = 25\nparameters.cut = [-1, 1]'
OUTCOME = 'outcome = "y"'
STAGE = 'treatment = "a"\nrule = "x > cut"\npropensity = "x + z"'
COHORT = 'id = "patient"\ntime = "month"\noutcome = { event = "died", periods = 12 }'
START = 'treatment = "treated"\nrule = "marker < cut"\npropensity = "marker"\ncensoring = "marker"'
THRESHOLDS = 'method = "grid"\ngrid = 5\nparameters.cut = [18, 22]\nrepeated.absorbing = 1'
# The spec's own keys, its study and its stage.
FEATURES = {
    "grid": (GRID, OUTCOME, STAGE),
    "imputation": (GRID, OUTCOME + "\nmissing.imputations = 20", STAGE.replace("+ z", "+ gappy")),
    "survival": (GRID, 'outcome = { time = "t", event = "seen", horizon = 1 }', STAGE),
    "sensitivity": (
        'method = "sensitivity"\nregime.cut = 0\nparameters.cut = [-1, 1]',
        OUTCOME,
        STAGE,
    ),
    "tree": ('method = "learn"', OUTCOME, STAGE.replace('"x > cut"', '{ tree = ["x", "z"] }')),
    "dose": (
        GRID + '\nestimator = "gformula"',
        OUTCOME,
        'treatment = "dose"\nrule = "cut * x"\npropensity = { dose = "x + z" }',
    ),
    "cohort": (THRESHOLDS, COHORT.replace(" }", ', competing = "transplant" }'), START),
}


def patients(feature, count):
    if feature == "cohort":
        return bd.datasets.when_to_start(count).query("month < 12")
    x, z, noise, dose = (rng := np.random.default_rng(count)).normal(size=(4, count))
    a = 1 * (rng.random(count) < expit(x / 2 + z / 2))
    t, lost = rng.exponential(np.exp(a * x / 2)), rng.exponential(3, count)
    columns = {"x": x, "z": z, "a": a, "dose": dose, "y": z + a * x - (dose - x) ** 2 / 9 + noise}
    gappy = np.where(rng.random(count) < 0.2, np.nan, z)
    return pd.DataFrame(columns).assign(gappy=gappy, t=np.minimum(t, lost), seen=1 * (t < lost))


def seconds(feature, count, folder):
    top, study, stage = FEATURES[feature]
    patients(feature, count).to_csv(folder / "data.csv", index=False)
    parts = ['data = "data.csv"', "bootstrap = 100", top, "[study]", study, "[[stages]]", stage]
    (spec := folder / "spec.toml").write_text("\n".join(parts))
    for _ in range(2):  # the first call loads compiled code
        job, started = read_analysis(spec).job, time.process_time()
        job.run(random_seed=1, progressbar=False, compute=bd.Compute(cores=1))
        in_python = time.process_time() - started
    before, words = os.times(), ["run", str(spec), "--cores", "1", "--seed", "1"]
    command = [sys.executable, "-m", "bayesdtr", *words, "--out", str(folder / "out")]
    subprocess.run(command, check=True, capture_output=True)
    return in_python, sum(os.times()[2:4]) - sum(before[2:4])


if __name__ == "__main__":
    warnings.simplefilter("ignore", bd.BayesDTRWarning)
    for name in sys.argv[1:] or FEATURES:
        for size in (1000, 20_000):
            with tempfile.TemporaryDirectory() as scratch:
                found = seconds(name, size, Path(scratch))
            print(
                "{:12}{:7,} patients: Python {:.2f} s, command {:.1f} s".format(name, size, *found)
            )
