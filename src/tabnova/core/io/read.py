"""Reading of a table from a file, a directory or standard input, whole or in chunks."""

import io
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from itertools import batched
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa

from tabnova.core.io.container import DECOMPRESSION_ERRORS, open_content
from tabnova.core.io.decimals import DecimalSeparatorResolver
from tabnova.core.io.delimited import DelimitedParser
from tabnova.core.io.header import Header, NumberedRow, find_header
from tabnova.core.io.json_file import open_json_records
from tabnova.core.io.options import ReadOptions
from tabnova.core.io.parquet import ParquetFragment, list_parquet_fragments
from tabnova.core.io.records import iter_records
from tabnova.core.io.text_file import open_text
from tabnova.core.io.workbook import read_sheet
from tabnova.core.table.frame import Table, as_table, compute_chunk_size, concat_tables, table_from_records
from tabnova.core.table.record_keys import collect_record_keys
from tabnova.core.table.schema import check_column_count
from tabnova.core.utils.temporary import create_temporary_directory

# Each chunk comes with the file's delimiter, in the form that `DecimalSeparatorResolver.resolve` takes.
type _Chunks = Iterator[tuple[Table, str | None]]

_DEFAULT_OPTIONS = ReadOptions()
_STDIN_PATH = Path("-")
_FORMAT_REMEDY = "Pass a CSV, TSV, Parquet, xlsx or JSON file."


def stream_table(path: Path | ParquetFragment, options: ReadOptions = _DEFAULT_OPTIONS) -> Iterator[Table]:
    """Yield a table in chunks of bounded size. A table without rows yields one empty chunk.

    `open_content` identifies the format. The path "-" is standard input, and a directory is read as a Parquet dataset.
    """
    resolver = DecimalSeparatorResolver(options.decimal)
    for chunk, delimiter in _iter_chunks(path, options):
        yield resolver.resolve(chunk, delimiter)


def read_table(path: Path, options: ReadOptions = _DEFAULT_OPTIONS) -> Table:
    """Read a whole table. `path` is interpreted as in `stream_table`."""
    chunks, delimiters = zip(*_iter_chunks(path, options), strict=True)
    return DecimalSeparatorResolver(options.decimal).resolve(concat_tables(chunks), delimiters[0])


def _iter_chunks(path: Path | ParquetFragment, options: ReadOptions) -> _Chunks:
    if isinstance(path, ParquetFragment):
        source_name = str(path.path)
        chunks = _read_fragment(path, source_name, options)
    elif path.is_dir():
        for fragment in list_parquet_fragments(path):
            yield from _iter_chunks(fragment, options)
        return
    else:
        source_name = "standard input" if path == _STDIN_PATH else str(path)
        chunks = _read_file(path, source_name, options)
    with _translate_read_errors(source_name):
        for chunk, delimiter in chunks:
            yield replace(chunk, source_name=source_name), delimiter


def _read_file(path: Path, source_name: str, options: ReadOptions) -> _Chunks:
    with _ensure_regular_file(path) as file_path, open_content(file_path, source_name) as (file, file_format):
        if file_format not in _READERS:
            raise ValueError(f"{source_name} is {file_format}, which is not supported. {_FORMAT_REMEDY}")
        yield from _READERS[file_format](file, source_name, options)


@contextmanager
def _translate_read_errors(source_name: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, *DECOMPRESSION_ERRORS, OSError, RuntimeError) as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise ValueError(
            f"Cannot read {source_name}: {cause}. Check that the file is complete and that its extension matches "
            "its format."
        ) from error


@contextmanager
def _ensure_regular_file(path: Path) -> Iterator[Path]:
    """Yield `path`, or a temporary copy if it is a pipe, because the readers make several passes."""
    is_stdin = path == _STDIN_PATH
    if not is_stdin and not path.exists():
        raise ValueError(f"There is no file {path}. {_FORMAT_REMEDY}")
    if not is_stdin and path.is_file():
        yield path
        return
    with nullcontext(sys.stdin.buffer) if is_stdin else path.open("rb") as pipe, _copy_to_file(pipe) as copy_path:
        yield copy_path


@contextmanager
def _copy_to_file(stream: IO[bytes]) -> Iterator[Path]:
    with create_temporary_directory() as directory:
        copy_path = Path(directory) / "copy"
        with copy_path.open("wb") as file:
            shutil.copyfileobj(stream, file)
        yield copy_path


def _ensure_uncompressed(file: IO[bytes]) -> AbstractContextManager[Path]:
    """Return a context with a path to the content of `file`, because random access to a compressed stream is slow."""
    return nullcontext(Path(file.name)) if type(file) is io.BufferedReader else _copy_to_file(file)


def _batch_rows[T](rows: Iterator[T], column_count: int) -> Iterator[tuple[T, ...]]:
    """Yield batches of the chunk size, or one empty batch if there are no rows."""
    batches = batched(rows, compute_chunk_size(column_count), strict=False)
    yield next(batches, ())
    yield from batches


def _read_delimited(file: IO[bytes], source_name: str, options: ReadOptions) -> _Chunks:
    with open_text(file, source_name, options.encoding) as text:
        parser = DelimitedParser(text, source_name, options)
        header = find_header(parser.iter_rows(), source_name, options.skip_rows)
        for batch in _batch_records(parser.iter_rows, header, source_name, options):
            cells = np.array(batch, object).reshape(-1, len(header.names)).T
            columns = [pa.array(column, pa.large_string()) for column in cells]
            yield Table(header.names, columns, len(batch)), parser.dialect.delimiter
        parser.warn_about_stray_quotes(header.line_number)


def _read_workbook(file: IO[bytes], source_name: str, options: ReadOptions) -> _Chunks:
    with _ensure_uncompressed(file) as path:
        header, rows = read_sheet(path, source_name, options)
    for batch in _batch_records(rows.__iter__, header, source_name, options):
        columns = [
            pd.Series([None if row[index] == "" else row[index] for row in batch], dtype=object)
            for index in range(len(header.names))
        ]
        yield Table(header.names, columns, len(batch)), ""


def _batch_records(
    iter_rows: Callable[[], Iterator[NumberedRow]], header: Header, source_name: str, options: ReadOptions
) -> Iterator[tuple[list[Any], ...]]:
    _check_column_limit(len(header.names), source_name, options)
    header.warn_about_title(source_name)
    return _batch_rows(iter_records(iter_rows, header, source_name), len(header.names))


def _read_parquet(file: IO[bytes], source_name: str, options: ReadOptions) -> _Chunks:
    with _ensure_uncompressed(file) as path:
        yield from _read_fragment(ParquetFragment(path), source_name, options)


def _read_fragment(fragment: ParquetFragment, source_name: str, options: ReadOptions) -> _Chunks:
    for batch in fragment.iter_batches():
        _check_column_limit(batch.num_columns, source_name, options)
        yield as_table(batch), None


def _read_json(file: IO[bytes], source_name: str, options: ReadOptions, *, is_json_lines: bool = False) -> _Chunks:
    with open_text(file, source_name, options.encoding) as text:
        iter_json_records = open_json_records(text, source_name, is_json_lines)
        # The column names need a separate pass, because a key may first appear in the last record.
        names = collect_record_keys(iter_json_records(), lambda count: _check_column_limit(count, source_name, options))
        if not names:
            raise ValueError(f"{source_name} is empty. It must have one JSON object for each row.")
        for batch in _batch_rows(iter_json_records(), len(names)):
            yield table_from_records(batch, names), None


def _check_column_limit(column_count: int, source_name: str, options: ReadOptions) -> None:
    if options.non_feature_count is not None:
        check_column_count(column_count - options.non_feature_count, source_name)


_READERS: dict[str, Callable[[IO[bytes], str, ReadOptions], _Chunks]] = {
    "delimited": _read_delimited,
    "workbook": _read_workbook,
    "parquet": _read_parquet,
    "json": _read_json,
    "json_lines": partial(_read_json, is_json_lines=True),
}
