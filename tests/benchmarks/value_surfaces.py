"""Time 500 replicates × 1,000 regimes against statsmodels and NumPy, on one core.

python -m tests.benchmarks.value_surfaces [--patients 1000 10000 100000] [--stages 1]
"""

import argparse
import resource
import sys
import time
import timeit
from functools import partial

import numpy as np
import statsmodels.api as sm
from threadpoolctl import threadpool_limits

from bayesdtr.regimes.chunks import replicate_blocks
from bayesdtr.regimes.estimators import as_estimator
from bayesdtr.regimes.weights import replicate_weights
from tests.regimes.known_truths import chain_data, chain_study

REPLICATES = 500
CUTS = np.linspace(-1, 1.5, 1000)[:, None]


def ours(study, estimator: str) -> tuple[float, np.ndarray]:
    start = time.process_time()
    prepared = as_estimator(estimator).prepare(study)
    values = [
        prepared.surface(replicate_weights(study, 0, block)).values(CUTS)
        for block in replicate_blocks(REPLICATES, study.n_patients, len(study.stages))
    ]
    return time.process_time() - start, np.vstack(values)


def baseline(study, values: np.ndarray, sample: int = 3) -> float:
    """One fit for each replicate and one evaluation for each regime, timed on a few replicates."""
    data, stages = study.data, range(1, len(study.stages) + 1)
    columns = [(data[f"x{k}"].to_numpy(), data[f"a{k}"].to_numpy() == 1) for k in stages]
    outcome, start = data["y"].to_numpy(), time.process_time()
    for replicate, weights in enumerate(replicate_weights(study, 0, range(sample))):
        inverse = weights
        for x, arm in columns:
            model = sm.GLM(arm, sm.add_constant(x), sm.families.Binomial(), var_weights=weights)
            chance = model.fit().predict()
            inverse = inverse / np.where(arm, chance, 1 - chance)
        theirs = []
        for (cut,) in CUTS:
            followed = inverse
            for x, arm in columns:
                followed = followed * ((x > cut) == arm)
            theirs.append(followed @ outcome / followed.sum())
        np.testing.assert_allclose(theirs, values[replicate], atol=1e-6)
    return (time.process_time() - start) * REPLICATES / sample


def single_calls(study) -> None:
    weights = replicate_weights(study, 0, [0])
    for name in ("ipw", "dr"):
        fit = partial(as_estimator(name).prepare(study).surface, weights)
        calls = fit, partial(fit().values, CUTS[:1])
        refit, value = (min(timeit.repeat(call, number=50)) / 50 * 1e6 for call in calls)
        print(f"{name}: {refit:.0f} µs to refit one replicate, {value:.0f} µs to value one regime")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--patients", type=int, nargs="+", default=[1_000, 10_000, 100_000])
    parser.add_argument("--stages", type=int, default=1)
    options, rng = parser.parse_args(), np.random.default_rng(0)
    single_calls(chain_study(chain_data(1000, options.stages, rng)))
    for n in sorted(options.patients):
        study = chain_study(chain_data(n, options.stages, rng))
        (ipw, values), (robust, _) = ours(study, "ipw"), ours(study, "dr")
        peer = baseline(study, values)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        gigabytes = peak / (1e9 if sys.platform == "darwin" else 1e6)
        print(
            f"n={n:>7,}  ipw {ipw:.3f} s  baseline {peer:.1f} s ({peer / ipw:.0f}×)  "
            f"dr {robust:.3f} s  peak memory {gigabytes:.2f} GB"
        )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
