"""Stacking and probability calibration: the weights of the ensemble's members, fitted on the validation rows.

The sum of the weights is an inverse temperature, so they also perform temperature scaling.
"""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

# Standard deviations of the Gaussian prior on the member weights. The prior matters because a few hundred validation
# rows cannot rank two good models.
_PRIOR_STD_SINGLE = 0.2
_PRIOR_STD_SUM = 0.15
_PRIOR_STD_DIFFERENCE = 0.4
_MIN_SQUARED_ERROR = 1e-12
# A class is rare if it has fewer training rows than this, and less than this multiple of an average class's weight.
_MAX_RARE_CLASS_ROWS = 50
_MAX_RARE_CLASS_RELATIVE_FREQUENCY = 0.5
# With this many rows in all the rare classes, their floors are at most half of their frequencies.
_FLOOR_SHRINKAGE_ROW_COUNT = 10


@dataclass(frozen=True)
class EnsembleWeights:
    """Defines the ensemble's outputs as `prior_outputs + sum(weight * (member_outputs - prior_outputs))`."""

    member_weights: dict[str, float]
    prior_outputs: list[float]
    # Added to each class's probability, by `apply_probability_floors`. Empty unless a rare class needs one.
    probability_floors: list[float] = field(default_factory=list)

    @classmethod
    def fit(
        cls,
        member_outputs: dict[str, np.ndarray],
        prior_outputs: np.ndarray,
        y: np.ndarray,
        sample_weight: np.ndarray,
        distinct_row_count: int | None = None,
    ) -> Self:
        """Fit the weights to the members' outputs on the validation rows. With no rows, the weights are equal.

        If some rows are duplicates, `distinct_row_count` is the amount of evidence to weigh against the prior.
        """
        prior_scale = len(y) / distinct_row_count if distinct_row_count else 1
        member_count = len(member_outputs)
        deviations = [outputs[:, : len(prior_outputs)] - prior_outputs for outputs in member_outputs.values()]
        weights = np.full(member_count, 1 / member_count)
        if len(y):
            precision = np.full((1, 1), prior_scale * _PRIOR_STD_SINGLE**-2)
            weights = np.concatenate(
                [
                    fit_member_weights([deviation], prior_outputs, y, sample_weight, np.ones(1), precision)
                    for deviation in deviations
                ]
            )
        if len(y) and member_count > 1:
            # The prior mean is the average of the members, each with the inverse temperature fitted above.
            averaging = np.full((member_count, member_count), 1 / member_count)
            precision = member_count * (
                averaging / _PRIOR_STD_SUM**2 + (np.eye(member_count) - averaging) / _PRIOR_STD_DIFFERENCE**2
            )
            precision *= prior_scale
            weights = fit_member_weights(deviations, prior_outputs, y, sample_weight, weights / member_count, precision)
        return cls(dict(zip(member_outputs, weights.tolist(), strict=True)), prior_outputs.tolist())

    def fit_probability_floors(self, logits: np.ndarray, sample_weight: np.ndarray, class_counts: np.ndarray) -> Self:
        """Return a copy that raises each rare class's mean probability on the validation rows toward its frequency.

        Members memorize the few rows of a rare class and give it almost no probability elsewhere, and the validation
        rows hold too few of them to correct that. `class_counts` are those of the training rows.
        """
        frequencies = np.exp(self.prior_outputs)
        is_rare = class_counts < _MAX_RARE_CLASS_ROWS
        is_rare &= frequencies < _MAX_RARE_CLASS_RELATIVE_FREQUENCY / len(frequencies)
        if not (is_rare.any() and len(logits)):
            return self
        deficits = frequencies - np.average(np.exp(_normalize_logits(logits)), 0, sample_weight)
        max_fraction = _FLOOR_SHRINKAGE_ROW_COUNT / (_FLOOR_SHRINKAGE_ROW_COUNT + class_counts[is_rare].sum())
        return replace(self, probability_floors=(is_rare * deficits.clip(0, max_fraction * frequencies)).tolist())

    def apply_probability_floors(self, outputs: np.ndarray) -> np.ndarray:
        """Return the logits of the probabilities of `outputs` plus the floors."""
        if not self.probability_floors:
            return outputs
        with np.errstate(divide="ignore"):
            return np.logaddexp(_normalize_logits(outputs), np.log(self.probability_floors))

    def combine_outputs(self, member_outputs: dict[str, np.ndarray]) -> np.ndarray:
        """Return the ensemble's outputs, without the probability floors.

        Columns beyond those of the prior, which are the quantile offsets in regression, are not averaged: they are
        copied from the first member that has them.
        """
        prior = np.array(self.prior_outputs)
        combined = prior + sum(
            weight * (member_outputs[name][:, : len(prior)] - prior) for name, weight in self.member_weights.items()
        )
        outputs_with_quantiles = max(
            (member_outputs[name] for name in self.member_weights), key=lambda outputs: outputs.shape[1]
        )
        return np.hstack([combined, outputs_with_quantiles[:, len(prior) :]])


def _normalize_logits(logits: np.ndarray) -> np.ndarray:
    return logits - np.logaddexp.reduce(logits, 1, keepdims=True)


def fit_member_weights(
    member_outputs: list[np.ndarray],
    bias: np.ndarray,
    y: np.ndarray,
    sample_weight: np.ndarray,
    prior_mean: np.ndarray,
    prior_precision: np.ndarray,
) -> np.ndarray:
    """Return the non-negative weights of `member_outputs`, each [rows, outputs], with the highest posterior density.

    The prior is Gaussian. The likelihood is Gaussian if `y` holds floats, and categorical if it holds class indices.
    """
    # Imported here so that prediction does not pay for the import.
    from scipy.optimize import minimize
    from scipy.special import log_softmax

    stacked_outputs = np.stack(member_outputs, axis=-1).astype(float)
    row_indices = np.arange(len(y))

    def compute_negative_log_posterior(weights: np.ndarray) -> float:
        outputs = bias + stacked_outputs @ weights
        if y.dtype.kind == "f":
            squared_error = np.average((outputs[:, 0] - y) ** 2, weights=sample_weight)
            loss = len(y) / 2 * np.log(squared_error + _MIN_SQUARED_ERROR)
        else:
            loss = -len(y) * np.average(log_softmax(outputs, axis=1)[row_indices, y], weights=sample_weight)
        return float(loss + (weights - prior_mean) @ prior_precision @ (weights - prior_mean) / 2)

    return minimize(compute_negative_log_posterior, prior_mean, bounds=[(0, None)] * len(prior_mean)).x
