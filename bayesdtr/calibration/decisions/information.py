"""The value of information. That of some inputs needs the outcomes' expectation given those
inputs, which a regression on the draws estimates (Strong and others, 2014)."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from bayesdtr.calibration.columns import by_array
from bayesdtr.runtime.arrays import Floats
from bayesdtr.runtime.errors import InputError, suggest
from bayesdtr.runtime.settings import conformed

FEWEST_DRAWS_TO_REGRESS = 50
_MOST_CATEGORIES = 50
_KNOTS, _CENTERS = 10, 150
_PENALTIES = np.logspace(-8, 2, 41)  # as shares of the largest eigenvalue
_WIDTHS = (0.5, 1.0, 2.0)
_CAUTION = 1.4  # for each degree of freedom, as plain cross-validation tends to undersmooth
_ROWS = 10_000  # at a time


def losses(benefits: Floats) -> Floats:
    """What each row, a draw, loses by the column that is best on average."""
    return benefits.max(axis=1) - benefits[:, benefits.mean(axis=0).argmax()]


def value_of_knowing(benefits: Floats) -> float:
    return float(losses(benefits).mean())


def chosen(table: pd.DataFrame, inputs: str | Sequence[str]) -> pd.DataFrame:
    """The columns of `inputs`, fit to regress on. The name of shares stands for them all."""
    names = conformed("inputs", Sequence[str], inputs)
    known = {name: [*x.values()] for name, x in by_array(table).items()}
    known |= {name: [name] for name in table}
    for name in [name for name in names or [None] if name not in known]:
        hint = suggest(name, known) if known else "Add a column for each to the table of draws."
        raise InputError(f"{name!r} is not an input. {hint}")
    table = table[list(dict.fromkeys(column for name in names for column in known[name]))]
    for name in table.columns[(table.isna() | table.isin([np.inf, -np.inf])).any()]:
        raise InputError(f"The input {name!r} is missing or infinite in some draws.")
    for name, column in table.select_dtypes(exclude=["number", "bool"]).items():
        if column.nunique() > _MOST_CATEGORIES:
            raise InputError(f"The input {name!r} holds too many different texts. Use numbers.")
    if len(table) < FEWEST_DRAWS_TO_REGRESS:
        raise InputError(f"EVPPI needs {FEWEST_DRAWS_TO_REGRESS} draws; got {len(table)}.")
    return table


def expected_given(inputs: pd.DataFrame, outcomes: Floats) -> Floats:
    """A linear fit, plus ridge regression on Gaussian bumps along each input and in all together.
    Generalized cross-validation chooses their width and penalty for each column of `outcomes`."""
    x = pd.get_dummies(inputs, drop_first=True).to_numpy(dtype=float)
    x = x[:, np.ptp(x, axis=0) > 0]
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    left, spreads, _ = np.linalg.svd(np.column_stack([np.ones(len(x)), x]), full_matrices=False)
    linear = left[:, spreads > 1e-9 * spreads[0]]
    residuals = outcomes - linear @ (linear.T @ outcomes)
    if not x.shape[1]:
        return outcomes - residuals
    # Half ranks, so that a skewed input has bumps where its draws are, and in its tail too.
    ranks = (pd.DataFrame(x).rank(pct=True).to_numpy() - 0.5) * 12**0.5
    scores, fits = zip(
        *(_smooth((x + ranks) / 2, w, linear, residuals) for w in _WIDTHS), strict=True
    )
    return outcomes - residuals + np.choose(np.argmin(scores, axis=0), fits)


def _smooth(x: Floats, width: float, linear: Floats, residuals: Floats) -> tuple[Floats, Floats]:
    """The best score for each column, and that fit, of what the `linear` basis leaves."""
    count, size = x.shape
    knots = np.quantile(x, np.linspace(0.005, 0.995, _KNOTS), axis=0)
    centers = x[:: max(1, count // _CENTERS)] if size > 1 else x[:0]
    parts = [slice(start, start + _ROWS) for start in range(0, count, _ROWS)]

    def bumps(rows: slice) -> Floats:
        along = ((x[rows, None] - knots) ** 2).reshape(-1, knots.size)
        squares = np.hstack([along, cdist(x[rows], centers, "sqeuclidean") / size])
        return np.exp(-squares / width**2)

    products = sum(
        (own := bumps(rows)).T @ np.hstack([own, linear[rows], residuals[rows]]) for rows in parts
    )
    ends = np.cumsum([knots.size + len(centers), linear.shape[1]])
    gram, overlap, moments = np.hsplit(np.asarray(products), ends)
    values, vectors = np.linalg.eigh(gram - overlap @ overlap.T)
    values, rotated = values.clip(0), vectors.T @ moments
    inverse = 1 / (values + _PENALTIES[:, None] * max(values[-1], 1))
    errors = (residuals**2).sum(axis=0) - (inverse * (2 - values * inverse)) @ rotated**2
    freedom = count - _CAUTION * (linear.shape[1] + inverse @ values)
    scores = np.where(freedom[:, None] > 1, errors / freedom.clip(1)[:, None] ** 2, np.inf)
    weights = vectors @ (inverse[scores.argmin(axis=0)].T * rotated)
    fitted = np.vstack([bumps(rows) @ weights for rows in parts]) - linear @ (overlap.T @ weights)
    return scores.min(axis=0), fitted * np.isfinite(scores.min(axis=0))
