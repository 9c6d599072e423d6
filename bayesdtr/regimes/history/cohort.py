"""The history of a cohort: one decision, whose rows are patients in periods."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bayesdtr.regimes.history.adherence import Assignment, Chances
from bayesdtr.regimes.history.course import Course, Moves, Path, follow
from bayesdtr.regimes.history.decisions import Decision
from bayesdtr.regimes.history.history import History
from bayesdtr.regimes.history.repeated import Event, Repeated
from bayesdtr.regimes.patients.periods import Periods
from bayesdtr.regimes.rules.rule import NO_DECISION, Codes
from bayesdtr.runtime.arrays import Booleans, Floats, Integers
from bayesdtr.runtime.jit import jit


class Loss(NamedTuple):
    """One way of leaving the study."""

    name: str
    at_risk: Booleans
    lost: Booleans
    hides_outcome: bool  # of the row's own period


@dataclass(frozen=True, eq=False)
class Endings:
    """What each row's period brought."""

    event: Event | None  # the one that ends follow-up
    failed: Booleans
    competed: Booleans  # unless that counts as censoring
    losses: tuple[Loss, ...]

    @cached_property
    def seen(self) -> Booleans:
        """The patient was not lost during the period."""
        lost = [loss.lost for loss in self.losses if loss.hides_outcome]
        return ~np.any([np.zeros_like(self.failed), *lost], axis=0)

    @cached_property
    def survived(self) -> Booleans:
        return self.seen & ~self.failed & ~self.competed


@dataclass(frozen=True, eq=False)
class Cohort(History):
    """Its table and its one `Decision` have a row for each patient and period. Its outcome, weights
    and clusters have an entry for each patient, as in any history."""

    repeated: Repeated
    periods: Periods
    arm: Codes  # in every row, with a decision or without
    endings: Endings
    incidence: bool  # whether the outcome is the event of `endings`, and not a column

    @cached_property
    def absorbing(self) -> int | None:
        label = self.repeated.absorbing
        return None if label is None else self.decisions[0].arms.index(label)

    @cached_property
    def course(self) -> Course:
        return Course.of(len(self.decisions[0].arms), self.absorbing, self.repeated.window)

    @cached_property
    def moves(self) -> Moves:
        return self.course.moves()

    def exposure(self, stage: int) -> Decision:
        """Every row is on some arm, with a decision or without."""
        decision = self.decisions[0]
        return replace(decision, decides=decision.present, received=self.arm)

    @cached_property
    def final(self) -> Booleans:
        """The rows that settle a patient's outcome."""
        final = self.endings.seen & ~self.endings.survived
        final[self.periods.slices[-1]] = self.endings.seen[self.periods.slices[-1]]
        return final

    @cached_property
    def payoff(self) -> Floats:
        """What each row adds to its patient's outcome."""
        return self.by_row(self.outcome) * self.final

    @cached_property
    def settled_by_period(self) -> tuple[sparse.csr_array, ...]:
        """Matrices that sum, by period, the rows' payoffs and the rows that end in an event."""
        period, shape = self.periods.period, (len(self.periods.slices), len(self.arm))
        ended = self.endings.seen & ~self.endings.survived
        return tuple(
            sparse.csr_array((values[rows], (period[rows], rows)), shape, dtype=float)
            for values in (self.payoff, ended)
            for rows in [np.flatnonzero(values)]
        )

    @cached_property
    def known_outcome(self) -> Floats:
        return np.where(self.final[self.periods.last], self.outcome, np.nan)

    @cached_property
    def binary(self) -> bool:
        return bool(np.isin(self.outcome, (0, 1)).all())

    @property
    def n_stages(self) -> int:
        return len(self.periods.slices)

    @property
    def times(self) -> Integers:
        return np.arange(1, 1 + self.n_stages * self.incidence)

    def by_row(self, values: np.ndarray) -> np.ndarray:
        return values.take(self.periods.patient, axis=-1)

    @property
    def row_clusters(self) -> Integers:
        return self.periods.patient if self.clusters is None else self.by_row(self.clusters)

    def assign(self, regimes: Floats) -> list[Assignment]:
        """Each row's code, in the sense of `Course`."""
        codes = self.decisions[0].assign(regimes)
        if self.absorbing is not None and self.repeated.window.periods:
            codes = codes + (codes == self.absorbing) * np.int8(2 - self.absorbing)
        return [codes]

    @property
    def observed_care(self) -> Codes:
        return np.full(len(self.arm), NO_DECISION, dtype=np.int8)

    def path(self, codes: Assignment, inverse: Floats, during: Floats, after: Floats) -> Path:
        given = np.require(codes, np.int8, ["C", "W"]), self.arm, self.periods.starts, self.course
        return Path(*jit(follow)(*given, inverse, during, after))

    def gives(self, codes: np.ndarray, path: Path, arm: int) -> Floats:
        """In each row, the probability that one regime gives `arm` to a patient on its path."""
        chances = self.course.chances[path.clock, codes, arm]
        return np.where(self.course.natural[path.clock, codes], self.arm == arm, chances)

    def unweighted_path(self, codes: Assignment) -> Path:
        ones = np.ones(len(self.arm))
        return self.path(codes, ones, self.endings.seen.astype(float), ones)

    def runs_out(self, path: Path) -> bool:
        """Whether some period has no follower, although some survived the one before. Nothing is
        then known of the later risk."""
        held = path.treated > 0
        at_risk = np.logical_or.reduceat(held, self.periods.starts[:-1])
        if at_risk.all():
            return False
        first = int(at_risk.argmin())
        survivors = (held & self.endings.survived)[self.periods.slices[first - 1]]
        return not first or bool(survivors.any())

    def completing(self, path: Path) -> Floats:
        """Each patient's weight if they follow the regime until their outcome is settled."""
        last = self.periods.last
        return path.treated[last] * self.final[last] * (not self.runs_out(path))

    def following(self, assigned: Sequence[Assignment]) -> list[Chances]:
        return [np.array([self.completing(self.unweighted_path(x)) > 0 for x in assigned[0]])]

    def followers(self, regime: Floats) -> Booleans:
        return self.following(self.assign(regime[None]))[0][0] > 0
