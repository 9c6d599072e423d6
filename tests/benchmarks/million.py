"""A million patients in the sweep's base case, with all 500 replicates: time and peak memory.

uv run python -m tests.benchmarks.million [ESTIMATOR]
"""

import resource
import sys

from tests.benchmarks.sweep import cohort, search, timed

if __name__ == "__main__":
    estimator = sys.argv[1] if sys.argv[1:] else "dr"
    result, seconds = timed(search, cohort(1_000_000), estimator=estimator, bootstrap=500)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(f"{result}\n{seconds:.0f} CPU seconds on one core, {peak:.2f} GB")
