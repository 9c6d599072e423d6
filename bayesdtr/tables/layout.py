"""Where the table lies among the rows of a text file or a sheet."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import pandas as pd

from bayesdtr.runtime.errors import InputError
from bayesdtr.tables.names import column_names, fold
from bayesdtr.tables.options import Options
from bayesdtr.tables.values import Cell, as_text, looks_numeric, parse_columns

_HEADER_SEARCH = 100
_SUMMARY = re.compile(
    r"((grand|sub) ?-?)?totals?\b|(sum|mean|average|median|sd|count|overall)\W*$", re.IGNORECASE
)


class Row(NamedTuple):
    """`number` is the row of the sheet, or line of the file, as the user's editor shows it."""

    number: int
    cells: list[Cell]

    @property
    def filled(self) -> list[Cell]:
        return [cell for cell in self.cells if cell != ""]

    def __str__(self) -> str:
        shown = ", ".join(repr(as_text(cell)[:40]) for cell in self.filled[:3])
        return f"Row {self.number} ({shown}{', ...' if len(self.filled) > 3 else ''})"


def table_from_rows(rows: Iterable[Row], options: Options, usual_mark: str | None) -> pd.DataFrame:
    """`usual_mark` is the decimal mark to assume if no number shows which it is."""
    kept = [row for row in rows if row.cells.count("") < len(row.cells)]
    if not kept:
        raise InputError("It is empty. Check that this is the right file.")
    header = _header(kept[:_HEADER_SEARCH] if options.header_row is None else kept, options)
    body = [row for row in kept if row.number > header.number]
    if not body:
        raise InputError(
            f"{header} is taken as the header, and no patients follow it. "
            "Check the file, header_row= and last_row=."
        )
    _check_widths(header, body)
    _check_rows_are_patients(header, body, options)
    # Spreadsheets leave columns with neither a name nor values.
    columns = [
        (as_text(title), cells)
        for title, *cells in zip(header.cells, *(row.cells for row in body), strict=False)
        if title != "" or cells.count("") < len(cells)
    ]
    names = column_names([title for title, _ in columns], options)
    named = {name: cells for name, (_, cells) in zip(names, columns, strict=True)}
    return parse_columns(named, [row.number for row in body], options, usual_mark)


def _header(rows: list[Row], options: Options) -> Row:
    if options.header_row is not None:
        for row in rows:
            if row.number == options.header_row:
                return row
        raise InputError(
            f"Row {options.header_row} is empty. Correct header_row=; it counts from 1."
        )
    wanted = {fold(name) for name in options.named}
    matches = [len(wanted & {fold(as_text(cell)) for cell in row.cells}) for row in rows]
    width = max(len(row.filled) for row in rows)
    wide = [row for row in rows if len(row.filled) > width / 2]
    header = rows[matches.index(max(matches))] if max(matches) > 1 else wide[0]
    for row in wide:
        numeric = any(map(looks_numeric, row.filled))
        if numeric and (row.number < header.number or (row is header and max(matches) < 2)):
            raise InputError(
                f"{row} holds numbers, yet no header comes before it. Add a row of column names, "
                "or say which row has them with header_row=."
            )
    return header


def _check_widths(header: Row, body: list[Row]) -> None:
    """A row of another length has lost or gained a cell, and there is no telling where."""
    named = max(place for place, title in enumerate(header.cells, 1) if title != "")
    usual = Counter(len(row.cells) for row in body).most_common(1)[0][0]
    misfits = [
        row
        for row in body
        if len(row.cells) < named or any(cell != "" for cell in row.cells[len(header.cells) :])
    ] or [row for row in body if len(row.cells) != usual]
    if misfits:
        row = misfits[0]
        raise InputError(
            f"{row} has {len(row.cells)} cells, where the header in row {header.number} has "
            f"{len(header.cells)} and most rows have {usual}. Mend the row, and quote any value "
            "that holds the separator. If it is a note below the table, set "
            f"last_row={row.number - 1}; if the header or the separator is mistaken, set "
            "header_row= or separator=."
        )


def _check_rows_are_patients(header: Row, body: list[Row], options: Options) -> None:
    margin = next(place for place, title in enumerate(header.cells) if title != "")
    labels = Counter(row.cells[margin] for row in body)
    for row in body:
        if row.cells == header.cells:
            raise InputError(f"{row} repeats the header. Remove it, or set header_row=.")
        label = row.cells[margin]
        # A label that recurs is a category, like "total" and "partial" knee replacement.
        summary = isinstance(label, str) and labels[label] == 1 and _SUMMARY.match(label)
        subtotal = isinstance(label, str) and fold(label) in ("subtotal", "sub-total")
        if subtotal or (summary and (options.last_row is None or row is not body[-1])):
            raise _not_a_patient(row, "a summary")
    last = body[-1]
    if options.last_row is None and len(body) > 1:
        if len(last.filled) == 1 and len(header.filled) > 2:
            raise _not_a_patient(last, "a note")
        if last.cells[margin] == "" and labels[""] == 1:
            raise _not_a_patient(last, "a summary, as no other row lacks its first cell,")


def _not_a_patient(row: Row, what: str) -> InputError:
    return InputError(
        f"{row} looks like {what} rather than a patient. Remove it, or give the last patient's "
        f"row, as in last_row={row.number - 1}."
    )
