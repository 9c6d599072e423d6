"""From cells to columns of numbers or text, in Arrow so that no loop visits each cell."""

import itertools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayesdtr.runtime.arrays import Booleans, Floats
from bayesdtr.runtime.decimals import as_shown
from bayesdtr.runtime.errors import InputError
from bayesdtr.tables.options import UNDECODED, Options, not_text

_NUMBER = r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?"
_EITHER_WAY = r"[-+−]?[1-9][0-9]{0,2}[.,][0-9]{3}"
_EXPONENT = r"([eE][-+]?\d+)?"
_GROUPING_MARKS = {",": ",", ".": ".", " ": r"\s\pZ", "'": "'’"}
_QUANTITY = (
    r"^-?(?P<currency>[$€£¥]?) ?-?\d[\d.,]*[\s\pZ]?(?P<unit>\D*|[\s\pZ]\D+\d)$"  # $5, 5 kg/m2
)
_MISSING = ("NA", ".")
# Among text these may be labels, so they mean "missing" only among numbers; in any case of letters.
_MISSING_NUMBER = [
    "".join(letters)
    for word in ("na", "n/a", "#n/a", "nan", "null")
    for letters in itertools.product(*({letter, letter.upper()} for letter in word))
]


def as_text(cell: object) -> str:
    return repr(float(cell)).removesuffix(".0") if isinstance(cell, float) else str(cell).strip()


@dataclass(frozen=True)
class Cells:
    """`stored` marks those that a workbook holds as numbers, whose notation is never in doubt."""

    texts: pa.ChunkedArray
    stored: Booleans

    @classmethod
    def of(cls, cells: Sequence[object]) -> Self:
        stored = np.array([type(cell) in (int, float) for cell in cells], dtype=bool)
        return cls(pa.chunked_array([list(map(as_text, cells))], pa.string()), stored)

    @cached_property
    def plain(self) -> Floats | None:
        """The numbers, if every cell is one as a program writes it. That spares most checks."""
        with suppress(pa.ArrowInvalid):
            self.texts[:100].cast(pa.float64())  # a cast is slow to fail on many cells
            numbers = self.texts.cast(pa.float64()).to_numpy()
            return numbers if np.isfinite(numbers).all() else None
        return None

    @property
    def blank(self) -> Booleans:
        return pc.binary_length(self.texts).to_numpy() == 0

    @property
    def written(self) -> pa.ChunkedArray:
        return self.where(~self.stored).texts

    def where(self, kept: Booleans) -> "Cells":
        return self if kept.all() else Cells(self.texts.filter(kept), self.stored[kept])

    def among(self, texts: Sequence[str]) -> Booleans:
        return pc.is_in(self.texts, pa.array(texts, pa.string())).to_numpy()


def matches(texts: pa.Array, pattern: str) -> Booleans:
    """Whether the whole of each text fits an RE2 pattern, which takes linear time on any text."""
    return np.array(pc.match_substring_regex(texts, f"^(?:{pattern})$"), dtype=bool)


def _first(texts: pa.Array, test: Callable[[pa.Array], Booleans]) -> str | None:
    """The first text that passes. The top of a column usually has it, which spares the rest."""
    for part in (texts[:100], texts[100:]):
        if len(part) and (passed := test(part)).any():
            return part[passed.argmax()].as_py()
    return None


def look_numeric(texts: pa.Array) -> Booleans:
    """Whether each is a number in anyone's notation."""
    return matches(texts, rf"[-+−]?[.,]?\p{{Nd}}[\p{{Nd}}.,'’\s\pZ]*{_EXPONENT}")


def _may_be_numbers(texts: pa.Array) -> Booleans:
    """Dates such as 01.02.2024 are made of the same characters as numbers."""
    numeric = look_numeric(texts)
    numeric[numeric] = ~matches(texts.filter(numeric), r"\d+\.\d\d?\.\d+")
    return numeric


def _would_lose_digits(texts: pa.Array) -> Booleans:
    """Leading zeros, or more digits than a float holds."""
    lengths = pc.binary_length(texts).to_numpy()
    doubtful = (lengths > 15) | (pc.starts_with(texts, "0").to_numpy() & (lengths > 1))
    return doubtful & pc.ascii_is_decimal(texts).to_numpy() if doubtful.any() else doubtful


def _share_a_unit(texts: pa.Array) -> bool:
    if _first(texts, lambda part: ~matches(part, _QUANTITY)) is not None:
        return False
    units = [
        pc.unique(part) for part in pc.extract_regex(texts, _QUANTITY).combine_chunks().flatten()
    ]
    return all(len(unit) == 1 for unit in units) and any(unit[0].as_py() for unit in units)


def _first_fraction(texts: pa.Array, mark: str) -> str | None:
    """A number in which `mark` can only be the decimal mark."""
    fraction = rf"[-+−]?\d*[{mark}]\d+{_EXPONENT}"
    marked = texts.filter(pc.match_substring(texts, mark))
    return _first(marked, lambda part: matches(part, fraction) & ~matches(part, _EITHER_WAY))


def _to_numbers(texts: pa.Array, decimal: str | None, thousands: str | None = None) -> Floats:
    """NaN for a text that is no finite number with these marks."""
    if thousands:
        marks = _GROUPING_MARKS[thousands]
        grouped = rf"[-+−]?[1-9]\d{{0,2}}([{marks}]\d{{3}})+([^\d{marks}][^{marks}]*)?"
        ungrouped = pc.replace_substring_regex(texts, f"[{marks}]", "")
        texts = pc.if_else(matches(texts, grouped), ungrouped, texts)
    if decimal != ".":
        texts = pc.if_else(pc.match_substring(texts, "."), "nan", texts)
    if decimal == ",":
        texts = pc.replace_substring(texts, ",", ".")
    try:
        numbers = texts.cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid:  # Arrow does not say which texts failed
        texts = pc.replace_substring(texts, "−", "-")
        numbers = pc.if_else(matches(texts, _NUMBER), texts, "nan").cast(pa.float64()).to_numpy()
    return np.where(np.isfinite(numbers), numbers, np.nan)


class Markers(NamedTuple):
    """Of a missing value: each as text and, where it is one, as a number, so -99 matches -99.0."""

    texts: list[str]
    numbers: list[float]


def markers(missing: Iterable[str | float]) -> Markers:
    texts = ["", *(as_text(marker) for marker in missing)]
    return Markers(texts, [float(text) for text in texts if re.fullmatch(_NUMBER, text)])


def narrowed(numbers: Floats, missing: Markers) -> pd.Series:
    """Whole numbers become integers, so that arm 1 has the same label from every format."""
    if missing.numbers:
        numbers = np.where(np.isin(as_shown(numbers), as_shown(missing.numbers)), np.nan, numbers)
    whole = (numbers == np.round(numbers)).all() and (np.abs(numbers) < 2**53).all()
    return pd.Series(
        numbers.astype(np.int64) if whole else numbers, copy=not numbers.flags.writeable
    )


def parse_columns(
    columns: Mapping[str, Cells], rows: np.ndarray, options: Options, usual_mark: str | None
) -> pd.DataFrame:
    """Type each column. One that is in doubt and not needed stays text, as it was written."""
    implied = {",": ".", ".": ","}.get(options.thousands or "")
    decimal = options.decimal or implied or _decimal_mark(columns, options) or usual_mark
    missing = markers(_MISSING if options.missing is None else options.missing)
    parsed = {
        name: _Column(name, cells, rows, decimal, missing, options).parsed()
        for name, cells in columns.items()
    }
    return pd.DataFrame(parsed, copy=False).set_axis(rows)


def _decimal_mark(columns: Mapping[str, Cells], options: Options) -> str | None:
    """The mark of numbers that can be read only one way, in the needed columns if they have any."""
    needed: dict[str, str] = {}
    others: dict[str, str] = {}
    for name, cells in columns.items():
        if options.types.get(name) == "text":
            continue
        examples = needed if options.needs(name) else others
        for mark in ".," if cells.plain is None else ".":
            if mark not in examples and (found := _first_fraction(cells.written, mark)):
                examples[mark] = f"{found[:60]!r} in column {name!r}"
    if len(needed) > 1:
        raise InputError(
            f"It has both decimal points ({needed['.']}) and decimal commas ({needed[',']}). "
            "Use one of them throughout, or mark a column of codes as 'text' in types=."
        )
    marks = list(needed or others)
    return marks[0] if len(marks) == 1 else None


@dataclass(frozen=True)
class _Column:
    name: str
    cells: Cells
    rows: np.ndarray
    decimal: str | None
    missing: Markers
    options: Options

    def parsed(self) -> pd.Series:
        if self.options.needs(self.name):
            return self._typed()
        with suppress(InputError):
            return self._typed()
        return self._text()

    def _text(self) -> pd.Series:
        texts = pc.if_else(self._marked(self.missing.texts), None, self.cells.texts)
        return pd.Series(texts, dtype="str")

    def _marked(self, texts: list[str]) -> Booleans:
        marked, stored = self.cells.among(texts), self.cells.stored
        if stored.any():
            marked = marked | stored & self.cells.among(list(map(as_text, self.missing.numbers)))
        return marked

    def _typed(self) -> pd.Series:
        kind = self.options.types.get(self.name)
        as_written = self.decimal == "." and kind != "text" and not self.missing.numbers
        if as_written and (plain := self.cells.plain) is not None:
            text = kind is None and self._is_text(self.cells)
            return self._text() if text else narrowed(plain, self.missing)
        usual = _MISSING_NUMBER if self.options.missing is None else []
        present = ~self._marked([*self.missing.texts, *usual])
        cells = self.cells.where(present)
        if kind == "text" or (kind is None and self._is_text(cells)):
            return self._text()
        numbers = np.full(len(present), np.nan)
        if _are_truths(cells.texts):
            numbers[present] = matches(cells.texts, "(?i)true")
            return narrowed(numbers, markers(()))
        numbers[present] = self._numbers(cells)
        return narrowed(numbers, self.missing)

    def _is_text(self, cells: Cells) -> bool:
        if code := _first(cells.written, _would_lose_digits):
            if self.options.columns is None:
                return True
            raise self._error(
                code,
                "would lose digits as a number, so it may be a code. Say which it is by "
                "marking the column as 'text' or 'number' in types=.",
            )
        if _first(cells.texts, _may_be_numbers) or _are_truths(cells.texts):
            return False
        # Left as text, each amount would enter a formula as a category of its own.
        if _share_a_unit(cells.texts):
            raise self._error(
                cells.texts[0].as_py(),
                "is a number with a unit. Move the unit to the header or, if these are labels, "
                "mark the column as 'text' in types=.",
            )
        return True

    def _numbers(self, cells: Cells) -> Floats:
        numbers = _to_numbers(cells.texts, self.decimal, self.options.thousands)
        if cells.stored.any():
            numbers[cells.stored] = _to_numbers(cells.where(cells.stored).texts, ".")
        if (unread := np.isnan(numbers)).any():
            text = cells.texts[unread.argmax()].as_py()
            if not unread.all() and _may_be_numbers(cells.texts).mean() < 0.1:
                raise self._error(
                    cells.texts[unread.argmin()].as_py(),
                    "is a number among text. Correct it, or mark the column as 'text' in types=. "
                    "If the row is not a patient, set last_row=.",
                )
            raise self._error(text, _why_not_a_number(text))
        return numbers

    def _error(self, text: str, problem: str) -> InputError:
        found = self.cells.among([text])
        written = found & ~self.cells.stored  # a stored 1.234 is not in doubt as a written one is
        row = self.rows[(written if written.any() else found).argmax()]
        if UNDECODED in text:
            problem = not_text(self.options)
        return InputError(f"Row {row}, column {self.name!r}: {text[:60]!r} {problem}")


def _are_truths(texts: pa.Array) -> bool:
    return _first(texts, lambda part: ~matches(part, "(?i)true|false")) is None


def _why_not_a_number(text: str) -> str:
    if re.fullmatch(_EITHER_WAY, text):
        mark = text[-4]
        return (
            f"may be {text.replace(mark, '.')} or {text.replace(mark, '')}. "
            f'Set decimal="{mark}" for the first or thousands="{mark}" for the second.'
        )
    if look_numeric(pa.array([text])).all():
        return (
            "is not a plain number. Set decimal= and thousands= to the marks that it uses, "
            "or mark the column as 'text' in types=."
        )
    return (
        "is text among numbers. Correct it; or list it in missing= if it stands for a missing "
        "value; or mark the column as 'text' in types=. If the row is not a patient, "
        "set header_row= or last_row=."
    )
