"""Ridge regression with a separate penalty for each group of coefficients, learned from the data."""

from collections.abc import Iterator
from functools import reduce
from operator import iadd

import numpy as np

from tabnova.core.members.design_matrix import PENALTY_GROUP_COUNT, DesignBlock, split_coefficients
from tabnova.core.utils.deadline import Deadline

_PENALTY_UPDATE_COUNT = 4
_ITERATIONS_PER_PENALTY_UPDATE = 15
_MAX_ITERATIONS = 40
_TOLERANCE = 1e-5
_PROBE_COUNT = 6  # random vectors for the trace estimate
_PRIOR_DEGREES_OF_FREEDOM = 0.5  # the strength of the prior on each group's coefficient variance
_MIN_NOISE_VARIANCE = 1e-3
_MIN_SAMPLE_WEIGHT = 1e-9
_MAX_RIGHT_HAND_SIDES = 16  # solved together, so that they share each pass over the design matrix
_EPSILON = 1e-30


class GroupedRidge:
    """The ridge problem of `targets` [rows, outputs], which are centered and have unit variance.

    `blocks_by_feature` holds the design blocks of each table feature. No penalty is shared between features.
    """

    def __init__(
        self, blocks_by_feature: list[list[DesignBlock]], targets: np.ndarray, sample_weight: np.ndarray
    ) -> None:
        self.blocks = [block for blocks in blocks_by_feature for block in blocks]
        self.targets = targets.astype(np.float32)
        self.sample_weight = sample_weight.clip(_MIN_SAMPLE_WEIGHT).astype(np.float32)[:, None]
        self.group_ids = np.concatenate(
            [
                PENALTY_GROUP_COUNT * feature_index + block.penalty_groups
                for feature_index, blocks in enumerate(blocks_by_feature)
                for block in blocks
            ]
        )
        self.group_count = PENALTY_GROUP_COUNT * len(blocks_by_feature)
        self.gram_diagonal = np.concatenate([block.compute_gram_diagonal(self.sample_weight) for block in self.blocks])

    def fit_penalties(self, rng: np.random.Generator, deadline: Deadline) -> np.ndarray:
        """Return each group's penalty, the noise variance over its coefficient variance, by MacKay's evidence updates.

        A group's effective degrees of freedom are a trace, which is estimated by fitting random signs (Hutchinson).
        """
        row_count, output_count = self.targets.shape
        used_group_count = max(len(np.unique(self.group_ids)), 1)
        probes = rng.choice(np.array([-1, 1], np.float32), (row_count, _PROBE_COUNT)) / np.sqrt(self.sample_weight)
        targets = np.hstack([self.targets, probes])
        projected_probes = self._transposed_matmul(self.sample_weight * probes)
        penalties = np.full(self.group_count, float(used_group_count))
        solution = None
        for _ in range(_PENALTY_UPDATE_COUNT):
            solution = self._solve(
                targets, self.sample_weight, penalties, _ITERATIONS_PER_PENALTY_UPDATE, deadline, solution
            )
            if deadline.is_expired():
                break
            coefficients, probe_coefficients = np.split(solution, [output_count], axis=1)
            degrees_of_freedom = self._sum_by_group(projected_probes * probe_coefficients).clip(0)
            squared_norms = self._sum_by_group(coefficients**2) + _PRIOR_DEGREES_OF_FREEDOM / (2 * used_group_count)
            coefficient_variances = squared_norms / (degrees_of_freedom + _PRIOR_DEGREES_OF_FREEDOM)
            squared_error = (self.sample_weight * (self.targets - self._matmul(coefficients)) ** 2).mean(1).sum()
            noise_variance = squared_error / max(row_count - degrees_of_freedom.sum(), 1)
            penalties = np.clip(noise_variance, _MIN_NOISE_VARIANCE, 1) / coefficient_variances
        return penalties

    def fit_excluding_folds(
        self, fold_masks: list[np.ndarray], penalties: np.ndarray, deadline: Deadline
    ) -> Iterator[np.ndarray]:
        """For each mask, yield the coefficients [columns, outputs] that are fitted to the rows outside it."""
        output_count = self.targets.shape[1]
        folds_per_solve = max(_MAX_RIGHT_HAND_SIDES // output_count, 1)
        for start in range(0, len(fold_masks), folds_per_solve):
            masks = np.stack(fold_masks[start : start + folds_per_solve], axis=1)
            targets = np.tile(self.targets, masks.shape[1])
            sample_weight = np.repeat(self.sample_weight * ~masks, output_count, 1)
            solution = self._solve(targets, sample_weight, penalties, _MAX_ITERATIONS, deadline)
            yield from np.split(solution, masks.shape[1], axis=1)

    def _sum_by_group(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.group_ids, values.mean(1), self.group_count)

    def _matmul(self, coefficients: np.ndarray) -> np.ndarray:
        pairs = split_coefficients(self.blocks, coefficients)
        return reduce(iadd, (block.matmul(block_coefficients) for block, block_coefficients in pairs))

    def _transposed_matmul(self, values: np.ndarray) -> np.ndarray:
        return np.concatenate([block.transposed_matmul(values) for block in self.blocks])

    def _solve(
        self,
        targets: np.ndarray,
        sample_weight: np.ndarray,
        penalties: np.ndarray,
        max_iterations: int,
        deadline: Deadline,
        initial_solution: np.ndarray | None = None,
    ) -> np.ndarray:
        """Solve the normal equations of each target column by conjugate gradients with a Jacobi preconditioner.

        Every iteration lowers the loss, so the solution is usable when the deadline ends the loop early.
        """
        penalty = penalties.astype(np.float32)[self.group_ids, None]
        preconditioner = 1 / (self.gram_diagonal + penalty)

        def apply_hessian(vectors: np.ndarray) -> np.ndarray:
            return self._transposed_matmul(sample_weight * self._matmul(vectors)) + penalty * vectors

        residual = self._transposed_matmul(sample_weight * targets)
        converged_norm = _TOLERANCE**2 * _dot_columns(residual, residual * preconditioner)
        solution = np.zeros_like(residual) if initial_solution is None else initial_solution
        if initial_solution is not None:
            residual -= apply_hessian(initial_solution)
        direction = residual * preconditioner
        residual_norm = _dot_columns(residual, direction)
        for _ in range(max_iterations):
            hessian_direction = apply_hessian(direction)
            step_size = residual_norm / (_dot_columns(direction, hessian_direction) + _EPSILON)
            solution += step_size * direction
            residual -= step_size * hessian_direction
            preconditioned_residual = residual * preconditioner
            previous_norm = residual_norm
            residual_norm = _dot_columns(residual, preconditioned_residual)
            if (residual_norm <= converged_norm).all() or deadline.is_expired():
                break
            direction = preconditioned_residual + residual_norm / (previous_norm + _EPSILON) * direction
        return solution


def _dot_columns(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", left, right)
