"""The section that limits which regimes a search may recommend."""

from typing import Any

import bayesdtr as bd
from bayesdtr.runtime.errors import InputError, located
from bayesdtr.spec.section import Number, Section
from bayesdtr.spec.space import Label
from bayesdtr.spec.study import (
    LearnerSection,
    Models,
    Outcome,
    build_outcome,
    model_mentions,
    outcome_columns,
)

_BOUNDED = ("arm_share", "second_outcome")


class _BoundedSection(Section):
    at_most: Number | None = None
    at_least: Number | None = None
    budgets: list[Number] | None = None


class ArmShareSection(_BoundedSection):
    arm: Label
    stage: int | None = None

    def build(self) -> "bd.ArmShare":
        return bd.ArmShare(**self.given(without=("budgets",)))


class SecondOutcomeSection(_BoundedSection):
    outcome: Outcome
    outcome_model: Models | None = None

    def mentions(self) -> list[str]:
        given = self.outcome_model
        return model_mentions(given if isinstance(given, list) else [given])

    def build(self) -> "bd.SecondOutcome":
        with located("outcome_model"):
            model = _build_model(self.outcome_model)
        bounds = self.given("at_most", "at_least")
        return bd.SecondOutcome(build_outcome(self.outcome), outcome_model=model, **bounds)


def _build_model(given: Any) -> Any:
    if isinstance(given, list):
        return [_build_model(each) for each in given]
    return given.build() if isinstance(given, LearnerSection) else given


class SupportSection(Section):
    min_followers: int | None = None
    min_effective_size: Number | None = None
    rare_probability: Number | None = None
    max_unsupported_share: Number | None = None
    min_mean_weight: Number | None = None


class ConstraintsSection(SupportSection):
    arm_share: list[ArmShareSection] | None = None
    second_outcome: list[SecondOutcomeSection] | None = None

    def columns(self) -> list[str]:
        return [name for x in self.second_outcome or () for name in outcome_columns(x.outcome)]

    def mentions(self) -> list[str]:
        return [name for each in self.second_outcome or () for name in each.mentions()]

    def arguments(self) -> dict[str, Any]:
        """Those of a search or, if one constraint has `budgets`, of `budget_curve`."""
        constraints: list[Any] = [bd.SupportLimits(**self.given(without=_BOUNDED))]
        curve: dict[str, Any] = {}
        for key, sections in self.given(*_BOUNDED).items():
            for number, section in enumerate(sections, 1):
                with located(f"{key}[{number}]"):
                    if section.budgets is None:
                        constraints.append(section.build())
                    elif curve:
                        raise InputError("Only one constraint can have budgets. Give it at_most.")
                    else:
                        section.require_one_of("budgets", "at_most")
                        curve = {"constraint": section.build(), "budgets": section.budgets}
        return curve | {"constraints": constraints if len(constraints) > 1 else constraints[0]}
