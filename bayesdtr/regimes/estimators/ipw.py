"""Inverse probability weighting: the weighted mean outcome of a regime's followers."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesdtr.regimes.chunks import chunks
from bayesdtr.regimes.estimators.weighting import (
    AssignmentSurface,
    check_max_weight,
    follower_sums,
    following,
    ratio,
    truncated,
    weighting_notices,
)
from bayesdtr.regimes.rules import Codes
from bayesdtr.regimes.weights import with_mean_one
from bayesdtr.runtime.arrays import Floats
from bayesdtr.runtime.errors import InputError

if TYPE_CHECKING:
    from bayesdtr.regimes.study import Study


@dataclass(frozen=True, kw_only=True)
class IPW:
    """Consistent if the treatment and censoring models are right.

    Parameters
    ----------
    normalized
        Divide by the followers' total weight (Hájek), or else by the number of patients
        (Horvitz–Thompson).
    max_weight
        Truncate inverse probability weights here, trading variance for bias.
    """

    normalized: bool = True
    max_weight: float | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.normalized, bool):
            raise InputError(f"normalized must be True or False; got {self.normalized!r}.")
        check_max_weight(self.max_weight)

    @property
    def name(self) -> str:
        return "ipw" if self.normalized else "ipw_unnormalized"

    def describe(self) -> dict[str, Any]:
        return {"name": self.name, **asdict(self)}

    def prepare(self, study: "Study") -> "PreparedIPW":
        return PreparedIPW(study, self)


@dataclass(frozen=True)
class PreparedIPW:
    study: "Study"
    options: IPW

    def surface(self, weights: Floats) -> "IPWSurface":
        return IPWSurface(self.study, with_mean_one(weights), self.options)

    def notices(self) -> list[str]:
        return weighting_notices(self.study, self.options.max_weight)


class IPWSurface(AssignmentSurface):
    def __init__(self, study: "Study", weights: Floats, options: IPW) -> None:
        super().__init__(study, weights)
        self._normalized = options.normalized
        *_, inverse = study.probabilities.inverse(weights)
        self._combined = truncated(inverse, options.max_weight)
        self._combined *= weights

    def total_weights(self, regimes: Floats) -> Floats:
        """The followers' total weight, shaped (replicate, regime)."""
        blocks = chunks(len(regimes), self._elements_per_regime())
        follows = (following(self.study, self.study.assign(regimes[b]))[-1] for b in blocks)
        return np.hstack([self._combined @ each.T.astype(float) for each in follows])

    def of_assignments(self, assigned: Sequence[Codes]) -> Floats:
        follows = following(self.study, assigned)[-1]
        total, outcome = follower_sums(self._combined, self.study.outcome, follows)
        divisor = total if self._normalized else np.sign(total) * self.study.n_patients
        return ratio(outcome, divisor)
