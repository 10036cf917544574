"""Detection of pretraining tables that duplicate a held-out table, in whole or in part."""

import math
import warnings
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from tabnova.core.table.frame import Table
from tabnova.core.table.hashing import hash_rows
from tabnova.core.table.record_keys import normalize_column_name
from tabnova.core.table.row_ids import is_counter, is_row_id
from tabnova.core.table.type_inference import infer_column_spec
from tabnova.core.utils.messages import TableWarning
from tabnova.datasets.catalog import DatasetSpec, load_raw_table, was_pretrained_on
from tabnova.network.checkpoint import PretrainingRecord

_MIN_OVERLAP_FRACTION = 0.02  # of the smaller table
_MIN_LONG_TEXT_CHARACTERS = 40  # two texts of this length are not equal by chance
_MAX_IGNORED_COMMON_TEXTS = 10
_MIN_Z_SCORE = 4  # of the number of common rows, against a Poisson count of chance matches
_CACHED_TABLE_COUNT = 2
_REMEDY = "Exclude it with --exclude, or hold out other tables with --hold-out."


class _ColumnHashes(NamedTuple):
    row_hashes: np.ndarray  # independent of the file's formats for numbers and dates
    long_text_hashes: np.ndarray  # of the unique long texts
    is_row_id: bool


def check_no_copies(
    datasets: Sequence[DatasetSpec], held_out: Sequence[DatasetSpec], pretraining_records: list[PretrainingRecord]
) -> None:
    """Raise a ValueError if a held-out dataset is in `datasets`, or in the initial checkpoint's `pretraining_records`.

    This compares names and file hashes, and reads no table.
    """
    for held_out_dataset in held_out:
        if was_pretrained_on(pretraining_records, held_out_dataset):
            raise ValueError(
                f"The base was pretrained on {held_out_dataset.name}, which is held out. Change --base or --hold-out."
            )
        for dataset in datasets:
            if held_out_dataset.is_same_dataset(dataset.name, dataset.sha256):
                raise ValueError(f"The table {dataset.name} is the held-out table {held_out_dataset.name}. {_REMEDY}")


def check_no_shared_rows(
    datasets: Sequence[DatasetSpec], held_out: Sequence[DatasetSpec], report_progress: Callable[[float], None]
) -> None:
    """Raise a ValueError if one of `datasets` has rows or long texts in common with a held-out dataset.

    Two tables are compared only if more than half of the narrower one's column names are in both. A held-out dataset
    whose column names are in the catalog is therefore not downloaded unless they match. `report_progress` receives the
    fraction of `datasets` that has been checked.
    """
    if not held_out:
        return

    @lru_cache(_CACHED_TABLE_COUNT)
    def get_held_out_table(index: int) -> Table:
        return _load_held_out_table(held_out[index])

    @cache
    def get_held_out_names(index: int) -> set[str]:
        return set(map(normalize_column_name, held_out[index].column_names or get_held_out_table(index).column_names))

    for checked_count, dataset in enumerate(datasets, 1):
        table = load_raw_table(dataset)
        names = set(map(normalize_column_name, table.column_names))
        for index, held_out_dataset in enumerate(held_out):
            held_out_names = get_held_out_names(index)
            common_names = sorted(names & held_out_names)
            if 2 * len(common_names) <= min(len(names), len(held_out_names)):
                continue
            if overlap := _describe_overlap(table, get_held_out_table(index), common_names):
                raise ValueError(
                    f"The table {dataset.name} shares {overlap} with the held-out {held_out_dataset.name}. {_REMEDY}"
                )
        report_progress(checked_count / len(datasets))


def _load_held_out_table(dataset: DatasetSpec) -> Table:
    try:
        return load_raw_table(dataset)
    except (OSError, ModuleNotFoundError) as error:
        raise ValueError(
            f"Cannot download the held-out table {dataset.name} to check for overlap ({type(error).__name__}). "
            "Install the bench extra and check the connection, or skip the check with --hold-out none."
        ) from error


def _describe_overlap(table: Table, held_out_table: Table, normalized_names: list[str]) -> str | None:
    """Return the amount of overlap in the named columns, such as "40 rows", or None if it is not significant."""
    column_pairs = [(_hash_column(table, name), _hash_column(held_out_table, name)) for name in normalized_names]
    for left, right in column_pairs:
        common_count = len(np.intersect1d(left.long_text_hashes, right.long_text_hashes))
        text_count = min(len(left.long_text_hashes), len(right.long_text_hashes))
        if common_count > max(_MIN_OVERLAP_FRACTION * text_count, _MAX_IGNORED_COMMON_TEXTS):
            return f"{common_count:,} long texts"

    # A copy may have new row ids or a recoded column, so rows are compared without such columns.
    comparable_pairs = [(left, right) for left, right in column_pairs if _are_comparable(left, right)]
    if 2 * len(comparable_pairs) <= len(column_pairs):
        return None
    rows = np.column_stack([left.row_hashes for left, _ in comparable_pairs])
    held_out_rows = np.column_stack([right.row_hashes for _, right in comparable_pairs])
    common_count = _count_common_rows(rows, held_out_rows)
    # Rows of a few small numbers can be equal by chance. Permuting each column independently estimates how many are.
    chance_count = _count_common_rows(np.random.default_rng(0).permuted(rows, axis=0), held_out_rows)
    row_count = min(len(rows), len(held_out_rows))
    threshold = max(_MIN_OVERLAP_FRACTION * row_count, _MIN_Z_SCORE * math.sqrt(chance_count + 1))
    return f"{common_count:,} rows" if common_count - chance_count > threshold else None


def _hash_column(table: Table, normalized_name: str) -> _ColumnHashes:
    name = next(name for name in table.column_names if normalize_column_name(name) == normalized_name)
    encoded_column = table.get_encoded_column(name)
    with warnings.catch_warnings(action="ignore", category=TableWarning):
        column = infer_column_spec(name, encoded_column, None)
    if column.kind in ("number", "date"):
        row_hashes = hash_rows([column], [encoded_column])
        is_id = is_row_id(column, encoded_column) or is_counter(column, encoded_column)
        return _ColumnHashes(row_hashes, np.empty(0, np.uint64), is_id)
    texts = encoded_column.canonical_strings
    text_hashes = pd.util.hash_array(pc.utf8_lower(texts).to_numpy(zero_copy_only=False))
    is_long = pc.utf8_length(texts).to_numpy() >= _MIN_LONG_TEXT_CHARACTERS
    return _ColumnHashes(encoded_column.expand_to_rows(text_hashes, 0), text_hashes[is_long], is_row_id=False)


def _are_comparable(left: _ColumnHashes, right: _ColumnHashes) -> bool:
    """Return whether two columns have values in common, and neither is a row id."""
    if left.is_row_id or right.is_row_id:
        return False
    unique_count = min(len(pd.unique(left.row_hashes)), len(pd.unique(right.row_hashes)))
    return len(np.intersect1d(left.row_hashes, right.row_hashes)) > _MIN_OVERLAP_FRACTION * unique_count


def _count_common_rows(left_rows: np.ndarray, right_rows: np.ndarray) -> int:
    """Return the number of unique rows that are in both arrays."""
    return len(pd.DataFrame(left_rows).drop_duplicates().merge(pd.DataFrame(right_rows).drop_duplicates()))
