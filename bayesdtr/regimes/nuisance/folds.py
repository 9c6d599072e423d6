"""Split patients for cross-fitting."""

import numpy as np

from bayesdtr.runtime.arrays import Integers


def assign_folds(
    histories: Integers, clusters: Integers | None, count: int, rng: np.random.Generator
) -> Integers:
    """Each patient's fold. `histories` is shaped (patient, decision).

    Clusters are sorted by their rarest history and dealt out in turn, which spreads evenly the
    patients who share a history or only its start.
    """
    _, kind, sizes = np.unique(histories, axis=0, return_inverse=True, return_counts=True)
    clusters = np.arange(len(kind)) if clusters is None else clusters
    rarest_first = np.lexsort((kind, sizes[kind]))
    kinds = kind[rarest_first[np.unique(clusters[rarest_first], return_index=True)[1]]]
    dealt = np.lexsort((rng.random(len(kinds)), kinds))
    return (np.argsort(dealt) % count)[clusters]
