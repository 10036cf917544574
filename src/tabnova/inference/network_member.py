"""The network as a member of the ensemble."""

from dataclasses import dataclass
from typing import Self, override

import numpy as np

from tabnova.core.members.base import Arrays, EncodedBatch, Member
from tabnova.inference.runner import NetworkRunner, TextEmbeddings


@dataclass(frozen=True)
class TorchBatch(EncodedBatch):
    """An encoded batch that also holds the network's inputs on the device."""

    runner: NetworkRunner
    text_embeddings: TextEmbeddings

    @classmethod
    def from_embeddings(cls, runner: NetworkRunner, embeddings: TextEmbeddings) -> Self:
        """Return the batch of all the rows of the runner's table."""
        return cls(
            verbalized_table=runner.verbalized_table,
            row_indices=np.arange(len(runner.verbalized_table.string_ids)),
            string_ids=embeddings.string_ids,
            frozen_embeddings=embeddings.frozen_embeddings,
            runner=runner,
            text_embeddings=embeddings,
        )


class NetworkMember(Member, type_name="network"):
    """The outputs of the model's network.

    The member has no arrays: the network belongs to the model, because all members use its text encoder.
    """

    @override
    def predict(self, batch: EncodedBatch) -> np.ndarray:
        assert isinstance(batch, TorchBatch)
        return batch.runner.predict(batch.row_indices, batch.text_embeddings)

    @override
    def to_arrays(self) -> Arrays:
        return {}

    @override
    @classmethod
    def from_arrays(cls, arrays: Arrays, feature_count: int) -> Self:
        return cls()
