"""The report's statistics, computed from true values and predictions."""

import numpy as np
import pandas as pd

_MIN_CALIBRATION_BIN_SIZE = 30
_MAX_CALIBRATION_BINS = 10
_THRESHOLD_SCALE = 1e4  # four decimals
_THRESHOLD_TOLERANCE = 1e-9  # keeps a confidence that equals a threshold from being rounded below it
_COVERAGE_LEVELS = (1.0, 0.9, 0.75, 0.5, 0.25, 0.1)


def compute_confusion_matrix(y_true: np.ndarray, y_pred: np.ndarray, class_count: int) -> np.ndarray:
    """Return counts, [true class, predicted class]. An extra last index stands for unknown classes (-1 in `y_true`)."""
    size = class_count + 1
    return np.bincount(y_true % size * size + y_pred, minlength=size * size).reshape(size, size)


def compute_calibration_curve(probabilities: np.ndarray, outcomes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean predicted probability and the observed frequency in each quantile bin of `probabilities`."""
    bin_count = np.clip(len(outcomes) // _MIN_CALIBRATION_BIN_SIZE, 1, _MAX_CALIBRATION_BINS)
    bins = np.array_split(np.argsort(probabilities, kind="stable"), bin_count)
    mean_probabilities = np.array([probabilities[indices].mean() for indices in bins])
    frequencies = np.array([outcomes[indices].mean() for indices in bins])
    return mean_probabilities, frequencies


def compute_accuracy_coverage(confidences: np.ndarray, is_correct: np.ndarray) -> pd.DataFrame:
    """Return the count, fraction (`coverage`) and accuracy of the rows at or above each threshold, highest first.

    Thresholds are truncated to the four decimals that the report shows, so a copied threshold reproduces its row.
    """
    thresholds = np.floor(confidences * _THRESHOLD_SCALE + _THRESHOLD_TOLERANCE) / _THRESHOLD_SCALE
    cumulative = pd.Series(is_correct).groupby(thresholds).agg(["size", "sum"])[::-1].cumsum()
    row_counts = cumulative["size"].to_numpy()
    return pd.DataFrame(
        {
            "threshold": cumulative.index,
            "row_count": row_counts,
            "coverage": row_counts / len(is_correct),
            "accuracy": cumulative["sum"].to_numpy() / row_counts,
        }
    )


def select_thresholds(curve: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of an accuracy-coverage curve that first reach a few fixed coverage levels."""
    indices = np.searchsorted(curve["coverage"], _COVERAGE_LEVELS)
    return curve.iloc[pd.unique(indices)]
