"""The sections that describe a study and its stages."""

from contextlib import suppress
from typing import Annotated, Any

import pandas as pd

import bayesdtr as bd
from bayesdtr.regimes.table import Table, plain
from bayesdtr.runtime.errors import InputError
from bayesdtr.spec.section import NUMBER, TABLE, TEXT, Number, Section, either

type Probability = Annotated[
    Annotated[Number, NUMBER] | Annotated[str, TEXT], either("a number or a column's name")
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
    known: dict[str, Probability]


class StageSection(Section):
    treatment: str
    rule: str
    propensity: Annotated[
        Annotated[str, TEXT] | Annotated[KnownSection, TABLE],
        either('a formula in quotes ("1" for no confounders) or { known = { arm = 0.5, ... } }'),
    ]
    covariates: list[str] | None = None
    outcome_model: str | None = None
    eligible: str | None = None
    offered: dict[str, str] | None = None
    censoring: str | None = None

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
