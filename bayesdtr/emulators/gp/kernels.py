"""Product kernels: one-dimensional correlations multiplied over the dimensions.

With r = c |a - b| / lengthscale, one dimension's correlation is

    matern32             (1 + r) exp(-r)             c = √3
    matern52             (1 + r + r²/3) exp(-r)      c = √5
    squared_exponential  exp(-r² / 2)                c = 1

`pm.gp.cov.Matern52` with several length-scales is radial, which is another kernel. A product of
PyMC's one-dimensional kernels is the same one, but its graph grows with the dimensions and compiles
anew for each number of them. Here the product is a single PyTensor operation, so one compiled model
serves every kernel and dimension.
"""

from typing import Any

import numba
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.gradient import grad_undefined
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.graph.replace import _vectorize_node
from pytensor.tensor.blockwise import vectorize_node_fallback

from bayesdtr.emulators.gp.ops import NumbaOp
from bayesdtr.runtime.arrays import Floats

# Beyond this r every correlation is zero to rounding; the cap keeps the polynomial finite.
_FAR = 60.0
_STEPS, _NOTHING_LEFT = 16, 500  # in each unit of the table of exp(-x), and its last x
_DECAYS = np.exp(-np.arange(_NOTHING_LEFT * _STEPS + 1) / _STEPS)

_jit = numba.njit(fastmath=False, error_model="numpy")


@_jit
def _decay(x: float) -> float:
    """exp(-x) to rounding. Numba's own cannot run in SIMD, which triples a kernel's time."""
    x = x if 0 <= x < _NOTHING_LEFT else _NOTHING_LEFT
    nearest = np.uint32(x * _STEPS + 0.5)
    rest = nearest / _STEPS - x
    tail = 1 / 24 + rest * (1 / 120 + rest * (1 / 720 + rest * (1 / 5040)))
    return _DECAYS[nearest] * (1 + rest * (1 + rest * (1 / 2 + rest * (1 / 6 + rest * tail))))


@_jit
def _transposed(matrix: Floats) -> Floats:
    """Inner loops then run over contiguous memory, in SIMD. `.T.copy()` is slow to compile."""
    out = np.empty((matrix.shape[1], len(matrix)))
    for i in range(len(matrix)):
        for j in range(len(out)):
            out[j, i] = matrix[i, j]
    return out


@_jit
def _correlations(a: Floats, b: Floats, lengthscales: Floats, profile: Floats) -> Floats:
    """(draw, point of a, point of b), for a row of `lengthscales` in each draw."""
    c, p, q, u, v = profile[0], profile[1], profile[2], profile[3], profile[4]
    out, exponent = np.empty((len(lengthscales), len(a), len(b))), np.empty(len(b))
    columns = _transposed(b)
    for draw in range(len(out)):
        for i in range(len(a)):
            for j in range(len(b)):
                out[draw, i, j], exponent[j] = 1.0, 0.0
            for d in range(len(columns)):
                rate, here = c / lengthscales[draw, d], a[i, d]
                for j in range(len(b)):
                    r = min(abs(here - columns[d, j]) * rate, _FAR)
                    out[draw, i, j] *= 1 + r * (p + q * r)
                    exponent[j] += r * (u + v * r)
            for j in range(len(b)):
                product = out[draw, i, j] * _decay(exponent[j])  # the polynomial may overflow
                out[draw, i, j] = product if exponent[j] < _NOTHING_LEFT else 0.0
    return out


@_jit
def _correlation(a: Floats, b: Floats, lengthscale: Floats, profile: Floats) -> Floats:
    lengthscales = np.empty((1, len(lengthscale)))
    for d in range(len(lengthscale)):
        lengthscales[0, d] = lengthscale[d]
    return _correlations(a, b, lengthscales, profile)[0]


@_jit
def _correlation_pullback(
    a: Floats, b: Floats, lengthscale: Floats, profile: Floats, weights: Floats
) -> tuple[Floats, Floats]:
    """The gradient of sum(weights * log correlation) in `a` and in `lengthscale`."""
    c, p, q, u, v = profile[0], profile[1], profile[2], profile[3], profile[4]
    # Without fast math a sum cannot be split, so SIMD runs across the rows of `a` and their sums.
    columns, by_column = _transposed(a), _transposed(weights)
    by_a, by_lengthscale = np.empty(a.shape), np.empty(len(lengthscale))
    along, stretch = np.empty(len(a)), np.empty(len(a))
    for d in range(len(columns)):
        rate, by_lengthscale[d] = c / lengthscale[d], 0.0
        for i in range(len(a)):
            along[i], stretch[i] = 0.0, 0.0
        for j in range(len(b)):
            there = b[j, d]
            for i in range(len(a)):
                gap = columns[d, i] - there
                r = min(abs(gap) * rate, _FAR)
                slope = by_column[j, i] * ((p + 2 * q * r) / (1 + r * (p + q * r)) - u - 2 * v * r)
                along[i] += slope if gap > 0 else -slope
                stretch[i] += slope * r
        for i in range(len(a)):
            by_a[i, d] = along[i] * rate
            by_lengthscale[d] -= stretch[i] / lengthscale[d]
    return by_a, by_lengthscale


class _Correlation(NumbaOp):
    function, output_types = staticmethod(_correlation), (pt.dmatrix,)
    gufunc_signature = "(m,d),(n,d),(d),(k)->(m,n)"

    def infer_shape(self, node: Apply, shapes: Any) -> list[tuple[Any, ...]]:
        return [(shapes[0][0], shapes[1][0])]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        a, b, lengthscale, profile = inputs
        weights = cotangents[0] * outputs[0]
        pullback: Any = _CorrelationPullback()
        by_a, by_lengthscale = pullback(a, b, lengthscale, profile, weights)
        by_b, _ = pullback(b, a, lengthscale, profile, weights.T)
        return [by_a, by_b, by_lengthscale, grad_undefined(self, 3, profile)]


class _Correlations(NumbaOp):
    function, output_types = staticmethod(_correlations), (pt.dtensor3,)


@_vectorize_node.register(_Correlation)
def _for_many_draws(op: Op, node: Apply, *inputs: Any) -> Any:
    """PyTensor's general loop over draws takes seconds longer to compile."""
    if [item.ndim for item in inputs] == [2, 2, 2, 1]:
        return _Correlations().make_node(*inputs)
    return vectorize_node_fallback(op, node, *inputs)


class _CorrelationPullback(NumbaOp):
    function, output_types = staticmethod(_correlation_pullback), (pt.dmatrix, pt.dvector)

    def infer_shape(self, node: Apply, shapes: Any) -> list[tuple[Any, ...]]:
        return [shapes[0], shapes[2]]


class ProductKernel(pm.gp.cov.BaseCovariance):
    """The product correlation with one `lengthscale` a dimension and a row of `PROFILES`."""

    def __init__(self, lengthscale: Any, profile: Any) -> None:
        self.lengthscale, self.profile = lengthscale, profile

    def full(self, X: Any, Xs: Any = None) -> Any:
        return _Correlation()(X, X if Xs is None else Xs, self.lengthscale, self.profile)

    def diag(self, X: Any) -> Any:
        return pt.ones(X.shape[0])
