"""The uncertainty of a regression on numbers outside the training range.

The members predict almost the same value for all such numbers, although the target's trend may continue. The change
that this trend would cause is used as the standard deviation of an additional error.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

_MAX_FIT_ROWS = 20_000
_RANGE_DECIMALS = 3  # of the z-scores; more would disclose the extreme values, which may be phone numbers
# New rows exceed the range of a sample by a little, as do the validation rows that calibrate the intervals.
_RANGE_MARGIN_FRACTION = 0.1


@dataclass(frozen=True)
class ExtrapolationUncertainty:
    """Each feature's range of z-scores at fit, with a margin, and the absolute slope of the standardized target."""

    minimums: list[float]
    maximums: list[float]
    slopes: list[float]

    @classmethod
    def fit(cls, z_scores: np.ndarray, y: np.ndarray) -> Self:
        """Fit to the z-scores of the training rows, [rows, features], with NaN for missing values."""
        step = -(-len(y) // _MAX_FIT_ROWS)
        slopes = [_estimate_slope(column, y[::step]) for column in z_scores[::step].T]
        minimums, maximums = (np.nan_to_num(function.reduce(z_scores)) for function in (np.fmin, np.fmax))
        margins = _RANGE_MARGIN_FRACTION * (maximums - minimums)
        minimums, maximums = np.array([minimums - margins, maximums + margins], float).round(_RANGE_DECIMALS).tolist()
        return cls(minimums, maximums, slopes)

    def compute_std(self, z_scores: np.ndarray) -> np.ndarray:
        """Return each row's standard deviation on the standardized scale. It is 0 within the training range."""
        return np.nan_to_num(np.abs(z_scores - z_scores.clip(self.minimums, self.maximums))) @ self.slopes


def _estimate_slope(x: np.ndarray, y: np.ndarray) -> float:
    """Return the steepest least-squares slope of all rows, the lower half and the upper half of `x`."""
    is_present = ~np.isnan(x)
    x = x[is_present].astype(float)
    y = y[is_present]
    if not (len(x) and np.ptp(x)):
        return 0.0
    # The halves detect a U-shaped trend. They meet at the mean, because the median may be an end of the range.
    parts = [(x[mask], y[mask]) for mask in (slice(None), x <= x.mean(), x >= x.mean())]
    min_variance = x.var() / 10  # over a narrower half, the slope is mostly noise
    return max(abs(float(np.mean((xs - xs.mean()) * ys) / max(xs.var(), min_variance))) for xs, ys in parts)
