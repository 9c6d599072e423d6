"""What happened at each stage, checked and held as arrays over all patients."""

import ast
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial, reduce
from typing import Any

import numpy as np
from scipy.stats import qmc

from bayesdtr.regimes.history.adherence import Assignment, Chances, agrees
from bayesdtr.regimes.history.follow_up import holds, refuse_open, trace
from bayesdtr.regimes.history.parse import ParsedStage
from bayesdtr.regimes.patients.table import Table, sorted_labels
from bayesdtr.regimes.rules import syntax
from bayesdtr.regimes.rules.expressions import Compiler
from bayesdtr.regimes.rules.open_rule import OpenRule
from bayesdtr.regimes.rules.rule import (
    NO_DECISION,
    WAYS_TO_FILL,
    Assign,
    Codes,
    DoseLimits,
    FunctionRule,
    TextRule,
    encode,
)
from bayesdtr.runtime.arrays import Booleans, Floats, Integers
from bayesdtr.runtime.chunks import chunks
from bayesdtr.runtime.errors import InputError, located, suggest
from bayesdtr.space.space import Space

MAX_ARMS = 50

FILL_IN = f"{WAYS_TO_FILL} No patient is dropped for you."


@dataclass(frozen=True, eq=False)
class Decision:
    plan: ParsedStage
    arms: tuple[Any, ...]
    covariates: tuple[str, ...]  # newly known at this stage
    present: Booleans  # still in the study
    decides: Booleans  # present and eligible
    stays: Booleans  # present at the next stage or, after the last, with an outcome
    received: Codes
    offered: Booleans | None  # (arm, patient), if some arm is not open to all
    known: Floats | None  # (arm, patient) randomization probabilities
    table: Table
    space: Space

    def __getstate__(self) -> dict[str, Any]:
        return {name: part for name, part in vars(self).items() if name != "_rule"}

    @cached_property
    def _rule(self) -> Assign:
        """For the patients who have a decision. It is made of closures, which do not pickle."""
        return self.plan.rule.bind(self.table, self.decides, self.options, new=False)

    @property
    def options(self) -> tuple[Any, ...]:
        """What a rule may give."""
        return self.arms

    @property
    def on_arm(self) -> Booleans:
        """Who received each arm, shaped (arm, patient)."""
        return self.received == np.arange(len(self.arms))[:, None]

    def _undecided(self, count: int) -> Codes:
        return np.full((count, len(self.decides)), NO_DECISION, dtype=np.int8)

    def agrees(self, assignment: Assignment) -> Chances:
        return agrees(assignment, self.received)

    @cached_property
    def in_family(self) -> Booleans:
        """Who received an arm that some regime gives them, or had no decision."""
        if isinstance(self.plan.rule, OpenRule):
            _ = self._rule  # reads the candidates, so that bad ones fail here
            return np.ones(len(self.decides), dtype=bool)
        probes, found = _probe_regimes(self.space), np.zeros(len(self.decides), dtype=bool)
        for block in chunks(len(probes), len(found)):
            found |= self.agrees(self.assign(probes[block])).any(axis=0)
        return found

    def assign(self, regimes: Floats) -> Codes:
        """The arm that each regime gives each patient, shaped (regime, patient)."""
        try:
            codes = self._rule(regimes)
        except InputError:
            with located(f"{self.plan.title}, rule"):
                raise
        if codes.shape[1] == len(self.decides):
            return codes
        everyone = self._undecided(len(regimes))
        everyone[:, self.decides] = codes
        return everyone

    def assign_typical(self, count: int) -> Codes:
        """Like `assign`, for up to `count` regimes that span the family."""
        if isinstance(self.plan.rule, OpenRule):
            return self.give(np.arange(count) % len(self.arms))
        return self.assign(spread_regimes(self.space, count))

    def give(self, codes: Integers) -> Codes:
        """Like `assign`, for regimes that each give everyone one arm. The codes after the last
        arm's stand for the named comparators."""
        given = np.where(self.decides, codes.astype(np.int8)[:, None], np.int8(NO_DECISION))
        for row in np.flatnonzero(codes >= len(self.arms)):
            given[row] = self.compared[codes[row] - len(self.arms)]
        return given

    @cached_property
    def compared(self) -> Codes:
        """The arm that each named comparator gives each patient."""
        codes = self._undecided(len(self.plan.comparators))
        for row, (name, rule) in zip(codes, self.plan.comparators.items(), strict=True):
            with located(f"{self.plan.title}, comparator {name!r}"):
                if isinstance(rule, FunctionRule):
                    check = partial(self.table.refuse_empty, rows=self.decides, advice=FILL_IN)
                    rule = rule.vetted(check)
                assign = rule.bind(self.table, self.decides, self.options, new=False)
                row[self.decides] = assign(np.empty((1, 0)))[0]
        return codes


@dataclass(frozen=True, eq=False)
class DoseDecision(Decision):
    """It has no arms, and its assignments hold doses, with 0 where there is no decision."""

    doses: Floats  # received
    limits: DoseLimits

    @property
    def options(self) -> DoseLimits:
        if self.plan.dose and self.plan.dose.limits:
            return self.limits
        # Stopping a hair beyond the data's extremes lets support see that a rule has passed them.
        return DoseLimits(*np.nextafter(self.limits, [-np.inf, np.inf]))

    def _undecided(self, count: int) -> Any:
        return np.zeros((count, len(self.decides)))

    def agrees(self, assignment: Assignment) -> Chances:
        """Every patient informs a dose-response curve. `Support` says who came near a dose."""
        return np.ones(assignment.shape, dtype=bool)

    def give(self, codes: Integers) -> Codes:
        return self.compared[codes.astype(np.intp)]


def _decide_dose(
    plan: ParsedStage, table: Table, space: Space, covariates: tuple[str, ...], *rows: Booleans
) -> DoseDecision:
    present, decides, stays = rows
    with located(plan.title):
        doses = np.where(decides, table.numbers(plan.treatment), 0.0)
        low, high = float(doses[decides].min()), float(doses[decides].max())
        if low == high:
            raise InputError(f"Every patient received {low:g}, so there is nothing to compare.")
        if table.is_categorical(plan.treatment):
            raise InputError("A dose cannot be a categorical column. Convert it to numbers.")
    limits = DoseLimits(*map(float, (plan.dose and plan.dose.limits) or (low, high)))
    received = np.where(decides, np.int8(0), np.int8(NO_DECISION))
    usual = plan, (), covariates, present, decides, stays, received, None, None, table, space
    decision = DoseDecision(*usual, doses, limits)
    _ = decision.in_family, decision.compared  # tries every rule, so that a bad one fails here
    return decision


def spread_regimes(space: Space, count: int) -> Floats:
    """Regimes spread evenly over the family, the same on every call."""
    if space.size <= count:
        return space.grid({})
    return space.from_unit(_halton(len(space), count).copy())


@cache
def _halton(dimensions: int, count: int) -> Floats:
    return qmc.Halton(dimensions, scramble=False).random(count + 1)[1:]


def _probe_regimes(space: Space) -> Floats:
    """Enough regimes to show what the family can do: the corners are its extremes."""
    if space.size <= 1024:
        return space.grid({})
    corners = list(itertools.islice(itertools.product((0.0, 1.0), repeat=len(space)), 1024))
    return np.vstack([spread_regimes(space, 64), space.from_unit(np.array(corners))])


def read_decisions(
    plans: Sequence[ParsedStage],
    table: Table,
    space: Space,
    outcome: str,
    reached: Booleans | None,
    refuse_codes: Callable[[str, Booleans], None],
) -> tuple[Decision, ...]:
    last, deciders = trace(plans, table, outcome, reached)
    # For each column known so far, the patients for whom it may be empty.
    excused: dict[str, Booleans] = {}
    decisions: list[Decision] = []
    for index, (plan, decides) in enumerate(zip(plans, deciders, strict=True)):
        named = dict.fromkeys(plan.known_before)
        covariates = tuple(x for x in named if x not in excused and x != plan.treatment)
        excused |= dict.fromkeys([*covariates, plan.treatment], ~decides)
        _check_codes(plan, covariates, last >= index, deciders[index:], refuse_codes)
        _check_complete(plan, table, last >= index, decides, excused)
        if isinstance(plan.rule, FunctionRule):
            check = partial(_check_readable, table, decides, excused, refuse_codes)
            with located(f"{plan.title}, rule"):
                plan = replace(plan, rule=plan.rule.vetted(check).tailored_to(covariates))
        rows = last >= index, decides, last > index
        if plan.dose:
            decisions.append(_decide_dose(plan, table, space, covariates, *rows))
        else:
            arms = arms_of(plan, table, decides)
            decisions.append(decide(plan, table, space, arms, covariates, *rows))
    return tuple(decisions)


def decide(
    plan: ParsedStage,
    table: Table,
    space: Space,
    arms: tuple[Any, ...],
    covariates: tuple[str, ...],
    present: Booleans,
    decides: Booleans,
    stays: Booleans,
) -> Decision:
    received = np.where(decides, encode(table[plan.treatment], arms), np.int8(NO_DECISION))
    offered = _offered(plan, table, arms, received)
    with located(f"{plan.title}, propensity"):
        known = _known(plan, table, arms, received, offered)
    decision = Decision(
        plan, arms, covariates, present, decides, stays, received, offered, known, table, space
    )
    _ = decision.in_family, decision.compared  # tries every rule, so that a bad one fails here
    return decision


def _check_codes(
    plan: ParsedStage,
    covariates: Sequence[str],
    present: Booleans,
    deciders: Sequence[Booleans],
    refuse: Callable[[str, Booleans], None],
) -> None:
    """Patients with no decision here or later may have any code for "does not apply"."""
    inputs = plan.inputs
    for_all = [x for x in (*inputs["eligible"], *inputs["censoring"]) if x != plan.treatment]
    with located(plan.title):
        refuse(plan.treatment, deciders[0])
        for name in dict.fromkeys([*covariates, *for_all]):
            refuse(name, present if name in for_all else reduce(np.logical_or, deciders))


def _check_complete(
    plan: ParsedStage,
    table: Table,
    present: Booleans,
    decides: Booleans,
    excused: dict[str, Booleans],
) -> None:
    """Models need every cell. Conditions and text rules say for themselves when one matters."""
    inputs = plan.inputs
    needs = {"covariates": decides, "outcome_model": decides, "censoring": present}
    if not isinstance(plan.propensity, dict):
        needs["propensity"] = decides
    for setting, rows in needs.items():
        with located(f"{plan.title}, {setting}"):
            for name in inputs[setting]:
                table.refuse_empty(name, rows & ~excused.get(name, ~decides), FILL_IN)


def _check_readable(
    table: Table,
    decides: Booleans,
    excused: dict[str, Booleans],
    refuse_codes: Callable[[str, Booleans], None],
    name: str,
) -> None:
    """A function cannot say when an empty cell matters, so it needs them all."""
    rows = decides & ~excused.get(name, ~decides)
    table.refuse_empty(name, rows, FILL_IN)
    refuse_codes(name, rows)


def require_modelled_inputs(decisions: Sequence[Decision]) -> None:
    """Refuse a function that reads a column of which the outcome models know nothing."""
    modelled: set[str] = set()

    def check(name: str) -> None:
        if name not in modelled:
            raise InputError(
                f"The rule reads {name!r}, which the g-formula's outcome model must then hold. "
                "Add it to the stage's covariates."
            )

    for decision in decisions:
        modelled.update(decision.covariates)
        if isinstance(rule := decision.plan.rule, TextRule):
            for call in syntax.summaries(rule.tree):
                if set(syntax.names(call)) & set(rule.parameters):
                    raise InputError(
                        f"{syntax.unparse(call)} depends on a parameter, so the g-formula's "
                        "model cannot hold it. Use estimator='dr', or move the parameter outside."
                    )
        if isinstance(rule := decision.plan.rule, FunctionRule) and rule.takes_history:
            with located(f"{decision.plan.title}, rule"):
                strict = replace(decision.plan, rule=rule.vetted(check))
            _ = replace(decision, plan=strict).in_family
        modelled.add(decision.plan.treatment)


def arms_of(plan: ParsedStage, table: Table, decides: Booleans) -> tuple[Any, ...]:
    observed = table.levels(plan.treatment, decides)
    if len(observed) > MAX_ARMS:
        raise InputError(
            f"{plan.title}: the treatment takes {len(observed):,} values; the limit is {MAX_ARMS} "
            "arms. If it is a dose, give the stage propensity=bd.Dose(formula) (in a spec, "
            "{ dose = formula }) and use estimator='gformula'. Otherwise group it into a few arms."
        )
    spellings: dict[str, str] = {}
    for arm in (arm for arm in observed if isinstance(arm, str)):
        if (first := spellings.setdefault(" ".join(arm.casefold().split()), arm)) != arm:
            raise InputError(
                f"{plan.title}: the arms {first!r} and {arm!r} differ only in case or spacing. "
                "Spell them alike if they are one arm, or rename one."
            )
    if not isinstance(plan.propensity, dict):
        return observed
    for arm in observed:
        if arm not in plan.propensity:
            raise InputError(
                f"{plan.title}, propensity: patients received arm {arm!r}, but bd.Known lists "
                f"only {list(plan.propensity)}. Give every arm's probability."
            )
    return sorted_labels([*observed, *plan.propensity])


def _offered(
    plan: ParsedStage, table: Table, arms: tuple[Any, ...], received: Codes
) -> Booleans | None:
    if not plan.offered:
        return None
    offered = np.ones((len(arms), len(table)), dtype=bool)
    with located(f"{plan.title}, offered"):
        for arm, condition in plan.offered.items():
            if arm not in arms:
                raise InputError(f"{arm!r} is no arm. {suggest(arm, arms)}")
            met = holds(condition, table)
            refuse_open(condition, met, table, received != NO_DECISION)
            offered[arms.index(arm)] = met == 1
            if (anyway := (received == arms.index(arm)) & (met == 0)).any():
                raise InputError(
                    f"{table.name_rows(anyway)} received {arm!r} without meeting its condition. "
                    "Correct the condition or the data."
                )
    return offered


def _known(
    plan: ParsedStage,
    table: Table,
    arms: tuple[Any, ...],
    received: Codes,
    offered: Booleans | None,
) -> Floats | None:
    if not isinstance(plan.propensity, dict):
        return None
    known = np.array([_numbers(plan.propensity[arm], table) for arm in arms])
    if offered is not None:
        known[~offered] = 0
    problems = {
        "are missing": np.isnan(known).any(axis=0),
        "lie outside 0 to 1": ((known < 0) | (known > 1)).any(axis=0),
        # Loose enough for thirds written as 0.333.
        "do not add up to 1 over the arms on offer": abs(known.sum(axis=0) - 1) > 2e-3,
        "are 0 for the arm received": known[received, np.arange(len(table))] == 0,
    }
    for problem, rows in problems.items():
        if (rows := rows & (received != NO_DECISION)).any():
            raise InputError(
                f"The probabilities {problem} for {table.name_rows(rows)}; the first has "
                f"{dict(zip(arms, known[:, rows.argmax()].tolist(), strict=True))}. Correct them."
            )
    return known


def _numbers(expression: ast.expr, table: Table) -> Floats:
    compiler = Compiler(table, slice(None))
    return compiler.column(compiler.number(expression))
