"""When a search ends."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from bayesdtr.emulators.inputs import MAX_POINTS
from bayesdtr.runtime.settings import Positive, Range, Settings


@dataclass(frozen=True)
class Stopping(Settings):
    """Stop `steps` points after the initial design, or sooner on a plateau.

    There is a plateau once the largest expected improvement has been below `plateau` times the SD
    of the values for `patience` steps in a row.

    Examples
    --------
    After the example of `bd.evaluate`:

    >>> result = bd.optimize(study, steps=bd.Stopping(10, plateau=0.5), bootstrap=0)
    """

    steps: Annotated[int, Range(0, MAX_POINTS)] = 25
    plateau: Positive | None = None
    patience: Annotated[int, Range(1, MAX_POINTS)] = 3

    def reason(self, improvements: Sequence[float]) -> str | None:
        """Why to stop, if at all. A step's improvement is NaN if it says nothing of a plateau."""
        if self.plateau:
            recent = [gain for gain in improvements if not math.isnan(gain)][-self.patience :]
            if len(recent) == self.patience and max(recent) < self.plateau:
                return "plateau"
        return "budget" if len(improvements) >= self.steps else None


def as_stopping(steps: int | Stopping) -> Stopping:
    return steps if isinstance(steps, Stopping) else Stopping(steps)
