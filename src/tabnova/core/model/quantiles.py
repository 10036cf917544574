"""Calibrated quantiles and prediction intervals of a regression target, as in split conformal prediction.

For each row, the network predicts quantile offsets: the quantiles of its own residual, at the nominal z-scores in
`QUANTILE_Z_SCORES`. Calibration converts each validation residual to a z-score by interpolating between the row's
offsets. A row's quantile at a level is then its offset at that quantile of the residual z-scores.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, Self

import numpy as np

from tabnova.core.table.quantile_offsets import QUANTILE_OFFSET_COUNT, get_quantile_offsets

# Both grids are part of the file format.
QUANTILE_Z_SCORES = np.linspace(-2, 2, QUANTILE_OFFSET_COUNT)
_CALIBRATION_PROBITS = np.linspace(-3, 3, 121)
# With this many validation rows, their empirical quantiles and those of a t-distribution get equal weights.
_SHRINKAGE_ROW_COUNT = 25
_MIN_SAMPLE_WEIGHT = 1e-6
_compute_probits = np.vectorize(NormalDist().inv_cdf, otypes=[float])


def as_quantile_levels(quantiles: Any) -> np.ndarray:
    """Return one number or several as an array of levels, each strictly between 0 and 1."""
    try:
        levels = np.array(list(quantiles) if isinstance(quantiles, Iterable) else [quantiles], float)
    except TypeError, ValueError:
        levels = np.empty(0)
    if levels.ndim != 1 or not len(levels) or not ((levels > 0) & (levels < 1)).all():
        raise ValueError(
            f"quantiles must be numbers above 0 and below 1, such as 0.05 and 0.95, but are {quantiles!r}."
        )
    return levels


@dataclass(frozen=True)
class QuantileCalibrator:
    """A monotonic map from a quantile level to the nominal z-score that has this coverage."""

    z_scores: list[float]  # at _CALIBRATION_PROBITS; empty if there were fewer than two validation rows

    @classmethod
    def fit(cls, outputs: np.ndarray, y: np.ndarray, sample_weight: np.ndarray) -> Self:
        """Fit the map to the ensemble's outputs on the validation rows, and their standardized targets `y`."""
        # Imported here so that prediction does not pay for the import.
        from scipy.special import ndtr, stdtrit

        if len(y) < 2:
            return cls([])
        pairs = zip(y - outputs[:, 0], _get_quantile_offsets(outputs), strict=True)
        z_scores = np.array(
            [_interpolate_or_extrapolate(residual, offsets, QUANTILE_Z_SCORES) for residual, offsets in pairs]
        )

        order = np.argsort(z_scores)
        weights = sample_weight[order] / sample_weight.mean() + _MIN_SAMPLE_WEIGHT
        # The i-th smallest of n values exceeds a new value with probability i / (n + 1).
        levels = (np.cumsum(weights) - weights / 2 + 0.5) / (weights.sum() + 1)
        empirical = _interpolate_or_extrapolate(_CALIBRATION_PROBITS, _compute_probits(levels), z_scores[order])

        # A few rows determine only the residuals' scale. The t-distribution accounts for the uncertainty of that scale.
        effective_count = weights.sum() ** 2 / (weights**2).sum()
        scale = np.sqrt(np.average(z_scores**2, weights=sample_weight))
        parametric = scale * stdtrit(max(effective_count, 2), ndtr(_CALIBRATION_PROBITS))
        empirical_weight = effective_count**2 / (effective_count**2 + _SHRINKAGE_ROW_COUNT**2)
        return cls((empirical_weight * empirical + (1 - empirical_weight) * parametric).tolist())

    def compute_quantiles(
        self, outputs: np.ndarray, levels: np.ndarray, extrapolation_std: np.ndarray | float = 0.0
    ) -> np.ndarray:
        """Return standardized quantiles, [rows, levels]. Without calibration, the residuals are standard normal.

        The quantiles of a normal error with `extrapolation_std`, [rows, 1], are added to them.
        """
        if not self.z_scores:
            return outputs[:, :1] + (1 + extrapolation_std) * _compute_probits(levels)
        z_scores = _interpolate_or_extrapolate(_compute_probits(levels), _CALIBRATION_PROBITS, np.array(self.z_scores))
        # Interpolation is linear in the offsets, so one matrix [offsets, levels] applies to all rows.
        identity = np.eye(len(QUANTILE_Z_SCORES))
        interpolation = np.array(
            [_interpolate_or_extrapolate(z_scores, QUANTILE_Z_SCORES, one_hot) for one_hot in identity]
        )
        quantiles = outputs[:, :1] + _get_quantile_offsets(outputs) @ interpolation
        quantiles += extrapolation_std * _compute_probits(levels)
        order = np.argsort(levels)
        quantiles[:, order] = np.maximum.accumulate(quantiles[:, order], axis=1)  # rounding could make them cross
        return quantiles


def _get_quantile_offsets(outputs: np.ndarray) -> np.ndarray:
    """Return [rows, offsets]. If the outputs have no offsets, every row gets those of a standard normal."""
    if (offsets := get_quantile_offsets(outputs)) is not None:
        return offsets
    return np.broadcast_to(QUANTILE_Z_SCORES, (len(outputs), len(QUANTILE_Z_SCORES)))


def _interpolate_or_extrapolate(x: Any, x_points: np.ndarray, y_points: np.ndarray) -> np.ndarray:
    """Interpolate linearly, and continue beyond each end at the slope between the midpoint and that end."""
    x_middle = np.mean(x_points[[0, -1]])
    y_middle = np.interp(x_middle, x_points, y_points)
    lower_slope = (y_points[0] - y_middle) / (x_points[0] - x_middle)
    upper_slope = (y_points[-1] - y_middle) / (x_points[-1] - x_middle)
    interpolated = np.interp(x, x_points, y_points)
    return interpolated + lower_slope * np.minimum(x - x_points[0], 0) + upper_slope * np.maximum(x - x_points[-1], 0)
