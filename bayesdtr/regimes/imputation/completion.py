"""From a user's table, or list of completed tables, to the sources that a study reads."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesdtr.regimes.history.repeated import Event
from bayesdtr.regimes.history.source import Outline, Source
from bayesdtr.regimes.history.stage import Stage
from bayesdtr.regimes.imputation.carry_forward import carried_forward
from bayesdtr.regimes.imputation.cells import imputed
from bayesdtr.regimes.imputation.cohorts import cohort_outline, imputed_cohort
from bayesdtr.regimes.imputation.settings import MAX_IMPUTATIONS, CarryForward, Impute, Missing
from bayesdtr.regimes.patients.table import Table, as_frame
from bayesdtr.runtime.arrays import Booleans
from bayesdtr.runtime.errors import InputError, located
from bayesdtr.runtime.settings import conformed
from bayesdtr.space.space import Space


@dataclass(frozen=True)
class Remedies:
    """What a study was asked to do about empty cells."""

    carried: tuple[str, ...] = ()
    impute: Impute | None = None
    tables: tuple[pd.DataFrame, ...] = ()  # the user's own completed ones

    @classmethod
    def read(cls, data: Any, missing: Any) -> tuple[pd.DataFrame, "Remedies"]:
        """The study's table, which is the first if `data` is a list, and the remedies."""
        if isinstance(data, list | tuple):
            if missing is not None:
                raise InputError("data is a list of completed tables already. Leave missing= out.")
            tables = _completed_tables(data)
            return tables[0], cls(tables=tables)
        data = as_frame(data, "data")
        if isinstance(missing, list | tuple) and any(hasattr(x, "shape") for x in missing):
            return data, cls(tables=_completed_tables(missing))
        given = conformed("missing", Missing, missing)
        listed = given if isinstance(given, tuple) else (given,)
        carried = [name for x in listed if isinstance(x, CarryForward) for name in x.columns]
        imputes = [x for x in listed if isinstance(x, Impute)]
        if len(imputes) > 1:
            raise InputError("missing lists bd.Impute twice. Give it once.")
        return data, cls(tuple(dict.fromkeys(carried)), imputes[0] if imputes else None)


def _completed_tables(given: Sequence[Any]) -> tuple[pd.DataFrame, ...]:
    if not 2 <= len(given) <= MAX_IMPUTATIONS:
        raise InputError(
            f"A list of completed tables needs 2 to {MAX_IMPUTATIONS}; got {len(given)}. "
            "Give a complete table by itself."
        )
    return tuple(as_frame(x, f"Completed table {k}") for k, x in enumerate(given, 1))


@dataclass(frozen=True)
class Completion:
    """A source for each completed table, and what was filled in."""

    sources: Sequence[Source]
    imputed: dict[str, Booleans] = field(default_factory=dict)  # by column and patient
    described: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        source: Source,
        remedies: Remedies,
        outcome: Any,
        stages: Sequence[Stage],
        space: Space,
        *,
        repeats: bool,
    ) -> "Completion":
        described: dict[str, Any] = {}
        if remedies.carried:
            with located("missing"):
                source, described["carried_forward"] = carried_forward(source, remedies.carried)
        if not (remedies.impute or remedies.tables):
            return cls([source], described=described)
        if repeats:
            outline = cohort_outline(source, outcome, stages[0], space)
            impute = partial(imputed_cohort, is_event=isinstance(outcome, Event))
        else:
            outline, impute = source.outline(outcome, stages, space), partial(imputed)
        if remedies.impute:
            frames = impute(source, outline, remedies.impute)
            described["imputer"] = asdict(remedies.impute)
        else:
            frames = [source.codes.blanked(frame) for frame in remedies.tables]
        cells = _filled_cells(source, outline, frames)
        described["imputations"] = len(frames)
        described["imputed"] = {name: int(rows.sum()) for name, rows in cells.items()}
        if repeats:  # each patient's first row
            first = ~outline.table.frame[source.id].duplicated().to_numpy()
            cells = {name: rows[first] for name, rows in cells.items()}
        return cls([replace(source, frame=frame) for frame in frames], cells, described)


def _filled_cells(
    source: Source, outline: Outline, frames: Sequence[pd.DataFrame]
) -> dict[str, Booleans]:
    """The cells in use that differ between the tables, none of which may have been observed."""
    first, plans = outline.table, outline.plans
    design = [*outline.outcomes, *(plan.treatment for plan in plans)]
    design += filter(None, (source.id, source.cluster, source.weights))
    covariates = [name for plan in plans for name in plan.names()]
    covariates = [name for name in covariates if name in first]
    filled = {name: np.zeros(len(first), dtype=bool) for name in [*design, *covariates]}
    # Only an incomplete table beside the completed ones says which covariates were observed.
    original = not source.frame.equals(frames[0])
    for number, frame in enumerate(frames, 1):
        with located(f"Completed table {number}"):
            if len(frame) != len(source.frame):
                raise InputError(
                    f"It has {len(frame):,} rows, not {len(source.frame):,}. Give every table the "
                    "same patients, in the same order."
                )
            other = Table(outline.layout.widen(frame))
            for name in filled:
                other.require(name)
                differs = _differs(first.frame[name], other.frame[name])
                observed = name in design or first.frame[name].notna().to_numpy() & original
                if (changed := differs & observed).any():
                    raise InputError(
                        f"Column {name!r} differs from the first table's for "
                        f"{first.name_rows(changed)}. The tables must hold the same patients in "
                        "the same order, and differ only in covariates that were imputed."
                    )
                filled[name] |= differs
    for name in covariates:
        if filled[name].any() and (filled[name] | first.empty(name)).all():
            raise InputError(
                f"Column {name!r} has no cell on which the completed tables agree, so none seems "
                "to have been recorded. Remove it, or check that all tables have it in one unit."
            )
    return {name: rows for name, rows in filled.items() if rows.any()}


def _differs(ours: pd.Series, theirs: pd.Series) -> Booleans:
    left, right = (x.to_numpy(object, na_value=None) for x in (ours, theirs))
    return np.asarray(left != right)
