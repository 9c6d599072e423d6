"""Forms of rule that `learn` fills in: which columns matter is left to the data."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Annotated, Any

from bayesdtr.runtime.errors import InputError
from bayesdtr.runtime.settings import Range, Settings

MAX_COLUMNS = 200


@dataclass(frozen=True)
class _Form(Settings):
    columns: Sequence[str]

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < len(self.columns) <= MAX_COLUMNS:
            raise InputError(
                f"bd.{type(self).__name__} takes 1 to {MAX_COLUMNS} columns; got "
                f"{len(self.columns):,}. List the variables that the rule may use."
            )
        if repeated := [name for name in self.columns if self.columns.count(name) > 1]:
            raise InputError(f"The columns name {repeated[0]!r} twice. Name each once.")

    def describe(self) -> dict[str, Any]:
        return {"form": type(self).__name__, **asdict(self)}


@dataclass(frozen=True)
class Tree(_Form):
    """A decision tree, to be found by `learn`.

    Parameters
    ----------
    columns
        Up to 200 numbers or categories that are known before the decision.
    depth
        The most questions that a patient is asked, from 1 to 3.

    Examples
    --------
    >>> import bayesdtr as bd
    >>> stage = bd.Stage("arms", rule=bd.Tree(["age", "cd40", "wtkg"]), propensity="1")
    """

    depth: Annotated[int, Range(1, 3)] = 2


@dataclass(frozen=True)
class LinearScore(_Form):
    """A sparse linear score for each arm, to be found by `learn`. The highest score wins.

    Parameters
    ----------
    columns
        Up to 200 numbers or categories that are known before the decision.

    Examples
    --------
    >>> import bayesdtr as bd
    >>> stage = bd.Stage("arms", rule=bd.LinearScore(["age", "cd40"]), propensity="1")
    """


type Form = Tree | LinearScore
