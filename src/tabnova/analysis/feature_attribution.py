"""Feature attribution methods: integrated gradients for the network, and sampled Shapley values for the trees.

Each method decomposes the difference between a row's score and the baseline's score into one term per feature. The
score is the dot product of the member's outputs and the row's `output_weights`: the standardized prediction in
regression, and one class's logit minus the mean of the other logits in classification.
"""

import math

import numpy as np
import torch
from torch import Tensor

from tabnova.core.members.trees import FeatureInputs, TreeModel
from tabnova.inference.runner import NetworkRunner, TextEmbeddings

_INTEGRATION_STEPS = 8
_MIN_DENOMINATOR = 1e-12
_TREE_EVALUATIONS_PER_ROW = 100  # approximate: it is rounded to whole pairs of permutations
_MAX_TREE_OUTPUTS_PER_BATCH = 8192


def compute_integrated_gradients(
    runner: NetworkRunner, text_embeddings: TextEmbeddings, baseline_features: np.ndarray, output_weights: np.ndarray
) -> np.ndarray:
    """Return attributions, [rows, features], along the straight path from the baseline's fused features to a row's.

    The number of forward and backward passes does not depend on the number of features.
    """
    baseline = runner.to_tensor(baseline_features)
    midpoints = ((np.arange(_INTEGRATION_STEPS) + 0.5) / _INTEGRATION_STEPS).astype(np.float32)
    path_fractions = runner.to_tensor(midpoints)[:, None, None, None]

    def attribute_microbatch(targets: Tensor, features: Tensor, row_indices: np.ndarray) -> Tensor:
        row_output_weights = runner.to_tensor(output_weights[row_indices])
        deltas = features - baseline

        def compute_scores(points: Tensor) -> Tensor:
            """Map [points, rows, features, hidden_size] to [points, rows]."""
            outputs = runner.network.compute_outputs(targets, points.flatten(0, 1).to(features.dtype))
            return (outputs[:, : len(targets)].unflatten(0, points.shape[:2]) * row_output_weights).sum(2)

        with torch.enable_grad():
            path = (baseline + path_fractions * deltas).requires_grad_()
            (gradients,) = torch.autograd.grad(compute_scores(path).sum(), path)
        attributions = (gradients.mean(0) * deltas).sum(2)

        # Few steps leave an integration error. Distribute it in proportion to the absolute attributions, so that they
        # sum to the exact score difference.
        scores, baseline_scores = compute_scores(torch.stack([features.float(), baseline.expand_as(deltas)]))
        errors = scores - baseline_scores - attributions.sum(1)
        magnitudes = attributions.abs()
        return attributions + errors[:, None] * magnitudes / magnitudes.sum(1, keepdim=True).clamp(_MIN_DENOMINATOR)

    return runner.map_row_batches(
        np.arange(len(output_weights)), text_embeddings, attribute_microbatch, relative_cost=_INTEGRATION_STEPS
    )


def compute_shapley_values(
    tree_model: TreeModel, feature_inputs: list[FeatureInputs], output_weights: np.ndarray
) -> np.ndarray:
    """Return Shapley values, [rows, features], estimated from a few permutations of the features.

    In the order of each permutation, the baseline's features are replaced by the row's, one at a time. A feature's
    marginal contribution is the change in score when it is replaced.
    """
    row_count, output_count = output_weights.shape
    feature_count = len(feature_inputs)
    ranks = _sample_feature_ranks(feature_count)
    # [permutations * (features + 1), features]: the coalitions of the first 0, 1, ... features of each permutation
    coalitions = (ranks[:, None, :] < np.arange(feature_count + 1)[:, None]).reshape(-1, feature_count)

    def compute_scores(row_indices: np.ndarray) -> np.ndarray:
        """Return the score of each coalition, [rows, coalitions]."""
        coalition_inputs = [
            FeatureInputs(
                _mask_inputs(inputs.tree_inputs[row_indices], baseline.tree_inputs, is_present),
                _mask_inputs(inputs.linear_contribution[row_indices], baseline.linear_contribution, is_present),
            )
            for inputs, baseline, is_present in zip(
                feature_inputs, tree_model.baseline_inputs, coalitions.T, strict=True
            )
        ]
        outputs = tree_model.predict_from_inputs(coalition_inputs).reshape(len(row_indices), len(coalitions), -1)
        return np.einsum("rco,ro->rc", outputs, output_weights[row_indices])

    batch_count = min(math.ceil(row_count * len(coalitions) * output_count / _MAX_TREE_OUTPUTS_PER_BATCH), row_count)
    scores = np.concatenate([compute_scores(batch) for batch in np.array_split(np.arange(row_count), batch_count)])
    marginal_contributions = np.diff(scores.reshape(row_count, len(ranks), feature_count + 1))
    return np.take_along_axis(marginal_contributions, ranks[None], axis=2).mean(1)


def _sample_feature_ranks(feature_count: int) -> np.ndarray:
    """Return each feature's position in a fixed sample of permutations, [permutations, features].

    Each permutation is paired with its reverse (antithetic sampling), which is exact for pairwise interactions.
    """
    pair_count = max(_TREE_EVALUATIONS_PER_ROW // (2 * feature_count), 1)
    ranks = np.random.default_rng(0).permuted(np.tile(np.arange(feature_count), (pair_count, 1)), axis=1)
    return np.concatenate([ranks, feature_count - 1 - ranks])


def _mask_inputs(inputs: np.ndarray, baseline_inputs: np.ndarray, is_present: np.ndarray) -> np.ndarray:
    """Repeat each row for every coalition, with `baseline_inputs` in the coalitions that lack the feature."""
    masked = np.where(is_present[:, None], inputs[:, None], baseline_inputs)
    return masked.reshape(len(inputs) * len(is_present), inputs.shape[1])
