"""The metrics that `fit`, `evaluate` and the benchmark report."""

import numpy as np

from tabnova.core.table.target import ClassificationTarget, Target

_MIN_PROBABILITY = 1e-15


def compute_metrics(
    target: Target, y_true: np.ndarray, predictions: np.ndarray, sample_weight: np.ndarray | None = None
) -> dict[str, float]:
    """Return the row count and the metrics of the target's task."""
    if isinstance(target, ClassificationTarget):
        return {"rows": len(y_true), **compute_classification_metrics(y_true, predictions, sample_weight)}
    return {"rows": len(y_true), **compute_regression_metrics(y_true, predictions, sample_weight)}


def compute_classification_metrics(
    y_true: np.ndarray, probabilities: np.ndarray, sample_weight: np.ndarray | None = None
) -> dict[str, float]:
    """Return AUROC, accuracy and log loss. `y_true` holds class indices; -1, an unknown class, counts as an error."""
    true_probabilities = np.where(y_true >= 0, probabilities[np.arange(len(y_true)), y_true], 0.0)
    return {
        "auroc": _compute_auroc(
            y_true, probabilities, np.ones(len(y_true)) if sample_weight is None else sample_weight
        ),
        "accuracy": float(np.average(probabilities.argmax(1) == y_true, weights=sample_weight)),
        "log_loss": float(np.average(-np.log(true_probabilities.clip(_MIN_PROBABILITY)), weights=sample_weight)),
    }


def compute_regression_metrics(
    y_true: np.ndarray, predictions: np.ndarray, sample_weight: np.ndarray | None = None
) -> dict[str, float]:
    """Return R², RMSE and MAE. R² is NaN for a constant target."""
    errors = predictions - y_true
    mean_squared_error = float(np.average(errors**2, weights=sample_weight))
    variance = float(np.average((y_true - np.average(y_true, weights=sample_weight)) ** 2, weights=sample_weight))
    return {
        "r2": 1 - mean_squared_error / variance if np.ptp(y_true) and variance else float("nan"),
        "rmse": mean_squared_error**0.5,
        "mae": float(np.average(np.abs(errors), weights=sample_weight)),
    }


def _compute_auroc(y_true: np.ndarray, probabilities: np.ndarray, sample_weight: np.ndarray) -> float:
    """Return the one-vs-rest AUROC, averaged over the classes in `y_true`, or NaN if there is only one."""
    areas = []
    for class_index in np.unique(y_true[y_true >= 0]):
        is_positive = y_true == class_index
        if not is_positive.all():
            ranks = np.unique(probabilities[:, class_index], return_inverse=True)[1]
            negative_weights = np.bincount(ranks, sample_weight * ~is_positive)
            weights_below = np.cumsum(negative_weights) - negative_weights / 2  # a tie counts half
            mean_weight_below = np.average(weights_below[ranks[is_positive]], weights=sample_weight[is_positive])
            areas.append(min(mean_weight_below / negative_weights.sum(), 1.0))
    return float(np.mean(areas)) if areas else float("nan")
