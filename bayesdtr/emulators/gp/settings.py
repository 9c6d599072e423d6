"""An emulator's settings, checked, with the compiled model that they call for."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, ClassVar, Self

import numpy as np

from bayesdtr.emulators.gp.noise import NOISE_MODELS, NoiseModel
from bayesdtr.emulators.gp.priors import check_priors, is_distribution
from bayesdtr.emulators.gp.structure import DEFAULT_STRUCTURE, PROFILES, Structure
from bayesdtr.emulators.inputs import Inference
from bayesdtr.runtime.errors import InputError
from bayesdtr.runtime.settings import OneOf, Range, Settings

_CUSTOM = "custom"


@dataclass(frozen=True, kw_only=True)
class Nuts(Settings):
    """Settings for NUTS, named as in `pm.sample`.

    With `reweight`, a search carries its draws from one step to the next by importance sampling,
    and runs NUTS again only when their effective sample size cannot be kept at 100 or more.

    Examples
    --------
    >>> import bayesdtr as bd
    >>> emulator = bd.Emulator(nuts=bd.Nuts(draws=1000, target_accept=0.95))
    """

    draws: Annotated[int, Range(10, 100_000)] = 500
    tune: Annotated[int, Range(10, 100_000)] = 300
    chains: Annotated[int, Range(1, 64)] = 4
    target_accept: Annotated[float, Range(0, 1, exclusive=True)] = 0.9
    reweight: bool = True


@dataclass(frozen=True, kw_only=True)
class EmulatorSettings(Settings):
    """All of an `Emulator` but its `fit`, which is built on these."""

    kernel: Annotated[str, OneOf(*PROFILES)] | Callable[..., Any] = "matern52"
    noise: Annotated[str, OneOf(*NOISE_MODELS)] = "homoskedastic"
    inference: Inference = "nuts"
    priors: Mapping[str, Any] = field(default_factory=dict)
    nuts: Nuts = field(default_factory=Nuts)
    lengthscale_factor: ClassVar[float] = 1.0  # on the median of the default prior

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.kernel, type):
            raise InputError(f"kernel is the class {self.kernel.__name__}. Give an instance of it.")
        check_priors(self.priors, [*self._of_surface, *self.noise_model.estimated])
        if self.inference == "mle" and (self._distributions or self._kernel_has_priors):
            raise InputError(
                "inference='mle' would ignore the priors that you gave. Use inference='map', "
                "or fix those hyperparameters with numbers."
            )

    @property
    def noise_model(self) -> NoiseModel:
        return NOISE_MODELS[self.noise]

    @property
    def own_kernel(self) -> Any:
        return None if isinstance(self.kernel, str) else self.kernel

    @property
    def _kernel_has_priors(self) -> bool:
        if self.own_kernel is None:
            return False
        from pymc.gp.cov import BaseCovariance

        return not isinstance(self.kernel, BaseCovariance)

    @property
    def _of_surface(self) -> list[str]:
        return [*(["lengthscale"] if self.own_kernel is None else []), "variance", "mean"]

    @property
    def _distributions(self) -> dict[str, Any]:
        return {name: prior for name, prior in self.priors.items() if is_distribution(prior)}

    @cached_property
    def _own_structure(self) -> Structure | None:
        custom = self._distributions or self.own_kernel is not None
        return Structure(self._distributions, self.own_kernel) if custom else None

    @property
    def structure(self) -> Structure:
        return self._own_structure or DEFAULT_STRUCTURE

    @cached_property
    def hyperparameters(self) -> dict[str, Any]:
        """Each hyperparameter in use: its fixed value, its prior, or None for the default prior."""
        of_noise = self.noise_model.hyperparameters(sampled=self.inference == "nuts")
        return dict.fromkeys(self._of_surface) | of_noise | dict(self.priors)

    def with_inference(self, inference: str, noise: str | None = None) -> Self:
        """A copy that shares the compiled model."""
        changed = replace(self, inference=inference, noise=noise or self.noise)
        object.__setattr__(changed, "_own_structure", self._own_structure)
        return changed

    @cached_property
    def residual_settings(self) -> tuple["EmulatorSettings", "EmulatorSettings"]:
        """The residual method's settings for the surface and for its absolute residuals."""
        inference = "mle" if self.inference == "mle" else "map"
        kernel = self.kernel if self.own_kernel is None else "matern52"
        surface = self.with_inference(inference, "homoskedastic")
        return surface, EmulatorSettings(kernel=kernel, inference=inference)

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
    def from_description(cls, description: Mapping[str, Any]) -> Self | None:
        """The emulator described, or None if it had parts that a description cannot hold."""
        if _CUSTOM in (description["kernel"], *description["priors"].values()):
            return None
        return cls(**{**description, "nuts": Nuts(**description["nuts"])})
