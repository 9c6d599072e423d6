"""CSV, TSV and their kin."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import pandas as pd

from bayesdtr.runtime.errors import InputError
from bayesdtr.tables.layout import Row, table_from_rows
from bayesdtr.tables.options import Options, require_size

_SEPARATORS = ",;\t|"
_SAMPLE_ROWS = 200
_SAMPLE_CHARACTERS = 2_000_000
_ENCODING_ADVICE = (
    'Set encoding=: Excel on Windows saves "cp1252" in Western languages, '
    'and its Unicode text is "utf-16".'
)


def read_delimited(path: Path, options: Options) -> pd.DataFrame:
    text = _text(path, options.encoding or "utf-8")
    # Excel reads a first line such as "sep=;" as naming the separator.
    stated = re.match(r"sep=(.)\n", text)
    text = text[stated.end(1) :] if stated else text
    separator = options.separator or (stated[1] if stated else _separator(text, options))
    lines = text.count("\n") + 1
    require_size(lines, text.count(separator) // lines + 1)
    rows = _rows(text, separator, options)
    return table_from_rows(rows, options, usual_mark="." if separator == "," else None)


def _text(path: Path, encoding: str) -> str:
    try:
        text = path.read_text(encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"Line {line} is not {encoding} text. {_ENCODING_ADVICE}") from None
    except (LookupError, ValueError):
        raise InputError(f"encoding={encoding!r} is not known. {_ENCODING_ADVICE}") from None
    if "\0" in text:
        raise InputError(f"It is not {encoding} text. {_ENCODING_ADVICE}")
    return text


def _separator(text: str, options: Options) -> str:
    """The one that splits the most rows into equally many cells."""
    if not text.strip():
        return ","
    agreeing = {}
    for separator in _SEPARATORS:
        sample = io.StringIO(text[:_SAMPLE_CHARACTERS])
        start = (options.header_row or 1) - 1
        lines = islice(sample, start, options.last_row)
        widths: Counter[int] = Counter()
        # Another separator can make one endless cell of the sample.
        with suppress(csv.Error):
            reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
            widths.update(len(cells) for cells in islice(reader, _SAMPLE_ROWS) if len(cells) > 1)
        agreeing[separator] = max(widths.values(), default=0)
    best = [mark for mark, count in agreeing.items() if count == max(agreeing.values())]
    if len(best) == 1:
        return best[0]
    if agreeing[best[0]]:
        raise InputError(f"Its columns could be separated by any of {best}. Set separator=.")
    raise InputError(
        "No comma, semicolon, tab or bar separates its columns. "
        'Set separator=, to " " if they are separated by spaces.'
    )


def _rows(text: str, separator: str, options: Options) -> Iterator[Row]:
    number = first = options.header_row or 1
    lines = islice(io.StringIO(text), first - 1, options.last_row)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            if first + reader.line_num > number + 1:
                _check_no_row_swallowed(number, cells, separator)
            yield Row(number, [cell.strip() for cell in cells])
            number = first + reader.line_num
    except csv.Error as error:
        raise InputError(
            f"Row {number} cannot be split into cells ({error}). Look for a stray quotation mark."
        ) from None


def _check_no_row_swallowed(number: int, cells: list[str], separator: str) -> None:
    """Two stray quotation marks turn the patients between them into one cell."""
    if any("\n" in cell and cell.count(separator) >= len(cells) - 1 for cell in cells):
        raise InputError(
            f"Row {number} opens a quotation that takes in what looks like another row. Remove the "
            "stray quotation mark or, if the text is meant, its line breaks."
        )
