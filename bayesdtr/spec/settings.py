"""The sections that both jobs share: the emulator, and where work runs."""

from typing import Annotated, Any

import bayesdtr as bd
from bayesdtr.runtime.errors import located
from bayesdtr.spec.distributions import DistributionSection
from bayesdtr.spec.section import LIST, NUMBER, TABLE, Number, Section, either

type Prior = Annotated[
    Annotated[Number, NUMBER]
    | Annotated[list[Number], LIST]
    | Annotated[DistributionSection, TABLE],
    either('a number, or a table such as { distribution = "Gamma", alpha = 2, beta = 1 }'),
]


class NutsSection(Section):
    draws: int | None = None
    tune: int | None = None
    chains: int | None = None
    target_accept: Number | None = None
    reweight: bool | None = None


class EmulatorSection(Section):
    kernel: str | None = None
    noise: str | None = None
    inference: str | None = None
    priors: dict[str, Prior] | None = None
    nuts: NutsSection | None = None

    def build(self) -> "bd.Emulator":
        given = self.given()
        if self.priors is not None:
            given["priors"] = {name: _prior(name, prior) for name, prior in self.priors.items()}
        if self.nuts is not None:
            given["nuts"] = bd.Nuts(**self.nuts.given())
        return bd.Emulator(**given)


def _prior(name: str, prior: Prior) -> Any:
    with located(f"priors.{name}"):
        return prior.build() if isinstance(prior, DistributionSection) else prior


class ComputeSection(Section):
    cores: int | None = None
    checkpoint: str | None = None
    scheduler: str | None = None
