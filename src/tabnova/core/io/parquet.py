"""Reading of Parquet files, and of partitioned directories as Spark, Dask and pandas write them.

`pyarrow.dataset` is not used, because it infers a partition such as zip=007 as the integer 7.
"""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from tabnova.core.table.frame import compute_chunk_size
from tabnova.core.utils.messages import format_values, warn_about_table

type PartitionValues = dict[str, str | None]  # by column name, from directory names such as year=2024

_MIN_FRAGMENT_ROWS = 20_000  # amortizes the overhead of one distributed task per fragment
_READ_BUFFER_BYTES = 1 << 20
_HIVE_NULL_VALUE = "__HIVE_DEFAULT_PARTITION__"
_INT64_PATTERN = re.compile(r"0|-?[1-9][0-9]{0,17}")
_INDEX_COLUMN_PATTERN = re.compile(r"__index_level_\d+__|__null_dask_index__")
_TRANSACTION_LOG_DIRECTORIES = {"_delta_log", ".hoodie"}
_NATURAL_SORT_DIGITS = 30


@dataclass(frozen=True)
class ParquetFragment:
    """A Parquet file, or some of its row groups."""

    path: Path
    row_groups: list[int] | None = None
    schema: pa.Schema | None = None  # the unified schema of the directory, whose files may differ in columns and types
    partition_values: PartitionValues = field(default_factory=dict)

    def iter_batches(self) -> Iterator[pa.RecordBatch]:
        """Yield the rows in batches of bounded size. An empty fragment yields one empty batch."""
        with _open_parquet_file(self.path) as file:
            names = _drop_index_columns(file.schema_arrow).names
            batches = file.iter_batches(compute_chunk_size(len(names)), self.row_groups, names)
            empty_batch = pa.RecordBatch.from_pylist([], file.schema_arrow).select(names)
            range_indices = _get_range_indices(file)
            first_row_group = self.row_groups[0] if self.row_groups else 0
            start = sum(file.metadata.row_group(index).num_rows for index in range(first_row_group))
            for batch in chain([next(batches, empty_batch)], batches):
                rows = slice(start, start + batch.num_rows)
                start = rows.stop
                for name, values in range_indices.items():
                    batch = batch.append_column(name, pa.array(values[rows], pa.int64()))
                yield self._cast_to_schema(batch)

    def _cast_to_schema(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Cast to the unified schema. A column that the file lacks is filled with its partition value or null."""
        if self.schema is None:
            return batch
        columns = [
            batch[name] if name in batch.schema.names else pa.repeat(self.partition_values.get(name), batch.num_rows)
            for name in self.schema.names
        ]
        return pa.record_batch(columns, names=self.schema.names).cast(self.schema)


def list_parquet_fragments(directory: Path) -> list[ParquetFragment]:
    """Split a directory into fragments with one schema, in natural order of their paths (part-2 before part-10)."""
    paths = _list_data_files(directory)
    partitions = [_parse_partition_values(path.relative_to(directory)) for path in paths]
    file_schemas, row_group_sizes = zip(*(_read_footer(path, directory) for path in paths), strict=True)
    try:
        schema = pa.unify_schemas(file_schemas, promote_options="permissive")
    except pa.ArrowException as error:
        raise ValueError(
            f"The files in {directory} have incompatible schemas: {error}. Keep only the files of one table there."
        ) from error
    schema = _add_partition_columns(schema, partitions)

    for path, file_schema, partition in zip(paths, file_schemas, partitions, strict=True):
        if missing_names := [name for name in schema.names if name not in file_schema.names and name not in partition]:
            warn_about_table(
                f"Some files, such as {path}, lack the column {format_values(missing_names)}. "
                "Its values are missing in their rows."
            )
            break
    return [
        ParquetFragment(path, row_groups, schema, partition)
        for path, partition, sizes in zip(paths, partitions, row_group_sizes, strict=True)
        for row_groups in _batch_row_groups(sizes)
    ]


def _list_data_files(directory: Path) -> list[Path]:
    def raise_error(error: OSError) -> None:
        raise error

    paths = []
    for parent, subdirectories, file_names in os.walk(directory, onerror=raise_error, followlinks=True):
        if _TRANSACTION_LOG_DIRECTORIES.intersection(subdirectories):
            raise ValueError(
                f"{parent} is a Delta or Hudi table, whose files also contain deleted rows. Export it to Parquet first."
            )
        subdirectories[:] = filter(_is_data_name, subdirectories)
        paths += [Path(parent, name) for name in file_names if _is_data_name(name)]
    if not paths:
        raise ValueError(f"The directory {directory} is empty. Pass a directory of Parquet files, or a file.")
    return sorted(paths, key=_get_natural_sort_key)


def _is_data_name(name: str) -> bool:
    """Names that start with a dot or an underscore are writers' metadata, unless they are partitions."""
    return "=" in name or not name.startswith((".", "_"))


def _get_natural_sort_key(path: Path) -> tuple[str, Path]:
    return re.sub(r"\d+", lambda match: match[0].zfill(_NATURAL_SORT_DIGITS), str(path)), path


def _parse_partition_values(relative_path: Path) -> PartitionValues:
    pairs = [part.split("=", 1) for part in relative_path.parent.parts if "=" in part]
    return {unquote(name): None if value == _HIVE_NULL_VALUE else unquote(value) for name, value in pairs}


def _add_partition_columns(schema: pa.Schema, partitions: list[PartitionValues]) -> pa.Schema:
    """Append each partition key as a column: int64 if that preserves the spelling of all values, else string."""
    for name in dict.fromkeys(name for partition in partitions for name in partition):
        if name not in schema.names:
            is_integer = all(_INT64_PATTERN.fullmatch(partition.get(name) or "0") for partition in partitions)
            schema = schema.append(pa.field(name, pa.int64() if is_integer else pa.string()))
    return schema


def _read_footer(path: Path, directory: Path) -> tuple[pa.Schema, list[int]]:
    """Return the file's schema, with dictionary types decoded, and the row count of each row group."""
    try:
        with _open_parquet_file(path) as file:
            schema = _drop_index_columns(file.schema_arrow)
            for name in _get_range_indices(file):
                schema = schema.append(pa.field(name, pa.int64()))
            metadata = file.metadata
    except (pa.ArrowException, OSError) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise ValueError(
            f"Cannot read the Parquet footer of {path}: {cause}. Replace the file or remove it from {directory}."
        ) from error
    dtypes = [dtype.value_type if pa.types.is_dictionary(dtype) else dtype for dtype in schema.types]
    row_group_sizes = [metadata.row_group(index).num_rows for index in range(metadata.num_row_groups)]
    return pa.schema(zip(schema.names, dtypes, strict=True)), row_group_sizes


def _open_parquet_file(path: Path) -> Any:
    import pyarrow.parquet as pq

    # In the default unit of nanoseconds, Spark's INT96 timestamps overflow outside the years 1677 to 2262.
    return pq.ParquetFile(path, pre_buffer=False, buffer_size=_READ_BUFFER_BYTES, coerce_int96_timestamp_unit="us")


def _get_range_indices(file: Any) -> dict[str, range]:
    """Return the values of a named `pandas.RangeIndex` by its name. pandas stores it as metadata, not as a column."""
    schema = file.schema_arrow
    ranges = {
        str(index["name"]): range(index["start"], index["stop"], index["step"])
        for index in (schema.pandas_metadata or {}).get("index_columns", [])
        if isinstance(index, dict) and index["name"] is not None and str(index["name"]) not in schema.names
    }
    # The metadata is stale if another library has filtered the rows.
    return {name: values for name, values in ranges.items() if len(values) == file.metadata.num_rows}


def _drop_index_columns(schema: pa.Schema) -> pa.Schema:
    """Remove the columns in which pandas and Dask store an unnamed index."""
    return pa.schema([column for column in schema if not _INDEX_COLUMN_PATTERN.fullmatch(column.name)])


def _batch_row_groups(row_group_sizes: list[int]) -> Iterator[list[int] | None]:
    """Yield the consecutive row group indices of each fragment, or None once for a file without row groups."""
    if not row_group_sizes:
        yield None
    indices = []
    row_count = 0
    for index, size in enumerate(row_group_sizes):
        indices.append(index)
        row_count += size
        if row_count >= _MIN_FRAGMENT_ROWS:
            yield indices
            indices = []
            row_count = 0
    if indices:
        yield indices
