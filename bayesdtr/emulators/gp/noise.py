"""Models of the noise around the surface.

Latent log noise is a weighted sum of cosines: the Laplacian's eigenfunctions on a box a bit larger
than the parameters' own (a Hilbert-space approximation). A full tensor basis would grow
exponentially with the dimensions, so it keeps each dimension's own harmonics and only the slowest
interactions of pairs.
"""

import functools
import itertools
from typing import NamedTuple

import numpy as np

from bayesdtr.runtime.arrays import Box, Floats

# Cosines are flat at the ends of their interval; a margin lets the noise still slope at the bounds.
_MARGIN = 0.25
_MOST_DIMENSIONS_WITH_PAIRS = 6
_NO_FREQUENCIES = np.empty(0)


class NoiseModel(NamedTuple):
    estimated: tuple[str, ...] = ()  # its hyperparameters that a user may set
    latent: bool = False  # whether a second process bends its log
    from_residuals: bool = False  # whether it is estimated beforehand, and then taken as known

    @property
    def interpolates(self) -> bool:
        return not (self.estimated or self.from_residuals)

    @property
    def is_constant(self) -> bool:
        return bool(self.estimated) and not self.latent

    def hyperparameters(self, sampled: bool) -> dict[str, float | None]:
        """Each one's fixed value, or None for its default prior."""
        chosen: dict[str, float | None] = dict.fromkeys(self.estimated)
        if self.latent:
            # The joint mode over the shape degenerates, to local noise many times too small.
            chosen |= dict.fromkeys(_LATENT_SHAPE, None if sampled else 0.5)
            chosen["noise_weights"] = None
        return chosen

    def basis(self, points: Floats, box: Box) -> tuple[Floats, Floats]:
        if self.latent:
            return noise_basis((points - box.low) / box.span)
        return np.empty((len(points), 0)), _NO_FREQUENCIES


_LATENT_SHAPE = ("noise_amplitude", "noise_lengthscale")
LATENT = (*_LATENT_SHAPE, "noise_weights")
NOISE_MODELS = {
    "none": NoiseModel(),
    "homoskedastic": NoiseModel(("noise_variance",)),
    "heteroskedastic": NoiseModel(("noise_variance", *_LATENT_SHAPE), latent=True),
    "residual": NoiseModel(from_residuals=True),
}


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
