"""How a default search of Simulation II (two stages) grows with the patients, on one core.

    uv run python -m tests.benchmarks.patients [replicates]

Time is split into what is paid once and what each replicate adds. Memory is the process's peak.
"""

import resource
import sys
import time

import numpy as np

import bayesdtr as bd
from models.simulations import SIMULATION_2


def seconds(study, estimator, replicates):
    started = time.process_time()
    bd.optimize(
        study,
        estimator=estimator,
        bootstrap=replicates,
        random_seed=1,
        progressbar=False,
        compute=bd.Compute(cores=1),
    )
    return time.process_time() - started


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 10
    seconds(SIMULATION_2.study(SIMULATION_2.simulate(500, np.random.default_rng(0))), "dr", 2)
    for patients in (1_000, 10_000, 100_000, 1_000_000):
        data = SIMULATION_2.simulate(patients, np.random.default_rng(patients))
        for name in ("ipw", "dr"):
            few, more = (seconds(SIMULATION_2.study(data), name, 2 + extra) for extra in (0, count))
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
            print(
                f"{patients:>9,} {name:3}  {few:6.1f} s once, "
                f"{(more - few) / count:.3f} s a replicate, {peak:.2f} GB"
            )
