"""Integrals over normal variables, for many regimes at once."""

from collections.abc import Callable, Mapping
from functools import cache, wraps

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize
from scipy.special import ndtr

from bayesdtr.runtime.arrays import Floats

_CHUNK = 512

_legendre = cache(np.polynomial.legendre.leggauss)


def over_regimes(function: Callable[..., Floats]) -> Callable[..., Floats]:
    """Let a function of equally long vectors take any arrays that broadcast, in bounded memory."""

    @wraps(function)
    def vectorized(**parameters: ArrayLike) -> Floats:
        arrays = np.broadcast_arrays(*(np.asarray(item, float) for item in parameters.values()))
        vectors = dict(zip(parameters, map(np.ravel, arrays), strict=True))
        values = np.empty(arrays[0].size)
        for start in range(0, len(values), _CHUNK):
            rows = slice(start, start + _CHUNK)
            values[rows] = function(**{name: vector[rows] for name, vector in vectors.items()})
        return values.reshape(arrays[0].shape)[()]

    return vectorized


def density(standardized: Floats) -> Floats:
    return np.exp(-0.5 * standardized**2) / np.sqrt(2 * np.pi)


def interval_nodes(low: ArrayLike, high: ArrayLike, count: int) -> tuple[Floats, Floats]:
    """Gauss–Legendre nodes and weights, along a new last axis."""
    nodes, weights = _legendre(count)
    half = np.subtract(high, low)[..., None] / 2
    return np.asarray(low)[..., None] + half * (nodes + 1), half * weights


def normal_nodes(
    mean: ArrayLike, sd: ArrayLike, above: ArrayLike = -np.inf, below: ArrayLike = np.inf
) -> tuple[Floats, Floats]:
    """Nodes and weights for E[f(X); above < X < below], along a new last axis.

    Cutting the range at a rule's threshold leaves a smooth integrand on each side.
    """
    low, high = (np.clip(np.subtract(end, mean) / sd, -9, 9) for end in (above, below))
    nodes, weights = interval_nodes(low, high, 64)
    return np.asarray(mean)[..., None] + np.asarray(sd)[..., None] * nodes, weights * density(nodes)


def tail_mean(mean: ArrayLike, slope: ArrayLike, cut: Floats) -> Floats:
    """E[mean + slope * Z; Z > cut], for a standard normal Z."""
    return np.multiply(mean, ndtr(-cut)) + np.multiply(slope, density(cut))


def best_regime(
    true_value: Callable[..., Floats], bounds: Mapping[str, tuple[float, float]]
) -> dict[str, float]:
    """Where a smooth value function with a single mode peaks."""
    low, high = np.transpose(list(bounds.values()))

    def regime(unit: Floats) -> dict[str, float]:
        return dict(zip(bounds, (low + unit * (high - low)).tolist(), strict=True))

    found = minimize(
        lambda unit: -true_value(**regime(unit)),
        np.full(len(bounds), 0.5),
        bounds=[(0, 1)] * len(bounds),
        tol=1e-12,
    )
    return regime(found.x)
