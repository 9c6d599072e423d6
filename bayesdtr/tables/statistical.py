"""Parquet, Stata, SPSS and SAS files."""

from pathlib import Path

import pandas as pd

from bayesdtr.tables.options import Options, require_size
from bayesdtr.tables.stored import Stored, library_errors, table_from_stored

READSTAT = {
    ".dta": ("a Stata file", "read_dta"),
    ".sav": ("an SPSS file", "read_sav"),
    ".zsav": ("an SPSS file", "read_sav"),
    ".sas7bdat": ("a SAS file", "read_sas7bdat"),
    ".xpt": ("a SAS transport file", "read_xport"),
}


def read_parquet(path: Path, options: Options) -> pd.DataFrame:
    from pyarrow import parquet

    with library_errors("a Parquet file"), parquet.ParquetFile(path) as file:
        require_size(file.metadata.num_rows, file.metadata.num_columns)
        table = file.read()
        table.validate(full=True)  # reading does not check that text is UTF-8
        # Column by column, so that a saved index, often the patient's id, stays a column.
        columns = [
            Stored(name, column.to_pandas(integer_object_nulls=True))
            for name, column in zip(table.column_names, table.columns, strict=True)
        ]
    return table_from_stored(columns, options)


def read_readstat(path: Path, options: Options) -> pd.DataFrame:
    import pyreadstat

    kind, function = READSTAT[path.suffix.lower()]
    read = getattr(pyreadstat, function)
    with library_errors(kind):
        # A transport file states no number of rows, so one cut short would have fewer patients.
        if function == "read_xport" and path.stat().st_size % 80:
            raise ValueError("its last 80-byte record is cut short")
        _, about = read(path, metadataonly=True, encoding=options.encoding)
        require_size(about.number_rows or 0, about.number_columns)
        table, about = read(path, encoding=options.encoding)
        require_size(*table.shape)
    labels = about.variable_value_labels
    columns = [
        Stored(name or "", table.iloc[:, place], labels.get(name, {}))  # a blank name is None
        for place, name in enumerate(about.column_names)
    ]
    return table_from_stored(columns, options)
