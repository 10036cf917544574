"""Row hashes, for finding duplicate rows."""

from functools import reduce

import numpy as np
import pandas as pd

from tabnova.core.table.cells import EncodedColumn
from tabnova.core.table.columns import ColumnSpec

_HASH_MULTIPLIER = np.uint64(1_000_003)  # a prime, for the polynomial hash over the columns


def hash_rows(columns: list[ColumnSpec], encoded_columns: list[EncodedColumn]) -> np.ndarray:
    """Return a 64-bit hash of each row's parsed values. Hashes are comparable across tables."""
    column_hashes = []
    for column, cells in zip(columns, encoded_columns, strict=True):
        if column.kind == "text":
            values = column.format_text(cells).to_numpy(zero_copy_only=False)
        else:
            values = column.parse_values(cells)
        column_hashes.append(hash_values(values, cells))
    return combine_hashes(column_hashes)


def hash_values(values: np.ndarray, cells: EncodedColumn) -> np.ndarray:
    """Return each row's hash, given one of `values` for each unique value of `cells`. A missing value gives 0."""
    return cells.expand_to_rows(np.where(pd.isna(values), 0, pd.util.hash_array(values, categorize=False)), 0)


def combine_hashes(column_hashes: list[np.ndarray]) -> np.ndarray:
    """Return one hash for each row, from its hash in each column."""
    return reduce(lambda row_hashes, hashes: row_hashes * _HASH_MULTIPLIER + hashes, column_hashes)
