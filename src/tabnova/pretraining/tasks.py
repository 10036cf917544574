"""The preparation of one corpus table: its verbalized features, and the tasks that share them."""

import warnings
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from tabnova.core.io.target_column import split_target
from tabnova.core.table.columns import ColumnSpec
from tabnova.core.table.frame import Table
from tabnova.core.table.hashing import hash_rows
from tabnova.core.table.leakage import find_data_issues
from tabnova.core.table.row_ids import is_counter, is_row_id
from tabnova.core.table.schema import Schema
from tabnova.core.table.target import ClassificationTarget, RegressionTarget, Target
from tabnova.core.table.verbalize import VerbalizerConfig, count_features, get_feature_names, verbalize_table
from tabnova.core.utils.messages import TableWarning, format_value, warn_about_table
from tabnova.datasets.catalog import DatasetSpec, load_raw_table
from tabnova.datasets.sampling import shuffle_stratified
from tabnova.pretraining.config import PretrainingConfig
from tabnova.training.preprocessing import compute_prior_outputs
from tabnova.training.splits import sample_groups

_VALIDATION_FRACTION = 0.05
_MAX_CATEGORIES = 100  # a text column with more distinct values counts as free text
_MAX_UNCHECKED_CLASS_COUNT = 10  # beyond these, a task needs two rows for each class on average


@dataclass(frozen=True)
class Task:
    target_name: str
    labels: list[str] | None  # None in regression
    feature_indices: np.ndarray  # indices into the table's features
    y: np.ndarray  # [table rows]: class indices or standardized values
    log_prior: np.ndarray
    train_indices: np.ndarray
    validation_indices: np.ndarray


@dataclass(frozen=True)
class FeatureSpec:
    name: str
    column_index: int  # the parts of a date share one
    is_text: bool
    value_offset: int  # the offset of the value in the feature's strings


@dataclass(frozen=True)
class TaskTable:
    strings: pa.Array
    string_ids: np.ndarray  # [rows, features]: indices into strings
    numbers: np.ndarray  # [rows, features, numbers]
    features: list[FeatureSpec]
    tasks: list[Task]
    has_free_text: bool


@dataclass(frozen=True)
class _LabeledRows:
    target: Target
    row_indices: np.ndarray
    values: np.ndarray  # [rows]: class indices or target values


def build_task_table(
    dataset: DatasetSpec, config: PretrainingConfig, verbalizer: VerbalizerConfig, rng: np.random.Generator
) -> TaskTable:
    table = _subsample_rows(load_raw_table(dataset), dataset, config.table_rows, rng)
    with warnings.catch_warnings(action="ignore", category=TableWarning):  # they suggest options that only `fit` has
        schema = Schema.infer(table)
        is_validation = _select_validation_rows(table, schema, config.validation_rows, rng)
        labeled_rows = [_read_target(table, spec, is_validation) for spec in dataset.task_specs]
    task_columns = [_sample_columns(table, schema, spec, config.columns, rng) for spec in dataset.task_specs]

    # The targets are kept as features too, for the batches that predict a masked feature.
    used_names = {column.name for columns in task_columns for column in columns}
    used_names |= {table.resolve_name(spec.target) for spec in dataset.task_specs}
    columns = [column for column in schema.used_columns if column.name in used_names]
    encoded_columns = [table.get_encoded_column(column.name) for column in columns]
    verbalized = verbalize_table(columns, encoded_columns, "", [], verbalizer)
    value_offsets = iter(verbalized.value_offsets)
    features = [
        FeatureSpec(name, index, column.kind == "text", next(value_offsets))
        for index, column in enumerate(columns)
        for name in get_feature_names(column)
    ]

    tasks = []
    for labeled, selected_columns in zip(labeled_rows, task_columns, strict=True):
        if dataset.source == "file":
            _warn_about_data_issues(dataset, table, selected_columns, labeled)
        is_selected = [columns[feature.column_index] in selected_columns for feature in features]
        tasks.append(_build_task(labeled, np.flatnonzero(is_selected), is_validation))
    has_free_text = any(column.kind == "text" and column.unique_count > _MAX_CATEGORIES for column in columns)
    return TaskTable(
        verbalized.strings, verbalized.string_ids, verbalized.numeric_values, features, tasks, has_free_text
    )


def _subsample_rows(table: Table, dataset: DatasetSpec, max_rows: int, rng: np.random.Generator) -> Table:
    if table.row_count <= max_rows:
        return table
    codes = table.get_encoded_column(table.resolve_name(dataset.target)).codes
    is_classification = split_target(table, dataset.target, (), dataset.task or None).task == "classification"
    order = shuffle_stratified(codes if is_classification else codes < 0, int(rng.integers(2**31)))
    return table.take(np.sort(order[:max_rows]))


def _select_validation_rows(table: Table, schema: Schema, max_rows: int, rng: np.random.Generator) -> np.ndarray:
    """Return a mask that keeps duplicates together. All tasks share it: a target is also another task's feature."""
    duplicate_groups = np.arange(table.row_count)
    if schema.used_columns:
        duplicate_groups = pd.factorize(hash_rows(schema.used_columns, schema.encode_columns(table)))[0]
    return sample_groups(duplicate_groups, min(round(table.row_count * _VALIDATION_FRACTION), max_rows), rng)


def _read_target(table: Table, spec: DatasetSpec, is_validation: np.ndarray) -> _LabeledRows:
    labeled = split_target(table, spec.target, (), spec.task or None)
    is_frequent = (labeled.y.map(labeled.y.value_counts()) >= spec.min_class_rows).to_numpy()
    rows = labeled.row_indices[is_frequent]
    values = labeled.y.to_numpy()[is_frequent]
    is_training = ~is_validation[rows]
    if len(pd.unique(values[is_training])) < 2:
        raise ValueError(f"The target {format_value(spec.target)} is constant. Choose another target.")
    is_classification = labeled.task == "classification"
    class_count = len(pd.unique(values))
    if is_classification and class_count > max(len(values) / 2, _MAX_UNCHECKED_CLASS_COUNT):
        raise ValueError(
            f"The target {format_value(spec.target)} has {class_count:,} classes in {len(values):,} rows, "
            "which is too many to learn. Choose another target."
        )
    target = (ClassificationTarget if is_classification else RegressionTarget).fit(str(labeled.y.name), values)
    values = target.encode(values)
    return _LabeledRows(target.fit_scaler(values[is_training]), rows, values)


def _sample_columns(
    table: Table, schema: Schema, spec: DatasetSpec, max_features: int, rng: np.random.Generator
) -> list[ColumnSpec]:
    excluded_names = table.resolve_names([spec.target, *spec.drop])
    columns = [column for column in schema.used_columns if column.name not in excluded_names]
    if not columns:
        raise ValueError(
            f"Every feature of the target {format_value(spec.target)} is constant or dropped. Add a column."
        )
    shuffled = [columns[index] for index in rng.permutation(len(columns))]
    column_count = np.searchsorted(np.cumsum([count_features(column) for column in shuffled]), max_features, "right")
    return shuffled[: max(int(column_count), 1)]


def _warn_about_data_issues(
    dataset: DatasetSpec, table: Table, columns: list[ColumnSpec], labeled: _LabeledRows
) -> None:
    encoded_columns = [table.get_encoded_column(column.name) for column in columns]
    encoded_columns = [replace(encoded, codes=encoded.codes[labeled.row_indices]) for encoded in encoded_columns]
    issues = [
        f"The column {format_value(column.name)} has a different id in every row. Drop it."
        for column, encoded in zip(columns, encoded_columns, strict=True)
        if is_row_id(column, encoded) and not is_counter(column, encoded)
    ]
    for issue in [*issues, *find_data_issues(columns, encoded_columns, labeled.target, labeled.values)]:
        warn_about_table(f"In the table {dataset.name}, for the target {format_value(labeled.target.name)}: {issue}")


def _build_task(labeled: _LabeledRows, features: np.ndarray, is_validation: np.ndarray) -> Task:
    target = labeled.target
    standardized = target.standardize(labeled.values)
    y = np.zeros(len(is_validation), standardized.dtype)
    y[labeled.row_indices] = standardized
    train_indices = labeled.row_indices[~is_validation[labeled.row_indices]]
    validation_indices = labeled.row_indices[is_validation[labeled.row_indices]]
    output_count = len(target.label_texts) if target.label_texts else 1
    log_prior = compute_prior_outputs(y[train_indices], np.ones(len(train_indices)), output_count).astype(np.float32)
    return Task(target.name, target.label_texts, features, y, log_prior, train_indices, validation_indices)
