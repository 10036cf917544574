"""The inverse hyperbolic sine transform for skewed or heavy-tailed regression targets.

On the original scale, a few large values dominate the loss. Clipping would also limit their influence, but the model
could then not predict large values.
"""

from dataclasses import dataclass, field, replace

import numpy as np

# A target is transformed if its absolute skewness or its kurtosis exceeds these.
_SKEWNESS_THRESHOLD = 1.5
_KURTOSIS_THRESHOLD = 6
# The scale is a multiple of the winsorized mean distance from the origin.
_SKEWED_SCALE_FACTOR = 0.7  # close to a logarithm
_HEAVY_TAILED_SCALE_FACTOR = 3  # close to linear for most values
_LOW_QUANTILE = 0.05
_HIGH_QUANTILE = 0.95

_HISTOGRAM_BIN_COUNT = 512
_KNOT_COUNT = 100
_UNEXPLAINED_FRACTION_RANGE = (1e-4, 0.95)
_GRID_MARGIN_FACTOR = 4
_VARIANCE_EPSILON = 1e-4
_MAX_VARIANCE = 6  # limits the bias correction

_MIXING_WEIGHT_GRID = np.linspace(0, 1, 11)
_MIXING_WEIGHT_PENALTY = 3  # the rate of the exponential prior on the weight of the quantile offsets
_RELATIVE_VARIANCE_FLOOR = 0.01


@dataclass(frozen=True)
class AsinhTransform:
    """The transform `arcsinh((value - origin) / scale)`, with a bias correction for inverting a predicted mean.

    The mean on the original scale lies further into the tail than the inverse of the transformed mean. The correction
    shifts a prediction by a bias coefficient times the row's variance, both interpolated between the knots.
    """

    origin: float
    scale: float
    fitted_range: list[float]  # the minimum and maximum transformed value at fit
    knots: list[float] = field(default_factory=lambda: [0.0])  # on the transformed scale
    bias_coefficients: list[float] = field(default_factory=lambda: [0.0])
    # A row's variance is the interpolated variance plus variance_scale times the variance of its quantile offsets.
    variances: list[float] = field(default_factory=lambda: [0.0])
    variance_scale: float = 0.0

    @classmethod
    def fit(cls, values: np.ndarray) -> AsinhTransform | None:
        """Return a transform without bias correction, or None if `values` are neither skewed nor heavy-tailed."""
        z_scores = (values - values.mean()) / (values.std() or 1)
        skewness = np.mean(z_scores**3)
        kurtosis = np.mean(z_scores**4)
        if abs(skewness) > _SKEWNESS_THRESHOLD:
            origin = np.quantile(values, _LOW_QUANTILE if skewness > 0 else _HIGH_QUANTILE)
            scale_factor = _SKEWED_SCALE_FACTOR
        elif kurtosis > _KURTOSIS_THRESHOLD:
            origin = np.median(values)
            scale_factor = _HEAVY_TAILED_SCALE_FACTOR
        else:
            return None
        distances = np.abs(values - origin)[values != origin]
        scale = scale_factor * np.minimum(distances, np.quantile(distances, _HIGH_QUANTILE)).mean()
        fitted_range = np.arcsinh((np.array([values.min(), values.max()]) - origin) / scale)
        return cls(float(origin), float(scale), fitted_range.tolist())

    def transform(self, values: np.ndarray) -> np.ndarray:
        return np.arcsinh((values - self.origin) / self.scale)

    def inverse_transform(self, transformed: np.ndarray) -> np.ndarray:
        """Invert the transform. Outside `fitted_range`, extrapolate linearly instead of exponentially."""
        clipped = transformed.clip(self.fitted_range[0], self.fitted_range[1])
        return self.origin + self.scale * (np.sinh(clipped) + np.cosh(clipped) * (transformed - clipped))

    def inverse_transform_mean(self, transformed: np.ndarray, offset_variances: np.ndarray) -> np.ndarray:
        """Convert predicted means to means on the original scale, with the bias correction."""
        variances = np.interp(transformed, self.knots, self.variances) + self.variance_scale * offset_variances
        coefficients = np.interp(transformed, self.knots, self.bias_coefficients)
        return self.inverse_transform(transformed + coefficients * variances.clip(0, _MAX_VARIANCE))

    def fit_variance_scale(
        self, predictions: np.ndarray, offset_variances: np.ndarray, errors: np.ndarray
    ) -> AsinhTransform:
        """Return a copy that mixes the knots' variances with each row's `offset_variances`.

        The mixing weight is the posterior mean given the validation `errors`. `predictions` and `errors` are on the
        transformed scale.
        """
        if not (offset_variances.any() and errors.any()):
            return self
        mean_squared_error = np.mean(errors**2)
        relative_squared_errors = errors**2 / mean_squared_error
        knot_variances = np.interp(predictions, self.knots, self.variances) + 1e-12  # keeps their mean positive
        relative_variances = (  # [mixing weights, rows]
            np.outer(1 - _MIXING_WEIGHT_GRID, knot_variances / knot_variances.mean())
            + np.outer(_MIXING_WEIGHT_GRID, offset_variances / offset_variances.mean())
            + _RELATIVE_VARIANCE_FLOOR
        )
        log_likelihoods = -(np.log(relative_variances) + relative_squared_errors / relative_variances).sum(1) / 2
        # The Gaussian log-likelihood is halved, because real errors have heavier tails.
        log_posterior = log_likelihoods / 2 - _MIXING_WEIGHT_PENALTY * _MIXING_WEIGHT_GRID
        mixing_weight = float(np.average(_MIXING_WEIGHT_GRID, weights=np.exp(log_posterior - log_posterior.max())))
        return replace(
            self,
            variances=[(1 - mixing_weight) * variance for variance in self.variances],
            variance_scale=mixing_weight * float(mean_squared_error / offset_variances.mean()),
        )

    def fit_bias_coefficients(
        self, values: np.ndarray, sample_weight: np.ndarray, error_variance: float
    ) -> AsinhTransform:
        """Return a copy with knots, variances and bias coefficients fitted to the training `values`.

        A prediction is modeled as the posterior mean of a transformed training value, given an observation of it with
        Gaussian noise whose variance explains `error_variance`. This is exact for a lognormal target and for a
        two-valued one, and needs only one statistic from the validation rows.
        """
        transformed = self.transform(values)
        total_variance = float(np.cov(transformed, aweights=sample_weight, ddof=0))
        unexplained_fraction = np.clip(error_variance / total_variance, *_UNEXPLAINED_FRACTION_RANGE)
        noise_variance = total_variance * unexplained_fraction / (1 - unexplained_fraction)
        bin_weights, bin_centers, bin_means = _compute_histogram(transformed, values, sample_weight)

        margin = _GRID_MARGIN_FACTOR * noise_variance / np.sqrt(total_variance)
        observations = np.linspace(self.fitted_range[0] - margin, self.fitted_range[1] + margin, _KNOT_COUNT)
        log_likelihoods = -((bin_centers - observations[:, None]) ** 2) / (2 * noise_variance)  # [observations, bins]
        posteriors = np.exp(log_likelihoods - log_likelihoods.max(1, keepdims=True)) * bin_weights
        posteriors /= posteriors.sum(1, keepdims=True)

        knots, unique_indices = np.unique(posteriors @ bin_centers, return_index=True)
        posteriors = posteriors[unique_indices]
        variances = (posteriors * (bin_centers - knots[:, None]) ** 2).sum(1)
        coefficients = (self.transform(posteriors @ bin_means) - knots) / (variances + _VARIANCE_EPSILON)
        return replace(
            self,
            knots=knots.tolist(),
            bias_coefficients=coefficients.clip(-1, 1).tolist(),
            variances=variances.tolist(),
        )


def _compute_histogram(
    transformed: np.ndarray, values: np.ndarray, sample_weight: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the weight, mean transformed value and mean original value of each non-empty bin of `transformed`."""

    def sum_by_bin(weights: np.ndarray) -> np.ndarray:
        return np.histogram(transformed, _HISTOGRAM_BIN_COUNT, weights=weights)[0]

    bin_weights = sum_by_bin(sample_weight)
    is_occupied = bin_weights > 0
    bin_weights = bin_weights[is_occupied]
    bin_centers = sum_by_bin(sample_weight * transformed)[is_occupied] / bin_weights
    bin_means = sum_by_bin(sample_weight * values)[is_occupied] / bin_weights
    return bin_weights, bin_centers, bin_means
