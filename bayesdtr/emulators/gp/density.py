"""An emulator's settings joined to data: the density to maximize or sample.

Inference works on a *position* z: the free hyperparameters, unconstrained, less their prior's
center and over its spread. That makes it independent of the data's units. Fixed and unused
hyperparameters stay at their center, so all emulators with default priors share one compiled model.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesdtr.emulators.gp.priors import HYPERPARAMETERS, center_and_scale, prior_centers
from bayesdtr.emulators.gp.settings import EmulatorSettings
from bayesdtr.emulators.gp.structure import PROFILES
from bayesdtr.runtime.arrays import Box, Floats
from bayesdtr.runtime.errors import InputError

if TYPE_CHECKING:
    from bayesdtr.emulators.gp.compiled import CompiledProcess

_LOG_OF_NOTHING = -80.0  # added to a log variance, leaves none
_FEW_POINTS = 50  # up to here, a needless gradient costs less than compiling a function without it


class LogDensity:
    """Default length-scales and the noise basis are relative to `box`."""

    def __init__(
        self,
        emulator: EmulatorSettings,
        points: Floats,
        values: Floats,
        box: Box,
        known_noise: Callable[[Floats], Floats] | None = None,
    ) -> None:
        self.emulator, self.box, self.known_noise = emulator, box, known_noise
        self.profile = PROFILES[emulator.kernel if isinstance(emulator.kernel, str) else "matern52"]
        center, self.scale = center_and_scale(values)
        centers = prior_centers(center, self.scale, emulator.lengthscale_factor * box.span)
        self.data: dict[str, Any] = {"scale": np.array(self.scale), "profile": self.profile}
        self.data |= {f"{name}_center": np.asarray(value) for name, value in centers.items()}
        self._observe(points, values)
        self.priors = dict(emulator.hyperparameters)
        if (
            emulator.own_kernel
            and self.priors["variance"] is None
            and self.compiled.has_own_amplitude
        ):
            self.priors["variance"] = 1.0
        self._lay_out(centers)

    def _observe(self, points: Floats, values: Floats) -> None:
        self.points, self.values = points, values
        basis, frequencies = self.emulator.noise_model.basis(points, self.box)
        self.data = self.data | {
            "points": points,
            "observed": values,
            "basis": basis,
            "frequencies": frequencies,
            "known_noise": self.known_noise(points) if self.known_noise else np.zeros(len(values)),
        }
        self.arguments = [self.data[name] for name in self.compiled.data_names]

    def on(self, points: Floats, values: Floats) -> "LogDensity":
        """The same model, priors included, of other data."""
        density = object.__new__(LogDensity)
        vars(density).update(vars(self))
        density._observe(points, values)
        return density

    @cached_property
    def compiled(self) -> "CompiledProcess":
        return self.emulator.structure.compiled(self.data, self.emulator.noise_model.latent)

    def __getstate__(self) -> dict[str, Any]:
        """Compiled functions do not pickle, so a copy finds or compiles its own."""
        return {name: part for name, part in vars(self).items() if name != "compiled"}

    def _lay_out(self, centers: dict[str, Any]) -> None:
        sizes = {"parameter": len(self.box.span), "noise_basis": len(self.data["frequencies"])}
        center: list[float] = []
        spread: list[float] = []
        self.position_names: list[str] = []
        for name in self.compiled.names:
            if name in self.compiled.custom:
                middle, width = (part.ravel().tolist() for part in self.compiled.custom[name])
            else:
                size = sizes.get(HYPERPARAMETERS[name].dim or "", 1)
                middle, width = self._default_layout(name, centers[name], size)
            center += middle
            spread += width
            self.position_names += [name for item in width if item]
        self._center, widths = np.array(center), np.array(spread)
        self._stretch = np.diag(widths)[widths > 0]
        self.size = len(self._stretch)

    def _default_layout(self, name: str, center: Any, size: int) -> tuple[list[float], list[float]]:
        kind = HYPERPARAMETERS[name]
        fixed = self.priors.get(name, 0.0 if name == "noise_variance" else None)
        spread = kind.spread * (self.scale if name == "mean" else 1)
        if fixed is not None:
            if np.size(fixed) not in (1, size):
                raise InputError(
                    f"{name!r} is fixed at {np.size(fixed)} values, but there are {size} "
                    "dimensions. Give one value, or one for each."
                )
            if not kind.positive:
                center = fixed
            else:
                center = np.log(fixed) if np.all(fixed) else center + _LOG_OF_NOTHING
        free = name in self.priors and fixed is None
        middle = np.full(size, center).tolist() if kind.dim else [float(center)]
        return middle, [spread if free else 0.0] * size

    @property
    def conditioner(self) -> Callable[..., tuple[Floats, ...]]:
        """(theta, *arguments) -> first of all the log density, alpha and the whitener."""
        return self.compiled.density if len(self.values) <= _FEW_POINTS else self.compiled.condition

    def compile_for_search(self) -> None:
        """Numba compiles at a function's first call; make those calls while progress is shown."""
        compiled, theta = self.compiled, self._center
        compiled.density(theta, *self.arguments)
        self.conditioner(theta, *self.arguments)
        compiled.prior(theta[None], self.points, self.profile, self.points)

    def theta(self, positions: Floats) -> Floats:
        return self._center + positions.dot(self._stretch)

    def with_gradient(self, position: Floats) -> tuple[float, Floats]:
        """The log posterior density and its gradient; -inf where it cannot be computed."""
        value, _, _, by_theta = self.compiled.density(self.theta(position), *self.arguments)
        height, gradient = float(value), self._stretch.dot(by_theta)
        if math.isfinite(height + gradient.dot(gradient)):
            return height, gradient
        return -math.inf, np.zeros(self.size)

    def estimates(self, thetas: Floats) -> dict[str, Floats]:
        """The free hyperparameters in the user's units, with a row for each draw."""
        draws = self.compiled.natural(thetas, *self.arguments).items()
        return {name: rows for name, rows in draws if name in self.position_names}

    def noise_variance(self, thetas: Floats, points: Floats) -> Floats:
        """The noise variance at any points, (draw, point)."""
        basis, _ = self.emulator.noise_model.basis(points, self.box)
        [modelled] = self.compiled.noise(thetas, *self.arguments, basis)
        return modelled + (self.known_noise(points) if self.known_noise else 0)
