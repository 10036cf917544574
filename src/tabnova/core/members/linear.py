"""The linear member: a ridge regression on n-grams, frozen embeddings and piecewise-linear numbers."""

from dataclasses import dataclass
from typing import Self, override

import numpy as np

from tabnova.core.members.base import Arrays, EncodedBatch, Member
from tabnova.core.members.design_matrix import split_coefficients
from tabnova.core.members.featurizers import (
    FeaturizedColumn,
    Featurizer,
    NumericFeaturizer,
    TextFeaturizer,
    extract_feature_values,
)


@dataclass(frozen=True)
class LinearModel(Member, type_name="linear"):
    """A featurizer for each feature, and coefficients for all their design blocks."""

    featurizers: list[Featurizer]
    coefficients: np.ndarray  # [columns of all design blocks, outputs]
    bias: np.ndarray  # [outputs]

    @override
    def predict(self, batch: EncodedBatch) -> np.ndarray:
        return self.bias + compute_linear_contributions(self.featurize_batch(batch), self.coefficients).sum(0)

    def featurize_batch(self, batch: EncodedBatch) -> list[FeaturizedColumn]:
        """Apply each feature's featurizer."""
        pairs = zip(self.featurizers, extract_feature_values(batch), strict=True)
        return [featurizer.transform(values) for featurizer, values in pairs]

    @override
    def to_arrays(self) -> Arrays:
        arrays = {"linear.coefficients": self.coefficients, "linear.bias": self.bias}
        for index, featurizer in enumerate(self.featurizers):
            if isinstance(featurizer, TextFeaturizer):
                arrays |= {
                    f"text.{index}.hashes": featurizer.ngram_hashes,
                    f"text.{index}.rarities": featurizer.idf,
                    f"text.{index}.common": featurizer.frequent_value_indices,
                    f"text.{index}.centre": featurizer.embedding_mean,
                    f"text.{index}.spread": featurizer.embedding_std,
                    f"text.{index}.axes": featurizer.pca_components,
                }
        return arrays

    @override
    @classmethod
    def from_arrays(cls, arrays: Arrays, feature_count: int) -> Self:
        featurizers = [_deserialize_featurizer(arrays, index) for index in range(feature_count)]
        return cls(featurizers, arrays["linear.coefficients"], arrays["linear.bias"])


def compute_linear_contributions(columns: list[FeaturizedColumn], coefficients: np.ndarray) -> np.ndarray:
    """Return each feature's term of the linear model's output, [features, rows, outputs]."""
    blocks = [block for column in columns for block in column.design_blocks]
    products = (block.matmul(block_rows) for block, block_rows in split_coefficients(blocks, coefficients))
    return np.array([sum(next(products) for _ in column.design_blocks) for column in columns], np.float32)


def _deserialize_featurizer(arrays: Arrays, index: int) -> Featurizer:
    if f"text.{index}.hashes" not in arrays:
        return NumericFeaturizer()
    return TextFeaturizer(
        ngram_hashes=arrays[f"text.{index}.hashes"],
        idf=arrays[f"text.{index}.rarities"],
        frequent_value_indices=arrays[f"text.{index}.common"],
        embedding_mean=arrays[f"text.{index}.centre"],
        embedding_std=arrays[f"text.{index}.spread"],
        pca_components=arrays[f"text.{index}.axes"],
    )
