"""CPU seconds and peak memory of a doubly robust search of a cohort.

python -m tests.benchmarks.cohorts PATIENTS MONTHS [--outcome-model FORMULA] [--replicates 2]

The jackknife is left out, but for one block of the four refits that it holds at once at full size.
"""

import argparse
import resource
import time

import numpy as np

import bayesdtr as bd
from bayesdtr.regimes.bootstrap.driver import replicate_weights
from models.simulations import when_to_start


class WithOneBlock(bd.DoublyRobust):
    def prepare(self, study):
        prepared, history = super().prepare(study), study.history
        weights = replicate_weights(history, 0, range(4))
        observed = prepared.surface()  # which a search holds meanwhile
        for surface in (observed, prepared.surface(weights)):
            surface.values(np.array([[20.0]]))
        return prepared


def search(patients, months, outcome_model, replicates):
    data = when_to_start.simulate(patients, np.random.default_rng(1), months)
    start = time.process_time()
    bd.grid_search(
        when_to_start.study(data, bd.Grace(3), outcome_model=outcome_model),
        {"threshold": [18, 20, 22]},
        estimator=WithOneBlock(leverage=False),
        bootstrap=replicates,
        random_seed=1,
        progressbar=False,
        compute=bd.Compute(cores=1),
    )
    return len(data), time.process_time() - start


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patients", type=int)
    parser.add_argument("months", type=int)
    parser.add_argument("--outcome-model")
    parser.add_argument("--replicates", type=int, default=2)
    given = parser.parse_args()
    search(500, 6, None, 2)  # compiles
    rows, seconds = search(given.patients, given.months, given.outcome_model, given.replicates)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(f"{rows:,} rows: {seconds:.1f} s, {peak:.2f} GB")
