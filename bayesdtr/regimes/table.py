"""A table with one row per patient, read as arrays of numbers (NaN if empty) or of text (None)."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from bayesdtr.runtime.arrays import Booleans, Floats
from bayesdtr.runtime.errors import InputError, suggest

MAX_LEVELS = 100

_NUMERIC = {"integer", "floating", "mixed-integer-float", "boolean", "decimal", "empty"}


def plain(label: Any) -> Any:
    """A label as JSON holds it, with 1.0 as 1: empty cells turn whole numbers into floats."""
    label = label.item() if isinstance(label, np.generic) else label
    return int(label) if isinstance(label, float) and label.is_integer() else label


def sorted_labels(labels: Iterable[Any]) -> tuple[Any, ...]:
    distinct = {plain(label) for label in labels}
    return tuple(sorted(distinct, key=lambda label: (isinstance(label, str), label)))


def as_frame(frame: Any, role: str) -> pd.DataFrame:
    frame = frame.to_pandas() if hasattr(frame, "to_pandas") else frame
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"{role} must be a pandas or polars frame; got {type(frame).__name__}.")
    if not len(frame):
        raise InputError(f"{role} has no rows. Check the filter that made it.")
    if frame.columns.has_duplicates:
        repeated = frame.columns[frame.columns.duplicated()][0]
        raise InputError(f"{role} has more than one column named {repeated!r}. Rename or drop one.")
    return frame


class Table:
    def __init__(self, frame: pd.DataFrame) -> None:
        self.frame = frame
        self._arrays: dict[str, np.ndarray] = {}

    def __len__(self) -> int:
        return len(self.frame)

    def __contains__(self, name: object) -> bool:
        return name in self.frame.columns

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._arrays:
            self.require(name)
            self._arrays[name] = self._read(name)
        return self._arrays[name]

    def require(self, name: object) -> None:
        if not isinstance(name, str) or name not in self:
            raise InputError(f"{name!r} is not a column. {suggest(name, self.frame.columns)}")

    def _read(self, name: str) -> np.ndarray:
        column = self.frame[name]
        if isinstance(column.dtype, pd.CategoricalDtype):
            column = column.astype(object)
        kind = pd.api.types.infer_dtype(column.dropna())
        if kind in _NUMERIC:
            numbers = np.full(len(column), np.nan)
            numbers[column.notna().to_numpy()] = column.dropna().to_numpy(dtype=float)
            if np.isinf(numbers).any():
                where = self.name_rows(np.isinf(numbers))
                raise InputError(f"Column {name!r} is infinite for {where}. Correct those cells.")
            return numbers
        if kind != "string" and not all(isinstance(x, str | int | float) for x in column.dropna()):
            raise InputError(f"Column {name!r} holds {kind} values. Convert it to numbers or text.")
        return np.where(column.notna(), column.to_numpy(dtype=object), np.array(None))

    def numbers(self, name: str) -> Floats:
        if self.is_text(name):
            example = next(x for x in self[name] if isinstance(x, str))
            raise InputError(f"Column {name!r} must hold numbers, but holds {example!r}.")
        return self[name]

    def is_text(self, name: str) -> bool:
        return self[name].dtype == object

    def is_categorical(self, name: str) -> bool:
        return self.is_text(name) or isinstance(self.frame[name].dtype, pd.CategoricalDtype)

    def empty(self, name: str) -> Booleans:
        return pd.isna(self[name])

    def levels(self, name: str, rows: Booleans | slice = slice(None)) -> tuple[Any, ...]:
        return sorted_labels(pd.Series(self[name][rows]).dropna().unique())

    def with_value(self, name: str, value: Any, rows: Booleans) -> "Table":
        """The same patients, had column `name` been `value` in `rows`."""
        changed = Table(self.frame)
        changed._arrays = self._arrays | {name: self[name].copy()}
        changed._arrays[name][rows] = value
        return changed

    def name_rows(self, rows: Booleans) -> str:
        """A phrase for messages, such as "2 patients (index 3, 17)"."""
        count = int(rows.sum())
        shown = ", ".join(str(label) for label in self.frame.index[rows][:5])
        return (
            f"{count:,} patient{'s' * (count != 1)} "
            f"({self.frame.index.name or 'index'} {shown}{', ...' * (count > 5)})"
        )

    def refuse_empty(self, name: str, rows: Booleans, advice: str) -> None:
        if (empty := self.empty(name) & rows).any():
            raise InputError(f"Column {name!r} is missing for {self.name_rows(empty)}. {advice}")


def indicators(values: np.ndarray, name: str) -> Floats:
    """A 0/1 column for each level of `values`; an empty cell has 0 in all of them."""
    codes, levels = pd.factorize(values)
    if len(levels) > MAX_LEVELS:
        raise InputError(
            f"{name!r} has {len(levels):,} categories; the limit is {MAX_LEVELS}. "
            "Merge some, or convert it to numbers."
        )
    return (codes[:, None] == np.arange(len(levels))).astype(float)
