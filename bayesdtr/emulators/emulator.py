"""A Gaussian-process emulator, as users set it up and fit it."""

from dataclasses import dataclass
from typing import Any

from bayesdtr.emulators.fit import EmulatorFit
from bayesdtr.emulators.gp.settings import EmulatorSettings
from bayesdtr.emulators.inputs import aligned, as_box, as_points, as_values
from bayesdtr.runtime.display import Displayed
from bayesdtr.runtime.seeds import RandomSeed, resolve_seed
from bayesdtr.runtime.settings import conformed


@dataclass(frozen=True, kw_only=True)
class Emulator(EmulatorSettings, Displayed):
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

    Examples
    --------
    >>> import bayesdtr as bd
    >>> doses, responses = {"dose": [0, 10, 20, 30, 40]}, [1.0, 4.1, 5.9, 7.0, 7.2]
    >>> fit = bd.Emulator(inference="map").fit(doses, responses)
    >>> round(fit.predict({"dose": 15})["mean"].item())
    5
    """

    kind = "emulator"

    def fit(
        self, points: Any, values: Any, *, bounds: Any = None, random_seed: RandomSeed = None
    ) -> EmulatorFit:
        """Fit to `values` at `points` (a DataFrame or a 2-D array).

        Default length-scale priors are relative to `bounds`, a (low, high) for each column; by
        default, the range of the points.

        Returns
        -------
        EmulatorFit
            The hyperparameters' posterior, which predicts the function and draws its paths.
        """
        values = aligned(values, points)
        rows, names = as_points(points)
        values, box = as_values(values, rows), as_box(bounds, rows, names)
        return EmulatorFit.from_data(self, rows, values, box, names, resolve_seed(random_seed))


def as_emulator(emulator: Emulator | None) -> Emulator:
    return conformed("emulator", Emulator | None, emulator) or Emulator()
