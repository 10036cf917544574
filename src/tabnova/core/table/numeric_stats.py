"""The statistics of a numeric feature at fit, for binning, ranking and standardizing its values."""

from dataclasses import dataclass, field

import numpy as np

BIN_COUNT = 10
RAMP_COUNT = 16  # the number of segments in the piecewise-linear encoding of a value's rank
_RANK_SEGMENT_COUNT = 64  # the resolution of the empirical distribution function
_OUTLIER_THRESHOLD = 20  # in median absolute deviations; the robust statistics exclude values beyond it
_TABSTAR_QUANTILE_COUNT = 1000
_MAX_Z_SCORE = 1e4
_MIN_MAX_CLIP_RANGE = (-5, 6)
# A bin edge's tolerance is the smaller of these fractions of its magnitude and of the robust standard deviation.
_EDGE_RELATIVE_TOLERANCE = 1e-6
_EDGE_STD_TOLERANCE = 1e-3


@dataclass(frozen=True)
class NumericStats:
    """The distribution of one numeric feature in the training rows."""

    bin_edges: list[float]  # of the quantile bins, from the minimum to the maximum
    knots: list[float]  # training values at evenly spaced quantiles, or all unique values if there are few
    knot_ranks: list[float]  # the quantile rank of each knot, from 0 to 1
    mean_std: list[float]  # the mean and the standard deviation
    robust_mean_std: list[float]  # the same without sentinels and extreme outliers, which would compress the z-scores
    is_integer: bool = False  # whether all values are
    # The bin edges of the `tabstar` package. They are empty in earlier model files, which use bin_edges instead.
    interpolated_edges: list[float] = field(default_factory=list)

    @classmethod
    @np.errstate(over="ignore")  # the deviations of values near the float64 limit
    def fit(cls, values: np.ndarray) -> NumericStats:
        """Compute the statistics of `values`, ignoring NaN."""
        values = np.sort(values[~np.isnan(values)])
        if not len(values):
            values = np.zeros(1)
        knots = values[np.r_[True, values[1:] != values[:-1]]]
        if len(knots) > _RANK_SEGMENT_COUNT:
            knots = np.unique(_select_quantiles(values, _RANK_SEGMENT_COUNT))
        ranks = (np.searchsorted(values, knots, "left") + np.searchsorted(values, knots, "right")) / (2 * len(values))
        deviations = np.abs(values - values[len(values) // 2])
        median_deviation = np.median(deviations[deviations > 0]) if deviations.any() else 0
        inliers = values[deviations <= _OUTLIER_THRESHOLD * median_deviation]
        return cls(
            bin_edges=_select_quantiles(values, BIN_COUNT).tolist(),
            knots=knots.tolist(),
            knot_ranks=ranks.tolist(),
            mean_std=_compute_mean_std(values),
            robust_mean_std=_compute_mean_std(inliers),
            is_integer=not (values % 1).any(),
            interpolated_edges=_interpolate_edges(values).tolist(),
        )

    def compute_z_score_and_rank(self, values: np.ndarray, robust: bool) -> np.ndarray:
        """Return an array of shape [values, 2] with each value's z-score and quantile rank. NaN propagates."""
        mean, std = self.robust_mean_std if robust else self.mean_std
        with np.errstate(over="ignore"):
            z_scores = np.clip((values - mean) / std, -_MAX_Z_SCORE, _MAX_Z_SCORE)
        ranks = np.where(np.isnan(values), np.nan, np.interp(values, self.knots, self.knot_ranks))
        return np.stack([z_scores, ranks], axis=1, dtype=np.float32)

    def compute_min_max_and_rank(self, values: np.ndarray) -> np.ndarray:
        """Return an array of shape [values, 2] with each value's min-max scaling and rank, as in TabSTAR v1.1.

        Both are 0 at the training minimum and 1 at the maximum. NaN is imputed with the mean.
        """
        values = np.where(np.isnan(values), self.mean_std[0], values)
        minimum = self.knots[0]
        maximum = self.knots[-1]
        interpolated_ranks = np.interp(values, self.knots, self.knot_ranks)
        ranks = np.select([values <= minimum, values >= maximum], [0, 1], interpolated_ranks)
        with np.errstate(over="ignore"):
            scaled_values = ((values - minimum) / (maximum - minimum or 1)).clip(*_MIN_MAX_CLIP_RANGE)
            return np.stack([scaled_values, ranks], axis=1, dtype=np.float32)

    def assign_bins(self, values: np.ndarray, edges: list[float]) -> np.ndarray:
        """Return bin indices: 0 below `edges[0]`, i from `edges[i - 1]` on, and `len(edges)` above the last edge."""
        # Edges are training values. The tolerance keeps such a value in its bin after rounding to float32.
        bounds = np.array(edges)
        tolerance = np.minimum(np.abs(bounds) * _EDGE_RELATIVE_TOLERANCE, self.robust_mean_std[1] * _EDGE_STD_TOLERANCE)
        return np.searchsorted((bounds - tolerance)[:-1], values, "right") + (values > bounds[-1] + tolerance[-1])


def _select_quantiles(sorted_values: np.ndarray, interval_count: int) -> np.ndarray:
    """Return `interval_count + 1` evenly spaced order statistics, including the minimum and the maximum."""
    return sorted_values[np.round(np.linspace(0, len(sorted_values) - 1, interval_count + 1)).astype(int)]


def _interpolate_edges(sorted_values: np.ndarray) -> np.ndarray:
    """Return the deciles as scikit-learn's `QuantileTransformer` does, by interpolating a grid of quantiles."""
    grid = np.linspace(0, 1, np.clip(len(sorted_values), 2, _TABSTAR_QUANTILE_COUNT))
    levels = np.linspace(0, 1, BIN_COUNT + 1)
    upper_indices = np.searchsorted(grid, levels)
    grid = grid[np.union1d(upper_indices, (upper_indices - 1).clip(0))]  # only the neighbors of the deciles matter
    with np.errstate(over="ignore", invalid="ignore"):
        edges = np.interp(levels, grid, np.percentile(sorted_values, grid * 100, method="averaged_inverted_cdf"))
    return np.maximum.accumulate(edges) if np.isfinite(edges).all() else _select_quantiles(sorted_values, BIN_COUNT)


def _compute_mean_std(values: np.ndarray) -> list[float]:
    """Return the mean and a positive standard deviation."""
    magnitude = float(np.abs(values).max()) or 1.0
    scaled_values = values / magnitude  # so that the squares neither overflow nor underflow
    return [float(scaled_values.mean()) * magnitude, float(scaled_values.std()) * magnitude or magnitude]
