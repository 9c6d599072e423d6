"""What a bootstrap's replicates depend on, so that another run's checkpoint is refused."""

from typing import Any

from joblib import hash as fingerprint

from bayesdtr.regimes.study import Study
from bayesdtr.regimes.surface import PreparedEstimator
from bayesdtr.regimes.weights import replicate_weights
from bayesdtr.runtime.arrays import Floats
from bayesdtr.runtime.storage import as_json

_PROBES = 16


def bootstrap_identity(
    study: Study, prepared: PreparedEstimator, seed: int, regimes: Floats
) -> dict[str, Any]:
    """Rules and estimators can be any code, so they are known by their values for some regimes."""
    surface = prepared.surface(replicate_weights(study, seed, [0]))
    [values] = surface.values(regimes[:: 1 + len(regimes) // _PROBES])
    return {
        "random_seed": seed,
        "data": fingerprint(study.data.to_dict("series")),
        "study": as_json([study.describe(), study.policy.describe()]),
        "estimates": [f"{value:.9g}" for value in values],
    }
