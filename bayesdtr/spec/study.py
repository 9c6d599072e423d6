"""The sections that describe a study and its stages."""

from contextlib import suppress
from typing import Annotated, Any, Self

import pandas as pd
from pydantic import model_validator

import bayesdtr as bd
from bayesdtr.regimes.table import Table, plain
from bayesdtr.runtime.errors import InputError
from bayesdtr.spec.mentions import in_expression, in_formula
from bayesdtr.spec.section import NUMBER, TABLE, TEXT, Number, Section, Words, either

type Probability = Annotated[
    Annotated[Number, NUMBER] | Annotated[Words, TEXT], either("a number or a column's name")
]


class StudySection(Section):
    outcome: str
    direction: str | None = None
    id: str | None = None
    time: str | None = None
    cluster: str | None = None
    weights: str | None = None

    def columns(self) -> list[str]:
        return list(self.given(without=("direction",)).values())


class KnownSection(Section):
    known: dict[Words, Probability]


_PROPENSITY = (
    'a formula of the confounders, such as "age + sex" ("1" for none), or a trial\'s '
    "probabilities, as in { known = { drug = 0.5, placebo = 0.5 } }"
)
type Propensity = Annotated[
    Annotated[Words, TEXT] | Annotated[KnownSection, TABLE], either(_PROPENSITY)
]


class StageSection(Section):
    treatment: str
    rule: Words
    propensity: Propensity | None = None
    covariates: list[str] | None = None
    outcome_model: Words | None = None
    eligible: Words | None = None
    offered: dict[Words, Words] | None = None
    censoring: Words | None = None

    @model_validator(mode="after")
    def _require_propensity(self) -> Self:
        if self.propensity is None:
            raise InputError(f"The key 'propensity' is missing. Give {_PROPENSITY}.")
        return self

    def mentions(self) -> list[str]:
        """The names in this stage's text, which may be columns, parameters or mistakes."""
        known = self.propensity.known if isinstance(self.propensity, KnownSection) else {}
        expressions = (self.rule, self.eligible, *known.values(), *(self.offered or {}).values())
        formulas = (self.propensity, self.outcome_model, self.censoring)
        return [
            *(self.covariates or ()),
            *(name for text in expressions for name in in_expression(text)),
            *(name for text in formulas for name in in_formula(text)),
        ]

    def build(self, data: pd.DataFrame) -> "bd.Stage":
        given = self.given()
        if isinstance(self.propensity, KnownSection):
            given["propensity"] = bd.Known(self._by_arm(self.propensity.known, Table(data)))
        if self.offered is not None:
            given["offered"] = self._by_arm(self.offered, Table(data))
        return bd.Stage(**given)

    def _by_arm(self, entries: dict[str, Any], table: Table) -> dict[Any, Any]:
        """TOML's keys are always text, whatever the treatment column holds."""
        if table.is_text(self.treatment):
            return entries
        by_arm = {_numeric_arm(key): entry for key, entry in entries.items()}
        if len(by_arm) < len(entries):
            raise InputError(f"The keys {list(entries)} name an arm twice. Name each once.")
        return by_arm


def _numeric_arm(key: str) -> Any:
    with suppress(ValueError):
        return plain(float(key))
    return {"true": 1, "false": 0}.get(key.lower(), key)
