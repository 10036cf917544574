"""The train-validation split, and the folds for out-of-fold predictions.

Both keep each split group together: a group if the user passed `groups`, and otherwise a set of duplicate rows.
"""

import numpy as np
import pandas as pd

from tabnova.core.table.cells import EncodedColumn
from tabnova.core.table.hashing import combine_hashes
from tabnova.core.table.type_inference import infer_column_spec
from tabnova.core.utils.messages import format_value, warn_about_table
from tabnova.training.duplicates import Duplicates, compute_max_copy_count, separate_rows

VALIDATION_FRACTION = 0.1
MAX_VALIDATION_ROWS = 5_000
MIN_ROWS_TO_SPLIT = 30
FOLD_COUNT = 5
_MAX_SET_SIZE_FACTOR = 2  # a set of duplicates may be held out up to this multiple of its stratum's median size


def parse_time_column(name: str, encoded: EncodedColumn, kind: str | None) -> np.ndarray:
    """Return each row's time as a number, or NaN where it is missing."""
    column = infer_column_spec(name, encoded, None if kind in ("ignored", "text") else kind)
    if column.kind in ("ignored", "text"):
        raise ValueError(
            f"The time column {format_value(name)} must hold dates or numbers that vary, but is "
            f"{column.reason or 'text'}. If its dates could be day first or month first, give it the kind 'date-dmy' "
            "or 'date-mdy'."
        )
    return encoded.expand_to_rows(column.parse_values(encoded), np.nan)


def split_train_validation(
    duplicate_ids: np.ndarray,
    class_indices: np.ndarray | None,
    groups: np.ndarray | None,
    times: np.ndarray | None,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the training rows and of the validation rows.

    Every class has a training row. A held-out row that shares its values or its group with a training row is dropped.
    """
    row_count = len(duplicate_ids)
    if row_count < MIN_ROWS_TO_SPLIT:
        return np.arange(row_count), np.arange(0)
    validation_size = min(round(row_count * VALIDATION_FRACTION), MAX_VALIDATION_ROWS)
    if times is not None:  # equal rows at different times are not duplicates
        duplicate_ids = combine_hashes([duplicate_ids.astype(np.uint64), pd.util.hash_array(times)])
    split_group_ids = pd.factorize(duplicate_ids if groups is None else groups)[0]
    if times is not None:
        is_held_out = _select_latest_rows(times, validation_size)
    elif groups is not None:
        is_held_out = sample_groups(split_group_ids, validation_size, rng)
    else:
        strata = np.zeros(row_count, np.int64) if class_indices is None else class_indices
        is_held_out = _sample_stratified(split_group_ids, strata, validation_size, rng)
    if class_indices is not None:
        is_held_out &= ~_find_required_training_rows(is_held_out, class_indices, split_group_ids, times)
    if not is_held_out.any() and (times is not None or groups is not None):
        raise ValueError(
            "No rows can be held out by group or by time, with half the rows and every class left to train on. "
            "Use finer values in groups or time_column, or pass X_val and y_val."
        )
    is_leaked = np.isin(split_group_ids, split_group_ids[~is_held_out]) | np.isin(
        duplicate_ids, duplicate_ids[~is_held_out]
    )
    is_validation = is_held_out & ~is_leaked
    if not is_validation.any():
        warn_about_table(
            "No rows are held out for validation: each would share its values or its group with a training row."
        )
        return np.arange(row_count), np.arange(0)
    return np.flatnonzero(~is_held_out), np.flatnonzero(is_validation)


def assign_folds(duplicates: Duplicates, groups: np.ndarray | None, rng: np.random.Generator) -> np.ndarray:
    """Return each row's fold. The rows of a group share a fold, and so do duplicates that are not a recurring case."""
    split_group_ids = (
        separate_rows(duplicates.set_ids, duplicates.is_recurring) if groups is None else pd.factorize(groups)[0]
    )
    return rng.permutation(split_group_ids.max() + 1)[split_group_ids] % FOLD_COUNT


def sample_groups(group_ids: np.ndarray, row_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return a mask of random whole groups with about `row_count` rows in total. Oversized groups are never chosen."""
    sizes = np.bincount(group_ids)
    max_size = min(max(row_count, int(sizes.min())), len(group_ids) / 2)
    candidates = rng.permutation(np.flatnonzero(sizes <= max_size))
    rows_before = np.cumsum(sizes[candidates]) - sizes[candidates]
    return np.isin(group_ids, candidates[rows_before < row_count])


def _select_latest_rows(times: np.ndarray, row_count: int) -> np.ndarray:
    """Return a mask of about `row_count` of the latest rows. It does not split ties, and excludes missing times."""
    cutoff = -np.sort(-np.nan_to_num(times, nan=-np.inf))[row_count - 1]
    return times >= cutoff if (times >= cutoff).mean() <= 0.5 else times > cutoff


def _sample_stratified(
    split_group_ids: np.ndarray, strata: np.ndarray, row_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return a mask of random split groups with about `row_count` rows, in proportion to the size of each stratum."""
    sizes = np.bincount(split_group_ids)
    group_strata = np.zeros(len(sizes), np.int64)
    group_strata[split_group_ids] = strata
    median_sizes = pd.Series(sizes).groupby(group_strata).transform("median").to_numpy()
    max_sizes = np.maximum(_MAX_SET_SIZE_FACTOR * median_sizes, compute_max_copy_count(len(split_group_ids)))
    candidates = rng.permutation(np.flatnonzero(sizes <= max_sizes))
    cumulative_sizes = pd.Series(sizes[candidates]).groupby(group_strata[candidates]).cumsum().to_numpy()
    quotas = np.bincount(group_strata, sizes)[group_strata[candidates]] * row_count / len(split_group_ids)
    return np.isin(split_group_ids, candidates[cumulative_sizes - sizes[candidates] / 2 < quotas])


def _find_required_training_rows(
    is_held_out: np.ndarray, class_indices: np.ndarray, split_group_ids: np.ndarray, times: np.ndarray | None
) -> np.ndarray:
    """Return a mask of the rows that must move to the training set so that every class is trained on."""
    is_class_missing_from_train = ~np.isin(class_indices, class_indices[~is_held_out])
    if times is None:
        return np.isin(split_group_ids, split_group_ids[is_class_missing_from_train])
    earliest_rows = (
        pd.Series(times)[is_class_missing_from_train].groupby(class_indices[is_class_missing_from_train]).idxmin()
    )
    return np.isin(np.arange(len(times)), earliest_rows.to_numpy(int))
