"""Extraction of the target column from a file's table, and inference of the task from its values."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from tabnova.core.io.options import ReadOptions
from tabnova.core.io.read import read_table
from tabnova.core.table.cells import NOT_AVAILABLE_PATTERN, EncodedColumn
from tabnova.core.table.columns import ColumnSpec
from tabnova.core.table.frame import Table
from tabnova.core.table.regex import fullmatch_strings
from tabnova.core.table.target import COLUMN_SPEC_ATTRIBUTE, parse_regression_values
from tabnova.core.table.type_inference import infer_numeric_spec, is_numeric_column
from tabnova.core.utils.messages import format_value, format_values, warn_about_table

_MAX_INTEGER_CLASSES = 10  # an integer target with more unique values is inferred as regression
_MAX_NUMERIC_LABELS = 20  # a text target in which more labels look like amounts needs an explicit task
_INT64_PATTERN = r"-?(0|[1-9]\d{0,17})"


@dataclass(frozen=True)
class LabeledTable:
    """The rows of a table whose target is not missing, split into features and target."""

    X: Table
    y: pd.Series
    task: str
    task_reason: str  # why the task was chosen, as a clause for messages
    skipped_count: int  # the number of rows with a missing target
    row_indices: np.ndarray  # the position of each row in the original table


def read_labeled_table(
    path: Path,
    options: ReadOptions,
    target_name: str,
    missing_values: Collection[str],
    task: str | None,
    labels: list[str] | None = None,
    column: ColumnSpec | None = None,
) -> LabeledTable:
    """Read a file, apply `split_target`, and report the skipped rows."""
    data = split_target(read_table(path, options), target_name, missing_values, task, labels, column)
    check_skipped_rows(data.y.name, data.X.source_name, len(data.y), data.skipped_count)
    return data


def split_target(
    table: Table,
    target_name: str,
    missing_values: Collection[str],
    task: str | None,
    labels: list[str] | None = None,
    column: ColumnSpec | None = None,
) -> LabeledTable:
    """Separate the target from the features, and drop the rows where it is missing.

    If `task` is None, it is inferred from the target's values. `labels` are the classes of a fitted model, which are
    never treated as missing-value markers. `column` is the spec of a fitted regression target.
    """
    name = table.resolve_name(target_name)
    cells = table.get_encoded_column(name, missing_values)
    is_numeric = is_numeric_column(infer_numeric_spec(name, cells), cells)
    task_reason = "as asked"
    if not task:
        task, task_reason = _infer_task(name, cells, is_numeric)

    # "NA" is missing in a numeric target, but can be a class in a text target. "None" is missing only in regression.
    if task == "regression":
        marker_mask = cells.missing_marker_mask
    else:
        marker_mask = cells.match_pattern(NOT_AVAILABLE_PATTERN) & (is_numeric or labels is not None)
    cells = cells.mask_missing_values(set(cells.unique_values.filter(marker_mask).to_pylist()) - set(labels or ()))

    row_indices = np.flatnonzero(cells.codes >= 0)
    labeled_cells = replace(cells, codes=cells.codes[row_indices])
    if task == "regression":
        column, values = parse_regression_values(name, labeled_cells, column)
        y = pd.Series(values, name=name)
        y.attrs[COLUMN_SPEC_ATTRIBUTE] = column
    else:
        values = _parse_labels(table, name, labeled_cells)
        y = pd.Series(values, name=name, dtype=values.dtype)
    return LabeledTable(
        X=table.drop_columns([name]).take(row_indices),
        y=y,
        task=task,
        task_reason=task_reason,
        skipped_count=cells.missing_count,
        row_indices=row_indices,
    )


def check_skipped_rows(target_name: object, source_name: str, labeled_count: int, skipped_count: int) -> None:
    """Warn if rows were skipped for a missing target, and raise a ValueError if no row is left."""
    name = format_value(target_name)
    if not labeled_count:
        raise ValueError(f"No row of {source_name} has a value in {name}. Set --target to a column with values.")
    if skipped_count:
        warn_about_table(
            f"Skipped {skipped_count:,} of the {labeled_count + skipped_count:,} rows of {source_name}, "
            f"because the target {name} is missing."
        )


def _infer_task(name: str, cells: EncodedColumn, is_numeric: bool) -> tuple[str, str]:
    """Return the task, and the reason for choosing it."""
    if not is_numeric:
        _check_labels_are_not_amounts(name, cells)
        return "classification", f"since {format_value(name)} has {len(cells.unique_values):,} distinct labels"
    column = infer_numeric_spec(name, cells)
    values = np.unique(column.parse_values(cells)[~cells.missing_marker_mask])
    is_integer = not np.nan_to_num(values % 1).any() and not column.unit
    max_class_count = min(_MAX_INTEGER_CLASSES, len(cells.codes) / 2)
    if len(values) == 2 or (is_integer and 1 < len(values) <= max_class_count):
        return "classification", f"since {format_value(name)} has only {len(values)} distinct numbers"
    return "regression", f"since {format_value(name)} has {len(values):,} distinct numbers"


def _check_labels_are_not_amounts(name: str, cells: EncodedColumn) -> None:
    """Raise a ValueError for a target such as prices with some "POA", which would get one class for each price."""
    is_amount = cells.parsed_numbers.valid_mask
    if len(cells.unique_values) > cells.counts.sum() / 2:  # most labels have a single row
        is_amount = is_amount | cells.match_pattern(r"\d")
    is_code = cells.match_pattern(r"^(0\d+|\d{16,})$")
    if (
        is_code.any()
        or is_amount.sum() <= _MAX_NUMERIC_LABELS
        or cells.counts[is_amount].sum() < cells.counts.sum() / 2
    ):
        return
    is_invalid = np.isnan(infer_numeric_spec(name, cells).parse_values(cells)) & ~cells.missing_marker_mask
    example = format_value(cells.unique_values[int(is_invalid.argmax())])
    raise ValueError(
        f"The target {format_value(name)} has {is_amount.sum():,} distinct values that look like amounts, but "
        f"{example} is not a number in one unit with the others. Correct such values or skip them with --missing, or "
        "set --task classification."
    )


def _parse_labels(table: Table, name: str, cells: EncodedColumn) -> np.ndarray:
    """Return each row's label as spelled in the file. Numbers and booleans get the dtype that pandas would infer."""
    if pa.types.is_timestamp(cells.unique_values.type):
        return np.array(cells.canonical_strings.to_pylist(), object)[cells.codes]
    if fullmatch_strings(cells.canonical_strings, _INT64_PATTERN).all():
        return cells.canonical_strings.cast(pa.int64()).to_numpy()[cells.codes]
    if not cells.is_string:
        return cells.unique_values.to_numpy()[cells.codes]

    spellings = _collect_spellings(table, name)
    merged_spellings = spellings[spellings.map(len) > 1]
    if len(merged_spellings):
        warn_about_table(
            f"The labels {format_values(merged_spellings.iloc[0])} of the target {format_value(name)} differ only in "
            "spacing, and are treated as one class."
        )
    labels = np.array([spellings[value][0].strip() for value in cells.unique_values.to_pylist()], object)
    if set(labels) <= {"True", "False"}:
        return (labels == "True")[cells.codes]
    return labels[cells.codes]


def _collect_spellings(table: Table, name: str) -> pd.Series:
    """Map each normalized string of a column to the list of its original spellings, in order of appearance."""
    column = table.get_column(name)
    cells = table.get_encoded_column(name)
    values = pd.Series(column if isinstance(column, pd.Series) else column.to_pylist(), dtype=object)
    strings = pd.DataFrame(
        {
            "original": values.map(str).to_numpy(object),
            "normalized": cells.expand_to_rows(cells.unique_values.to_numpy(zero_copy_only=False), None),
        }
    )
    return strings.drop_duplicates().groupby("normalized")["original"].agg(list)
