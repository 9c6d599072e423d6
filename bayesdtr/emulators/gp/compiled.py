"""Numerical functions compiled from the PyMC model, once for each structure of model.

Shapes: n evaluated points in d dimensions, m new points, S draws. `theta` holds all free variables
on PyMC's unconstrained scale. normal.py defines `whitener` and `alpha`.
"""

import threading
from collections.abc import Callable, Mapping
from functools import cached_property, wraps
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.pytensorf import rewrite_pregrad, rvs_in_graph
from pytensor.compile.mode import NUMBA
from pytensor.graph.replace import graph_replace, vectorize_graph
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.basic import MvNormalRV

from bayesdtr.emulators.caches import check_model_cache
from bayesdtr.emulators.gp.model import GaussianProcess, build_model
from bayesdtr.emulators.gp.noise import LATENT
from bayesdtr.emulators.gp.ops import CovarianceSlopes, NormalDensity
from bayesdtr.emulators.gp.priors import HYPERPARAMETERS
from bayesdtr.runtime.arrays import Floats
from bayesdtr.runtime.errors import InputError

_INTERPRETED = "FAST_COMPILE"  # for functions called too seldom to repay compilation
# The emulator makes its own arguments, so checking their shapes would only cost time.
_UNCHECKED = NUMBA.including("local_remove_check_parameter", "local_remove_all_assert")
PYTENSOR_LOCK = threading.RLock()


def _locked[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """One thread at a time: PyTensor's compiler, and its own functions, keep shared state."""

    @wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        with PYTENSOR_LOCK:
            return function(*args, **kwargs)

    return wrapper


def _on_first_use[R](method: Callable[[Any], R]) -> cached_property[R]:
    return cached_property(_locked(method))


def _observed_normal(model: pm.Model) -> tuple[Any, Any]:
    """The residuals and the covariance of the model's one observed variable."""
    [values, *others] = model.observed_RVs + model.potentials
    if others or not isinstance(normal := values.owner.op, MvNormalRV):
        raise TypeError(
            f"An emulator's likelihood must be one MvNormal; got {[values.owner.op, *others]}."
        )
    mean, covariance = normal.dist_params(values.owner)
    return model.rvs_to_values[values] - mean, covariance


@_locked
def enumerated_density(model: pm.Model, count: int) -> Callable[..., Floats]:
    """(*data) -> the log density at each value of the model's one variable, 0 to `count` - 1."""
    [value], data = model.value_vars, {each: each.type() for each in model.data_vars}
    density = vectorize_graph(graph_replace(model.logp(), data), {value: pt.arange(count)})
    return _locked(pytensor.function(list(data.values()), density, mode=_INTERPRETED).__call__)


def compile_pure(inputs: list[Any], outputs: list[Any], mode: Any = NUMBA) -> Callable[..., Any]:
    # With fast math, code just compiled rounds differently from the same code read from the
    # cache, so a first run would differ from its workers and from its own resumption.
    with pytensor.config.change_flags(numba__fastmath=False):
        function = pytensor.function(inputs, outputs, mode=mode, on_unused_input="ignore")
    # PyTensor's wrapper keeps its arguments in shared storage, which is slower and unsafe
    # between threads; the Numba function inside it is pure.
    return function.vm.jit_fn


class CompiledProcess:
    """Each function compiles at first use and keeps no state: data are arguments."""

    def __init__(self, process: GaussianProcess, given: list[str]) -> None:
        check_model_cache()
        self._process = process
        model = self._model = process.model
        self.data_names = [variable.name for variable in model.data_vars]
        self._data = {variable: variable.type(variable.name) for variable in model.data_vars}
        self._points, self._profile = model["points"], model.named_vars.get("profile")
        self._residual, self._covariance = _observed_normal(model)
        if set(rvs_in_graph([self._covariance])) - set(model.free_RVs) or not all(
            variable.dtype == "float64" for variable in model.free_RVs
        ):
            raise InputError(
                "Priors must be continuous, and a kernel's random hyperparameters must belong to "
                "the emulator's model. Pass a function that makes them: "
                "kernel=lambda: pm.gp.cov.ExpQuad(1, ls=pm.Gamma('ls', 2, 1))."
            )
        defaults = [name for name in HYPERPARAMETERS if f"{name}_center" in self.data_names]
        self.custom = self._locate_custom(defaults, given)
        # Latent noise keeps its places in `theta` even where the model has none.
        unused = [name for name in LATENT if name not in model.named_vars and name not in given]
        self.names = [*self.custom, *(x for x in HYPERPARAMETERS if x in defaults + unused)]
        self._values = {x: model.rvs_to_values[model[x]] for x in self.names if x not in unused}

    def _locate_custom(self, defaults: list[str], given: list[str]) -> dict[str, Any]:
        """The unconstrained center and spread of each variable with a prior of the user's."""
        model, located = self._model, {}
        for variable in model.free_RVs:
            if variable.name in defaults:
                continue
            transform = model.rvs_to_transforms[variable]
            free = transform.forward(variable, *variable.owner.inputs) if transform else variable
            try:
                natural, draws = pm.draw([variable, free], 200, random_seed=0, mode=_INTERPRETED)
            except NotImplementedError:
                raise InputError(f"The prior for {variable.name!r} must be proper.") from None
            positive = variable.name in given and HYPERPARAMETERS[variable.name].positive
            if positive and (transform is None or (natural < 0).any()):
                raise InputError(
                    f"{variable.name!r} is positive, but its prior allows negative values. "
                    "Use a distribution such as pm.LogNormal, pm.Gamma or pm.HalfNormal."
                )
            low, middle, high = np.quantile(
                np.clip(draws, -1e300, 1e300), [0.16, 0.5, 0.84], axis=0
            )
            located[variable.name] = (middle, (high - low) / 2)
        return located

    @_on_first_use
    def has_own_amplitude(self) -> bool:
        diagonal = self._process.kernel.unscaled(self._points, diag=True)
        return not np.allclose(pm.draw(pt.as_tensor(diagonal), random_seed=0, mode=_INTERPRETED), 1)

    def _in_theta(self, graphs: list[Any]) -> tuple[TensorVariable, list[Any]]:
        """Rewrite graphs of the model's value variables and data as graphs of plain inputs."""
        theta, start, pieces = pt.dvector("theta"), 0, {}
        for name in self.names:
            if name in self.custom:
                shape = np.shape(self.custom[name][0])
                size = int(np.prod(shape))
                piece = theta[start : start + size].reshape(shape)
            elif name == "lengthscale":
                size = self._data[self._points].shape[1]
                piece = theta[start : start + size]
            else:  # the noise weights come last and take what is left
                size, piece = 1, theta[start:] if name == "noise_weights" else theta[start]
            if (value := self._values.get(name)) is not None:
                pieces[value] = value.type.filter_variable(piece)
            start += size
        return theta, graph_replace(graphs, pieces | self._data, strict=False)

    def _kernel_function(
        self, outputs: list[Any], inputs: list[Any], *, batched: bool = False
    ) -> Callable[..., Any]:
        """A function of (theta, points, profile, *inputs); if `batched`, of many thetas."""
        theta, outputs = self._in_theta(self._model.replace_rvs_by_values(outputs))
        if batched:
            thetas = pt.dmatrix()
            theta, outputs = thetas, vectorize_graph(outputs, {theta: thetas})
        profile = self._data.get(self._profile, pt.dvector())
        return compile_pure(
            [theta, self._data[self._points], profile, *inputs], outputs, _UNCHECKED
        )

    @_on_first_use
    def _log_density(self) -> tuple[Any, ...]:
        model = self._model
        observed = model.replace_rvs_by_values([self._residual, self._covariance])
        prior, residual, covariance = rewrite_pregrad([model.logp(vars=model.free_RVs), *observed])
        terms, alpha, whitener = NormalDensity().make_node(residual, covariance).outputs
        return prior, pt.sum(terms), residual, covariance, whitener, alpha

    @_on_first_use
    def density(self) -> Callable[..., tuple[Floats, ...]]:
        """(theta, *data) -> what `condition` gives, and then the density's gradient."""
        prior, likelihood, residual, covariance, whitener, alpha = self._log_density
        # Given the normal density's own derivatives, PyTensor need not differentiate the Cholesky
        # factor, which halves the time both to compile and to run.
        known = {residual: -alpha, covariance: CovarianceSlopes()(alpha, whitener)}
        found: Any = pytensor.grad(prior, list(self._values.values()), known_grads=known)
        slopes = dict(zip(self._values, found, strict=True))
        unused = {name: np.zeros(0 if HYPERPARAMETERS[name].dim else 1) for name in LATENT}
        gradient = pt.concatenate([(unused | slopes)[name].ravel() for name in self.names])
        theta, outputs = self._in_theta([prior + likelihood, alpha, whitener, gradient])
        return compile_pure([theta, *self._data.values()], outputs, _UNCHECKED)

    @_on_first_use
    def condition(self) -> Callable[..., tuple[Floats, ...]]:
        """(theta, *data) -> the log posterior density up to a constant, alpha and the whitener."""
        prior, likelihood, _, _, whitener, alpha = self._log_density
        theta, outputs = self._in_theta([prior + likelihood, alpha, whitener])
        return compile_pure([theta, *self._data.values()], outputs, _UNCHECKED)

    @_on_first_use
    def prior(self) -> Callable[..., tuple[Floats, Floats, Floats]]:
        """(thetas, points, profile, new) -> before any values, the surface's mean (S,), its
        variance at the new points (S, m), and their covariance with the points (S, n, m)."""
        kernel, new = self._process.kernel, pt.dmatrix()
        outputs = [self._process.mean, kernel.diag(new), kernel(self._points, new)]
        return self._kernel_function(outputs, [new], batched=True)

    @_on_first_use
    def expansion(self) -> Callable[..., tuple[Floats, Floats]]:
        """(theta, points, profile, new, weights) -> for each new point, the mean plus its own
        weighted sum of kernels, and the gradient of that in the point."""
        new, weights = pt.dmatrix(), pt.dmatrix()
        height = self._process.mean + (self._process.kernel(new, self._points) * weights).sum(
            axis=1
        )
        [height] = self._model.replace_rvs_by_values([height])
        return self._kernel_function([height, pytensor.grad(height.sum(), new)], [new, weights])

    def _interpreted(self, outputs: list[Any], inputs: list[Any]) -> Callable[..., Any]:
        """A function of (thetas, *data, *inputs)."""
        theta, outputs = self._in_theta(self._model.replace_rvs_by_values(outputs))
        thetas = pt.dmatrix()
        function = pytensor.function(
            [thetas, *self._data.values(), *inputs],
            vectorize_graph(outputs, {theta: thetas}),
            mode=_INTERPRETED,
            on_unused_input="ignore",
        )
        return _locked(function.__call__)

    @_on_first_use
    def noise(self) -> Callable[..., list[Floats]]:
        """(thetas, *data, basis rows) -> the modelled noise variance (S, m)."""
        rows = pt.dmatrix()
        return self._interpreted([self._process.noise(rows) * pt.ones(rows.shape[0])], [rows])

    @_on_first_use
    def _natural(self) -> Callable[..., list[Floats]]:
        return self._interpreted([self._model[name] for name in self._values], [])

    def natural(self, thetas: Floats, *data: Any) -> dict[str, Floats]:
        """The draws of each free variable, in the user's units."""
        return dict(zip(self._values, self._natural(thetas, *data), strict=True))


@_locked
def compile_process(
    data: Mapping[str, Any], distributions: Mapping[str, Any], kernel: Any, latent: bool
) -> CompiledProcess:
    priors = {name: None for name in HYPERPARAMETERS if latent or name not in LATENT} | dict(
        distributions
    )
    return CompiledProcess(build_model(data, priors, kernel), list(distributions))
