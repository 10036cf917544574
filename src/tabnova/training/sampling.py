"""Frozen embeddings for a random sample of the rows, as large as the time and memory limits allow."""

import math
from dataclasses import dataclass, field

import numpy as np

from tabnova.core.members.base import EncodedBatch, Member
from tabnova.core.utils.deadline import Deadline
from tabnova.inference.runner import NetworkRunner
from tabnova.training.budget import (
    MAX_MANDATORY_TOKENS,
    MIN_TRAIN_ROWS,
    MIN_VALIDATION_ROWS,
    estimate_row_count_before_deadline,
)
from tabnova.training.inputs import normalize_weights
from tabnova.training.member_trainer import TrainingContext
from tabnova.training.preprocessing import DataSubset

# Limits on the size of the sample, which bound the memory of the members that are trained on it.
_MAX_CELLS = 4_000_000
_MAX_CELL_OUTPUTS = 50_000_000  # cells times outputs
_MAX_STRINGS = 200_000
_MAX_TOKENS = 8_000_000
_INITIAL_ROW_COUNT = 16
# Validation rows are sampled at this multiple of the training rows' rate, so that a short fit has enough to calibrate.
_VALIDATION_OVERSAMPLING = 3


@dataclass(frozen=True)
class LabeledBatch:
    """An encoded batch with one target, weight and fold for each of its rows."""

    batch: EncodedBatch
    y: np.ndarray  # class indices, or standardized values
    sample_weight: np.ndarray
    fold_ids: np.ndarray
    distinct_row_ids: np.ndarray


@dataclass
class EncodedSample:
    """A growing prefix of `candidate_indices`, whose strings have been through the encoder's frozen layers."""

    runner: NetworkRunner
    subset: DataSubset
    candidate_indices: np.ndarray
    embeddings: dict[int, np.ndarray]  # by string id
    row_indices: np.ndarray = field(default_factory=lambda: np.arange(0))

    def extend(self, row_count: int) -> int:
        """Grow the sample to `row_count` rows, and return the number of tokens that were encoded."""
        new_rows = self.candidate_indices[len(self.row_indices) : row_count]
        self.row_indices = self.candidate_indices[:row_count]
        string_ids = self.runner.get_string_ids(new_rows).tolist()
        new_ids = np.array([string_id for string_id in string_ids if string_id not in self.embeddings], np.int64)
        if len(new_ids):
            embeddings = self.runner.encode_strings(new_ids, run_trainable_layers=False).frozen_embeddings
            self.embeddings.update(zip(new_ids.tolist(), embeddings, strict=True))
        return int(self.runner.text_cache.get_token_counts(new_ids).sum())

    def build_batch(self, row_indices: np.ndarray | None = None) -> LabeledBatch:
        """Return the batch of the sample's rows, or of other `row_indices` whose strings have been encoded."""
        rows = self.row_indices if row_indices is None else row_indices
        string_ids = self.runner.get_string_ids(rows)
        embeddings = np.array([self.embeddings[string_id] for string_id in string_ids.tolist()])
        batch = EncodedBatch(self.subset.verbalized_table, rows, string_ids, embeddings)
        sample_weight = normalize_weights(self.subset.sample_weight[rows])
        return LabeledBatch(
            batch, self.subset.y[rows], sample_weight, self.subset.fold_ids[rows], self.subset.distinct_row_ids[rows]
        )

    def predict(self, member: Member) -> np.ndarray:
        """Return the member's outputs on the sample, which may be empty."""
        if not len(self.row_indices):
            return np.empty((0, self.subset.output_count))
        return member.predict(self.build_batch().batch)


def encode_samples(context: TrainingContext, deadline: Deadline) -> tuple[EncodedSample, EncodedSample]:
    """Return samples of the training and validation rows, doubling their size until a limit is reached."""
    train_indices = context.rng.permutation(context.train.row_indices)
    validation_indices = context.validation.row_indices
    train = EncodedSample(context.train_runner, context.train, train_indices, embeddings={})
    embeddings = {} if context.has_user_validation else train.embeddings
    validation = EncodedSample(context.validation_runner, context.validation, validation_indices, embeddings)

    max_cells = min(_MAX_CELLS, _MAX_CELL_OUTPUTS / context.train.output_count)
    max_rows = min(int(max_cells / context.train.feature_count), len(train_indices))
    row_count = 0
    token_count = 0
    increment = min(_INITIAL_ROW_COUNT, max_rows)
    while increment > 0:
        start_time = deadline.clock()
        row_count += increment
        validation_count = max(
            _VALIDATION_OVERSAMPLING * row_count / len(train_indices) * len(validation_indices),
            MIN_VALIDATION_ROWS * min(row_count / MIN_TRAIN_ROWS, 1),
        )
        token_count += train.extend(row_count)
        token_count += validation.extend(math.ceil(validation_count))
        # The speed is that of the latest increment, because the first rows also pay for the strings that all share.
        rows_within_time = estimate_row_count_before_deadline(increment, deadline.clock() - start_time, deadline)
        mandatory_rows = min(MIN_TRAIN_ROWS, row_count * MAX_MANDATORY_TOKENS / token_count) - row_count
        rows_within_memory = row_count * (min(_MAX_TOKENS / token_count, _MAX_STRINGS / len(train.embeddings)) - 1)
        increment = int(min(row_count, max_rows - row_count, max(rows_within_time, mandatory_rows), rows_within_memory))
    return train, validation
