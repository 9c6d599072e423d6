"""What every spec has, and the call that it comes to."""

from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import bayesdtr as bd
from bayesdtr.runtime.errors import located
from bayesdtr.spec.section import Section
from bayesdtr.spec.settings import ComputeSection, EmulatorSection
from bayesdtr.spec.source import Source
from bayesdtr.spec.space import DesignSection


class Rehearsed(BaseException):
    """Ends a call that has passed its checks. No handler of errors may swallow it."""


@dataclass(frozen=True)
class Job(ABC):
    """A call of the public function `function`, ready to make."""

    function: str
    arguments: dict[str, Any]
    account: list[str]  # what was read, in sentences
    inputs: Any  # what the result depends on, besides the spec

    def run(self, **changes: Any) -> Any:
        """`changes` add to the arguments or replace them: the seed, and ways of running."""
        return getattr(bd, self.function)(**self.arguments | changes)

    def rehearse(self) -> None:
        """Make every check that the function makes, and stop where its work would begin."""
        with suppress(Rehearsed):
            self.run(**self.stand_ins(), progressbar=False, random_seed=0)

    @abstractmethod
    def stand_ins(self) -> dict[str, Any]:
        """Arguments that raise `Rehearsed` at their first use."""


class Spec(Section):
    random_seed: int | None = None
    emulator: EmulatorSection | None = None
    design: DesignSection | None = None
    compute: ComputeSection = ComputeSection()

    @abstractmethod
    def prepare(self, source: Source) -> Job:
        """Read and check all that the job needs, without fitting or compiling."""

    def arguments(self, *keys: str) -> dict[str, Any]:
        """The Python objects for those of `keys` that the spec sets."""
        arguments = {}
        for key, value in self.given(*keys).items():
            with located(key):
                arguments[key] = value.build() if hasattr(value, "build") else value
        return arguments
