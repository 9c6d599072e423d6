"""How a user asks for missing covariates to be filled in."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from bayesdtr.runtime.settings import Range, Settings

MAX_IMPUTATIONS = 200


@dataclass(frozen=True)
class Impute(Settings):
    """Multiple imputation of covariates by chained equations, which assumes that they are missing
    at random.

    Parameters
    ----------
    imputations
        The number of completed tables.
    auxiliary
        Further columns that help to predict the empty cells, or why they are empty.
    sweeps
        Passes over the incomplete columns. One incomplete column needs and gets one pass.
    random_seed
        Of the imputations, which belong to the study and are the same in all its analyses.

    Examples
    --------
    >>> import bayesdtr as bd
    >>> trial = bd.datasets.actg175().query("arms in (1, 2)")
    >>> trial["wtkg"] = trial["wtkg"].mask(trial["age"] % 10 == 0)
    >>> stage = bd.Stage("arms", rule="1 if wtkg < 90 else 2", propensity="cd40")
    >>> len(bd.Study(trial, "cd420", stage, missing=bd.Impute(5)).completed)
    5
    """

    imputations: Annotated[int, Range(2, MAX_IMPUTATIONS)] = 20
    _: KW_ONLY
    auxiliary: Sequence[str] = ()
    sweeps: Annotated[int, Range(1, 1000)] = 10
    random_seed: Annotated[int, Range(0, 2**32 - 1)] = 0


@dataclass(frozen=True)
class CarryForward(Settings):
    """In a long table, fill each empty cell of `columns` with the patient's last measurement.

    A column `x` brings the covariate `x_age`, the time since that measurement.

    Examples
    --------
    >>> import bayesdtr as bd
    >>> missing = [bd.CarryForward(["cd4"]), bd.Impute()]  # for a study's missing=
    """

    columns: Sequence[str]


type Missing = Sequence[CarryForward | Impute] | CarryForward | Impute | None
