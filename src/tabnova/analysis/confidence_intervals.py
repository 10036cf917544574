"""Confidence intervals of the metrics, and the sample sizes below which a metric is not shown."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tabnova.core.model.metrics import compute_classification_metrics, compute_regression_metrics

# These metrics have a maximum of 1. The others are losses, with no upper bound.
HIGHER_IS_BETTER = frozenset({"auroc", "accuracy", "r2"})

# With fewer rows, or fewer in the smaller class, AUROC and R² are NaN, and so are the intervals of the losses.
_MIN_ROWS = 10
_MIN_MINORITY_ROWS = 5

# Limits on rows times classes, in one resample and in all resamples. They bound the bootstrap's running time.
_MAX_RESAMPLE_VALUES = 1_000_000
_MAX_BOOTSTRAP_VALUES = 20_000_000
_MIN_RESAMPLE_ROWS = 5_000  # unless the table has fewer
_MIN_RESAMPLE_COUNT = 30
_MAX_RESAMPLE_COUNT = 400
_Z_SCORE_95 = 1.96


@dataclass(frozen=True)
class MetricEstimate:
    """A metric, the bounds of its 95% confidence interval, and its value for a constant prediction."""

    value: float
    low: float
    high: float
    baseline: float


@dataclass(frozen=True)
class ScoredRows:
    """True values and predictions."""

    y_true: np.ndarray  # values, or class indices with -1 for an unknown class
    predictions: np.ndarray  # values, or probabilities
    sample_weight: np.ndarray | None = None
    distinct_fraction: float = 1.0  # the number of rows that are not duplicates of an earlier one, over all rows

    @property
    def is_classification(self) -> bool:
        """Whether the predictions are probabilities."""
        return self.predictions.ndim == 2

    @property
    def effective_row_count(self) -> float:
        """The number of distinct, equally weighted rows that would give metrics of the same precision."""
        return self._count_effective_rows(np.ones(len(self.y_true), bool))

    @property
    def limiting_row_count(self) -> float:
        """The effective rows of the smaller class, or their equivalent for a mean over classes. All in regression."""
        if not self.is_classification:
            return self.effective_row_count
        masks = [self.y_true == class_index for class_index in np.unique(self.y_true[self.y_true >= 0])]
        if not masks or masks[0].all():
            return 0.0
        counts = np.array([min(self._count_effective_rows(mask), self._count_effective_rows(~mask)) for mask in masks])
        return float(counts.min() if len(counts) <= 2 else len(counts) ** 2 / (1 / counts).sum())

    def estimate_metrics(self) -> dict[str, MetricEstimate]:
        """Return the task's metrics. The baseline predicts the class frequencies of `y_true`, or its mean.

        Accuracy has Wilson's interval. The others are normal intervals from the bootstrap standard error.
        """
        row_count = self.effective_row_count
        limiting_count = self.limiting_row_count
        has_enough_rows = round(row_count) >= _MIN_ROWS and round(limiting_count) >= _MIN_MINORITY_ROWS
        standard_errors = self._bootstrap_standard_errors() if has_enough_rows else {}
        baselines = self._compute_metrics(self._predict_constant())
        estimates = {}
        for name, value in self._compute_metrics(self.predictions).items():
            margin = _Z_SCORE_95 * standard_errors.get(name, math.nan)
            max_value = 1 if name in HIGHER_IS_BETTER else np.inf
            low, high = np.clip([value - margin, value + margin], -np.inf if name == "r2" else 0, max_value)
            if name == "accuracy":
                low, high = _compute_wilson_interval(value, row_count)
            elif name == "auroc" and has_enough_rows:
                # No resample of a perfect ranking has an error, so allow for a few unseen rows at either extreme.
                unseen_fraction = _Z_SCORE_95**2 / (limiting_count + _Z_SCORE_95**2)
                low = min(low, value * (1 - unseen_fraction))
                high = max(high, value + (1 - value) * unseen_fraction)
            is_shown = has_enough_rows or name not in ("auroc", "r2")
            estimates[name] = MetricEstimate(value if is_shown else math.nan, low, high, baselines[name])
        return estimates

    def _count_effective_rows(self, mask: np.ndarray) -> float:
        if self.sample_weight is None:
            return self.distinct_fraction * int(mask.sum())
        weights = self.sample_weight[mask]
        return self.distinct_fraction * float(weights.sum() ** 2 / (weights**2).sum())

    def _predict_constant(self) -> np.ndarray:
        if self.is_classification:
            counts = np.bincount(self.y_true + 1, self.sample_weight, self.predictions.shape[1] + 1)
            return np.broadcast_to(counts[1:] / counts.sum(), self.predictions.shape)
        return np.full(len(self.y_true), np.average(self.y_true, weights=self.sample_weight))

    def _compute_metrics(self, predictions: np.ndarray, indices: np.ndarray | slice = np.s_[:]) -> dict[str, float]:
        compute_metrics = compute_classification_metrics if self.is_classification else compute_regression_metrics
        weights = None if self.sample_weight is None else self.sample_weight[indices]
        return compute_metrics(self.y_true[indices], predictions[indices], weights)

    def _bootstrap_standard_errors(self) -> dict[str, float]:
        row_count = len(self.y_true)
        values_per_row = self.predictions[0].size
        resample_size = min(row_count, max(_MAX_RESAMPLE_VALUES // values_per_row, _MIN_RESAMPLE_ROWS))
        resample_count = _MAX_BOOTSTRAP_VALUES // (values_per_row * max(resample_size, _MIN_RESAMPLE_ROWS))
        rng = np.random.default_rng(0)
        resampled_metrics = [
            self._compute_metrics(self.predictions, rng.integers(row_count, size=resample_size))
            for _ in range(np.clip(resample_count, _MIN_RESAMPLE_COUNT, _MAX_RESAMPLE_COUNT))
        ]
        # The standard error is proportional to 1 / sqrt(rows), so rescale it from resample_size to the distinct rows.
        scale = np.sqrt(resample_size / (self.distinct_fraction * row_count))
        return dict(pd.DataFrame(resampled_metrics).std() * scale)


def _compute_wilson_interval(fraction: float, row_count: float) -> tuple[float, float]:
    pseudocount = _Z_SCORE_95**2
    center = (fraction * row_count + pseudocount / 2) / (row_count + pseudocount)
    margin = (
        _Z_SCORE_95 * math.sqrt(row_count * fraction * (1 - fraction) + pseudocount / 4) / (row_count + pseudocount)
    )
    return max(center - margin, 0.0), min(center + margin, 1.0)
