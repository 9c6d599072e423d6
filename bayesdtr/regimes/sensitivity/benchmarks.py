"""The strength that each measured covariate would have had, had it not been measured."""

from collections.abc import Iterator, Sequence

import numpy as np

from bayesdtr.regimes.imputation.chained import standardized
from bayesdtr.regimes.nuisance.models import Nuisance
from bayesdtr.regimes.patients.table import Table, indicators
from bayesdtr.regimes.sensitivity.confounding import Confounding
from bayesdtr.runtime.arrays import Booleans, Floats

EVERY_COVARIATE = "all measured covariates"


def benchmarks(
    tables: Sequence[Nuisance], confounding: Confounding
) -> list[tuple[int, str, float]]:
    """Averaged over the completed tables."""
    rows = zip(*(_benchmarks(nuisance, confounding) for nuisance in tables), strict=True)
    return [(each[0][0], each[0][1], float(np.mean([row[2] for row in each]))) for each in rows]


def _benchmarks(nuisance: Nuisance, confounding: Confounding) -> Iterator[tuple[int, str, float]]:
    """Each stage (from 1), covariate and strength: how far leaving the covariate out moves the
    arm's coefficient in a linear regression of the outcome on the history."""
    history = nuisance.history
    if history.layout.repeats:  # a period's row has no outcome of its own to regress
        return
    *_, [staying] = nuisance.probabilities.inverse(history.observed_weights, treatment=False)
    for k, decision in enumerate(history.decisions):
        if confounding.arms is None or not confounding.shares[k]:
            continue
        rows = decision.decides & (staying > 0)
        names = [name for each in history.decisions[: k + 1] for name in each.covariates]
        earlier = [indicators(each.received[rows], "arm") for each in history.decisions[:k]]
        got = decision.received[rows] == decision.arms.index(confounding.arms[k])
        kept = np.column_stack([got, np.ones(len(got)), *earlier])
        blocks = [_columns(history.table, name, rows) for name in names]
        owner = np.repeat(np.arange(-1, len(names)), [x.shape[1] for x in (kept, *blocks)])
        design = np.hstack([kept, *blocks])
        weighted = design.T * (history.sampling_weights * staying)[rows]
        gram, moments = weighted @ design, weighted @ nuisance.outcome[rows]
        adjusted = _first_coefficient(gram, moments, owner >= -1)
        without = {name: owner != position for position, name in enumerate(names)}
        if len(names) > 1:
            without[EVERY_COVARIATE] = owner < 0
        for name, used in without.items():
            yield k + 1, name, _first_coefficient(gram, moments, used) - adjusted


def _first_coefficient(gram: Floats, moments: Floats, used: Booleans) -> float:
    return float(np.linalg.lstsq(gram[np.ix_(used, used)], moments[used], rcond=1e-10)[0][0])


def _columns(table: Table, name: str, rows: Booleans) -> Floats:
    if table.is_categorical(name):
        return indicators(table[name][rows], name)
    values, empty = table[name][rows], table.empty(name)[rows]
    scores = np.nan_to_num(values if empty.all() else standardized(values, ~empty))
    return np.column_stack([scores, empty])
