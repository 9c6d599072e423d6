"""Data frames saved by R. The file is parsed, never evaluated."""

import warnings
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesdtr.runtime.errors import InputError
from bayesdtr.tables.options import Options, choose_table, require_size
from bayesdtr.tables.stored import Stored, library_errors, table_from_stored

type Attributes = Mapping[str, Any]


class _Frame(NamedTuple):
    """Left unbuilt, so that an odd data frame does not stop the reading of another."""

    columns: Mapping[str, Any]
    attributes: Attributes


def read_r(path: Path, options: Options) -> pd.DataFrame:
    import rdata

    constructors = {
        **rdata.conversion.DEFAULT_CLASS_MAP,
        "data.frame": _Frame,
        "haven_labelled": _labelled,
        "integer64": _integer64,
        "Date": lambda days, _: pd.to_datetime(_vector(days), unit="D"),
        "POSIXct": lambda seconds, _: pd.to_datetime(_vector(seconds), unit="s"),
    }
    with library_errors("an R file"), warnings.catch_warnings():
        # A tibble or a data.table is read as the data.frame that it also is.
        warnings.filterwarnings("ignore", "Missing constructor|Unknown encoding")
        warnings.filterwarnings("error", "Exception while decoding")
        content = rdata.conversion.convert(
            rdata.parser.parse_file(path), constructors, default_encoding=options.encoding
        )
        objects = content if isinstance(content, Mapping) else {path.stem: content}
        frames = {str(name): item for name, item in objects.items() if isinstance(item, _Frame)}
        columns = _columns(frames[choose_table(list(frames), options.sheet, "data frame")])
    return table_from_stored(columns, options)


def _columns(frame: _Frame) -> list[Stored]:
    columns = []
    names = [str(name) for name in frame.attributes["names"]]
    for name, count in Counter(names).items():
        # The parser keeps only the last column of each name.
        if count > 1:
            raise InputError(f"Several columns are named {name!r}. Rename all but one in R.")
        values = frame.columns[name]
        column = values if isinstance(values, Stored) else Stored(name, values)
        shape = getattr(column.values, "shape", ())
        if not shape or shape[1:] not in ((), (1,)):
            raise InputError(f"Column {name!r} is a list or a matrix. Split or drop it in R.")
        require_size(shape[0], len(names))
        columns.append(Stored(name, _vector(column.values), column.labels))
    return columns


def _vector(values: Any) -> Any:
    """R's missing integers and logicals arrive masked, and scale() leaves a one-column matrix."""
    if isinstance(values, np.ma.MaskedArray):
        return np.ma.filled(values.astype(float), np.nan).ravel()
    return np.asarray(values).ravel() if values.ndim > 1 or hasattr(values, "dims") else values


def _labelled(values: Any, attributes: Attributes) -> Stored:
    """A column that the haven package brought from Stata or SPSS."""
    codes = pd.Series(_vector(values))
    codes = codes.mask(codes.isin(list(attributes.get("na_values", ()))))
    if "na_range" in attributes:
        codes = codes.mask(codes.between(*attributes["na_range"]))
    labels = attributes["labels"].to_series() if "labels" in attributes else {}
    return Stored("", codes, {code: str(label) for label, code in labels.items()})


def _integer64(values: np.ndarray, _: Attributes) -> Any:
    """The bit64 package keeps integers in the bits of doubles, with the lowest for NA."""
    integers = np.ascontiguousarray(values, dtype=float).view(np.int64)
    return pd.arrays.IntegerArray(integers, integers == np.iinfo(np.int64).min)
