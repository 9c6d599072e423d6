"""From cells to columns of numbers or text."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bayesdtr.runtime.errors import InputError
from bayesdtr.tables.options import Options

type Cell = str | float

_MISSING = ("NA", ".")
# Among text these may be labels, so they mean "missing" only among numbers.
_MISSING_NUMBER = {"na", "n/a", "#n/a", "nan", "null"}
_TRUTH = {"true": 1.0, "false": 0.0}
_NUMERIC = re.compile(r"[-+−]?[.,]?\d[\d.,'’\s]*([eE][-+]?\d+)?")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_FRACTION = re.compile(r"[-+−]?\d*([.,])\d+([eE][-+]?\d+)?")
_EITHER_WAY = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
_QUANTITY = re.compile(r"-?([$€£¥]?) ?-?\d[\d.,]*\s?(\D*|\s\D+\d)")
_IDENTIFIER = re.compile(r"0\d+|\d{16,}")


def as_text(cell: Cell) -> str:
    return cell if isinstance(cell, str) else repr(float(cell)).removesuffix(".0")


def looks_numeric(cell: Cell) -> bool:
    """Whether this is a number in anyone's notation."""
    return not isinstance(cell, str) or bool(_NUMERIC.fullmatch(cell))


def narrowed(values: Iterable[float]) -> np.ndarray:
    """Whole numbers become integers, so that arm 1 has the same label from every format."""
    numbers = np.asarray(values, dtype=float)
    whole = (np.abs(numbers) < 2**53).all() and (numbers == np.round(numbers)).all()
    return numbers.astype(np.int64) if whole else numbers


def markers(missing: Iterable[str | float]) -> set[Cell]:
    """Each marker as text and, where it is one, as a number: -99 also matches -99.0."""
    texts = {as_text(marker).strip() for marker in missing}
    return {"", *texts, *(float(text) for text in texts if _NUMBER.fullmatch(text))}


@dataclass(frozen=True)
class _Notation:
    decimal: str | None
    thousands: str | None

    @cached_property
    def _grouped(self) -> re.Pattern[str]:
        mark = {" ": r"\s", "'": "['’]"}.get(self.thousands or "", re.escape(self.thousands or ""))
        return re.compile(rf"[-+]?[1-9]\d{{0,2}}({mark}\d{{3}})+(?!\d)")

    def number(self, cell: Cell) -> float | None:
        if not isinstance(cell, str):
            return cell
        text = cell.replace("−", "-")
        if self.thousands and (whole := self._grouped.match(text)):
            text = re.sub(r"[^-+\d]", "", whole[0]) + text[whole.end() :]
        if "." in text and self.decimal != ".":
            return None
        if self.decimal == ",":
            text = text.replace(",", ".")
        return float(text) if _NUMBER.fullmatch(text) and math.isfinite(float(text)) else None


def parse_columns(
    columns: Mapping[str, Sequence[Cell]],
    rows: Sequence[int],
    options: Options,
    usual_mark: str | None,
) -> pd.DataFrame:
    """Type each column. One that is in doubt and not needed stays text, as it was written."""
    implied = {",": ".", ".": ","}.get(options.thousands or "")
    decimal = options.decimal or implied or _decimal_mark(columns, options) or usual_mark
    notation = _Notation(decimal, options.thousands)
    missing = markers(_MISSING if options.missing is None else options.missing)
    parsed = {}
    for name, cells in columns.items():
        column = _Column(name, cells, rows, missing, options)
        if options.needs(name):
            parsed[name] = column.typed(notation)
        else:
            parsed[name] = column.text()
            with suppress(InputError):
                parsed[name] = column.typed(notation)
    return pd.DataFrame(parsed)


def _decimal_mark(columns: Mapping[str, Sequence[Cell]], options: Options) -> str | None:
    """The mark of numbers that can be read only one way, in the needed columns if they have any."""
    needed: dict[str, str] = {}
    others: dict[str, str] = {}
    for name, cells in columns.items():
        if options.types.get(name) == "text":
            continue
        examples = needed if options.needs(name) else others
        for cell in dict.fromkeys(cells):
            found = isinstance(cell, str) and _FRACTION.fullmatch(cell)
            if found and found[1] not in examples and not _EITHER_WAY.fullmatch(found[0]):
                examples[found[1]] = f"{cell!r} in column {name!r}"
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
    cells: Sequence[Cell]
    rows: Sequence[int]
    missing: set[Cell]
    options: Options

    def text(self) -> pd.Series:
        texts = [None if cell in self.missing else as_text(cell) for cell in self.cells]
        return pd.Series(texts, dtype="str")

    def typed(self, notation: _Notation) -> pd.Series:
        kind = self.options.types.get(self.name)
        distinct = [cell for cell in dict.fromkeys(self.cells) if not self._lacks_number(cell)]
        if kind == "text" or (kind is None and self._is_text(distinct)):
            return self.text()
        if _are_truths(distinct):
            numbers = {cell: _TRUTH[as_text(cell).casefold()] for cell in distinct}
        else:
            numbers = {cell: self._number(cell, notation) for cell in distinct}
        return pd.Series(narrowed([numbers.get(cell, np.nan) for cell in self.cells]))

    def _lacks_number(self, cell: Cell) -> bool:
        usual = self.options.missing is None and isinstance(cell, str)
        return cell in self.missing or (usual and as_text(cell).casefold() in _MISSING_NUMBER)

    def _is_text(self, distinct: list[Cell]) -> bool:
        for cell in distinct:
            if isinstance(cell, str) and _IDENTIFIER.fullmatch(cell):
                if self.options.columns is None:
                    return True
                raise self._error(
                    cell,
                    "would lose digits as a number, so it may be a code. Say which it is by "
                    "marking the column as 'text' or 'number' in types=.",
                )
        if any(map(_may_be_number, distinct)) or _are_truths(distinct):
            return False
        # Left as text, each amount would enter a formula as a category of its own.
        if _share_a_unit(distinct):
            raise self._error(
                distinct[0],
                "is a number with a unit. Move the unit to the header or, if these are labels, "
                "mark the column as 'text' in types=.",
            )
        return True

    def _number(self, cell: Cell, notation: _Notation) -> float:
        number = notation.number(cell)
        if number is not None:
            return np.nan if number in self.missing else number
        if _EITHER_WAY.fullmatch(text := as_text(cell)):
            mark = text[-4]
            raise self._error(
                cell,
                f"may be {text.replace(mark, '.')} or {text.replace(mark, '')}. "
                f'Set decimal="{mark}" for the first or thousands="{mark}" for the second.',
            )
        if looks_numeric(cell):
            raise self._error(
                cell,
                "is not a plain number. Set decimal= and thousands= to the marks that it uses, "
                "or mark the column as 'text' in types=.",
            )
        raise self._error(
            cell,
            "is text among numbers. Correct it; or list it in missing= if it stands for a missing "
            "value; or mark the column as 'text' in types=. If the row is not a patient, "
            "set header_row= or last_row=.",
        )

    def _error(self, cell: Cell, problem: str) -> InputError:
        row = self.rows[self.cells.index(cell)]
        return InputError(f"Row {row}, column {self.name!r}: {as_text(cell)[:60]!r} {problem}")


def _may_be_number(cell: Cell) -> bool:
    """Dates such as 01.02.2024 are made of the same characters as numbers."""
    return looks_numeric(cell) and not re.fullmatch(r"\d+\.\d\d?\.\d+", as_text(cell))


def _are_truths(cells: list[Cell]) -> bool:
    return all(as_text(cell).casefold() in _TRUTH for cell in cells)


def _share_a_unit(cells: list[Cell]) -> bool:
    units = {found and found.groups() for found in map(_QUANTITY.fullmatch, map(as_text, cells))}
    return len(units) == 1 and any(units.pop() or ())
