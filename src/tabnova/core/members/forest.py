"""Oblivious decision trees as plain arrays, so that neither prediction nor the file format depends on CatBoost."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

_BATCH_SIZE = 256  # rows; both smaller and larger batches are slower with 1,000 trees


@dataclass(frozen=True)
class ObliviousForest:
    """Trees in which all nodes of one level test the same condition. Level `i` gives bit `i` of the leaf index."""

    feature_indices: np.ndarray  # [trees, depth]
    thresholds: np.ndarray  # [trees, depth]
    leaf_values: np.ndarray  # [trees, 2 ** depth, outputs]

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        """Return the sum of the trees' leaf values, [rows, outputs], for `inputs` [rows, inputs]."""
        outputs = np.empty((len(inputs), self.leaf_values.shape[2]), np.float32)
        for start in range(0, len(inputs), _BATCH_SIZE):
            rows = slice(start, start + _BATCH_SIZE)
            outputs[rows] = self._sum_leaf_values(self._find_leaves(inputs[rows]))
        return outputs

    def _find_leaves(self, inputs: np.ndarray) -> np.ndarray:
        """Return the index of the leaf that each row reaches in each tree, [trees, rows]."""
        columns = inputs.T.copy()
        tree_count, depth = self.feature_indices.shape
        leaf_indices = np.zeros((tree_count, len(inputs)), np.uint8)
        for level in reversed(range(depth)):
            leaf_indices += leaf_indices + (columns[self.feature_indices[:, level]] > self.thresholds[:, level, None])
        return leaf_indices

    def _sum_leaf_values(self, leaf_indices: np.ndarray) -> np.ndarray:
        # A product with a sparse one-hot matrix avoids gathering an array of [rows, trees, outputs].
        tree_count, leaf_count, output_count = self.leaf_values.shape
        row_count = leaf_indices.shape[1]
        row_indices = np.tile(np.arange(row_count, dtype=np.int32), tree_count)
        column_indices = (leaf_indices + np.arange(tree_count, dtype=np.int32)[:, None] * leaf_count).ravel()
        ones = np.ones(len(row_indices), np.float32)
        one_hot = sparse.coo_array((ones, (row_indices, column_indices)), (row_count, tree_count * leaf_count))
        return one_hot @ self.leaf_values.reshape(-1, output_count)
