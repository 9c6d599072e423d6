"""How a user describes a cohort: the decision that repeats, and the event that ends follow-up."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from bayesdtr.regimes.history.events import Competing, CompetingAs
from bayesdtr.regimes.history.stage import Stage
from bayesdtr.regimes.patients.table import plain
from bayesdtr.runtime.errors import InputError
from bayesdtr.runtime.settings import Label, OneOf, Range, Settings

type GracePeriods = Annotated[int, Range(0, 100)]


@dataclass(frozen=True)
class Grace(Settings):
    """Time allowed for starting a treatment (Cain et al., 2010).

    It opens the first time that the rule says to start, and stays open if the rule's condition
    lapses. Nobody starts earlier, and everybody has started `periods` later.

    Parameters
    ----------
    periods
        How many periods the start may be put off.
    timing
        In between, patients start as they would have ("natural"), or with probability
        1 / (periods left + 1) ("uniform").

    Examples
    --------
    >>> import bayesdtr as bd
    >>> start = bd.Stage("treated", rule="cd4 < cutoff", propensity="cd4")
    >>> decision = bd.Repeated(start, absorbing=1, grace=bd.Grace(6))
    """

    periods: GracePeriods
    timing: Annotated[str, OneOf("natural", "uniform")] = "natural"


@dataclass(frozen=True)
class Repeated(Settings):
    """The same decision in every period, with each model pooled over the rows at risk.

    Parameters
    ----------
    stage
        The decision. Its `outcome_model` is the hazard of an `Event`, or the regression of an
        outcome at the end of follow-up on the last row.
    absorbing
        An arm that patients stay on once they reach it, so that the rule says when to start.
    grace
        A `Grace`, or its number of periods.

    Examples
    --------
    >>> import bayesdtr as bd
    >>> start = bd.Stage("treated", rule="marker < 20", propensity="marker", censoring="marker")
    >>> decision = bd.Repeated(start, absorbing=1, grace=bd.Grace(3, "uniform"))
    >>> died = bd.Event("died", periods=12, competing="transplant")
    >>> visits = bd.datasets.when_to_start(patients=1000)
    >>> study = bd.Study(visits, died, decision, id="patient", time="month")
    >>> round(study.estimate(estimator="ipw").item(), 2)  # the risk by month 12
    0.08
    """

    stage: Stage
    _: KW_ONLY
    absorbing: Label | None = None
    grace: GracePeriods | Grace = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "absorbing", plain(self.absorbing))
        object.__setattr__(self, "grace", self.window)
        if self.window.periods and self.absorbing is None:
            raise InputError(
                "A grace period is time allowed for starting a treatment that patients then stay "
                "on. Name that arm with absorbing=."
            )

    @property
    def window(self) -> Grace:
        return self.grace if isinstance(self.grace, Grace) else Grace(self.grace)


@dataclass(frozen=True)
class Event(Settings):
    """An event in a cohort. Its value is the cumulative incidence by the end of `periods`.

    Parameters
    ----------
    event
        The column that is 1 if the event happened during the row's period, 0 if not, and empty if
        the patient was lost during it.
    periods
        How many periods count. Later rows are not used.
    competing
        The column that is 1 for a competing event, or the number that stands for one in `event`.
    competing_as
        As an "event", it leaves the patient free of the main event for good. As "censoring", the
        value is the risk had the competing event been prevented, which is another estimand.

    Examples
    --------
    >>> import bayesdtr as bd
    >>> bd.Event("died", periods=36, competing="transplant").name
    'risk of died by period 36'
    """

    event: str
    _: KW_ONLY
    periods: Annotated[int, Range(1)]
    competing: Competing = None
    competing_as: CompetingAs = "event"

    @property
    def name(self) -> str:
        """What is averaged, for messages and axes."""
        return f"risk of {self.event} by period {self.periods}"

    @property
    def columns(self) -> list[str]:
        return [name for name in (self.event, self.competing) if isinstance(name, str)]
