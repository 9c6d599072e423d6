"""Refit an emulator quickly after each new point, starting from the fit before."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from bayesdtr.emulators.gp.density import LogDensity
from bayesdtr.emulators.gp.posterior import Posterior, systematic_sample
from bayesdtr.emulators.gp.settings import EmulatorSettings
from bayesdtr.emulators.inference.importance import Particles, update_particles
from bayesdtr.emulators.inference.map import Mode, find_mode
from bayesdtr.runtime.arrays import Box, Floats
from bayesdtr.runtime.seeds import stream

_RUNNING_DRAWS = 8  # of hyperparameters; more cost time, and find no better points
# In log density: a mode this close to the top is a tenth of a posterior SD from it at most.
_TOLERANCE = 5e-3
_SURPRISING = 3.0  # a value this many SDs from its prediction calls for new estimates at once
_ONE = np.ones(1)


@dataclass(frozen=True)
class RunningFit:
    density: LogDensity
    state: Mode | Particles
    estimated_at: int  # how many points `state` comes from
    noise_fits: tuple["RunningFit", ...]  # the residual method's two preliminary fits

    @cached_property
    def posterior(self) -> Posterior:
        if isinstance(self.state, Mode):
            positions, weights = self.state.position[None], _ONE
        else:
            kept, weights = systematic_sample(self.state.weights, _RUNNING_DRAWS)
            positions = self.state.positions[kept]
        return Posterior.condition(self.density, self.density.theta(positions), weights)

    @property
    def draws(self) -> Particles | None:
        return self.state if isinstance(self.state, Particles) else None

    @property
    def notice(self) -> str | None:
        fresh = self.estimated_at == len(self.density.values)
        return self.draws.notice if fresh and self.draws else None

    def carried(self, points: Floats, values: Floats) -> "RunningFit | None":
        """With the same hyperparameters on more data, unless they are due to be estimated again:
        those from n points serve for √n more."""
        resampled = self.draws and not self.density.emulator.nuts.reweight
        if resampled or len(values) >= self.estimated_at + self.estimated_at**0.5:
            return None
        fit = RunningFit(
            self.density.on(points, values), self.state, self.estimated_at, self.noise_fits
        )
        return fit if fit.posterior.surprise(len(self.density.values)) < _SURPRISING else None


def refit(
    emulator: EmulatorSettings,
    points: Floats,
    values: Floats,
    box: Box,
    previous: RunningFit | None = None,
    seed: int = 0,
    draws: Particles | None = None,
) -> RunningFit:
    """`draws` from similar data spare a first fit its run of NUTS, if they can be reweighted."""
    density, noise_fits = build_density(emulator, points, values, box, previous)
    state = previous.state if previous else draws
    if emulator.inference == "nuts" and density.size:
        assert not isinstance(state, Mode)
        state = update_particles(density, state, stream(seed, "hyperparameters", len(values)))
    else:
        assert not isinstance(state, Particles)
        state = find_mode(density, state, tolerance=_TOLERANCE)
    return RunningFit(density, state, len(values), noise_fits)


def build_density(
    emulator: EmulatorSettings,
    points: Floats,
    values: Floats,
    box: Box,
    previous: RunningFit | None = None,
) -> tuple[LogDensity, tuple[RunningFit, ...]]:
    """The density to fit, after estimating the noise where the residual method takes it as known.

    That method (Zhang and Ni, 2020) fits a homoskedastic process, then a second one to the absolute
    residuals r. For normal noise, the SD is √(π/2) E|r|.
    """
    if not emulator.noise_model.from_residuals:
        return LogDensity(emulator, points, values, box), ()
    earlier = previous.noise_fits if previous else (None, None)
    surface_emulator, residual_emulator = emulator.residual_settings
    surface = refit(surface_emulator, points, values, box, earlier[0])
    residuals = np.abs(values - surface.posterior.fitted[0])
    spread = refit(residual_emulator, points, residuals, box, earlier[1])
    # A process fitted to absolute values can still dip below zero.
    known_noise = partial(_residual_variance, spread.posterior, 0.05 * residuals.mean())
    return LogDensity(emulator, points, values, box, known_noise), (surface, spread)


def _residual_variance(residuals: Posterior, least: float, points: Floats) -> Floats:
    return np.pi / 2 * np.maximum(residuals.mean(points), least) ** 2
