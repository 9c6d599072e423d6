"""A user's own estimator, given the parts of the interface that it leaves out."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesdtr.regimes.estimators.weighting import design_notices, observed_care
from bayesdtr.regimes.surface import OBSERVED_CARE
from bayesdtr.runtime.arrays import Floats
from bayesdtr.runtime.errors import InputError

if TYPE_CHECKING:
    from bayesdtr.regimes.study import Study


@dataclass(frozen=True)
class CustomEstimator:
    """Wraps `function(study, regime, weights) -> value`, or an object with `prepare(study)`."""

    given: Any

    @property
    def name(self) -> str:
        fallback = getattr(self.given, "__name__", type(self.given).__name__)
        return str(getattr(self.given, "name", fallback))

    def describe(self) -> dict[str, Any]:
        return {"name": self.name, **getattr(self.given, "describe", dict)()}

    def prepare(self, study: "Study") -> "_Prepared":
        if hasattr(self.given, "prepare"):
            return _Prepared(study, self.given.prepare(study))
        return _Prepared(study, _PreparedFunction(study, self.given))


@dataclass(frozen=True)
class _Prepared:
    study: "Study"
    inner: Any

    def surface(self, weights: Floats) -> "_Surface":
        return _Surface(self.study, weights, self.inner.surface(weights))

    def notices(self) -> list[str]:
        return design_notices(self.study) + list(getattr(self.inner, "notices", list)())


@dataclass(frozen=True)
class _Surface:
    study: "Study"
    weights: Floats
    inner: Any

    def values(self, regimes: Floats) -> Floats:
        values = np.asarray(self.inner.values(regimes), dtype=float)
        if values.shape != (expected := (len(self.weights), len(regimes))):
            raise InputError(
                f"The estimator must give values shaped (replicate, regime), here {expected}; "
                f"got {values.shape}."
            )
        if np.isinf(values).any():
            raise InputError("The estimator gave an infinite value. Give NaN where there is none.")
        return values

    def static_values(self) -> dict[str, Floats]:
        own: dict[str, Floats] = getattr(self.inner, "static_values", dict)()
        care = observed_care(self.study, self.weights, self.study.outcomes(self.weights))
        return {OBSERVED_CARE: care, **own}


@dataclass(frozen=True)
class _PreparedFunction:
    study: "Study"
    function: Callable[..., Any]

    def surface(self, weights: Floats) -> "_FunctionSurface":
        return _FunctionSurface(self.study, self.function, weights)


@dataclass(frozen=True)
class _FunctionSurface:
    study: "Study"
    function: Callable[..., Any]
    weights: Floats

    def values(self, regimes: Floats) -> Floats:
        values = np.full((len(self.weights), len(regimes)), np.nan)
        for column, point in enumerate(regimes):
            regime = self.study.space.as_dict(point)
            if self.study.followers(regime).any():
                values[:, column] = [self._value(regime, row) for row in self.weights]
        return values

    def _value(self, regime: dict[str, Any], weights: Floats) -> float:
        value = self.function(self.study, dict(regime), weights.copy())
        if np.ndim(value) or np.asarray(value).dtype.kind not in "fiu":
            raise InputError(f"The estimator must return one number for {regime}; got {value!r}.")
        return float(value)
