"""Keep hyperparameter draws current as points arrive, with as few NUTS runs as will do.

The draws are first reweighted to the new posterior. If too few remain in effect, new ones come from
a Student t fitted to them, also weighted. If that fails too, NUTS runs again.
"""

from typing import NamedTuple

import numpy as np

from bayesdtr.emulators.mode import find_mode
from bayesdtr.emulators.nuts import Nuts, run_checked_nuts
from bayesdtr.emulators.problem import Problem
from bayesdtr.runtime.arrays import Floats

MIN_EFFECTIVE_SIZE = 100
_DRAWS = 300
_DEGREES_OF_FREEDOM = 7
_REDRAWS = 2
# R-hat from a few hundred draws often passes 1.01 by chance alone.
_SHORT_RUN_R_HAT = 1.05


class Particles(NamedTuple):
    positions: Floats
    log_proposal: Floats  # of the density that they were drawn from, up to a constant
    efficiency: float  # effective draws for each draw, before weighting
    weights: Floats
    problem_report: str | None = None  # what was wrong with the NUTS run that just made them

    @property
    def effective_size(self) -> float:
        return self.efficiency / float(self.weights @ self.weights)


def update_particles(
    problem: Problem, previous: Particles | None, rng: np.random.Generator
) -> Particles:
    if previous is not None and problem.emulator.nuts.reweight:
        particles = _weigh(problem, *previous[:3])
        for _ in range(_REDRAWS):
            if particles.effective_size >= MIN_EFFECTIVE_SIZE:
                break
            if particles.effective_size < 2 * problem.size:  # too few to fit a proposal to
                particles = previous
            particles = _weigh(problem, *_redraw(particles, rng), 1.0)
        if particles.effective_size >= MIN_EFFECTIVE_SIZE:
            return particles
    return _sample(problem, rng)


def _log_densities(problem: Problem, positions: Floats) -> Floats:
    condition, arguments = problem.compiled.condition, problem.arguments
    heights = np.array([condition(theta, *arguments)[0] for theta in problem.theta(positions)])
    return np.where(np.isfinite(heights), heights, -1e300)


def _weigh(
    problem: Problem, positions: Floats, log_proposal: Floats, efficiency: float
) -> Particles:
    log_weights = _log_densities(problem, positions) - log_proposal
    weights = np.exp(log_weights - log_weights.max())
    return Particles(positions, log_proposal, efficiency, weights / weights.sum())


def _redraw(particles: Particles, rng: np.random.Generator) -> tuple[Floats, Floats]:
    size = particles.positions.shape[1]
    center = particles.weights @ particles.positions
    deviations = particles.positions - center
    covariance = deviations.T * particles.weights @ deviations + 1e-12 * np.eye(size)
    stretch = np.sqrt(_DEGREES_OF_FREEDOM / rng.chisquare(_DEGREES_OF_FREEDOM, (_DRAWS, 1)))
    standard = rng.standard_normal((_DRAWS, size)) * stretch
    distance = np.log1p((standard**2).sum(axis=1) / _DEGREES_OF_FREEDOM)
    return (
        center + standard @ np.linalg.cholesky(covariance).T,
        -(_DEGREES_OF_FREEDOM + size) / 2 * distance,
    )


def _sample(problem: Problem, rng: np.random.Generator) -> Particles:
    start = find_mode(problem, tolerance=1e-2).position
    target_accept = problem.emulator.nuts.target_accept
    for draws in (_DRAWS, 3 * _DRAWS, 9 * _DRAWS):
        settings = Nuts(draws=draws, tune=draws // 3, chains=1, target_accept=target_accept)
        chains, report = run_checked_nuts(problem, settings, start, rng, _SHORT_RUN_R_HAT)
        effective_size = min(chains.effective_size, _DRAWS)
        if report or effective_size >= MIN_EFFECTIVE_SIZE:
            break
    else:
        report = f"NUTS gave only {effective_size:.0f} effective draws in {draws}."
    positions = chains.positions[0, :: draws // _DRAWS]
    weights = np.full(_DRAWS, 1 / _DRAWS)
    efficiency = effective_size / _DRAWS
    return Particles(positions, _log_densities(problem, positions), efficiency, weights, report)
