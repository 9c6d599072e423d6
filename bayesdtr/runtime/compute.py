"""Run numbered pieces of work on this process, on local workers or on a cluster."""

import time
from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass, replace
from typing import Annotated, Any

import joblib
import numpy as np

from bayesdtr.runtime.checkpoints.folder import Checkpoint, Identity, Record, opened, stored_seed
from bayesdtr.runtime.errors import InputError, located
from bayesdtr.runtime.parallel.dispatch import on_workers
from bayesdtr.runtime.parallel.threads import one_blas_thread
from bayesdtr.runtime.parallel.workers import begin_analysis
from bayesdtr.runtime.paths import PathLike, as_path
from bayesdtr.runtime.seeds import RandomSeed, resolve_seed
from bayesdtr.runtime.settings import Range, Settings, conformed
from bayesdtr.runtime.user_code.pickling import UnsendableError, pack

type Job = Callable[[range], Record]

# Workers take seconds to import PyMC, so shorter work is done sooner without them.
_SECONDS_WORTH_WORKERS = 5.0


@dataclass(frozen=True, kw_only=True)
class Compute(Settings):
    """Where work runs. None of it changes a result.

    Parameters
    ----------
    cores
        Local processes; by default one for each core, unless the work takes only seconds.
    executor
        A `dask.distributed.Client` or a `concurrent.futures` executor, in place of local processes.
    checkpoint
        A folder that keeps each finished piece, so that the same call resumes or extends the run.

    Examples
    --------
    After the example of `bd.evaluate`:

    >>> result = bd.grid_search(study, 7, compute=bd.Compute(cores=1, checkpoint="replicates"))
    """

    cores: Annotated[int, Range(1, 1024)] | None = None
    executor: Any = None
    checkpoint: PathLike | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.executor is not None and not hasattr(self.executor, "submit"):
            raise InputError(
                f"executor must be a Dask client or an executor; got {self.executor!r}."
            )
        if self.checkpoint is not None:
            with located("checkpoint"):
                as_path(self.checkpoint)

    def seed(self, random_seed: RandomSeed) -> int:
        """The run's seed; with none given, a checkpoint's own."""
        return resolve_seed(stored_seed(self.checkpoint) if random_seed is None else random_seed)

    def within(self, name: str) -> "Compute":
        """For one part of an analysis, whose checkpoint is a folder inside this one's."""
        if self.checkpoint is None:
            return self
        return replace(self, checkpoint=as_path(self.checkpoint) / name)

    def open_checkpoint(
        self, identity: Callable[[], Identity]
    ) -> AbstractContextManager[Checkpoint | None]:
        return nullcontext() if self.checkpoint is None else opened(self.checkpoint, identity())


def as_compute(compute: Compute | None) -> Compute:
    return conformed("compute", Compute | None, compute) or Compute()


def run_pieces(
    job: Job,
    pieces: Sequence[range],
    compute: Compute,
    checkpoint: Checkpoint | None = None,
    advance: Callable[[int], None] = lambda _: None,
    *,
    all_at_once: bool = False,
) -> list[Record]:
    """`job` of each piece, in order. A piece's record must depend on its numbers alone.

    With `all_at_once`, no piece is tried here before the workers that `compute` asks for start.
    """
    stored = checkpoint.stored if checkpoint else {}
    records = {piece: stored[piece] for piece in pieces if piece in stored}
    advance(sum(map(len, records)))
    missing = [piece for piece in pieces if piece not in records]
    with closing(_finish(job, missing, compute, all_at_once)) as done:
        for piece, record in done:
            if checkpoint:
                checkpoint.write(piece, record)
            records[piece] = record
            advance(len(piece))
    return [records[piece] for piece in pieces]


def joined(records: Sequence[Record]) -> Record:
    return {name: np.concatenate([record[name] for record in records]) for name in records[0]}


def _finish(
    job: Job, pieces: list[range], compute: Compute, all_at_once: bool
) -> Generator[tuple[range, Record]]:
    cores = compute.cores or joblib.cpu_count()
    if all_at_once and pieces and (compute.executor is not None or min(cores, len(pieces)) > 1):
        yield from on_workers(pack(job), pieces, compute.executor, cores)
        return
    for done, piece in enumerate(pieces, start=1):
        # The first piece always runs here: it meets errors early and fills the compilation cache.
        started = time.perf_counter()
        with one_blas_thread():
            record = job(piece)
        expected = (time.perf_counter() - started) * (len(pieces) - done)
        yield piece, record
        asked = compute.cores is not None
        worth = (
            cores > 1 and len(pieces) > done + 1 and (asked or expected > _SECONDS_WORTH_WORKERS)
        )
        if worth or compute.executor is not None:
            try:
                source = pack(job)
            except UnsendableError:
                if asked or compute.executor is not None:
                    raise
                cores = 1  # nobody asked for workers
                continue
            begin_analysis()
            yield from on_workers(source, pieces[done:], compute.executor, cores)
            return
