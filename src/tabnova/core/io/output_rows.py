"""Conversion of result tables to rows of Python values, for the writers that work cell by cell."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any

import pandas as pd

from tabnova.core.table.arrow_values import convert_to_python
from tabnova.core.table.frame import RawColumn, Table


def iter_header_and_rows(chunks: Iterator[Table], convert_untyped: Callable[[Any], Any]) -> Iterator[Sequence[Any]]:
    """Yield the column names, and then each row. `convert_untyped` converts the cells from workbooks and JSON."""
    first_chunk = next(chunks)
    yield first_chunk.column_names
    for chunk in chain([first_chunk], chunks):
        yield from zip(*(_convert_column(column, convert_untyped) for column in chunk.columns), strict=True)


def _convert_column(column: RawColumn, convert_untyped: Callable[[Any], Any]) -> list[Any]:
    if isinstance(column, pd.Series):
        return list(map(convert_untyped, column))
    return convert_to_python(column)
