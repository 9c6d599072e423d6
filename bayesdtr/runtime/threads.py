"""Keep linear algebra on one thread.

The matrices are small, so more threads only slow it; they also change the rounding, and with it a
search's path.
"""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that the controller finds it)
from threadpoolctl import ThreadpoolController

_controller = functools.cache(ThreadpoolController)
_limited = ContextVar("limited", default=False)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    if _limited.get():
        yield
        return
    token = _limited.set(True)
    try:
        with _controller().limit(limits=1, user_api="blas"):
            yield
    finally:
        _limited.reset(token)
