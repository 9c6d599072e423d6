"""The seam between value estimators and everything that searches or summarizes their values.

Regimes are rows of coordinates in `study.space`. An estimator is prepared once for a study; under
each block of replicate weights it then gives a surface, which maps regimes to values.
"""

from typing import TYPE_CHECKING, Protocol, runtime_checkable

from bayesdtr.runtime.arrays import Floats

if TYPE_CHECKING:
    from bayesdtr.regimes.study import Study


class Surface(Protocol):
    def values(self, regimes: Floats) -> Floats:
        """Values, shaped (replicate, regime); NaN for a regime that no patient follows."""


class PreparedEstimator(Protocol):
    def surface(self, weights: Floats) -> Surface:
        """Refit every nuisance model under `weights`, shaped (replicate, patient)."""


@runtime_checkable
class Estimator(Protocol):
    def prepare(self, study: "Study") -> PreparedEstimator:
        """Do the work that depends on neither weights nor regimes."""
