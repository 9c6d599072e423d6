"""A target with the user's own likelihood."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bayesdtr.calibration.targets.likelihoods import Target, require
from bayesdtr.runtime.arrays import Floats
from bayesdtr.runtime.errors import InputError

_STEPS = np.geomspace(1e-10, 1e10, 1001)  # from an observed value, in multiples of its size
_IMPOSSIBLE = 1e6  # as a loss, which must stay finite


class Custom(Target):
    """`log_likelihood(observed, predicted)` gives the log density of each observed value, given the
    model's output for it. Both are flat arrays without the gaps, and `predicted` may have further
    axes in front, as SciPy's `logpdf` functions allow.

    Examples
    --------
    >>> import bayesdtr as bd
    >>> target = bd.targets.Custom([0.3], lambda seen, predicted: -abs(seen - predicted) / 0.1)
    """

    def __init__(self, observed: Any, log_likelihood: Callable[..., Any]) -> None:
        super().__init__("observed", observed)
        self.observed, self.log_likelihood = self._values, log_likelihood
        # The outputs need a scale to be emulated on: the step that changes the loss by 1.
        steps = _STEPS[:, None] * np.where(self.observed, np.abs(self.observed), 1)
        try:
            center = self._at(self.observed)
            around = self._at(self.observed + np.array([steps, -steps]))
        except Exception as error:
            raise InputError(
                "log_likelihood(observed, predicted) must give one log density for each value in "
                f"predicted, an array of any shape; it failed with {error!r}."
            ) from error
        need = "possible under log_likelihood when the model predicts it exactly"
        require(np.isfinite(center), "observed", need, self.observed)
        moved = (np.isfinite(around) & (np.abs(around - center) >= 0.5)).any(axis=0)
        moved = np.where(moved.any(axis=0), moved, np.isinf(around).any(axis=0))
        need = "a value whose log_likelihood changes with the prediction"
        require(moved.any(axis=0), "observed", need, self.observed)
        self.se = steps[moved.argmax(axis=0), np.arange(self.size)]
        self._highest = np.maximum(center, around.max(axis=(0, 1)))
        self._arguments["se"] = self.whole(self.se, 1.0).reshape(self.shape).tolist()

    @np.errstate(all="ignore")
    def _at(self, predicted: Floats) -> Floats:
        found = np.asarray(self.log_likelihood(self.observed, predicted), dtype=float)
        if found.shape != predicted.shape:
            raise ValueError(f"the shape {found.shape} was returned for {predicted.shape}")
        return np.where(np.isfinite(found), found, -np.inf)

    def losses(self, scores: Floats) -> Floats:
        losses = 2 * (self._highest - self._at(self.outputs(scores)))
        return np.where(np.isfinite(losses), np.maximum(losses, 0), _IMPOSSIBLE + scores**2)

    def _perfect_log_densities(self) -> Floats:
        return self._highest
