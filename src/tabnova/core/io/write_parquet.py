"""Parquet output."""

import datetime as dt
import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from tabnova.core.table.cells import format_cell
from tabnova.core.table.frame import RawColumn, Table

_MAX_EXACT_INTEGER = 2**53  # in float64


def _is_exact_integer(cell: Any) -> bool:
    return type(cell) in (int, float) and abs(cell) <= _MAX_EXACT_INTEGER and cell % 1 == 0


# The types for a column from a workbook or JSON, in order of preference, each with a test for the cells it can store.
_CELL_TESTS: dict[pa.DataType, Callable[[Any], bool]] = {
    pa.int64(): lambda cell: _is_exact_integer(cell) or (type(cell) is int and cell.bit_length() < 64),
    pa.float64(): lambda cell: _is_exact_integer(cell) or type(cell) is float,
    pa.bool_(): lambda cell: type(cell) is bool,
    pa.date32(): lambda cell: type(cell) is dt.date,
    pa.timestamp("us"): lambda cell: isinstance(cell, dt.date) and getattr(cell, "tzinfo", None) is None,
    pa.large_string(): lambda cell: True,
}


def write_parquet(path: Path, chunks: Iterator[Table]) -> None:
    """Write the chunks to `path`. A column from a workbook or JSON gets the type that stores all its cells."""
    first_chunk = next(chunks)
    chunks = chain([first_chunk], chunks)
    candidate_types = {
        index: list(_CELL_TESTS) for index, column in enumerate(first_chunk.columns) if isinstance(column, pd.Series)
    }
    if not candidate_types:
        _write_chunks(path, chunks, {})
        return
    # The types are known only after the last chunk, so the chunks are spooled to an unnamed file.
    with tempfile.TemporaryFile(dir=path.parent) as spool:
        chunk_count = 0
        for chunk in chunks:
            for index, types in candidate_types.items():
                cells = chunk.columns[index].dropna().tolist()
                types[:] = [data_type for data_type in types if all(map(_CELL_TESTS[data_type], cells))]
            pickle.dump(chunk, spool)
            chunk_count += 1
        spool.seek(0)
        # Only a column without values has every type left. It becomes a string column.
        column_types = {
            index: types[-1 if len(types) == len(_CELL_TESTS) else 0] for index, types in candidate_types.items()
        }
        _write_chunks(path, (pickle.load(spool) for _ in range(chunk_count)), column_types)


def _write_chunks(path: Path, chunks: Iterable[Table], column_types: dict[int, pa.DataType]) -> None:
    import pyarrow.parquet as pq

    tables = (
        pa.table(
            [_convert_column(column, column_types.get(index)) for index, column in enumerate(chunk.columns)],
            names=chunk.column_names,
        )
        for chunk in chunks
    )
    first_table = next(tables)
    with pq.ParquetWriter(path, first_table.schema) as writer:
        for table in chain([first_table], tables):
            writer.write_table(table.cast(first_table.schema))


def _convert_column(column: RawColumn, data_type: pa.DataType | None) -> pa.Array | pa.ChunkedArray:
    if not isinstance(column, pd.Series):
        return column
    if data_type == pa.large_string():
        return pa.array(map(format_cell, column), data_type)
    if pa.types.is_timestamp(data_type):
        return pa.array(pd.to_datetime(column), data_type)  # Arrow rejects a mix of dates and datetimes
    return pa.array(column, data_type, from_pandas=True)
