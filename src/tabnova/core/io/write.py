"""Streaming output of result tables as CSV, TSV, Parquet or xlsx."""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from tabnova.core.io.write_delimited import write_delimited, write_delimited_stream
from tabnova.core.io.write_parquet import write_parquet
from tabnova.core.io.write_xlsx import write_xlsx
from tabnova.core.table.frame import Table
from tabnova.core.utils.atomic import write_atomically
from tabnova.core.utils.messages import format_values

type TableWriter = Callable[[Path, Iterator[Table]], None]


def build_prediction_table(table: Table, kept_names: list[str], predictions: dict[str, Any]) -> Table:
    """Return the columns `kept_names` of `table`, followed by the arrays of `predictions`."""
    if conflicting_names := set(kept_names) & set(predictions):
        raise ValueError(
            f"Cannot keep the column {format_values(conflicting_names)}, because an output column has the same name. "
            "Rename it in the input."
        )
    columns = [*map(table.get_column, kept_names), *pa.table(predictions).columns]
    return Table([*kept_names, *predictions], columns, table.row_count)


def write_table(path: Path | None, chunks: Iterator[Table], *, raw_csv: bool = False) -> None:
    """Write one or more chunks to `path` atomically, or as CSV to standard output if `path` is None.

    In CSV and TSV, text that a spreadsheet would evaluate as a formula is escaped, unless `raw_csv` is set.
    """
    if path is None:
        write_delimited_stream(sys.stdout, chunks, ",", raw_csv)
        return
    write_chunks = get_table_writer(path, raw_csv=raw_csv)
    with write_atomically(path) as temporary_path:
        write_chunks(temporary_path, chunks)


def get_table_writer(path: Path, *, raw_csv: bool = False) -> TableWriter:
    """Return the writer for the extension of `path`. Raise a ValueError if the extension is not supported."""
    writers: dict[str, TableWriter] = {
        ".csv": partial(write_delimited, delimiter=",", is_raw=raw_csv),
        ".tsv": partial(write_delimited, delimiter="\t", is_raw=raw_csv),
        ".parquet": write_parquet,
        ".xlsx": write_xlsx,
    }
    suffix = path.suffix.lower()
    if suffix not in writers:
        raise ValueError(
            f"Cannot infer the output format of {path}. Use one of the extensions {format_values(writers)}."
        )
    return writers[suffix]
