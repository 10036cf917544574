"""Validation of the arguments of `fit`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tabnova.core.table.frame import Table, as_table
from tabnova.core.table.sample_weight import as_sample_weight
from tabnova.core.table.schema import check_columns
from tabnova.core.table.target import ClassificationTarget, Target, as_vector, encode_array, restore_column_spec
from tabnova.core.utils.messages import format_values, warn_about_table

_MIN_RELATIVE_WEIGHT = 1e-100


@dataclass(frozen=True)
class FitArguments:
    """The arguments of an estimator's `fit`, as the user passed them."""

    X: Any
    y: Any
    sample_weight: Any = None
    X_val: Any = None
    y_val: Any = None
    groups: Any = None


@dataclass(frozen=True)
class TrainingData:
    """A table, with arrays that have one entry for each of its rows."""

    table: Table
    y: np.ndarray  # class indices, or values
    sample_weight: np.ndarray  # positive, with a mean of 1; it includes class_weight
    metric_weight: np.ndarray  # the user's sample_weight alone, for the validation scores
    source_indices: np.ndarray  # the position of each row in the user's X or X_val
    groups: np.ndarray | None = None

    def take(self, row_indices: np.ndarray) -> TrainingData:
        """Return the given rows."""
        return TrainingData(
            table=self.table.take(row_indices),
            y=self.y[row_indices],
            sample_weight=self.sample_weight[row_indices],
            metric_weight=self.metric_weight[row_indices],
            source_indices=self.source_indices[row_indices],
            groups=None if self.groups is None else self.groups[row_indices],
        )


def validate_fit_inputs(
    arguments: FitArguments, target_type: type[Target], class_weight: Any
) -> tuple[Target, TrainingData, TrainingData | None]:
    """Return the target, the rows of `X`, and the rows of `X_val` if there are any.

    `class_weight` is multiplied into the sample weights, and rows whose weight is 0 are dropped.
    """
    if arguments.y is None:
        raise ValueError("A fit requires y to be passed, but the target y is None.")
    table = _validate_table(arguments.X, min_rows=2)
    check_columns(table)
    labels = as_vector(arguments.y, "y", table.row_count)
    sample_weight = as_sample_weight(arguments.sample_weight, table.row_count)
    name = getattr(arguments.y, "name", None)
    target = target_type.fit("target" if name in (None, "") else str(name), labels)
    y = target.encode(labels)
    class_weights = None
    if isinstance(target, ClassificationTarget) and class_weight is not None:
        class_weights = _compute_class_weights(class_weight, target, y, sample_weight)
    groups = None if arguments.groups is None else _encode_groups(arguments.groups, table.row_count)
    data = _apply_weights(
        TrainingData(table, y, sample_weight, sample_weight, np.arange(len(y)), groups), class_weights
    )
    if arguments.X_val is None and arguments.y_val is None:
        return restore_column_spec(target, arguments.y), data, None
    return (
        restore_column_spec(target, arguments.y),
        data,
        _apply_weights(_validate_validation_data(arguments, target), class_weights),
    )


def subsample_for_time_limit(
    data: TrainingData, validation: TrainingData | None, max_rows: float, rng: np.random.Generator
) -> tuple[TrainingData, TrainingData | None]:
    """Reduce each table to a random sample of about `max_rows` rows, in which every class keeps a row."""
    if data.table.row_count > max_rows:
        warn_about_table(
            f"time_limit allows for no more than a sample of {max_rows:,.0f} of the {data.table.row_count:,} rows. "
            "Raise it to train on more."
        )
    return _subsample(data, max_rows, rng), validation and _subsample(validation, max_rows, rng)


def _subsample(data: TrainingData, max_rows: float, rng: np.random.Generator) -> TrainingData:
    if data.table.row_count <= max_rows:
        return data
    order = rng.permutation(data.table.row_count)
    first_of_class = np.unique(data.y[order], return_index=True)[1] if data.y.dtype.kind == "i" else np.arange(0)
    return data.take(np.union1d(order[: round(max_rows)], order[first_of_class]))


def _validate_table(X: Any, min_rows: int) -> Table:
    # scikit-learn's estimator checks require the wording "sample(s)" and "feature(s)".
    table = as_table(X)
    if table.row_count < min_rows:
        raise ValueError(
            f"Found {table.row_count} sample(s) in {table.source_name}, but a fit needs at least {min_rows} rows."
        )
    if not table.column_names:
        raise ValueError(
            f"Found 0 feature(s) (shape=({table.row_count}, 0)) while a minimum of 1 is required. "
            f"Add columns to {table.source_name} to predict from."
        )
    return table


def _encode_groups(groups: Any, row_count: int) -> np.ndarray:
    """Return integer group ids. A row whose group is missing gets a group of its own."""
    codes = encode_array(as_vector(groups, "groups", row_count)).codes.astype(np.int64)
    return np.where(codes < 0, codes.max() + 1 + np.arange(row_count), codes)


def _validate_validation_data(arguments: FitArguments, target: Target) -> TrainingData:
    if arguments.X_val is None or arguments.y_val is None:
        absent = "X_val" if arguments.X_val is None else "y_val"
        raise ValueError(f"X_val and y_val go together, but {absent} is None. Pass both, or neither.")
    table = _validate_table(arguments.X_val, min_rows=1)
    labels = as_vector(arguments.y_val, "y_val", table.row_count)
    weights = np.ones(len(labels))
    data = TrainingData(table, target.encode(labels), weights, weights, np.arange(len(labels)))
    is_unknown = data.y < 0
    if not (isinstance(target, ClassificationTarget) and is_unknown.any()):
        return data
    unknown_labels = format_values(dict.fromkeys(labels[is_unknown].tolist()))
    if is_unknown.all():
        raise ValueError(
            f"No validation label in y_val ({unknown_labels}) is among the training labels. Spell them as in y."
        )
    warn_about_table(
        f"{is_unknown.sum():,} validation rows are left out, since no training row has their labels: {unknown_labels}."
    )
    return data.take(np.flatnonzero(~is_unknown))


def _compute_class_weights(
    class_weight: Any, target: ClassificationTarget, y: np.ndarray, sample_weight: np.ndarray
) -> np.ndarray:
    class_totals = np.bincount(y, sample_weight)
    if isinstance(class_weight, str) and class_weight == "balanced":
        return 1 / np.where(class_totals > 0, class_totals, 1)
    if not isinstance(class_weight, Mapping):
        raise ValueError(f"class_weight must be None, 'balanced' or a dict, but is {class_weight!r}.")
    labels = np.fromiter(class_weight, object)
    class_indices = target.encode(labels)
    is_known = class_indices >= 0
    # A cross-validation fold may lack a class, so an unknown label is an error only if some class of y has no entry.
    if not is_known.all() and is_known.sum() < len(class_totals):
        raise ValueError(
            f"class_weight names {format_values(labels[~is_known])}, but y has no such label. "
            f"Use the labels {format_values(target.classes)}."
        )
    values = as_sample_weight(list(class_weight.values()), len(labels), "class_weight")
    class_weights = np.ones(len(class_totals))
    class_weights[class_indices[is_known]] = values[is_known]
    return class_weights


def _apply_weights(data: TrainingData, class_weights: np.ndarray | None) -> TrainingData:
    weights = data.sample_weight if class_weights is None else data.sample_weight * class_weights[data.y]
    if not weights.any():
        raise ValueError(
            "The weights of all rows are zero. Give some rows a positive value in sample_weight and class_weight."
        )
    data = replace(data, sample_weight=weights).take(np.flatnonzero(weights))
    return replace(
        data, sample_weight=normalize_weights(data.sample_weight), metric_weight=normalize_weights(data.metric_weight)
    )


def normalize_weights(weights: np.ndarray) -> np.ndarray:
    """Return positive weights with a mean of 1, whose squares and ratios are within the range of float64."""
    scaled_weights = (weights / weights.max()).clip(_MIN_RELATIVE_WEIGHT)
    return scaled_weights / scaled_weights.mean()
