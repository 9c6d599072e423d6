"""Say which kind of patient a positivity failure concerns, in the study's own columns.

Like one branch of a classification tree, a few conditions on covariates set the patients concerned
apart from those seen on the arm. This only describes: no estimate or limit depends on it.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bayesdtr.regimes.history.decisions import Decision
from bayesdtr.regimes.patients.table import Table, plain
from bayesdtr.runtime.arrays import Booleans, Integers

_MOST_KINDS = _MOST_CONDITIONS = 3
_LEAST_SHARE = 0.15  # of the patients concerned, for a further kind to be worth naming
_LEAST_GAIN = 0.02  # in Youden's index, for a further condition to be worth stating
_NONE_SEEN = 0.1  # added to it, as a kind of patient who is never seen says more
_ROUNDING_KEEPS = 0.99  # of a subgroup
_SAMPLE = 2000  # patients on each side choose a condition; counts are of everyone


@dataclass(frozen=True)
class _Condition:
    name: str
    value: float | str
    side: int = 0  # -1 for at most `value`, 1 for at least, and 0 for equal

    def holds(self, table: Table) -> Booleans:
        values = table[self.name]
        return self.side * (values - self.value) >= 0 if self.side else values == self.value

    def __str__(self) -> str:
        return f"{self.name} {('<=', '=', '>=')[self.side + 1]} {plain(self.value)!r}"


def who_never_gets(decisions: Sequence[Decision], stage: int, arm: int, concerned: Booleans) -> str:
    """A sentence on what the `concerned` have in common, and how few such patients got `arm`."""
    decision = decisions[stage]
    names, got = _descriptors(decisions, stage), decision.received == arm
    kinds = _subgroups(decision.table, names, concerned, got, decision.decides)
    return f"Arm {decision.arms[arm]!r} went to {kinds}."


def who_is_seldom_dosed(
    decisions: Sequence[Decision], stage: int, near: Booleans, concerned: Booleans
) -> str:
    """Like `who_never_gets`, for a dose `near` a rule's."""
    decision, names = decisions[stage], _descriptors(decisions, stage)
    kinds = _subgroups(decision.table, names, concerned, near, decision.decides)
    return f"About the rule's dose went to {kinds}."


def who_never_stays(
    decisions: Sequence[Decision], stage: int, stays: int, concerned: Booleans
) -> str:
    """Like `who_never_gets`, for staying in the study (1) or leaving it (0)."""
    decision = decisions[stage]
    plan = decision.plan
    names = [*plan.inputs["censoring"], plan.treatment, *_descriptors(decisions, stage)]
    kinds = _subgroups(decision.table, names, concerned, decision.stays == stays, decision.present)
    return f"Follow-up {'went on' if stays else 'ended'} for {kinds}."


def _descriptors(decisions: Sequence[Decision], stage: int) -> list[str]:
    """What the stage reads before its treatment, the stage before it, and the baseline."""
    plan, previous = decisions[stage].plan, decisions[max(stage - 1, 0)]
    read = plan.names(without="censoring")
    names = [previous.plan.treatment, *read, *previous.covariates, *decisions[0].covariates]
    return [name for name in names if name != plan.treatment]


def _subgroups(
    table: Table, names: Iterable[str], concerned: Booleans, seen: Booleans, among: Booleans
) -> str:
    """A phrase such as "0 of 1,436 patients with nodes = 0", which counts those `seen` (on an arm,
    say) `among` the patients of each kind that describes the `concerned`."""
    names, left, phrases = list(dict.fromkeys(names)), concerned, list[str]()
    while len(phrases) < _MOST_KINDS and left.sum() > _LEAST_SHARE * concerned.sum():
        conditions, members = _subgroup(table, names, left, seen, among)
        if phrases and not conditions:
            break
        kind = f" with {' and '.join(map(str, conditions))}" if conditions else ""
        phrases.append(f"{(members & seen).sum():,} of {members.sum():,} {table.unit}s{kind}")
        left = left & ~members
    return ", and ".join(phrases)


def _subgroup(
    table: Table, names: list[str], concerned: Booleans, seen: Booleans, members: Booleans
) -> tuple[list[_Condition], Booleans]:
    """Add the condition that best keeps the concerned and sheds the seen, while any does."""
    conditions: list[_Condition] = []
    seen = seen & members
    while len(conditions) < _MOST_CONDITIONS and (members & seen).any():
        sides = [np.flatnonzero(members & side) for side in (concerned, seen)]
        keep, shed = (rows[:: 1 + len(rows) // _SAMPLE] for rows in sides)
        shares = len(sides[0]) / concerned.sum(), len(sides[1]) / seen.sum()
        candidates = (x for name in names for x in _candidates(table, name, keep, shed, shares))
        index, best = max(candidates, key=lambda x: x[0], default=(-np.inf, None))
        if best is None or index < shares[0] - shares[1] + _LEAST_GAIN:
            break
        conditions.append(_widened(best, table, seen, members) if best.side else best)
        members = members & conditions[-1].holds(table)
    return conditions, members


def _candidates(
    table: Table, name: str, keep: Integers, shed: Integers, shares: tuple[float, float]
) -> Iterator[tuple[float, _Condition]]:
    """A column's best conditions, with Youden's index. `shares` are those still in the subgroup."""
    codes, levels = pd.factorize(table[name][np.r_[keep, shed]], sort=not table.is_text(name))
    sides = np.split(codes, [len(keep)])
    each = np.array([np.bincount(x[x >= 0], minlength=len(levels)) / len(x) for x in sides])
    inside = {0: each}
    if not table.is_categorical(name):
        inside = {-1: each.cumsum(axis=1), 1: each[:, ::-1].cumsum(axis=1)[:, ::-1]} | inside
    for side, (kept, seen) in inside.items() if each[0].any() else ():
        index = shares[0] * kept - shares[1] * seen + _NONE_SEEN * kept * (seen == 0)
        best = np.where(each[0] > 0, index, -np.inf).argmax()
        yield round(index[best], 9), _Condition(name, levels[best], side)


def _widened(condition: _Condition, table: Table, seen: Booleans, members: Booleans) -> _Condition:
    """The widest threshold that admits no more of the seen, in as few digits as will do."""
    side, values = condition.side, condition.side * table[condition.name]
    reach = side * float(condition.value)
    beyond = values[members & seen & (values < reach)].max(initial=-np.inf)
    inside = values[members & (values > beyond)]
    if (edge := inside.min()) == inside.max():
        return replace(condition, value=side * edge, side=0)
    for digits in range(17):
        short = float(f"{edge:.{digits}e}")
        if short > beyond and (inside >= short).mean() >= _ROUNDING_KEEPS:
            break
    return replace(condition, value=side * short)
