"""The data of the report's classification sections, for `templates/classification.html`."""

from typing import Any

import numpy as np
import pandas as pd

from tabnova.analysis.evaluation import Evaluation
from tabnova.core.table.target import ClassificationTarget
from tabnova.report.charts import Axis, Chart, Series
from tabnova.report.metrics import (
    compute_accuracy_coverage,
    compute_calibration_curve,
    compute_confusion_matrix,
    select_thresholds,
)

_MAX_MATRIX_CLASSES = 12
_MAX_CURVE_POINTS = 300
_MIN_CURVE_ROWS = 10  # the accuracy of fewer rows is too noisy to plot
_MIN_POINTS_WITHOUT_MARKERS = 20
_ACCURACY_AXIS_MARGIN = 0.03


def build_classification_context(evaluation: Evaluation, target: ClassificationTarget) -> dict[str, Any]:
    """Return the template variables of the classification sections."""
    labels = [str(label) for label in target.classes]
    y_true = evaluation.y_true
    probabilities = evaluation.predictions
    y_pred = probabilities.argmax(1)
    confidences = probabilities.max(1)
    is_correct = y_pred == y_true

    class_metrics = _compute_class_metrics(y_true, y_pred, labels)
    matrix, matrix_labels = _summarize_confusion_matrix(y_true, y_pred, class_metrics)
    curve = compute_accuracy_coverage(confidences, is_correct)
    if len(labels) == 2:
        positive_label = labels[1]
        calibration_chart = _build_calibration_chart(probabilities[:, 1], y_true == 1)
    else:
        positive_label = None
        calibration_chart = _build_calibration_chart(confidences, is_correct)
    return {
        "class_metrics": class_metrics.to_dict("records"),
        "confusion_matrix": matrix.tolist(),
        "matrix_labels": matrix_labels,
        "positive_label": positive_label,
        "calibration_chart": calibration_chart,
        "coverage_chart": _build_coverage_chart(curve, len(y_true)),
        "thresholds": select_thresholds(curve).to_dict("records"),
    }


def _compute_class_metrics(y_true: np.ndarray, y_pred: np.ndarray, labels: list[str]) -> pd.DataFrame:
    """Return each class's row count, precision and recall, indexed by class index, most frequent class first."""
    matrix = compute_confusion_matrix(y_true, y_pred, len(labels))
    correct_counts = pd.Series(matrix.diagonal()[:-1])  # pandas divides 0 by 0 without a warning
    true_counts = matrix.sum(1)[:-1]
    predicted_counts = matrix.sum(0)[:-1]
    class_metrics = pd.DataFrame(
        {
            "label": labels,
            "row_count": true_counts,
            "precision": correct_counts / predicted_counts,
            "recall": correct_counts / true_counts,
        }
    )
    return class_metrics.sort_values("row_count", ascending=False, kind="stable")


def _summarize_confusion_matrix(
    y_true: np.ndarray, y_pred: np.ndarray, class_metrics: pd.DataFrame
) -> tuple[np.ndarray, list[str | None]]:
    """Return the confusion matrix of the most frequent classes, and its labels.

    All other classes, including unknown ones, are merged into a last class with the label None, if any occur.
    """
    shown_labels = class_metrics["label"].head(_MAX_MATRIX_CLASSES).sort_index()
    shown_count = len(shown_labels)
    matrix_indices = np.full(len(class_metrics) + 1, shown_count)  # the extra entry is for the class index -1
    matrix_indices[shown_labels.index] = np.arange(shown_count)
    matrix = compute_confusion_matrix(matrix_indices[y_true], matrix_indices[y_pred], shown_count)
    if matrix[-1].any() or matrix[:, -1].any():
        return matrix, [*shown_labels, None]
    return matrix[:-1, :-1], list(shown_labels)


def _build_calibration_chart(probabilities: np.ndarray, outcomes: np.ndarray) -> Chart:
    mean_probabilities, frequencies = compute_calibration_curve(probabilities, outcomes)
    data_range = Axis.from_values("", np.append(mean_probabilities, frequencies))
    low = max(data_range.low, 0)
    high = min(data_range.high, 1)
    diagonal = np.array([low, high])
    return Chart(
        Axis("predicted probability", low, high, "percent"),
        Axis("observed frequency", low, high, "percent"),
        [Series("reference", diagonal, diagonal), Series("line-markers", mean_probabilities, frequencies)],
    )


def _build_coverage_chart(curve: pd.DataFrame, row_count: int) -> Chart:
    points = curve[curve["row_count"] >= min(_MIN_CURVE_ROWS, row_count)]
    points = points.iloc[np.unique(np.linspace(0, len(points) - 1, _MAX_CURVE_POINTS).astype(int))]
    coverages = points["coverage"].to_numpy()
    accuracies = points["accuracy"].to_numpy()
    return Chart(
        Axis("coverage", 0, 1, "percent"),
        Axis("accuracy", max(accuracies.min() - _ACCURACY_AXIS_MARGIN, 0), 1, "percent"),
        [Series("line" if len(points) >= _MIN_POINTS_WITHOUT_MARKERS else "line-markers", coverages, accuracies)],
    )
