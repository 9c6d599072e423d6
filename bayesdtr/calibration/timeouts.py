"""Call a Python function in a process of its own, which can be stopped whatever it is doing."""

import multiprocessing
import pickle
import threading
from collections.abc import Callable
from concurrent.futures import wait
from typing import Any

from joblib.externals.loky import ProcessPoolExecutor

from bayesdtr.runtime.pickling import pack

_IDLE_SECONDS = 30
_own = threading.local()


def call_within[T](seconds: float, function: Callable[[], T]) -> T:
    source = pack(function)
    try:
        _worker().submit(_prepare, source).result()  # imports do not count against the time
        future = _worker().submit(_call, source)
        if not wait([future], seconds).done:
            raise TimeoutError(f"it was stopped after {seconds:g} seconds.")
        return future.result()
    except BaseException:
        stop_worker()
        raise


def stop_worker() -> None:
    if (worker := vars(_own).pop("worker", None)) is not None:
        worker.shutdown(kill_workers=True)


def _worker() -> ProcessPoolExecutor:
    if "worker" not in vars(_own):
        if multiprocessing.current_process().daemon:  # as Dask's are; daemons may start no process
            multiprocessing.current_process().daemon = False
        _own.worker = ProcessPoolExecutor(1, timeout=_IDLE_SECONDS)
    return _own.worker


def _prepare(source: bytes) -> None:
    pickle.loads(source)


def _call(source: bytes) -> Any:
    return pickle.loads(source)()
