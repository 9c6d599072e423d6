"""The basis of the latent log-noise Gaussian process.

The process is a weighted sum of cosines: the Laplacian's eigenfunctions on a box a little larger
than the parameters' own (a Hilbert-space approximation). A full tensor basis would grow
exponentially with the dimensions, so it keeps each dimension's own harmonics and only the slowest
interactions of pairs.
"""

import functools
import itertools

import numpy as np

from bayesdtr.runtime.arrays import Floats

# Cosines are flat at the ends of their interval; a margin lets the noise still slope at the bounds.
_MARGIN = 0.25
_MOST_DIMENSIONS_WITH_PAIRS = 6


@functools.cache
def _frequencies(dimensions: int) -> Floats:
    axes = np.eye(dimensions)
    harmonics = {1: 8, 2: 5}.get(dimensions, 3)
    orders = [order * axis for axis in axes for order in range(1, harmonics + 1)]
    if dimensions <= _MOST_DIMENSIONS_WITH_PAIRS:
        mixed = [(1, 1), (1, 2), (2, 1), (2, 2)] if dimensions == 2 else [(1, 1)]
        orders += [i * a + j * b for a, b in itertools.combinations(axes, 2) for i, j in mixed]
    return np.pi * np.array(orders) / (1 + 2 * _MARGIN)


def noise_basis(unit_points: Floats) -> tuple[Floats, Floats]:
    """The functions on the unit cube, (point, function), and their squared frequencies."""
    frequencies = _frequencies(unit_points.shape[1])
    cosines = np.cos((unit_points[:, None, :] + _MARGIN) * frequencies).prod(axis=2)
    return cosines * np.sqrt(2.0 ** (frequencies > 0).sum(axis=1)), (frequencies**2).sum(axis=1)
