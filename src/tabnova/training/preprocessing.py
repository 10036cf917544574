"""Schema inference, splitting, target scaling, column selection and verbalization of the training table."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from tabnova.core.table.drift import DriftMonitor
from tabnova.core.table.leakage import find_data_issues
from tabnova.core.table.row_ids import ignore_row_ids
from tabnova.core.table.schema import Schema
from tabnova.core.table.target import ClassificationTarget, Target
from tabnova.core.table.verbalize import VerbalizedTable, VerbalizerConfig, count_features, verbalize_table
from tabnova.core.utils.messages import format_values, warn_about_table
from tabnova.training.duplicates import Duplicates, find_duplicates
from tabnova.training.feature_selection import MAX_FEATURES, select_informative_columns
from tabnova.training.inputs import TrainingData
from tabnova.training.privacy import get_distinct_row_ids, round_long_numbers
from tabnova.training.splits import assign_folds, parse_time_column, split_train_validation

_CLASS_PSEUDOCOUNT = 0.5


@dataclass(frozen=True)
class ColumnOptions:
    """The estimator's parameters that control how columns are interpreted."""

    kinds: Mapping[Any, str] | None = None
    missing_values: Collection[Any] = ()
    time_column: Any = None


@dataclass(frozen=True)
class DataSubset:
    """The rows `row_indices` of a verbalized table. The other arrays have an entry for every row of that table."""

    verbalized_table: VerbalizedTable
    y_true: np.ndarray  # class indices, or values in the target's units
    y: np.ndarray  # class indices, or standardized values
    sample_weight: np.ndarray
    metric_weight: np.ndarray  # without class_weight
    fold_ids: np.ndarray
    duplicate_ids: np.ndarray  # equal for the rows of a set of duplicates
    distinct_row_ids: np.ndarray  # equal for the rows that count as one in the frequency of a value
    source_indices: np.ndarray  # positions in the user's X or X_val
    row_indices: np.ndarray

    @property
    def feature_count(self) -> int:
        """The number of features. A date column has several."""
        return self.verbalized_table.string_ids.shape[1]

    @property
    def output_count(self) -> int:
        """The number of classes, or 1 in regression."""
        return len(self.verbalized_table.target_string_ids)

    def count_distinct_rows(self, row_indices: np.ndarray) -> int:
        """Return the number of rows, counting each set of duplicates once."""
        return len(np.unique(self.duplicate_ids[row_indices]))

    @cached_property
    def prior_outputs(self) -> np.ndarray:
        """The result of `compute_prior_outputs` for these rows."""
        return compute_prior_outputs(self.y[self.row_indices], self.sample_weight[self.row_indices], self.output_count)


@dataclass(frozen=True)
class PreprocessedData:
    """The input of the member trainers."""

    schema: Schema
    target: Target
    train: DataSubset
    validation: DataSubset  # may have no rows


def compute_prior_outputs(y: np.ndarray, sample_weight: np.ndarray, output_count: int) -> np.ndarray:
    """Return the best constant outputs: the log class frequencies, or 0 for a standardized regression target."""
    if output_count == 1:
        return np.zeros(1)
    counts = np.bincount(y, sample_weight, output_count) + _CLASS_PSEUDOCOUNT
    return np.log(counts / counts.sum())


def preprocess_data(
    data: TrainingData,
    user_validation: TrainingData | None,
    target: Target,
    options: ColumnOptions,
    verbalizer_config: VerbalizerConfig,
    rng: np.random.Generator,
) -> PreprocessedData:
    """Prepare the rows for training. Target scaling and column selection use the training rows only."""
    schema = _infer_schema(data, target, options)
    sources = [data] if user_validation is None else [data, user_validation]
    encoded_tables = [schema.encode_columns(source.table) for source in sources]
    duplicates = find_duplicates(schema.used_columns, encoded_tables, np.concatenate([source.y for source in sources]))
    train_ids, user_validation_ids = np.split(duplicates.set_ids, [len(data.y)])
    if user_validation is None:
        train_indices, validation_indices = _split_rows(data, schema, train_ids, target, options, rng)
    elif data.groups is not None or options.time_column is not None:
        raise ValueError("X_val and y_val replace a split by groups or by time_column. Pass only one of them.")
    else:
        train_indices = np.arange(len(train_ids))
        validation_indices = _find_non_duplicate_indices(user_validation_ids, train_ids)
    target = target.fit_scaler(data.y[train_indices])
    schema = _select_columns(schema, data, target, train_indices)
    if not verbalizer_config.use_tabstar_formatting:  # the authors' checkpoints need their package's exact bin edges
        schema = round_long_numbers(schema)

    def build_subset(
        source: TrainingData, fold_ids: np.ndarray, source_duplicates: Duplicates, row_indices: np.ndarray
    ) -> DataSubset:
        encoded_columns = schema.encode_columns(source.table)
        return DataSubset(
            verbalized_table=verbalize_table(
                schema.used_columns, encoded_columns, target.name, target.label_texts, verbalizer_config
            ),
            y_true=source.y,
            y=target.standardize(source.y),
            # A time split may leave almost all of the weight on the other side.
            sample_weight=source.sample_weight / (source.sample_weight[row_indices].mean() if len(row_indices) else 1),
            metric_weight=source.metric_weight,
            fold_ids=fold_ids,
            duplicate_ids=source_duplicates.set_ids,
            distinct_row_ids=get_distinct_row_ids(schema, source_duplicates),
            source_indices=source.source_indices,
            row_indices=row_indices,
        )

    train_duplicates = Duplicates(train_ids, duplicates.is_recurring[: len(train_ids)])
    train_fold_ids = assign_folds(train_duplicates, data.groups, rng.spawn(1)[0])
    train = build_subset(data, train_fold_ids, train_duplicates, train_indices)
    if user_validation is None:
        return PreprocessedData(schema, target, train, replace(train, row_indices=validation_indices))
    drift_monitor = DriftMonitor(schema)
    drift_monitor.update(schema.encode_columns(user_validation.table))
    drift_monitor.emit_warnings()
    validation_duplicates = Duplicates(user_validation_ids, duplicates.is_recurring[len(train_ids) :])
    validation = build_subset(
        user_validation, np.zeros(len(user_validation.y), int), validation_duplicates, validation_indices
    )
    return PreprocessedData(schema, target, train, validation)


def _infer_schema(data: TrainingData, target: Target, options: ColumnOptions) -> Schema:
    schema = Schema.infer(data.table, options.kinds, options.missing_values)
    if not schema.used_columns:
        raise ValueError(
            f"Every column of {data.table.source_name} is constant, empty or ignored. Add a non-constant column."
        )
    schema = ignore_row_ids(schema, data.table, options.kinds)
    for message in find_data_issues(schema.used_columns, schema.encode_columns(data.table), target, data.y):
        warn_about_table(message)
    return schema


def _split_rows(
    data: TrainingData,
    schema: Schema,
    duplicate_ids: np.ndarray,
    target: Target,
    options: ColumnOptions,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    times = None
    if options.time_column is not None:
        name = data.table.resolve_name(options.time_column)
        kinds = {data.table.resolve_name(column): kind for column, kind in (options.kinds or {}).items()}
        times = parse_time_column(name, data.table.get_encoded_column(name, schema.missing_values), kinds.get(name))
    class_indices = data.y if isinstance(target, ClassificationTarget) else None
    return split_train_validation(duplicate_ids, class_indices, data.groups, times, rng)


def _find_non_duplicate_indices(validation_ids: np.ndarray, train_ids: np.ndarray) -> np.ndarray:
    """Return the indices of the validation rows that are not duplicates of training rows, or of all if none is."""
    is_duplicate = np.isin(validation_ids, train_ids)
    if is_duplicate.all():
        warn_about_table(
            "Every validation row is a duplicate of a training row, so its scores do not apply to new rows."
        )
        return np.arange(len(validation_ids))
    if is_duplicate.any():
        warn_about_table(
            f"{is_duplicate.sum():,} validation rows are duplicates of training rows, and are left out of the "
            "validation."
        )
    return np.flatnonzero(~is_duplicate)


def _select_columns(schema: Schema, data: TrainingData, target: Target, train_indices: np.ndarray) -> Schema:
    columns = schema.used_columns
    if sum(map(count_features, columns)) <= MAX_FEATURES:
        return schema
    is_classification = isinstance(target, ClassificationTarget)
    selected_names = select_informative_columns(
        columns, schema.encode_columns(data.table), data.y, is_classification, train_indices
    )
    warn_about_table(
        f"The model uses the {len(selected_names)} most informative of {len(columns):,} columns: "
        f"{format_values(selected_names)}. The fitted model's columns_ marks the others as ignored."
    )
    ignored_names = {column.name for column in columns} - set(selected_names)
    return schema.ignore_columns(ignored_names, "not among the most informative")
