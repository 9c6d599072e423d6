"""Who has a decision at each stage, and after which stage each patient leaves the study."""

import ast
from collections.abc import Sequence

import numpy as np

from bayesdtr.regimes.history.parse import ParsedStage
from bayesdtr.regimes.patients.table import Table
from bayesdtr.regimes.rules import syntax
from bayesdtr.regimes.rules.expressions import Compiler
from bayesdtr.runtime.arrays import Booleans, Floats, Integers
from bayesdtr.runtime.errors import InputError, located


def holds(condition: ast.expr | None, table: Table, *, new: bool = False) -> Floats:
    """1 or 0 for each patient; NaN where empty cells leave it open. No condition always holds."""
    if condition is None:
        return np.ones(len(table))
    compiler = Compiler(table, slice(None), check_labels=not new)
    return compiler.column(compiler.condition(condition)).astype(float)


def refuse_open(condition: ast.expr | None, met: Floats, table: Table, rows: Booleans) -> None:
    if condition is not None and (unknown := np.isnan(met) & rows).any():
        raise InputError(
            f"The condition cannot be decided for {table.name_rows(unknown)}: one of "
            f"{list(syntax.names(condition))} is missing. Fill in those cells."
        )


def trace(
    plans: Sequence[ParsedStage], table: Table, outcome: str, reached: Booleans | None = None
) -> tuple[Integers, list[Booleans]]:
    """Each patient's last stage (the number of stages, for one who completes the study), and
    who has a decision at each stage. Nobody has one at a stage that they have not `reached`."""
    eligible = []
    for index, plan in enumerate(plans):
        with located(f"{plan.title}, eligible"):
            met = holds(plan.eligible, table)
        eligible.append(met if reached is None else np.where(reached[index], met, 0))
    last = _last_stage(plans, eligible, table, outcome)
    decides = []
    for index, (plan, met) in enumerate(zip(plans, eligible, strict=True)):
        with located(f"{plan.title}, eligible"):
            refuse_open(plan.eligible, met, table, last >= index)
        decides.append((last >= index) & (met == 1))
        with located(plan.title):
            table.refuse_empty(
                plan.treatment,
                decides[-1],
                "Fill it in, or use eligible= to say who has no decision at this stage (with "
                "bd.Survival, decision_times= excuses those whose follow-up has ended).",
            )
            if not decides[-1].any():
                raise InputError("No patient has a decision here. Check eligible= and the data.")
    return last, decides


def _last_stage(
    plans: Sequence[ParsedStage], eligible: list[Floats], table: Table, outcome: str
) -> Integers:
    """A patient without an outcome leaves after the last stage that has a censoring model and
    that their record reaches; never before a treatment that they are known to have received."""
    lost = table.empty(outcome)
    last = np.full(len(table), -1)
    last_treated = np.zeros(len(table), dtype=np.intp)
    reached = np.ones(len(table), dtype=bool)
    for index, (plan, met) in enumerate(zip(plans, eligible, strict=True)):
        treated = ~table.empty(plan.treatment) & (met != 0)
        last_treated[treated] = index
        reached &= treated | (met == 0)
        if plan.censoring:
            seen = _seen_at(plan, plans[:index], table)
            last[treated | (index == 0) | (reached & (seen | (last < last_treated)))] = index
    if (unexplained := lost & (last < last_treated)).any():
        index = int(last_treated[unexplained].min())
        raise InputError(
            f"The outcome {outcome!r} is missing for {table.name_rows(unexplained)}, some last "
            f"seen at stage {index + 1}. Give that stage censoring=, a formula for staying in the "
            "study after it; or, if they are missing completely at random, drop those rows."
        )
    return np.where(lost, last, len(plans))


def _seen_at(plan: ParsedStage, earlier: Sequence[ParsedStage], table: Table) -> Booleans:
    """Who shows, without a treatment, that they were still there: by something first recorded at
    this stage, such as their response, or by all that its censoring model needs."""
    inputs = plan.inputs
    old = {name for each in earlier for name in (*each.names(), each.treatment)}
    new = [name for name in (*inputs["covariates"], *inputs["eligible"]) if name not in old]
    needed = [name for name in inputs["censoring"] if name != plan.treatment]
    anything_new = np.any([~table.empty(name) for name in new], axis=0)
    return anything_new | ~np.any([table.empty(name) for name in needed], axis=0)
