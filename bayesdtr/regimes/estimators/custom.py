"""A user's own estimator, given the parts of the interface that it leaves out."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesdtr.regimes.estimators.base import Estimator, Prepared, Replicates, StudyLike, Surface
from bayesdtr.regimes.history.decisions import spread_regimes
from bayesdtr.regimes.history.history import History
from bayesdtr.regimes.positivity.support import Support
from bayesdtr.regimes.rules.labels import by_label
from bayesdtr.runtime.arrays import Floats
from bayesdtr.runtime.errors import InputError

_CHECKED_REGIMES = 8
_TILT = 20.0  # the log of the ratio between the weights of the highest and the lowest outcome


@dataclass(frozen=True)
class CustomEstimator(Estimator):
    """Wraps `function(study, regime, weights) -> value`, or an object with `prepare(study)`."""

    given: Any
    serves_any_outcome = False  # it may have the main outcome written into it

    @property
    def name(self) -> str:
        fallback = getattr(self.given, "__name__", type(self.given).__name__)
        return str(getattr(self.given, "name", fallback))

    def describe(self) -> dict[str, Any]:
        return {"name": self.name, **getattr(self.given, "describe", dict)()}

    def prepare(self, study: StudyLike) -> "_Prepared":
        if hasattr(self.given, "prepare"):
            return _Prepared(study.support, self.given.prepare(study))
        return _Prepared(study.support, _PreparedFunction(study, self.given))


class _Prepared(Prepared):
    def __init__(self, support: Support, inner: Any) -> None:
        super().__init__(support)
        self.inner, self.uses_weights = inner, False  # until it has been seen to
        self.is_posterior = getattr(inner, "is_posterior", False)
        self.jackknifed = getattr(inner, "jackknifed", True)
        self.weights_followers = getattr(inner, "weights_followers", True)

    def bounds(self, values: Floats) -> tuple[float, float] | None:
        """The outcome's, unless a value beyond them shows that it estimates something else."""
        return None if _differ(values, self.history.within_bounds(values)) else self.history.bounds

    def refit(self, replicates: Replicates) -> "_Surface":
        return _Surface(self, replicates)

    def _values(self, weights: Floats, regimes: Floats) -> Floats:
        weights = weights / weights.mean(axis=1, keepdims=True)
        return self.refit(Replicates(weights)).unchecked_values(regimes)

    def require_weighting(self, regimes: Floats, weighted: Floats) -> None:
        """Refuse an estimator that no weights move, since its intervals would have no width.

        `weighted` holds its values for `regimes` under some replicates' weights.
        """
        history, observed = self.history, self.history.observed_weights
        self.uses_weights = _differ(weighted, self._values(observed, regimes))
        if self.uses_weights:
            return
        # A sound estimator can stand still too: a median of few values, or any for a regime whose
        # followers have no event. So favour low and then high outcomes, in other regimes as well.
        others = spread_regimes(history.space, _CHECKED_REGIMES)
        regimes = np.vstack([regimes, others[self.support.allowed(others)]])
        regimes = regimes[[_outcomes_vary(history, regime) for regime in regimes]]
        if not len(regimes):
            return
        levels, ranks = np.unique(self.nuisance.outcome, return_inverse=True)
        tilt = _TILT * ranks / len(levels)
        values = self._values(observed * np.exp(np.outer([0, -1, 1], tilt)), regimes)
        self.uses_weights = _differ(values[1:], values[:1])
        if not self.uses_weights and not np.isnan(values).all():
            raise InputError(
                "The estimator gives the same value whatever its weights, so the bootstrap would "
                "show no uncertainty. Use them in every mean and fit, as in "
                "np.average(outcome, weights=weights)."
            )

    def notices(self) -> list[str]:
        return self.nuisance.notices() + list(getattr(self.inner, "notices", list)())


def _differ(values: Floats, others: Floats) -> bool:
    return bool((abs(values - others) > 1e-12 * abs(others)).any())


def _outcomes_vary(history: History, regime: Floats) -> bool:
    outcomes = history.known_outcome[history.followers(regime)]
    return len(np.unique(outcomes[~np.isnan(outcomes)])) > 1


class _Surface(Surface):
    def __init__(self, prepared: _Prepared, replicates: Replicates) -> None:
        super().__init__(prepared.support, replicates)
        self.prepared, self.inner = prepared, prepared.inner.surface(self.weights)

    def values(self, regimes: Floats) -> Floats:
        values, prepared = self.unchecked_values(regimes), self.prepared
        if not prepared.uses_weights and _differ(self.weights, self.history.sampling_weights):
            some = slice(None, None, 1 + len(regimes) // _CHECKED_REGIMES)
            prepared.require_weighting(regimes[some], values[:, some])
        return values

    def unchecked_values(self, regimes: Floats) -> Floats:
        axes = {"replicate": len(self.weights), "regime": len(regimes)}
        wanted = [pd.RangeIndex(size, name=name) for name, size in axes.items()]
        values = by_label(self.inner.values(regimes), wanted, "The estimator").astype(float)
        if values.shape != (expected := (len(self.weights), len(regimes))):
            raise InputError(
                f"The estimator must give values shaped (replicate, regime), here {expected}; "
                f"got {values.shape}."
            )
        if np.isinf(values).any():
            raise InputError("The estimator gave an infinite value. Give NaN where there is none.")
        return values

    def static_values(self) -> dict[str, Floats]:
        replicates = [pd.RangeIndex(len(self.weights))]
        own: dict[str, Any] = getattr(self.inner, "static_values", dict)()
        # Callers stack these by position, so every surface must list them in one order.
        listed = {name: by_label(own[name], replicates, "The estimator") for name in sorted(own)}
        return super().static_values() | listed


@dataclass(frozen=True)
class _PreparedFunction:
    """A function, as its own surface. It may read any column, so the whole study goes with it."""

    study: Any
    function: Callable[..., Any]
    weights: Any = None

    def surface(self, weights: Floats) -> "_PreparedFunction":
        return replace(self, weights=weights)

    def values(self, regimes: Floats) -> Floats:
        values = np.full((len(self.weights), len(regimes)), np.nan)
        for column, point in enumerate(regimes):
            if self.study.history.followers(point).any():
                regime = self.study.space.as_dict(point)
                values[:, column] = [self._value(regime, row) for row in self.weights]
        return values

    def _value(self, regime: dict[str, Any], weights: Floats) -> float:
        value = self.function(self.study, dict(regime), weights.copy())
        if np.ndim(value) or np.asarray(value).dtype.kind not in "fiu":
            raise InputError(f"The estimator must return one number for {regime}; got {value!r}.")
        return float(value)
