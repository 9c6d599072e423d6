"""Point estimates of the hyperparameters: the posterior's mode, or the likelihood's."""

from typing import NamedTuple

import numpy as np

from bayesdtr.emulators.gp.density import LogDensity
from bayesdtr.emulators.inference.bfgs import ascend
from bayesdtr.runtime.arrays import Floats, Integers
from bayesdtr.runtime.errors import InputError

# Marginal likelihoods often have two modes: a rough surface without noise, and a smooth one with.
# Starts are in prior SDs from the prior's center.
_STARTS: tuple[dict[str, float], ...] = (
    {},
    {"lengthscale": -1.2, "noise_variance": -1.5},
    {"lengthscale": 0.7, "noise_variance": 1.0, "variance": -0.5},
)
# In default prior SDs. A flat likelihood would otherwise send estimates to zero or infinity.
_LIKELIHOOD_BOUND = 5.0


class Mode(NamedTuple):
    position: Floats
    curvature: Floats
    refits: int = 0  # since the climb from every start


def find_mode(
    density: LogDensity, previous: Mode | None = None, *, tolerance: float = 1e-8
) -> Mode:
    """Climb from every start, or from the `previous` mode and at every other refit one more."""
    size, refits = density.size, previous.refits + 1 if previous else 0
    if size == 0:
        return Mode(np.empty(0), np.empty((0, 0)))
    turn, waiting = divmod(refits, 2)
    fresh = _STARTS if previous is None else () if waiting else (_STARTS[1 + turn % 2],)
    starts = [previous] if previous else []
    starts += [
        Mode(np.array([start.get(name, 0.0) for name in density.position_names]), np.eye(size) / 2)
        for start in fresh
    ]
    likelihood_only = density.emulator.inference == "mle"
    # Default priors are standard normal in the position. Latent noise weights keep theirs.
    drops_prior = np.array([name != "noise_weights" for name in density.position_names])

    def objective(positions: Floats, _: Integers) -> tuple[Floats, Floats]:
        heights, gradients = np.empty(len(positions)), np.empty(positions.shape)
        for row, position in enumerate(positions):
            heights[row], gradients[row] = density.with_gradient(position)
        if likelihood_only:
            released = positions * drops_prior
            return heights + (released**2).sum(axis=1) / 2, gradients + released
        return heights, gradients

    bound = _LIKELIHOOD_BOUND if likelihood_only else np.inf
    maxima = ascend(
        objective,
        np.array([start.position for start in starts]),
        curvatures=np.array([start.curvature for start in starts]),
        bounds=(-bound, bound),
        reach=0.4,
        tolerance=tolerance,
        iterations=500,
    )
    best = maxima.heights.argmax()
    if maxima.heights[best] == -np.inf:
        if previous is not None:
            return find_mode(density, tolerance=tolerance)
        raise InputError(
            "The emulator's density is not finite where its priors are centered. Check that the "
            "priors and the kernel are in the units of the points and values."
        )
    return Mode(maxima.positions[best], maxima.curvatures[best], refits)
