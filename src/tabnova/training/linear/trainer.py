"""Fitting of the linear model, as a member of its own or as the first stage of the trees."""

from dataclasses import dataclass
from typing import override

import numpy as np

from tabnova.core.members.featurizers import FeaturizedColumn, extract_feature_values, fit_featurizer
from tabnova.core.members.linear import LinearModel, compute_linear_contributions
from tabnova.core.model.ensemble import fit_member_weights
from tabnova.core.utils.deadline import Deadline
from tabnova.training import budget
from tabnova.training.linear.ridge import GroupedRidge
from tabnova.training.member_trainer import MemberTrainer, TrainedMember
from tabnova.training.privacy import find_distinct_rows
from tabnova.training.sampling import LabeledBatch, encode_samples

_MAX_VOCABULARY_SIZE = 50_000  # of one feature
_MAX_NGRAM_COEFFICIENTS = 6_000_000  # of all features and outputs
# A feature with fewer rows per unique value counts as free text when the n-gram coefficients are divided up.
_FREE_TEXT_ROWS_PER_VALUE = 10


class LinearTrainer(MemberTrainer):
    """Trains a `LinearModel`."""

    @override
    def fit(self, deadline: Deadline) -> TrainedMember:
        fit_deadline = deadline.allocate(budget.MEMBER_FIT_FRACTION)
        train, validation = encode_samples(self.context, deadline.allocate(budget.ENCODING_FRACTION))
        prior_outputs = self.context.train.prior_outputs
        result = fit_linear_model(
            train.build_batch(), prior_outputs, self.context.rng, fit_deadline, output_logits=len(prior_outputs) > 1
        )
        return TrainedMember(result.model, validation.predict(result.model))


@dataclass(frozen=True)
class LinearFit:
    """A linear model, with what a second stage needs to be trained on the same rows."""

    model: LinearModel
    penalties: np.ndarray
    columns: list[FeaturizedColumn]
    out_of_fold_contributions: np.ndarray  # [features, rows, outputs]


def fit_linear_model(
    train: LabeledBatch,
    prior_outputs: np.ndarray,
    rng: np.random.Generator,
    deadline: Deadline,
    *,
    output_logits: bool,
    penalties: np.ndarray | None = None,
) -> LinearFit:
    """Fit the featurizers and a ridge regression, on one-hot targets in classification.

    `output_logits` rescales the least-squares scores to logits. Without `penalties`, they are learned from the rows.
    """
    output_count = len(prior_outputs)
    features = extract_feature_values(train.batch)
    free_text_count = sum(len(values.texts) > len(train.y) / _FREE_TEXT_ROWS_PER_VALUE for values in features)
    vocabulary_size = min(_MAX_NGRAM_COEFFICIENTS // (output_count * max(free_text_count, 1)), _MAX_VOCABULARY_SIZE)
    is_distinct_row = find_distinct_rows(train.distinct_row_ids)
    fitted = [fit_featurizer(values, is_distinct_row, vocabulary_size) for values in features]
    featurizers = [featurizer for featurizer, _ in fitted]
    columns = [column for _, column in fitted]

    targets = _standardize_targets(train, output_count)
    ridge = GroupedRidge([column.design_blocks for column in columns], targets, train.sample_weight)
    solve_deadline = deadline.allocate(budget.RIDGE_SOLVE_FRACTION)
    if penalties is None:
        penalties = ridge.fit_penalties(rng, deadline.allocate(budget.RIDGE_PENALTY_FRACTION))
    fold_masks = [train.fold_ids == fold_id for fold_id in np.unique(train.fold_ids)]
    # The first mask excludes no row, and gives the model's own coefficients.
    solutions = ridge.fit_excluding_folds([np.zeros(len(train.y), bool), *fold_masks], penalties, solve_deadline)
    coefficients = next(solutions)
    contributions = np.empty((len(columns), len(train.y), output_count), np.float32)
    for mask, solution in zip(fold_masks, solutions, strict=True):
        contributions[:, mask] = compute_linear_contributions(columns, solution)[:, mask]

    slope = 1.0
    bias = np.zeros(output_count, np.float32)
    if output_logits:
        slope, bias = _fit_logit_scaling(contributions.sum(0), prior_outputs, train)
    return LinearFit(LinearModel(featurizers, slope * coefficients, bias), penalties, columns, slope * contributions)


def _standardize_targets(train: LabeledBatch, output_count: int) -> np.ndarray:
    targets = train.y[:, None] if output_count == 1 else train.y[:, None] == np.arange(output_count)
    targets = targets - np.average(targets, 0, train.sample_weight)
    return targets / (np.sqrt(np.average(targets**2, 0, train.sample_weight).mean()) or 1)


def _fit_logit_scaling(scores: np.ndarray, prior_outputs: np.ndarray, train: LabeledBatch) -> tuple[float, np.ndarray]:
    """Return the slope and the bias that convert out-of-fold least-squares scores to logits."""
    terms = [scores, np.broadcast_to(prior_outputs, scores.shape)]
    slope, prior_weight = fit_member_weights(terms, np.zeros(1), train.y, train.sample_weight, np.ones(2), np.eye(2))
    return float(slope), (prior_weight * prior_outputs).astype(np.float32)
