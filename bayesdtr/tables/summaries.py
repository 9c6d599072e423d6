"""Rows of totals, counts, averages, SDs or extremes, found by their numbers whatever their label.

A row is a summary if its numbers are such statistics of a run of other rows,
and a patient would hardly ever match them so well by chance.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesdtr.runtime.arrays import Floats
from bayesdtr.runtime.errors import InputError
from bayesdtr.tables.options import Options

_FALSE_ALARM = 1e-4
_EDGE = 8  # rows at either end, where several summaries may stand together
_TOP = 5000  # rows searched for a first subtotal
_COLUMNS = 40
_TOWERING = 4  # times the largest patient's value
_MISFIT = 30  # the odds against a cell of a summary being no such statistic


class _Candidates(NamedTuple):
    """Each `row` may summarize the rows from `start` to before `stop`."""

    row: np.ndarray
    start: np.ndarray
    stop: np.ndarray
    rivals: np.ndarray  # about how many candidates of its kind could match by chance

    @property
    def adjoins(self) -> np.ndarray:
        return (self.stop == self.row) | (self.start == self.row + 1)


def refuse_summaries(table: pd.DataFrame, options: Options) -> None:
    """The table's index holds the numbers by which its rows are cited."""
    names = sorted(table.select_dtypes("number"), key=lambda name: not options.needs(name))
    if len(table) < 3 or not names:
        return
    top = table.iloc[np.r_[: min(_TOP, len(table)), max(_TOP, len(table) - _EDGE) : len(table)]]
    tried = _candidates(len(top))
    chances = [_chances(table[name].to_numpy(float), tried) for name in names[:_COLUMNS]]
    as_sum, as_count, as_mean, as_sd = np.stack(chances, axis=1)
    as_sum = np.fmin(as_sum, as_count)  # a row of totals may mix these and means, but not SDs
    either = np.where(np.isnan(as_sd).any(axis=0), np.fmin(as_sum, as_mean), as_sd)
    misfits = np.isnan(either).sum(axis=0)
    # A patient's covariates may be imputed by their means, so means count only if every cell fits.
    each = np.sort(np.where(misfits, as_sum, either), axis=0)
    each[1:][np.isclose(each[1:], each[:-1], atol=0)] = 1  # a column in two units counts once
    chance = np.nanprod(each, axis=0) * float(_MISFIT) ** misfits * tried.rivals
    extremes = np.delete(
        _as_extremes(table[names[:_COLUMNS]]), slice(_TOP, max(_TOP, len(table) - _EDGE))
    )
    chance = np.fmin(chance, np.where(tried.adjoins, extremes[tried.row], np.nan))
    if options.last_row is not None:
        chance /= _FALSE_ALARM  # the user vouches for the rows, so only far more evidence counts
    if chance.min() < _FALSE_ALARM * len(top):
        chance *= np.min([_rarity(top[name]) for name in top.columns[:_COLUMNS]], axis=0)[tried.row]
    if (found := chance < _FALSE_ALARM).any():
        row = tried.row[found].min()
        after = min(row, tried.stop[np.where(found & (tried.row == row), chance, np.inf).argmin()])
        raise InputError(
            f"Row {top.index[row]} holds the totals, counts, averages, SDs or extremes of other "
            "rows, so it looks like a summary rather than a patient. Remove it and any like it"
            + (_advice(top.index, row, after) if row >= max(2, len(top) - _EDGE) else ".")
        )


def _advice(numbers: pd.Index, row: int, after: int) -> str:
    """For a summary in `row` of the rows before `after`. Any other row may be a patient."""
    advice = f", or give the last patient's row, as in last_row={numbers[row] - 1}."
    if after < row:
        advice += (
            f" It does not count rows {numbers[after:row].tolist()}; if those are summaries too, "
            f"and not patients, give last_row={numbers[after] - 1}."
        )
    if later := numbers[row + 1 :].tolist():
        advice += f" That also leaves out rows {later}, so check that none is a patient."
    return advice


def _as_extremes(table: pd.DataFrame) -> Floats:
    """That a patient at either end would tie with the others' least or greatest in every column."""
    cells = table.loc[:, ~(table.diff()[1:] == 1).all()].to_numpy(float)
    rows = len(cells)
    chances, alone = np.full((2, rows), np.nan), np.zeros(rows, dtype=bool)
    ends = np.unique(np.r_[: min(_EDGE, rows), max(0, rows - _EDGE) : rows])
    for chance, extreme in zip(chances, (np.fmin, np.fmax), strict=True):
        ties = cells == extreme.reduce(cells)
        for row in ends[(ties[ends] | np.isnan(cells[ends])).all(axis=1)]:
            shares = (ties[:, ties[row]].sum(axis=0) - 1) / (rows - 1)
            chance[row] = shares.prod() or np.nan
            # Another patient who holds all the rare extremes shows that they go together.
            alone[row] = ties[:, ties[row]][:, shares < 0.15].all(axis=1).sum() == 1
    # Every grid has its corners, but not side by side.
    chance = np.where(alone, rows * np.fmin(*chances), np.nan)
    for low, high in product(*(np.flatnonzero(~np.isnan(each)) for each in chances)):
        if abs(low - high) < min(_EDGE, rows / 2) and (alone[low] or alone[high]):
            chance[[low, high]] = chances[0, low] * chances[1, high]
    return chance


def _candidates(rows: int) -> _Candidates:
    edge = range(1, min(_EDGE, rows - 2) + 1)
    below = [
        (rows - i, 0, rows - k, k**2)
        for k in edge
        if k == 1 or rows - k > 4
        for i in range(1, k + 1)
    ]
    above = [(i, k, rows, 10 * k**2) for k in edge for i in range(k) if rows - k > 4]
    within = [(row, 0, row, 10 * rows) for row in range(3, rows - _EDGE)]
    return _Candidates(*np.array(below + above + within).T)


def _chances(column: Floats, tried: _Candidates) -> Floats:
    """That a patient's value would come as near the sum, count, mean and SD; NaN if not near."""
    known = np.isfinite(column)
    middle = slice(_TOP, max(_TOP, len(column) - _EDGE))
    values = np.where(np.delete(known, middle), np.delete(column, middle), np.nan)
    seen = values[~np.isnan(values)]
    if len(seen) < 3 or (np.diff(seen) == 1).all() or np.abs(seen).max() > 1e15:
        return np.ones((4, len(tried.row)))  # rows may be numbered through to the summary

    def over_runs(terms: np.ndarray) -> Floats:
        kept = np.delete(terms, middle).astype(float)
        kept[:_TOP][-1] += terms[middle].sum()
        running = np.r_[0, kept.cumsum()]
        return running[tried.stop] - running[tried.start]

    total, count = over_runs(np.where(known, column, 0)), np.maximum(over_runs(known), 1)
    units = _last_digit(values)
    value, unit = values[tried.row], units[tried.row]
    centre = np.median(seen)
    squares = over_runs(np.where(known, column - centre, 0) ** 2)
    spread = np.maximum(squares - (total - count * centre) ** 2 / count, 0)
    gaps = np.abs(value - [total, count, total / count, np.sqrt(spread / np.maximum(count - 1, 1))])
    below = np.flatnonzero((tried.start == 0) & (tried.stop >= len(values) - _EDGE))
    for stop in np.unique(tried.stop[below]):
        patients, rows = (
            column[: len(column) - len(values) + stop],
            below[tried.stop[below] == stop],
        )
        if len(patients := patients[np.isfinite(patients)]) > _EDGE:
            gaps[2, rows] = np.minimum(gaps[2, rows], abs(value[rows] - np.median(patients)))
    # A spreadsheet sums the digits that it hides, too.
    hidden = np.minimum(np.nanmedian(units) * np.sqrt(count), np.abs(total) / 20)
    near = gaps <= unit / 2 + 1e-6 * np.abs(value) + [hidden, 0 * hidden, *[hidden / count / 2] * 2]
    # A total may have missed some patients, and still tower over every one.
    sizes = np.nan_to_num(np.abs(values))
    largest = np.where(
        tried.start,
        np.maximum.accumulate(sizes[::-1])[::-1][tried.start],
        np.maximum.accumulate(sizes)[tried.stop - 1],
    )
    at_an_end = tried.adjoins & ((tried.start > 0) | (tried.stop >= len(values) - _EDGE))
    near[0] |= at_an_end & (np.abs(value) > _TOWERING * largest) & (gaps[0] < np.abs(total) / 4)
    # Patients' values are taken to lie on the column's own grid, with a Cauchy's long tails.
    finest = max(np.nanmin(units), np.abs(seen).max() * 1e-15)
    step = np.maximum(unit, finest * np.gcd.reduce(np.rint(np.diff(seen) / finest).astype(int)))
    scale = np.maximum(np.median(np.abs(seen - centre)), step / 2)
    chances = np.maximum(step, 2 * gaps) * scale / np.pi / (scale**2 + (value - centre) ** 2)
    # Zeros, and values carried from row to row of a patient, match for other reasons.
    beside = values[np.where(tried.start, tried.start, tried.stop - 1)]
    telling = (
        (chances < 0.15) & (value != 0) & (value != beside) & (over_runs(known & (column != 0)) > 1)
    )
    return np.where(near | np.isnan(value), np.where(telling, chances, 1), np.nan)


def _last_digit(values: Floats) -> Floats:
    """The place value of each number's last decimal: 0.01 for 3.25, and 1 for 300."""
    units = np.where(np.isnan(values), np.nan, 1e-9)
    for decimals in range(8, -1, -1):
        units[np.round(values, decimals) == values] = 10.0**-decimals
    return units


def _rarity(column: pd.Series) -> Floats:
    """The share of cells whose form is as rare: a blank, a label among codes, an extra decimal."""
    if pd.api.types.is_numeric_dtype(column):
        forms = pd.Series(_last_digit(column.to_numpy(float)))
    else:
        forms = column.astype("str").str.replace(r"\d+", "0", regex=True)
    codes, _ = pd.factorize(forms, use_na_sentinel=False)
    return pd.Series(np.bincount(codes)[codes]).rank(method="max", pct=True).to_numpy()
