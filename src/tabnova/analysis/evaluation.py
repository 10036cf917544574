"""Evaluation of a model on a stream of labeled tables, retaining a few rows for the report."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tabnova.core.io.target_column import check_skipped_rows, split_target
from tabnova.core.model.metrics import compute_metrics
from tabnova.core.table.drift import DriftMonitor
from tabnova.core.table.frame import Table, concat_tables
from tabnova.core.table.target import ClassificationTarget, Target
from tabnova.core.utils.messages import format_value, warn_about_table
from tabnova.inference.hardware import Hardware
from tabnova.inference.torch_model import TorchModel

_WORST_ERROR_COUNT = 10
_RANDOM_SAMPLE_SIZE = 200


class TopKRows:
    """The `max_rows` rows with the lowest sort keys in a stream of tables, in ascending order of key."""

    def __init__(self, max_rows: int) -> None:
        self.max_rows = max_rows
        self.sort_keys = np.empty(0)
        self.row_indices = np.arange(0)  # in the stream
        self.table: Table | None = None  # None until a row is selected

    def update(self, table: Table, row_offset: int, sort_keys: np.ndarray) -> None:
        """Merge in a table that starts at `row_offset` in the stream. Rows with an infinite key are ignored."""
        candidate_count = min(self.max_rows, np.isfinite(sort_keys).sum())
        if not candidate_count:
            return
        candidate_indices = np.argsort(sort_keys, kind="stable")[:candidate_count]
        candidates = table.take(candidate_indices)
        merged_keys = np.append(self.sort_keys, sort_keys[candidate_indices])
        selected = np.argsort(merged_keys, kind="stable")[: self.max_rows]
        self.sort_keys = merged_keys[selected]
        self.row_indices = np.append(self.row_indices, row_offset + candidate_indices)[selected]
        self.table = concat_tables([candidates] if self.table is None else [self.table, candidates]).take(selected)


@dataclass(frozen=True)
class Evaluation:
    """A model's outputs on the rows that have a target value. All indices but `row_indices` count only those rows."""

    model: TorchModel
    y_true: np.ndarray  # target values, or class indices with -1 for an unknown class
    outputs: np.ndarray
    worst_errors: TopKRows  # the most confident misclassifications, or the largest absolute errors
    random_sample: TopKRows
    row_indices: np.ndarray  # each evaluated row's index in the input
    skipped_count: int  # of rows with a missing target value
    unknown_labels: dict[int, str]  # by row, the labels that were not seen during fit
    drift_monitor: DriftMonitor  # its warnings have been emitted

    @cached_property
    def predictions(self) -> np.ndarray:
        """Class probabilities, [rows, classes], or predicted values, [rows]."""
        return self.model.target.decode(self.outputs)

    @property
    def metrics(self) -> dict[str, float]:
        """The row count and the metrics of the model's task."""
        return compute_metrics(self.model.target, self.y_true, self.predictions)


def evaluate_model(
    model: TorchModel, tables: Iterable[Table], target_column: str | None, hardware: Hardware
) -> Evaluation:
    """Predict the rows that have a value in `target_column`, which defaults to the target's name during fit."""
    target = model.target
    target_column = target_column or target.name
    worst_errors = TopKRows(_WORST_ERROR_COUNT)
    random_sample = TopKRows(_RANDOM_SAMPLE_SIZE)
    rng = np.random.default_rng(0)
    drift_monitor = DriftMonitor(model.schema)
    y_true_chunks = []
    output_chunks = []
    row_index_chunks = []
    unknown_labels = {}
    source_name = ""
    evaluated_count = 0
    skipped_count = 0

    for table in tables:
        labeled = split_target(
            table, target_column, model.schema.missing_values, target.task, target.label_texts, target.column
        )
        source_name = table.source_name
        row_index_chunks.append(labeled.row_indices + evaluated_count + skipped_count)
        skipped_count += labeled.skipped_count
        if not labeled.X.row_count:
            continue
        y_true = labeled.y.to_numpy() if target.column else target.encode(labeled.y.to_numpy())
        outputs = model.predict_outputs(labeled.X, hardware, drift_monitor)
        y_true_chunks.append(y_true)
        output_chunks.append(outputs)
        if isinstance(target, ClassificationTarget):
            for index in np.flatnonzero(y_true < 0).tolist():
                unknown_labels[evaluated_count + index] = str(labeled.y[index])
        severities = _compute_error_severities(target, y_true, target.decode(outputs))
        worst_errors.update(labeled.X, evaluated_count, np.where(severities > 0, -severities, np.inf))
        random_sample.update(labeled.X, evaluated_count, rng.random(labeled.X.row_count))
        evaluated_count += labeled.X.row_count

    drift_monitor.emit_warnings()
    check_skipped_rows(target_column, source_name, evaluated_count, skipped_count)
    if unknown_labels:
        warn_about_table(
            f"{len(unknown_labels):,} rows have a class in {format_value(target_column)} that the model was not "
            "trained on. They count as misclassified."
        )
    return Evaluation(
        model=model,
        y_true=np.concatenate(y_true_chunks),
        outputs=np.concatenate(output_chunks),
        worst_errors=worst_errors,
        random_sample=random_sample,
        row_indices=np.concatenate(row_index_chunks),
        skipped_count=skipped_count,
        unknown_labels=unknown_labels,
        drift_monitor=drift_monitor,
    )


def _compute_error_severities(target: Target, y_true: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    """Return each row's absolute error, or the confidence of its misclassification. Correct predictions get 0."""
    if isinstance(target, ClassificationTarget):
        return predictions.max(1) * (predictions.argmax(1) != y_true)
    return np.abs(predictions - y_true)
