"""Blocks of the linear model's design matrix."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

# Each table feature has up to this many ridge penalties: one for each n-gram kind, and one for the embedding.
PENALTY_GROUP_COUNT = 4


@dataclass(frozen=True)
class DesignBlock:
    """Adjacent columns of the design matrix, equal to `matrix[codes]`, with each unique row stored once."""

    matrix: np.ndarray | sparse.csr_array  # [unique values, columns]
    codes: np.ndarray  # [rows], indices into the unique values
    penalty_groups: np.ndarray  # [columns], from 0 to PENALTY_GROUP_COUNT - 1

    def matmul(self, coefficients: np.ndarray) -> np.ndarray:
        """Multiply the block by `coefficients` [columns, outputs], giving [rows, outputs]."""
        return (self.matrix @ coefficients).take(self.codes, 0)

    def transposed_matmul(self, values: np.ndarray) -> np.ndarray:
        """Multiply the block's transpose by `values` [rows, outputs], giving [columns, outputs]."""
        return self.matrix.T @ (self._row_indicator @ values)

    def compute_gram_diagonal(self, sample_weight: np.ndarray) -> np.ndarray:
        """Return the weighted sum of squares of each column."""
        return (self.matrix**2).T @ (self._row_indicator @ sample_weight)

    @cached_property
    def _row_indicator(self) -> sparse.csc_array:
        """The one-hot matrix [unique values, rows], which sums the rows that have the same value."""
        row_count = len(self.codes)
        ones = np.ones(row_count, np.float32)
        return sparse.csc_array((ones, self.codes, np.arange(row_count + 1)), (self.matrix.shape[0], row_count))


def split_coefficients(blocks: list[DesignBlock], coefficients: np.ndarray) -> Iterator[tuple[DesignBlock, np.ndarray]]:
    """Yield each block with the rows of `coefficients` that belong to its columns."""
    start = 0
    for block in blocks:
        stop = start + block.matrix.shape[1]
        yield block, coefficients[start:stop]
        start = stop
