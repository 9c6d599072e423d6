"""What every spec has, and the call that it comes to."""

import inspect
from dataclasses import dataclass
from typing import Any

import bayesdtr as bd
from bayesdtr.regimes.plans import located
from bayesdtr.spec.section import Section
from bayesdtr.spec.settings import ComputeSection, EmulatorSection
from bayesdtr.spec.source import Source
from bayesdtr.spec.space import DesignSection


@dataclass(frozen=True)
class Job:
    """A call of the public function `function`, ready to make."""

    function: str
    arguments: dict[str, Any]
    account: list[str]  # what was read, in sentences
    inputs: Any  # what the result depends on, besides the spec

    def run(self, **offered: Any) -> Any:
        """`offered` holds the seed and ways of running; the function gets those that it takes."""
        function = getattr(bd, self.function)
        taken = offered.keys() & inspect.signature(function).parameters
        return function(**self.arguments, **{name: offered[name] for name in taken})


class Spec(Section):
    random_seed: int | None = None
    emulator: EmulatorSection | None = None
    design: DesignSection | None = None
    compute: ComputeSection = ComputeSection()

    def prepare(self, source: Source) -> Job:
        """Read and check all that the job needs, without fitting or compiling."""
        raise NotImplementedError

    def arguments(self, *keys: str) -> dict[str, Any]:
        """The Python objects for those of `keys` that the spec sets."""
        arguments = {}
        for key, value in self.given(*keys).items():
            with located(key):
                arguments[key] = value.build() if hasattr(value, "build") else value
        return arguments
