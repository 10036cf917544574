"""The tree member: gradient-boosted trees, stacked on the linear model."""

from dataclasses import dataclass
from typing import Self, override

import numpy as np

from tabnova.core.members.base import Arrays, EncodedBatch, Member
from tabnova.core.members.forest import ObliviousForest
from tabnova.core.members.linear import LinearModel, compute_linear_contributions

# With more outputs, the trees get only the linear model's total, and not each text feature's contribution to it.
_MAX_OUTPUTS_FOR_CONTRIBUTIONS = 5


@dataclass(frozen=True)
class FeatureInputs:
    """All the inputs to the trees that depend on one feature."""

    tree_inputs: np.ndarray  # [rows, inputs]
    linear_contribution: np.ndarray  # [rows, outputs]


@dataclass(frozen=True)
class TreeModel(Member, type_name="trees"):
    """A forest whose inputs are the featurized columns and the outputs of a linear model."""

    linear_model: LinearModel
    forest: ObliviousForest
    baseline_inputs: list[FeatureInputs]  # of one typical training row, the reference for feature attribution

    @override
    def predict(self, batch: EncodedBatch) -> np.ndarray:
        return self.predict_from_inputs(compute_feature_inputs(self.linear_model, batch))

    def predict_from_inputs(self, feature_inputs: list[FeatureInputs]) -> np.ndarray:
        """Return the outputs for the result of `compute_feature_inputs`."""
        inputs, initial_outputs = stack_tree_inputs(self.linear_model, feature_inputs)
        return initial_outputs + self.forest.predict(inputs)

    @override
    def to_arrays(self) -> Arrays:
        arrays = self.linear_model.to_arrays() | {
            "forest.inputs": self.forest.feature_indices,
            "forest.thresholds": self.forest.thresholds,
            "forest.leaves": self.forest.leaf_values,
        }
        for index, baseline in enumerate(self.baseline_inputs):
            arrays[f"typical.{index}.inputs"] = baseline.tree_inputs
            arrays[f"typical.{index}.part"] = baseline.linear_contribution
        return arrays

    @override
    @classmethod
    def from_arrays(cls, arrays: Arrays, feature_count: int) -> Self:
        forest = ObliviousForest(arrays["forest.inputs"], arrays["forest.thresholds"], arrays["forest.leaves"])
        baseline_inputs = [
            FeatureInputs(arrays[f"typical.{index}.inputs"], arrays[f"typical.{index}.part"])
            for index in range(feature_count)
        ]
        return cls(LinearModel.from_arrays(arrays, feature_count), forest, baseline_inputs)


def compute_feature_inputs(linear_model: LinearModel, batch: EncodedBatch) -> list[FeatureInputs]:
    """Featurize a batch and apply the linear model to each feature."""
    columns = linear_model.featurize_batch(batch)
    pairs = zip(columns, compute_linear_contributions(columns, linear_model.coefficients), strict=True)
    return [FeatureInputs(column.tree_inputs, contribution) for column, contribution in pairs]


def stack_tree_inputs(linear_model: LinearModel, feature_inputs: list[FeatureInputs]) -> tuple[np.ndarray, np.ndarray]:
    """Return the forest's input matrix, and the initial outputs to which the forest's outputs are added.

    Trees need many splits to find the largest of many scores, so multiclass boosting starts from the linear model's
    logits. Otherwise it starts from zero.
    """
    total = linear_model.bias + sum(feature.linear_contribution for feature in feature_inputs)
    output_count = total.shape[1]
    scores = [total]
    if output_count <= _MAX_OUTPUTS_FOR_CONTRIBUTIONS:
        pairs = zip(linear_model.featurizers, feature_inputs, strict=True)
        scores[:0] = [feature.linear_contribution for featurizer, feature in pairs if featurizer.is_high_cardinality]
    if output_count == 2:  # the two columns differ only in sign
        scores = [score[:, 1:] for score in scores]
    inputs = np.hstack([feature.tree_inputs for feature in feature_inputs] + scores, dtype=np.float32)
    return inputs, total * (output_count > 2)
