"""Widen the bootstrap's errors where a few patients carry an estimate.

Static regimes lie at the edge of the data, with few followers or a few heavy ones. Dirichlet
weights never remove such a patient, so they understate what chance could have done. A jackknife
does remove them: its SD sets the scale, and how unevenly that variance is spread sets the degrees
of freedom of a Student t (Satterthwaite's approximation).
"""

from collections.abc import Iterator

import numpy as np

from bayesdtr.regimes.study import Study
from bayesdtr.regimes.surface import PreparedEstimator
from bayesdtr.regimes.weights import with_mean_one
from bayesdtr.runtime.arrays import Floats
from bayesdtr.runtime.chunks import chunks

_GROUPS = 100
_LEFT_OUT = 1e-6  # not zero, so that a regime keeps a value when its only followers are left out


def _left_out_weights(study: Study, rng: np.random.Generator) -> Iterator[Floats]:
    count = min(_GROUPS, study.n_clusters)
    groups = rng.permutation(study.n_clusters) % count
    groups = groups if study.clusters is None else groups[study.clusters]
    for block in chunks(count, 4 * study.n_patients):
        left_out = groups == np.arange(count)[block, None]
        yield with_mean_one(np.where(left_out, _LEFT_OUT, 1.0) * study.sampling_weights)


def jackknife_gains(
    study: Study, prepared: PreparedEstimator, regime: Floats, rng: np.random.Generator
) -> Floats:
    """The regime's lead over each comparator with one group left out, (group, comparator)."""
    return np.vstack(
        [
            surface.values(regime[None]) - np.column_stack(list(surface.static_values().values()))
            for surface in map(prepared.surface, _left_out_weights(study, rng))
        ]
    )


def stretches(jackknife: Floats, bootstrap: Floats, rng: np.random.Generator) -> Floats:
    """A factor for each replicate's error in each quantity, shaped like `bootstrap`."""
    count, spread = len(jackknife), bootstrap.std(axis=0, ddof=1)
    # Quantities that are the same in every replicate, up to rounding, have nothing to widen.
    varies = spread > 1e-9 * np.abs(bootstrap).max()
    squares = ((jackknife - jackknife.mean(axis=0)) / np.where(varies, spread, np.inf)) ** 2
    total = squares.sum(axis=0)
    unevenness = (squares**2).sum(axis=0) / np.maximum(total**2, 1e-300) - 1 / count
    freedom = np.minimum(count - 1, 2 / np.maximum(unevenness, 1e-300))
    scale = np.sqrt(np.maximum(1, (count - 1) / count * total))
    return scale * np.sqrt(freedom / rng.chisquare(freedom, bootstrap.shape))
