"""How a user asks for a machine-learned nuisance model."""

import inspect
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from bayesdtr.runtime.errors import InputError
from bayesdtr.runtime.settings import Range, Settings

MAX_FOLDS = 100


def is_estimator(given: object) -> bool:
    """Its class counts too, so that `Learner` can say what is missing."""
    return hasattr(given, "fit") and hasattr(given, "get_params")


def _as_text(given: Any) -> str:
    """Like `repr`, but the same in every process, and whole: scikit-learn's cuts long settings."""
    if isinstance(given, type) or inspect.isroutine(given):
        return given.__name__
    if is_estimator(given):
        defaults = {
            name: parameter.default
            for kind in reversed(type(given).__mro__)
            for name, parameter in inspect.signature(
                inspect.getattr_static(kind, "__init__")
            ).parameters.items()
        }
        changed = [
            f"{name}={text}"
            for name, value in sorted(given.get_params(deep=False).items())
            if (text := _as_text(value)) != _as_text(defaults.get(name))
        ]
        return f"{type(given).__name__}({', '.join(changed)})"
    if isinstance(given, Mapping):
        return "{" + ", ".join(f"{key!r}: {_as_text(x)}" for key, x in given.items()) + "}"
    if isinstance(given, list | tuple):
        items = ", ".join(map(_as_text, given))
        return f"[{items}]" if isinstance(given, list) else f"({items})"
    return re.sub(r" at 0x[0-9a-fA-F]+", "", " ".join(repr(given).split()))


@dataclass(frozen=True)
class Learner(Settings):
    """A scikit-learn estimator as a treatment, outcome or censoring model.

    Parameters
    ----------
    estimator
        Any estimator or pipeline. It is cloned, never fitted itself.
    inputs
        The columns that it sees; by default, the covariates of this and earlier stages and the
        earlier treatments. Outcome and censoring models also see the stage's own treatment.

    Examples
    --------
    >>> import bayesdtr as bd
    >>> from sklearn.linear_model import LogisticRegression
    >>> bd.Learner(LogisticRegression(C=10), inputs=["age", "cd40"]).describe()
    'LogisticRegression(C=10) on age, cd40, cross-fitted'
    """

    estimator: Any
    inputs: Sequence[str] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not is_estimator(self.estimator):
            raise InputError(
                "Learner needs a scikit-learn estimator, such as RandomForestClassifier(); "
                f"got {self.estimator!r}."
            )
        if isinstance(self.estimator, type):
            name = self.estimator.__name__
            raise InputError(f"{name} is a class, not an estimator. Add parentheses: {name}().")
        if self.inputs == ():
            raise InputError("inputs is empty. Name columns, or use the formula '1'.")

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.inputs or ())

    def describe(self) -> str:
        inputs = ", ".join(self.names) or "the history"
        return f"{_as_text(self.estimator)} on {inputs}, cross-fitted"


@dataclass(frozen=True)
class CrossFitting(Settings):
    """How patients are split, so that no learner predicts for a patient that it was fitted on.

    Parameters
    ----------
    folds
        Each holds whole clusters, and as even a share as it can of each sequence of arms.
    random_seed
        Of the split, and of every learner or splitter, however nested, without a `random_state`.

    Examples
    --------
    >>> import bayesdtr as bd
    >>> cross_fitting = bd.CrossFitting(folds=10)  # for a study's cross_fitting=
    """

    folds: Annotated[int, Range(2, MAX_FOLDS)] = 5
    random_seed: Annotated[int, Range(0, 2**32 - 1)] = 0
