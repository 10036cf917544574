"""Checks for data issues that make validation scores misleading: target leakage, counters and target outliers."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from tabnova.core.table.cells import EncodedColumn
from tabnova.core.table.columns import ColumnSpec
from tabnova.core.table.row_ids import is_counter
from tabnova.core.table.target import ClassificationTarget, Target
from tabnova.core.utils.messages import format_value

_MIN_ROWS = 50  # with fewer rows, any of these patterns can occur by chance
_MAX_SAMPLE_ROWS = 20_000

# Missingness leaks a class if the smaller group, missing or present, has enough rows and few mismatches.
_MIN_GROUP_ROWS = 10
_MAX_MISMATCH_FRACTION = 0.02
_MIN_LEAK_CORRELATION = 0.995

_SENTINEL_VALUES = (0, -1, -9, -99, -999, -9999, 999, 9999, 99999, 999999)
_MIN_SENTINEL_FRACTION = 0.05
_MAX_DISCRETE_VALUES = 20  # a target with no more unique values is not checked for sentinels
# Zero is a sentinel only if this quantile of the other values exceeds the gap.
_ZERO_GAP_QUANTILE = 0.05
_MIN_ZERO_GAP = 100
_MAX_ROW_VARIANCE_FRACTION = 0.99


def find_data_issues(
    columns: list[ColumnSpec], encoded_columns: list[EncodedColumn], target: Target, y: np.ndarray
) -> Iterator[str]:
    """Yield a warning message for each issue. `y` holds class indices or regression values."""
    if len(y) < _MIN_ROWS:
        return
    row_indices = np.sort(np.random.default_rng(0).permutation(len(y))[:_MAX_SAMPLE_ROWS])
    for column, cells in zip(columns, encoded_columns, strict=True):
        name = format_value(column.name)
        if isinstance(target, ClassificationTarget):
            leak = _describe_class_leak(column, cells, target, y[row_indices], row_indices)
        else:
            leak = _describe_regression_leak(column, cells, y[row_indices], row_indices)
        if leak:
            yield (
                f"The column {name} {leak}. If it is not available at prediction time, drop it: "
                "target leakage inflates the validation scores."
            )
        elif is_counter(column, cells):
            yield (
                f"The column {name} is a sequence of integers, and is used as a quantity, like a year or a rank. "
                "If it only numbers the rows, drop it."
            )
    if not isinstance(target, ClassificationTarget):
        yield from _find_regression_target_issues(target.name, y)


def _describe_class_leak(
    column: ColumnSpec, cells: EncodedColumn, target: ClassificationTarget, y: np.ndarray, row_indices: np.ndarray
) -> str | None:
    codes = cells.codes[row_indices]
    is_present = codes >= 0
    if column.kind != "text":
        is_present = cells.expand_to_rows(~cells.missing_marker_mask, False)[row_indices]
    smaller_group_size = min(is_present.sum(), (~is_present).sum())
    if smaller_group_size >= _MIN_GROUP_ROWS:
        for mask, state in ((is_present, "present"), (~is_present, "missing")):
            majority_class = np.bincount(y[mask]).argmax()
            mismatch_count = (mask != (y == majority_class)).sum()
            if mismatch_count <= _MAX_MISMATCH_FRACTION * smaller_group_size:
                return f"is {state} only where the target is {format_value(target.classes[majority_class])}"

    class_count = len(target.classes)
    if len(cells.unique_values) <= class_count:
        value_class_pairs = pd.unique(codes * class_count + y)
        if len(value_class_pairs) == len(pd.unique(codes)):
            return "determines the target: each of its values occurs with only one class"
    return None


def _describe_regression_leak(
    column: ColumnSpec, cells: EncodedColumn, y: np.ndarray, row_indices: np.ndarray
) -> str | None:
    if column.kind != "number":
        return None
    values = cells.expand_to_rows(column.parse_values(cells), np.nan)[row_indices]
    is_present = ~np.isnan(values)
    if is_present.sum() < _MIN_ROWS or not np.ptp(values[is_present]) or not np.ptp(y[is_present]):
        return None
    ranks = pd.DataFrame({"column": values[is_present], "target": y[is_present]}).rank()
    correlation = ranks["column"].corr(ranks["target"])
    if abs(correlation) >= _MIN_LEAK_CORRELATION:
        return f"has a rank correlation of {correlation:.3f} with the target"
    return None


def _find_regression_target_issues(name: str, y: np.ndarray) -> Iterator[str]:
    sentinel = _find_sentinel(y)
    if sentinel is not None:
        yield (
            f"The target {format_value(name)} is {sentinel:g} in {np.mean(y == sentinel):.0%} of the rows, far from "
            "its other values. If that value means unknown, remove those rows."
        )
    squared_deviations = (y - np.median(y)) ** 2
    if squared_deviations.max() > _MAX_ROW_VARIANCE_FRACTION * squared_deviations.sum():
        yield (
            f"One value of the target {format_value(name)}, {y[squared_deviations.argmax()]:g}, accounts for almost "
            "all of its variance. If it is an error, remove that row."
        )


def _find_sentinel(values: np.ndarray) -> float | None:
    """Return a frequent placeholder, such as -999, that is separated from the other values.

    Zero needs a wide gap, because it is a legitimate minimum of counts.
    """
    for candidate in _SENTINEL_VALUES:
        is_candidate = values == candidate
        if is_candidate.mean() < _MIN_SENTINEL_FRACTION:
            continue
        other_values = values[~is_candidate]
        if len(np.unique(other_values)) <= _MAX_DISCRETE_VALUES:
            continue
        if candidate == 0:
            is_separated = np.quantile(other_values, _ZERO_GAP_QUANTILE) > _MIN_ZERO_GAP
        else:
            is_separated = not other_values.min() < candidate < other_values.max()
        if is_separated:
            return candidate
    return None
