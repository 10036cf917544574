"""The data of the report's regression sections, for `templates/regression.html`."""

from typing import Any

import numpy as np

from tabnova.analysis.evaluation import Evaluation
from tabnova.report.charts import Axis, Chart, Series

_MAX_SCATTER_POINTS = 1500
_INTERVAL_LEVELS = np.array([0.5, 0.8, 0.9, 0.95])


def build_regression_context(evaluation: Evaluation) -> dict[str, Any]:
    """Return the template variables of the regression sections."""
    sample_indices = np.random.default_rng(0).permutation(len(evaluation.y_true))[:_MAX_SCATTER_POINTS]
    y_true = evaluation.y_true[sample_indices]
    y_pred = evaluation.predictions[sample_indices]
    has_quantiles = evaluation.model.quantile_calibrator is not None
    return {
        "prediction_chart": _build_prediction_chart(y_true, y_pred),
        "residual_chart": _build_residual_chart(y_true, y_pred),
        "point_count": len(sample_indices),
        "intervals": _compute_interval_metrics(evaluation) if has_quantiles else [],
    }


def _build_prediction_chart(y_true: np.ndarray, y_pred: np.ndarray) -> Chart:
    y_axis = Axis.from_values("true value", np.append(y_pred, y_true))
    x_axis = Axis("prediction", y_axis.low, y_axis.high)
    diagonal = np.array([y_axis.low, y_axis.high])
    return Chart(x_axis, y_axis, [Series("reference", diagonal, diagonal), Series("scatter", y_pred, y_true)])


def _build_residual_chart(y_true: np.ndarray, y_pred: np.ndarray) -> Chart:
    residuals = y_true - y_pred
    x_axis = Axis.from_values("prediction", y_pred)
    y_axis = Axis.from_values("true value − prediction", np.append(residuals, 0))
    zero_line = Series("reference", np.array([x_axis.low, x_axis.high]), np.zeros(2))
    return Chart(x_axis, y_axis, [zero_line, Series("scatter", y_pred, residuals)])


def _compute_interval_metrics(evaluation: Evaluation) -> list[tuple[float, float, float]]:
    """Return the nominal level, the observed coverage and the median width of each central prediction interval."""
    quantile_levels = np.concatenate([1 - _INTERVAL_LEVELS, 1 + _INTERVAL_LEVELS]) / 2
    quantiles = evaluation.model.compute_quantiles(evaluation.outputs, quantile_levels)
    lower_bounds, upper_bounds = np.split(quantiles.T, 2)  # each [intervals, rows]
    coverages = ((lower_bounds <= evaluation.y_true) & (evaluation.y_true <= upper_bounds)).mean(1)
    median_widths = np.median(upper_bounds - lower_bounds, axis=1)
    return list(zip(_INTERVAL_LEVELS, coverages, median_widths, strict=True))
