"""Kill a checkpointed bootstrap at random moments: no finished replicate may be lost or redone.

uv run python -m tests.studies.kills [kills]
"""

import multiprocessing
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import bayesdtr as bd
from tests.studies.case_study_tables import case_study


def search(replicates, folder=None):
    return bd.optimize(
        case_study(),
        estimator="ipw",
        emulator=bd.Emulator(inference="map"),
        steps=3,
        bootstrap=bd.Bootstrap(replicates, paths=10, report_steps=()),
        random_seed=1,
        progressbar=False,
        compute=bd.Compute(cores=1, checkpoint=folder),
    )


def finished(folder):
    return {path.name: path.stat().st_mtime_ns for path in folder.glob("*.npz")}


def survives(kills, folder):
    """Whether the run, resumed after each kill, ends equal to one never interrupted."""
    rng, kept = np.random.default_rng(0), {}
    for _ in range(kills):
        process = multiprocessing.get_context("spawn").Process(target=search, args=(10_000, folder))
        process.start()
        while process.is_alive() and len(finished(folder)) == len(kept):
            time.sleep(0.002)
        time.sleep(rng.uniform(0, 0.1))
        process.kill()
        process.join()
        assert finished(folder).items() > kept.items()
        kept = finished(folder)
    replicates = 2 * len(kept) + 4
    resumed = search(replicates, folder)
    assert finished(folder).items() > kept.items()
    return resumed.idata.identical(search(replicates).idata)


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 20
    with tempfile.TemporaryDirectory() as scratch:
        same = survives(count, Path(scratch))
    print(f"After {count} kills, no piece was lost and the result is unchanged: {same}.")
    sys.exit(not same)
