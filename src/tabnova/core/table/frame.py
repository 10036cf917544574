"""A common representation of dataframes, arrays and records, whose columns are encoded on demand."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from tabnova.core.table.cells import EncodedColumn, encode_column, fill_masked_values
from tabnova.core.table.numbers import DecimalHint
from tabnova.core.table.record_keys import collect_record_keys, normalize_column_name, rename_record_keys
from tabnova.core.utils.messages import format_value, format_values

type RawColumn = pd.Series | pa.Array | pa.ChunkedArray

# The maximum size of a chunk.
_CHUNK_CELLS = 200_000
_CHUNK_ROWS = 20_000


def compute_chunk_size(column_count: int) -> int:
    """Return the number of rows to process at a time, so that memory use is independent of the table's size."""
    return min(max(_CHUNK_CELLS // max(column_count, 1), 1), _CHUNK_ROWS)


@dataclass(frozen=True)
class Table:
    """Named pandas or Arrow columns of equal length, with a cache of their encodings."""

    column_names: list[str]
    columns: list[RawColumn]
    row_count: int
    has_column_names: bool = True  # False for an array, whose columns are identified by position
    source_name: str = "the table"  # for messages
    decimal_hints: dict[str, DecimalHint] = field(default_factory=dict)  # by column name, for a file
    _encoded_columns: dict[tuple[str, ...], EncodedColumn] = field(default_factory=dict, repr=False)

    def resolve_name(self, name: object) -> str:
        """Return the column name that matches `name`, as in `resolve_names`."""
        return self.resolve_names([name])[0]

    def resolve_names(self, requested_names: Collection[object], reserved_names: Collection[str] = ()) -> list[str]:
        """Return the matching column name for each requested name. Raise a ValueError for no match, or several.

        Without an exact match, a column that differs only in case or spacing matches, unless it is one of
        `reserved_names`, which are known to identify other columns.
        """
        name_counts = Counter(self.column_names)
        names_by_key: dict[str, list[str]] = {}
        if any(str(name) not in name_counts for name in requested_names):
            for name in self.column_names:
                if name not in requested_names and name not in reserved_names:
                    names_by_key.setdefault(normalize_column_name(name), []).append(name)
        matches = {
            name: [name] * name_counts[name] or names_by_key.get(normalize_column_name(name), [])
            for name in map(str, requested_names)
        }

        if missing_names := [name for name, candidates in matches.items() if not candidates]:
            other_names = [name for name in self.column_names if name not in matches]
            if suggestions := get_close_matches(missing_names[0], other_names, 1):
                hint = f"Did you mean {format_value(suggestions[0])}?"
            else:
                hint = f"Its columns are {format_values(self.column_names)}."
            raise ValueError(f"There is no column {format_values(missing_names)} in {self.source_name}. {hint}")
        if duplicates := [name for name, candidates in matches.items() if len(candidates) > 1]:
            raise ValueError(
                f"Duplicate columns named {format_values(duplicates)} in {self.source_name}. Rename or remove them."
            )
        return [matches[str(name)][0] for name in requested_names]

    def get_column(self, name: str) -> RawColumn:
        return self.columns[self.column_names.index(name)]

    def get_encoded_column(self, name: str, missing_values: Collection[str] = ()) -> EncodedColumn:
        """Return the encoded column with `missing_values` masked. It is cached, along with its parsing results."""
        key = (name, *missing_values)
        if key not in self._encoded_columns:
            if missing_values:
                self._encoded_columns[key] = self.get_encoded_column(name).mask_missing_values(missing_values)
            else:
                self._encoded_columns[key] = encode_column(self.get_column(name))
        cells = self._encoded_columns[key]
        cells.decimal_hint = self.decimal_hints.get(name)  # it may have been resolved after encoding
        return cells

    def take(self, row_indices: np.ndarray) -> Table:
        """Return a table with the rows at `row_indices`."""
        if np.array_equal(row_indices, np.arange(self.row_count)):
            return self
        columns = [column.take(row_indices) for column in self.columns]
        return replace(self, columns=columns, row_count=len(row_indices), _encoded_columns={})

    def drop_columns(self, names: Collection[str]) -> Table:
        indices = [index for index, name in enumerate(self.column_names) if name not in names]
        return replace(
            self,
            column_names=[self.column_names[index] for index in indices],
            columns=[self.columns[index] for index in indices],
        )

    def replace_column(self, name: str, values: np.ndarray) -> Table:
        columns = [
            pa.array(values) if column_name == name else column
            for column_name, column in zip(self.column_names, self.columns, strict=True)
        ]
        encoded_columns = {key: cells for key, cells in self._encoded_columns.items() if key[0] != name}
        return replace(self, columns=columns, _encoded_columns=encoded_columns)

    def iter_chunks(self, chunk_size: int) -> Iterator[Table]:
        """Yield consecutive tables of at most `chunk_size` rows. An empty table yields one empty chunk."""
        if self.row_count <= chunk_size:
            yield self
            return
        for start in range(0, self.row_count, chunk_size):
            rows = slice(start, start + chunk_size)
            columns = [column.iloc[rows] if isinstance(column, pd.Series) else column[rows] for column in self.columns]
            yield replace(self, columns=columns, row_count=len(columns[0]), _encoded_columns={})


def concat_tables(tables: Sequence[Table]) -> Table:
    """Concatenate the rows of tables that have the same columns. The metadata is that of the last table."""
    columns = [_concat_columns(chunks) for chunks in zip(*(table.columns for table in tables), strict=True)]
    return replace(tables[-1], columns=columns, row_count=sum(table.row_count for table in tables), _encoded_columns={})


def _concat_columns(columns: Sequence[RawColumn]) -> RawColumn:
    if isinstance(columns[0], pd.Series):
        return pd.concat(columns, ignore_index=True)
    arrays: list[pa.Array] = []
    for column in columns:
        arrays += column.chunks if isinstance(column, pa.ChunkedArray) else [column]
    return pa.chunked_array(arrays)


def as_table(data: Any) -> Table:
    """Convert a dataframe, an Arrow table, a dict of columns, one or more records, or a 2D array to a `Table`."""
    if isinstance(data, Table):
        return data
    if isinstance(data, pd.DataFrame):
        return Table([str(name) for name in data.columns], [column for _, column in data.items()], len(data))
    if isinstance(data, pa.Table | pa.RecordBatch):
        # Arrow's `take` does not support string views.
        arrays = [array.cast(pa.large_string()) if array.type == pa.string_view() else array for array in data.columns]
        return Table(data.schema.names, arrays, data.num_rows)
    if hasattr(data, "toarray"):
        raise TypeError("X is a sparse matrix, which is not supported. Pass X.toarray(), or the original dataframe.")
    if isinstance(data, Mapping):
        return _convert_mapping(data)
    if isinstance(data, Sequence) and not isinstance(data, str) and all(isinstance(row, Mapping) for row in data):
        return table_from_records(data, collect_record_keys(data))
    if isinstance(data, np.ndarray | Sequence):
        return _convert_array(data)
    return _convert_other_library(data)


def table_from_records(records: Sequence[Mapping[Any, Any]], names: list[Any]) -> Table:
    """Return a table with the columns `names`. A key that a record lacks is a missing value."""
    records = rename_record_keys(records, names)
    # With an inferred dtype, one missing value would convert 18-digit ids to floats.
    columns = [pd.Series([record.get(name) for record in records], dtype=object) for name in names]
    return Table([str(name) for name in names], columns, len(records))


def _convert_mapping(data: Mapping[Any, Any]) -> Table:
    """Convert a dict of columns, or a single record."""
    if not all(map(pd.api.types.is_list_like, data.values())):
        return table_from_records([data], list(data))
    if all(isinstance(values, Mapping) for values in data.values()):
        # As in `DataFrame.to_dict`, the keys of each column identify its rows.
        row_keys = dict.fromkeys(key for values in data.values() for key in values)
        data = {name: [values.get(key) for key in row_keys] for name, values in data.items()}
    columns = {name: list(values.values() if isinstance(values, Mapping) else values) for name, values in data.items()}
    lengths = sorted({len(values) for values in columns.values()})
    if len(lengths) > 1:
        raise ValueError(
            f"The columns of X must have the same length, but have from {lengths[0]:,} to {lengths[-1]:,} values. "
            "If X is a single record, pass [X]."
        )
    return as_table(pd.DataFrame({name: pd.Series(values, dtype=object) for name, values in columns.items()}))


def _convert_other_library(data: Any) -> Table:
    """Convert a dataframe that Narwhals supports, such as a Polars frame, or else an array-like."""
    import narwhals

    frame = narwhals.from_native(data, pass_through=True)
    if not isinstance(frame, narwhals.DataFrame | narwhals.LazyFrame):
        return _convert_array(data)
    frame = frame.lazy().collect()
    # Arrow has no 128-bit integers.
    int128_names = [name for name, dtype in frame.schema.items() if dtype in (narwhals.Int128, narwhals.UInt128)]
    return as_table(frame.with_columns(narwhals.col(name).cast(narwhals.String) for name in int128_names).to_arrow())


def _convert_array(data: Any) -> Table:
    if isinstance(data, np.ndarray) and data.dtype.names:
        return as_table(pd.DataFrame({name: fill_masked_values(data[name]) for name in data.dtype.names}))
    if isinstance(data, Sequence) and not isinstance(data, str):
        array = np.asarray([fill_masked_values(row) for row in data], dtype=object)
    else:
        array = np.asarray(fill_masked_values(data))
    if array.ndim != 2:
        raise ValueError(
            f"X must be two-dimensional, but this {type(data).__name__} has {array.ndim} dimensions. "
            "Reshape your data into a dataframe, a 2D array or a list of records."
        )
    frame = pd.DataFrame(array, dtype=object if array.dtype.kind in "OUS" else None)
    return replace(as_table(frame), has_column_names=False)
