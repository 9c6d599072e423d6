"""How a regime unfolds over periods, for observed and for simulated patients alike.

In each row a regime has a *code*: an arm, `NO_DECISION` for the treatment that the patient takes
anyway, or one past the last arm for "start within the grace period". A patient has a *clock*: 0, or
for how many periods a grace period has been open. Together they give each arm's probability.
"""

from typing import NamedTuple

import numpy as np

from bayesdtr.regimes.history.repeated import Grace
from bayesdtr.regimes.rules.rule import NO_DECISION, Codes
from bayesdtr.runtime.arrays import Booleans, Floats, Integers


class Course(NamedTuple):
    """Tables by clock and code; `NO_DECISION`, being -1, finds the last column."""

    chances: Floats  # (clock, code, arm)
    natural: Booleans  # (clock, code): the patient takes what they would have anyway
    next_clock: Integers  # (clock, code, arm)

    @classmethod
    def of(cls, arms: int, absorbing: int | None, grace: Grace) -> "Course":
        shape = grace.periods + 1, arms + 2, arms
        chances, natural = np.zeros(shape), np.zeros(shape[:2], dtype=bool)
        next_clock = np.zeros(shape, dtype=np.intp)
        chances[0, :arms], natural[:, NO_DECISION] = np.eye(arms), True
        for clock in range(grace.periods + 1) if absorbing is not None and grace.periods else ():
            assert absorbing is not None
            left, waiting = grace.periods - clock, 1 - absorbing
            deciding = slice(0 if clock else arms, NO_DECISION)
            next_clock[clock, slice(None) if clock else arms, waiting] = clock + (left > 0)
            if left and grace.timing == "natural":
                natural[clock, deciding] = True
            else:
                chances[clock, deciding, absorbing] = 1 / (left + 1)
                chances[clock, deciding, waiting] = left / (left + 1)
        return cls(chances, natural, next_clock)

    def moves(self) -> "Moves":
        clocks, _, arms = self.chances.shape
        given = np.where(self.natural[..., None, None], np.eye(arms), self.chances[:, :, None])
        found = [
            (clock, arm, later, given[clock, ..., arm] * (leads_to == later)[:, None])
            for clock, arm in np.ndindex(clocks, arms)
            for leads_to in [self.next_clock[clock, :, arm]]
            for later in np.unique(leads_to)
        ]
        source, arm, later, chances = zip(*(x for x in found if x[-1].any()), strict=True)
        states, target = np.unique([arm, later], axis=1, return_inverse=True)
        return Moves(np.array(source), target, np.array(chances), *np.ascontiguousarray(states))


class Moves(NamedTuple):
    """A `Course` as a list of moves, each from a clock to a *state*: an arm and the next clock."""

    source: Integers
    target: Integers
    chances: Floats  # (move, code, arm that the patient takes anyway)
    arms: Integers  # by state
    clocks: Integers  # by state

    def state(self, arm: Codes, clock: Integers) -> np.ndarray:
        """Unsigned, which spares compiled code a test for negative positions."""
        states = np.zeros((self.arms.max() + 1, self.clocks.max() + 1), dtype=np.uintp)
        states[self.arms, self.clocks] = range(len(self.arms))
        return states[arm, clock]


class Path(NamedTuple):
    """One regime's hold on each row."""

    entering: Floats  # the ratio of its probability of the earlier rows to the observed one
    treated: Floats  # the same, through this row's treatment and staying for its outcome
    clock: Codes  # on entering


def follow(
    codes: Codes,
    received: Codes,
    starts: Integers,
    course: Course,
    inverse: Floats,
    during: Floats,
    after: Floats,
) -> tuple[Floats, Floats, Codes]:
    """A `Path`, from one over each row's probability of its treatment, of staying during the
    period, and of staying after it. This is compiled."""
    entering, treated = np.zeros(len(codes)), np.zeros(len(codes))
    clocks = np.zeros(len(codes), dtype=np.int8)
    chances, natural, next_clock = course
    entering[: starts[1]] = 1
    for period in range(len(starts) - 1):
        size = starts[period + 1] - starts[period]
        following = starts[min(period + 2, len(starts) - 1)]
        for row in range(starts[period], starts[period + 1]):
            weight = entering[row]
            if weight == 0:
                continue
            clock, code, arm = clocks[row], codes[row], received[row]
            if not natural[clock, code]:
                weight *= chances[clock, code, arm] * inverse[row]
            treated[row] = weight * during[row]
            if row + size < following:
                entering[row + size] = treated[row] * after[row]
                clocks[row + size] = next_clock[clock, code, arm]
    return entering, treated, clocks
