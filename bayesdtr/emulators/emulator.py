"""The settings of a Gaussian-process emulator."""

import uuid
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm

from bayesdtr.emulators.fit import EmulatorFit
from bayesdtr.emulators.inputs import aligned, as_box, as_points, as_values
from bayesdtr.emulators.kernels import PROFILES
from bayesdtr.emulators.nuts import Nuts
from bayesdtr.emulators.priors import LATENT_NOISE_SHAPE, check_priors, is_distribution
from bayesdtr.runtime.errors import InputError, require_option
from bayesdtr.runtime.seeds import RandomSeed, resolve_seed

NOISE_HYPERPARAMETERS = {
    "none": (),
    "homoskedastic": ("noise_variance",),
    "heteroskedastic": ("noise_variance", *LATENT_NOISE_SHAPE),
    "residual": (),
}
INFERENCES = ("nuts", "map", "mle")
_CUSTOM = "custom"


@dataclass(frozen=True, kw_only=True)
class Emulator:
    """A Gaussian process that stands in for a costly or rough function.

    Parameters
    ----------
    kernel
        "matern52", "matern32" or "squared_exponential", each a product over the dimensions; a
        `pm.gp.cov` kernel in the points' units; or a function of no arguments that makes one,
        with priors of its own.
    noise
        "none" (interpolate), "homoskedastic", "heteroskedastic" (a latent process on the log noise)
        or "residual" (a second process fitted to absolute residuals).
    inference
        "nuts", "map" (the posterior's mode, with positive hyperparameters on the log scale) or
        "mle" (empirical Bayes).
    priors
        Replacements for the priors of "lengthscale", "variance", "mean", "noise_variance",
        "noise_amplitude" and "noise_lengthscale": a `.dist()` of PyMC's, or a number to fix it at.
    nuts
        Settings for the sampler.
    """

    kernel: Any = "matern52"
    noise: str = "homoskedastic"
    inference: str = "nuts"
    priors: Mapping[str, Any] = field(default_factory=dict)
    nuts: Nuts = field(default_factory=Nuts)

    def __post_init__(self) -> None:
        if isinstance(self.kernel, type) or not callable(self.kernel):
            require_option("kernel", self.kernel, PROFILES)
        require_option("noise", self.noise, NOISE_HYPERPARAMETERS)
        require_option("inference", self.inference, INFERENCES)
        if not isinstance(self.nuts, Nuts):
            raise InputError(f"nuts must be bd.Nuts(...); got {self.nuts!r}.")
        check_priors(self.priors, self._settable)
        object.__setattr__(self, "priors", dict(self.priors))
        if self.inference == "mle" and (self.distributions or self._kernel_has_priors):
            raise InputError(
                "inference='mle' would ignore the priors that you gave. Use inference='map', "
                "or fix those hyperparameters with numbers."
            )
        # Names the compiled model, in worker processes too; None is the model that defaults share.
        custom = self.distributions or self.own_kernel is not None
        object.__setattr__(self, "_structure", uuid.uuid4() if custom else None)

    def _repr_html_(self) -> str:
        from bayesdtr.report.emulators import emulator_html

        return emulator_html(self)

    def fit(
        self, points: Any, values: Any, *, bounds: Any = None, random_seed: RandomSeed = None
    ) -> EmulatorFit:
        """Fit to `values` at `points` (a DataFrame or a 2-D array).

        Default length-scale priors are relative to `bounds`, a (low, high) for each column; by
        default, the range of the points.
        """
        values = aligned(values, points)
        rows, names = as_points(points)
        values, box = as_values(values, rows), as_box(bounds, rows, names)
        return EmulatorFit.from_data(self, rows, values, box, names, resolve_seed(random_seed))

    @property
    def structure(self) -> uuid.UUID | None:
        return self._structure  # type: ignore[attr-defined]

    @property
    def own_kernel(self) -> Any:
        return None if isinstance(self.kernel, str) else self.kernel

    @property
    def _kernel_has_priors(self) -> bool:
        return not isinstance(self.kernel, str | pm.gp.cov.BaseCovariance)

    @property
    def _settable(self) -> list[str]:
        shape = ["lengthscale"] if self.own_kernel is None else []
        return [*shape, "variance", "mean", *NOISE_HYPERPARAMETERS[self.noise]]

    @cached_property
    def distributions(self) -> dict[str, Any]:
        return {name: prior for name, prior in self.priors.items() if is_distribution(prior)}

    @cached_property
    def hyperparameters(self) -> dict[str, Any]:
        """Each hyperparameter in use: its fixed value, its prior, or None for the default prior."""
        chosen: dict[str, Any] = dict.fromkeys(self._settable)
        if self.noise == "heteroskedastic":
            chosen["noise_weights"] = None
            if self.inference != "nuts":
                # The joint mode over these degenerates, to local noise many times too small.
                chosen |= dict.fromkeys(LATENT_NOISE_SHAPE, 0.5)
        return chosen | dict(self.priors)

    def with_inference(self, inference: str) -> "Emulator":
        changed = replace(self, inference=inference)
        object.__setattr__(changed, "_structure", self.structure)
        return changed

    @cached_property
    def residual_emulators(self) -> tuple["Emulator", "Emulator"]:
        """The residual method's emulators for the surface and for its absolute residuals."""
        inference = "mle" if self.inference == "mle" else "map"
        surface = replace(self, noise="homoskedastic", inference=inference)
        object.__setattr__(surface, "_structure", self.structure)
        kernel = self.kernel if self.own_kernel is None else "matern52"
        return surface, Emulator(kernel=kernel, inference=inference)

    def describe(self) -> dict[str, Any]:
        """Plain data, fit for JSON. Distributions and kernels of the user's are only marked."""
        return {
            "kernel": self.kernel if self.own_kernel is None else _CUSTOM,
            "noise": self.noise,
            "inference": self.inference,
            "priors": {
                name: _CUSTOM if is_distribution(prior) else np.asarray(prior).tolist()
                for name, prior in self.priors.items()
            },
            "nuts": asdict(self.nuts),
        }

    @classmethod
    def from_description(cls, description: Mapping[str, Any]) -> "Emulator | None":
        """The emulator described, or None if it had parts that a description cannot hold."""
        if _CUSTOM in (description["kernel"], *description["priors"].values()):
            return None
        return cls(**{**description, "nuts": Nuts(**description["nuts"])})


def as_emulator(emulator: Emulator | None) -> Emulator:
    if not isinstance(emulator, Emulator | None):
        raise InputError(f"emulator must be bd.Emulator(...); got {emulator!r}.")
    return emulator or Emulator()
