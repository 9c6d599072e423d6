"""Who is treated in a simulated cohort."""

from collections.abc import Callable, Mapping

import numpy as np

from bayesdtr.runtime.arrays import Floats, Integers

type Arms = Integers | int
type Columns = Mapping[str, np.ndarray]
type Policy = Callable[[int, Columns], np.ndarray | bool]


def assign(
    stage: int,
    columns: Columns,
    propensity: Floats,
    rng: np.random.Generator,
    policy: Policy | None,
) -> Integers:
    """Arms 0 and 1, drawn as in observed care unless a policy sets them."""
    observed = rng.random(len(propensity)) < propensity
    arms = observed if policy is None else policy(stage, columns)
    return np.broadcast_to(arms, observed.shape).astype(np.intp)


def static_threshold(arm: int) -> float:
    """The threshold with which "treat if above it" gives everyone this arm."""
    return -np.inf if arm else np.inf
