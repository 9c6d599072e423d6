"""Treatment and censoring models, and the inverse probability weights that they give."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial

import numpy as np

from bayesdtr.regimes.history.decisions import Decision, DoseDecision
from bayesdtr.regimes.history.history import History
from bayesdtr.regimes.history.learners import Learner
from bayesdtr.regimes.history.subgroups import who_never_gets, who_never_stays
from bayesdtr.regimes.nuisance.crossfit import CrossFitter
from bayesdtr.regimes.nuisance.design import dropped_notice, whiten
from bayesdtr.regimes.nuisance.doses.given import DoseModel
from bayesdtr.regimes.nuisance.logistic import Logistic
from bayesdtr.regimes.rules.formulas import Formula
from bayesdtr.runtime.arrays import Booleans, Floats
from bayesdtr.runtime.errors import located

_IMPLAUSIBLE = 4  # standard deviations


class ClassModel:
    """Which of several classes the patients in `rows` fall in; the others have probability 1."""

    def __init__(
        self,
        title: str,
        terms: dict[str, Floats],
        rows: Booleans,
        classes: Booleans,
        offered: Booleans | None,
        weights: Floats,
        who: Callable[[int, Booleans], str],
    ) -> None:
        """`who` describes the patients who never fall in a class."""
        self.title, self._who = title, who
        self.rows = slice(None) if rows.all() else np.flatnonzero(rows)
        self.design, _, self.dropped = whiten(terms)
        self.classes, self.weights = classes, weights
        self.offered = None if offered is None else offered[:, rows]

    @cached_property
    def _model(self) -> Logistic:
        classes, weights = self.classes[:, self.rows], self.weights[self.rows]
        return Logistic(self.design, classes, weights, offered=self.offered)

    def observed(self) -> Floats:
        """Each class's probability, shaped (class, patient)."""
        chances = np.ones(self.classes.shape)
        chances[:, self.rows] = self._model.probabilities(self._model.start[None])[0]
        return chances

    def divide(self, target: Floats, weights: Floats) -> None:
        """Divide `target` by the probability of each patient's own class, refitted."""
        coefficients = self._model.fit(weights[:, self.rows])
        for batch, rows, inverse in self._model.inverse_likelihoods(coefficients):
            target[batch, rows if isinstance(self.rows, slice) else self.rows[rows]] *= inverse

    def notices(self) -> list[str]:
        notices = dropped_notice(self.title, self.dropped)
        ruled_out = np.zeros(self.classes.shape, dtype=bool)
        ruled_out[:, self.rows] = self._model.ruled_out()
        if count := ruled_out.any(axis=0).sum():
            kinds = [self._who(code, rows) for code, rows in enumerate(ruled_out) if rows.any()]
            notices.append(
                f"{self.title} shows separation: for {count:,} patients a fitted probability is 0. "
                f"The data say nothing about what such patients never did. {' '.join(kinds)}"
            )
        return notices


class KnownModel:
    def __init__(self, history: History, decision: Decision, known: Floats) -> None:
        self.history, self.decision = history, decision
        self.chances = np.where(decision.decides, known, 1.0)
        self.own = self.chances[decision.received, np.arange(known.shape[1])]

    def observed(self) -> Floats:
        return self.chances

    def divide(self, target: Floats, weights: Floats) -> None:
        target /= self.own

    def notices(self) -> list[str]:
        history, decision = self.history, self.decision
        weights = history.row_weights * decision.decides
        clusters = history.clusters
        units = np.arange(len(weights)) if clusters is None else history.by_row(clusters)
        for code, arm in enumerate(decision.arms):
            given, chance = decision.received == code, self.chances[code]
            # The largest SD that chance allows: as if each cluster were randomized whole.
            spread = np.linalg.norm(np.bincount(units, weights * np.sqrt(chance * (1 - chance))))
            if abs(weights @ (given - chance)) > _IMPLAUSIBLE * spread + 1:
                return [
                    f"{decision.plan.title}: {weights @ given / weights.sum():.0%} of patients got "
                    f"arm {arm!r}, but the known probabilities expect "
                    f"{weights @ chance / weights.sum():.0%}. Unless by chance, the values are "
                    "wrong: correct the probabilities, or fit them with propensity='1'."
                ]
        return []


type TreatmentModel = ClassModel | KnownModel | DoseModel


class ProbabilityModels:
    """For every stage, the models of the arm received and of staying in the study."""

    def __init__(self, cross_fitter: CrossFitter, treatment: list[TreatmentModel]) -> None:
        self.decisions, self.treatment = cross_fitter.history.decisions, treatment
        stages = range(len(treatment))
        self.censoring = [censoring_model(cross_fitter, self.decisions, k) for k in stages]

    def inverse(self, weights: Floats, *, treatment: bool = True) -> Iterator[Floats]:
        """Stage by stage, one over the probability of each patient's treatments so far and of
        staying so far; 0 for those who have left. One array is updated in place."""
        inverse = np.ones(weights.shape)
        for decision, arm, stay in zip(self.decisions, self.treatment, self.censoring, strict=True):
            if treatment:
                arm.divide(inverse, weights)
            if stay:
                stay.divide(inverse, weights)
                inverse *= decision.stays
            yield inverse

    def notices(self) -> list[str]:
        models = [model for model in (*self.treatment, *self.censoring) if model]
        return [notice for model in models for notice in model.notices()]


def treatment_terms(cross_fitter: CrossFitter, index: int) -> dict[str, Floats]:
    decision = cross_fitter.history.decisions[index]
    model = decision.plan.propensity
    assert not isinstance(model, dict)
    with located(f"{decision.plan.title}, propensity"):
        return _terms(cross_fitter, index, model, decision.decides, decision.on_arm, treated=False)


def treatment_model(
    cross_fitter: CrossFitter, index: int, terms: dict[str, Floats] | None
) -> TreatmentModel:
    """From its `terms`, if they are built already."""
    history = cross_fitter.history
    decision, weights = history.decisions[index], history.row_weights
    if decision.known is not None:
        return KnownModel(history, decision, decision.known)
    terms = terms or treatment_terms(cross_fitter, index)
    if isinstance(decision, DoseDecision):
        return DoseModel(decision, terms, weights)
    title, rows = f"{decision.plan.title}: the treatment model", decision.decides
    who = partial(who_never_gets, history.decisions, index)
    return ClassModel(title, terms, rows, decision.on_arm, decision.offered, weights, who)


def censoring_model(
    cross_fitter: CrossFitter,
    decisions: Sequence[Decision],
    index: int,
    name: str = "the censoring model",
) -> ClassModel | None:
    decision = decisions[index]
    plan, rows = decision.plan, decision.present
    if plan.censoring is None or not (rows & ~decision.stays).any():
        return None
    classes, weights = np.array([~decision.stays, decision.stays]), cross_fitter.history.row_weights
    with located(f"{plan.title}, censoring"):
        terms = _terms(cross_fitter, index, plan.censoring, rows, classes, treated=True)
    who = partial(who_never_stays, decisions, index)
    return ClassModel(f"{plan.title}: {name}", terms, rows, classes, None, weights, who)


def _terms(
    cross_fitter: CrossFitter,
    index: int,
    model: Formula | Learner,
    rows: Booleans,
    classes: Booleans,
    *,
    treated: bool,
) -> dict[str, Floats]:
    if isinstance(model, Formula):
        return model.blocks([cross_fitter.history.table], rows)
    log_odds = cross_fitter.log_odds(model, index, rows, classes, treated=treated)
    return {"1": np.ones((len(log_odds), 1)), "the learner's predictions": log_odds}
