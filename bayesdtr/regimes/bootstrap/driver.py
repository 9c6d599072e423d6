"""The one driver of the Bayesian bootstrap (Rubin, 1981), for evaluations and every search."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np
import xarray as xr
from joblib import hash as fingerprint

from bayesdtr.regimes.bootstrap.intervals import Intervals, follower_weights
from bayesdtr.regimes.estimators import EstimatorLike, as_estimator
from bayesdtr.regimes.estimators.base import OBSERVED_CARE, Prepared, Replicates, Surface
from bayesdtr.regimes.history.history import History
from bayesdtr.regimes.imputation.pooling import by_table, pooled, rubin_excess
from bayesdtr.regimes.study.study import Study
from bayesdtr.runtime.arrays import Floats, Integers
from bayesdtr.runtime.checkpoints.folder import Identity, Record
from bayesdtr.runtime.checkpoints.resuming import resume
from bayesdtr.runtime.chunks import CACHE_ELEMENTS, MEMORY_ELEMENTS, blocks
from bayesdtr.runtime.compute import Compute, as_compute, joined, run_pieces
from bayesdtr.runtime.errors import InputError
from bayesdtr.runtime.parallel.threads import one_blas_thread
from bayesdtr.runtime.progress import phase
from bayesdtr.runtime.seeds import RandomSeed, stream
from bayesdtr.runtime.storage import as_json, library_versions

MAX_REPLICATES = 100_000
_FEWEST_GROUPS, _MOST_GROUPS = 50, 2000


def replicate_weights(history: History, seed: int, indices: Sequence[int]) -> Floats:
    """A Dirichlet weight for each cluster times the sampling weights; each row has mean 1."""
    weights = np.empty((len(indices), history.n_patients))
    for row, index in zip(weights, indices, strict=True):
        draws = stream(seed, "weights", int(index)).standard_exponential(history.n_clusters)
        row[:] = draws if history.clusters is None else draws[history.clusters]
        row *= history.sampling_weights
        row /= row.mean()
    return weights


def block_size(history: History) -> int:
    """How many replicates to refit together; a surface holds a few arrays for each stage."""
    # Blocks larger than the matrix products need cost more in fresh memory than they save.
    size = len(history.table) * len(history.decisions)
    return max(1, min(max(128 * size, 32 * CACHE_ELEMENTS), 2 * MEMORY_ELEMENTS) // size)


@dataclass(frozen=True)
class Resampler:
    """Gives the surface of any block of replicates. It is what travels to workers."""

    prepared: Prepared
    seed: int

    def __call__(self, indices: range) -> Surface:
        weights = replicate_weights(self.prepared.history, self.seed, indices)
        return self.prepared.refit(Replicates(weights, indices, self.seed))


def values_of(regimes: Floats, surface: Surface, *, curves: bool = True) -> Record:
    record = {"value": surface.values(regimes), "comparator_value": surface.comparator_columns()}
    return record | (
        {"risk": surface.risks(regimes)} if curves and len(surface.history.times) else {}
    )


def _jackknife_piece(
    prepared: Prepared, groups: Integers, measure: Callable[[Surface], Record], piece: range
) -> Record:
    return measure(prepared.without(groups == np.array(piece)[:, None]))


class Task(Protocol):
    """What is done with each replicate."""

    @property
    def size(self) -> int:
        """The replicates in a piece, which is what a worker runs and a checkpoint keeps."""

    def __call__(self, resample: Resampler, piece: range) -> Record:
        """Arrays with a row for each replicate."""


class Driver:
    """An estimator prepared for a study, with the seed and the workers of its replicates."""

    @one_blas_thread()
    def __init__(
        self,
        study: Study,
        estimator: EstimatorLike,
        compute: Compute | None,
        random_seed: RandomSeed,
    ) -> None:
        self.study, self.estimator = require_study(study), as_estimator(estimator)
        self.compute = as_compute(compute)
        self.seed = self.compute.seed(random_seed)
        self._tables = study.prepared(self.estimator)
        self.prepared = pooled(self._tables)
        self.observed = self.prepared.surface()

    def settings(self, method: str) -> dict[str, Any]:
        return {"method": method, "estimator": self.estimator.describe(), "random_seed": self.seed}

    def run(
        self, task: Task, count: int, settings: Mapping[str, Any], *code: Any, progressbar: bool
    ) -> Record:
        """`settings`, and whatever else holds users' `code`, tell this run's checkpoint from
        another's."""
        job = partial(task, Resampler(self.prepared, self.seed))
        identity = partial(self._identity, settings, code)
        with phase(f"Running {count:,} replicates", count, shown=progressbar) as advance:
            return joined(resume(job, blocks(count, task.size), self.compute, identity, advance))

    @one_blas_thread()
    def rows(
        self, measure: Callable[[Surface], Record], replicated: Record, *, progressbar: bool
    ) -> Record:
        """What `JackknifeT` needs of each array of `measure`: its value on the observed data, in
        the replicates (which `replicated` holds), and with each group left out."""
        prepared, history, observed = self._tables[0], self.study.history, measure(self.observed)
        replicated = {name: replicated[name] for name in observed}
        each = self._by_table(measure)
        for name, values in each.items():
            replicated[name] = replicated[name] + rubin_excess(values, len(replicated[name]))
        if prepared.is_posterior or not prepared.jackknifed:
            return joined([observed, replicated])
        # Two groups for five replicates leave about as much Monte Carlo error as those do.
        wanted = 2 * len(next(iter(replicated.values()))) // 5
        count = min(history.n_clusters, max(wanted, _FEWEST_GROUPS), _MOST_GROUPS)
        groups = stream(self.seed, "jackknife").permutation(history.n_clusters) % count
        groups = groups if history.clusters is None else groups[history.clusters]
        job = partial(_jackknife_piece, prepared, groups, measure)
        with phase(f"Leaving out each of {count:,} groups", count, shown=progressbar) as advance:
            left_out = run_pieces(
                job, blocks(count, block_size(history)), self.compute, advance=advance
            )
        # The first completed table's jackknife stands for all, so it moves to their mean.
        for piece in left_out:
            piece |= {name: piece[name] + observed[name] - x[0] for name, x in each.items()}
        return joined([observed, replicated, *left_out])

    def _by_table(self, measure: Callable[[Surface], Record]) -> Record:
        """With a row for each completed table; nothing if none was imputed."""
        return joined(list(map(measure, tables))) if (tables := by_table(self.observed)) else {}

    @one_blas_thread()
    def records(self, regimes: Floats) -> dict[str, Any]:
        """What every result keeps of its study, with any estimates from each completed table."""
        each = self._by_table(partial(values_of, regimes, curves=False))
        return self.study.records() | ({"by_imputation": each} if each else {})

    @one_blas_thread()
    def check(self, labels: Sequence[str], regimes: Floats) -> tuple[dict[str, Any], list[str]]:
        """Any check that the estimator makes of its models: a result's groups, and notices."""
        history = self.study.history

        def weights(count: int) -> Floats:
            drawn = replicate_weights(history, self.seed, range(count))
            return np.vstack([history.observed_weights, drawn])

        if not (check := self._tables[0].check(dict(zip(labels, regimes, strict=True)), weights)):
            return {}, []
        columns = {name: ("check", cells.to_list()) for name, cells in check.table.items()}
        return {"model_check": xr.Dataset(columns)}, check.notices

    def intervals(
        self, rows: Record, regimes: Floats, comparators: Sequence[str], replicates: int
    ) -> Intervals:
        """A column for each regime's "value", and then for each "comparator_value"."""
        values = np.concatenate([rows["value"], rows["comparator_value"]], axis=1)
        followers = follower_weights(self.study.support, regimes, comparators)
        care = dict(zip(comparators, rows["comparator_value"].T, strict=True)).get(OBSERVED_CARE)
        return Intervals.of_values(
            self.prepared, values, followers, replicates, self.seed, care=care
        )

    def _identity(self, settings: Mapping[str, Any], code: Sequence[Any]) -> Identity:
        study, release = self.study, library_versions()["bayesdtr"].encode()
        described = {
            "data": fingerprint(study.data.to_dict("series")),
            "study": as_json([study.describe(), study.policy.describe()]),
        }
        if others := study.completed[1:]:
            described["imputations"] = fingerprint([x.data.to_dict("series") for x in others])
        return Identity({**settings, **described}, [study.stages, release, self.estimator, *code])


def require_study(study: object) -> Study:
    if not isinstance(study, Study):
        raise InputError(f"Expected a bd.Study; got {type(study).__name__}.")
    return study
