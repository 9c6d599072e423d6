"""How a user describes one decision."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from bayesdtr.regimes.history.learners import Learner, is_estimator
from bayesdtr.regimes.patients.table import plain
from bayesdtr.regimes.rules.forms import LinearScore, Tree
from bayesdtr.runtime.errors import InputError
from bayesdtr.runtime.settings import Label, Settings, Share, conformed

type RuleLike = str | Callable[..., Any] | Tree | LinearScore
type OutcomeModelLike = str | Learner | Sequence[str | Learner | None] | None  # one, or by stage

MODELS = ("propensity", "outcome_model", "censoring")


def describe_model(model: Any) -> Any:
    """A model, or a list of them, as plain data."""
    if isinstance(model, list | tuple):
        return [describe_model(each) for each in model]
    if isinstance(model, Known):
        return dict(model.probabilities)
    model = as_model(model)
    return model.describe() if isinstance(model, Learner | Dose) else model


def as_model(given: Any) -> Any:
    """With each bare scikit-learn estimator as a `Learner`."""
    if isinstance(given, list | tuple):
        return [as_model(each) for each in given]
    return Learner(given) if is_estimator(given) else given


def _by_arm(setting: str, given: Mapping[Any, Any]) -> dict[Any, Any]:
    if not given:
        raise InputError(f"{setting} is empty. Give an entry for each arm that it concerns.")
    return {conformed("An arm's label", Label, plain(arm)): x for arm, x in given.items()}


@dataclass(frozen=True)
class Known(Settings):
    """Randomization probabilities by arm: each a number, a column or an expression of columns.

    >>> import bayesdtr as bd
    >>> bd.Known({"drug": 2 / 3, "placebo": 1 / 3}).probabilities["placebo"]
    0.3333333333333333
    """

    probabilities: Mapping[Any, Share | str]

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "probabilities", _by_arm("Known", self.probabilities))


@dataclass(frozen=True)
class Dose(Settings):
    """Declares a stage's treatment continuous, so that its rule gives a number.

    Parameters
    ----------
    formula
        The confounders, as a model of the dose received; "1" if it was randomized. It says which
        patients are similar, when support is judged.
    limits
        The lowest and highest dose that a rule may give; any other becomes the nearer limit. By
        default they are the extremes in the data, and a dose beyond them counts as unsupported.

    >>> import bayesdtr as bd
    >>> bd.Dose("weight + age", limits=(0, 10)).describe()
    'a dose from 0 to 10, given weight + age'
    """

    formula: str
    limits: Sequence[float] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        ends = self.limits
        if ends is not None and not (len(ends) == 2 and -math.inf < ends[0] < ends[1] < math.inf):
            raise InputError(f"limits must be (low, high), finite and in that order; got {ends}.")

    def describe(self) -> str:
        within = " from {} to {}".format(*map(plain, self.limits)) if self.limits else ""
        return f"a dose{within}, given {self.formula}"


@dataclass(frozen=True)
class Stage(Settings):
    """One treatment decision.

    A `Learner`, or a bare scikit-learn estimator, can stand in for any of the three formulas.

    Parameters
    ----------
    treatment
        The column with the arm that each patient received.
    rule
        Text that gives an arm's label from columns and parameters, such as
        ``"'drug' if age > cutoff else 'placebo'"``, or a function that does so; or a `Tree` or a
        `LinearScore`, for `learn` to find.
    propensity
        A formula for the (multinomial) logistic treatment model, or `Known` probabilities; or
        a `Dose`, if the treatment is continuous.
    covariates
        What is newly known before this decision, beyond the columns that the stage names.
    outcome_model
        A formula in the history and this treatment; by default, penalized splines.
    eligible
        A condition. Patients who do not meet it have no decision here.
    offered
        For arms that are open to some patients only, the condition that those patients meet.
    censoring
        A formula for the logistic model of staying in the study after this stage or, with a
        `Survival` outcome, for the proportional hazards of censoring.

    Examples
    --------
    The second decision of a trial that randomizes its non-responders again:

    >>> import bayesdtr as bd
    >>> rescue = bd.Stage(
    ...     "second_drug",
    ...     rule="'switch' if score > cutoff else 'combine'",
    ...     propensity=bd.Known({"switch": 0.5, "combine": 0.5}),
    ...     covariates=["score", "responded"],
    ...     eligible="not responded",
    ... )
    """

    treatment: str
    _: KW_ONLY
    rule: RuleLike
    propensity: str | Known | Dose | Learner | None = None
    covariates: Sequence[str] | None = None
    outcome_model: str | Learner | None = None
    eligible: str | None = None
    offered: Mapping[Any, str] | None = None
    censoring: str | Learner | None = None

    def __post_init__(self) -> None:
        for setting in MODELS:
            object.__setattr__(self, setting, as_model(getattr(self, setting)))
        if not isinstance(self.propensity, str | Known | Dose | Learner):
            raise InputError(
                f"The stage for {self.treatment!r} needs propensity=: a formula of the confounders "
                "('1' for none), bd.Known({arm: probability}) or a scikit-learn classifier; "
                f"or bd.Dose(formula) if it is continuous; got {self.propensity!r}."
            )
        super().__post_init__()
        for setting in ("propensity", "censoring"):
            model = getattr(self, setting)
            if isinstance(model, Learner) and model.inputs is None and self.covariates is None:
                raise InputError(
                    f"The learner for {setting} of {self.treatment!r} does not know the "
                    "confounders. Give the stage covariates=[...], or use "
                    "bd.Learner(estimator, inputs=[...])."
                )
        if self.offered is not None and isinstance(self.propensity, Dose):
            raise InputError(
                f"offered= concerns arms, and {self.treatment!r} is a dose. Write any cap for some "
                "patients into the rule."
            )
        if self.offered is not None:
            object.__setattr__(self, "offered", _by_arm("offered", self.offered))

    def describe(self) -> dict[str, Any]:
        """Plain data, in which a rule that is a function is None."""
        models = {setting: describe_model(getattr(self, setting)) for setting in MODELS}
        rule = self.rule.describe() if isinstance(self.rule, Tree | LinearScore) else self.rule
        return vars(self) | models | {"rule": None if callable(rule) else rule}


@dataclass(frozen=True)
class ComparedStage(Stage):
    """A stage with each comparator's rule for it."""

    comparators: Mapping[str, RuleLike] = field(default_factory=dict, kw_only=True)

    def describe(self) -> dict[str, Any]:
        return {key: x for key, x in super().describe().items() if key != "comparators"}


def comparators_of(stage: Stage) -> Mapping[str, RuleLike]:
    return stage.comparators if isinstance(stage, ComparedStage) else {}
