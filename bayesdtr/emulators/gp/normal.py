"""The multivariate normal's algebra, by LAPACK from compiled code.

With C a covariance, its `whitener` is the inverse of its lower Cholesky factor, and `alpha` is
C⁻¹ times the residuals. LAPACK works in place on one triangle, in a third of the operations that
PyTensor's general solver takes, and calls to it compile in a fifth of the time.
"""

import math
from typing import Any

import numpy as np
from llvmlite.binding import add_symbol
from numba import types
from numba.extending import get_cython_function_address

from bayesdtr.runtime.arrays import Floats
from bayesdtr.runtime.jit import jit

# A letter in every byte, whichever is read. Fortran's upper triangle is NumPy's lower one.
_UPPER, _NOT_UNIT = int.from_bytes(b"UUUU"), int.from_bytes(b"NNNN")


def _lapack(name: str, arguments: int) -> Any:
    """SciPy's routine, linked by name: code that held its address could not be cached."""
    add_symbol(f"bayesdtr_{name}", get_cython_function_address("scipy.linalg.cython_lapack", name))
    return types.ExternalFunction(f"bayesdtr_{name}", types.void(*[types.voidptr] * arguments))


_cholesky, _invert, _gram = _lapack("dpotrf", 5), _lapack("dtrtri", 6), _lapack("dlauum", 5)


# The functions below use plain loops: array expressions take several times as long to compile.


@jit
def _options(size: int) -> tuple[Any, Any, Any, Any]:
    """LAPACK takes each of these by address."""
    upper, not_unit = np.empty(1, np.int32), np.empty(1, np.int32)
    n, failed = np.empty(1, np.int32), np.empty(1, np.int32)
    upper[0], not_unit[0], n[0] = _UPPER, _NOT_UNIT, size
    return upper, not_unit, n, failed


@jit
def _whiten(matrix: Floats) -> None:
    """Turn a covariance's lower triangle into its whitener; NaN unless it is positive definite."""
    upper, not_unit, n, failed = _options(len(matrix))
    _cholesky(upper.ctypes, n.ctypes, matrix.ctypes, n.ctypes, failed.ctypes)
    if not failed[0]:
        _invert(upper.ctypes, not_unit.ctypes, n.ctypes, matrix.ctypes, n.ctypes, failed.ctypes)
    for i in range(len(matrix)):
        for j in range(0 if failed[0] else i + 1, len(matrix)):
            matrix[i, j] = np.nan if failed[0] else 0.0


@jit
def to_whiteners(covariances: Floats, jitter: float) -> None:
    """Overwrite each matrix, whose diagonal is first raised by the share `jitter`."""
    for draw in range(len(covariances)):
        for i in range(covariances.shape[1]):
            covariances[draw, i, i] *= 1 + jitter
        _whiten(covariances[draw])


@jit
def normal_density(residuals: Floats, covariance: Floats) -> tuple[Floats, Floats, Floats]:
    """The log density's term for each value, up to a constant; alpha; and the whitener."""
    size = len(residuals)
    terms, alpha, whitener = np.empty(size), np.empty(size), np.empty((size, size))
    for i in range(size):
        for j in range(i + 1):
            whitener[i, j] = covariance[i, j]
    _whiten(whitener)
    for i in range(size):
        whitened, alpha[i] = 0.0, 0.0
        for j in range(i + 1):
            whitened += whitener[i, j] * residuals[j]
        for j in range(i + 1):
            alpha[j] += whitener[i, j] * whitened
        terms[i] = math.log(whitener[i, i]) - whitened * whitened / 2
    return terms, alpha, whitener


@jit
def covariance_slopes(alpha: Floats, whitener: Floats) -> Floats:
    """The log density's derivative in each cell of the covariance: (alpha alphaᵀ - C⁻¹) / 2."""
    size = len(alpha)
    slopes = np.empty((size, size))
    for i in range(size):
        for j in range(i + 1):
            slopes[i, j] = whitener[i, j]
    upper, _, n, failed = _options(size)
    _gram(upper.ctypes, n.ctypes, slopes.ctypes, n.ctypes, failed.ctypes)
    for i in range(size):
        for j in range(i + 1):
            slopes[i, j] = slopes[j, i] = (alpha[i] * alpha[j] - slopes[i, j]) / 2
    return slopes
