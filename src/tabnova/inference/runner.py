"""Execution of the network on the rows of one verbalized table, in microbatches that fit in memory."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tabnova.core.table.verbalize import VerbalizedTable
from tabnova.inference.fork import register_fork_handlers
from tabnova.inference.hardware import Hardware, is_out_of_memory
from tabnova.inference.text_cache import FrozenStateCache
from tabnova.network.layers import Dropout
from tabnova.network.model import Batch, Network
from tabnova.network.packing import TOKEN_BUDGETS, pad_rows, split_by_token_budget, to_device
from tabnova.network.tokenizer import Tokenizer

# A training microbatch gets a multiple of the token budget, because each one has the fixed cost of accumulating the
# gradients of all parameters.
TRAINING_BUDGET_FACTOR = 3
_SHARED_STRINGS_BUDGET_FACTOR = 2  # the budget of the strings that microbatches share, in microbatches

# Called with the target tokens, the fused features of some rows, and the indices of those rows.
type BatchFunction = Callable[[Tensor, Tensor, np.ndarray], Tensor]

register_fork_handlers()  # every fit, load and prediction imports this module


@dataclass(frozen=True)
class TextEmbeddings:
    """The encoder's two embeddings of each of a set of strings."""

    string_ids: np.ndarray  # sorted
    cls_embeddings: Tensor  # [strings, hidden_size]: the [CLS] token after all layers, for the network
    frozen_embeddings: np.ndarray  # [strings, hidden_size]: the mean token after the frozen layers, for other members

    def merge(self, other: TextEmbeddings) -> TextEmbeddings:
        """Return the union with the embeddings of a disjoint set of strings."""
        string_ids = np.concatenate([self.string_ids, other.string_ids])
        order = np.argsort(string_ids)
        cls_embeddings = torch.cat([self.cls_embeddings, other.cls_embeddings])
        return TextEmbeddings(
            string_ids=string_ids[order],
            cls_embeddings=cls_embeddings[to_device(order, cls_embeddings.device)],
            frozen_embeddings=np.concatenate([self.frozen_embeddings, other.frozen_embeddings])[order],
        )


class NetworkRunner:
    """Binds a network to a verbalized table and a device. Up to `cache_bytes` of frozen hidden states are cached."""

    def __init__(
        self,
        network: Network,
        tokenizer: Tokenizer,
        verbalized_table: VerbalizedTable,
        hardware: Hardware,
        cache_bytes: int = 0,
    ) -> None:
        self.network = network
        self.verbalized_table = verbalized_table
        self.device = hardware.device
        self.text_cache = FrozenStateCache(verbalized_table.strings, tokenizer, network.encoder, hardware, cache_bytes)
        self.token_budget = TOKEN_BUDGETS[self.device.type]
        self.sequence_length = verbalized_table.string_ids.shape[1] + len(verbalized_table.target_string_ids)

    def get_string_ids(self, row_indices: np.ndarray) -> np.ndarray:
        """Return the sorted ids of the rows' strings and of the target strings."""
        return np.union1d(self.verbalized_table.string_ids[row_indices], self.verbalized_table.target_string_ids)

    def count_tokens(self, row_indices: np.ndarray) -> int:
        """Return the number of tokens that the encoder and the interaction layers process for these rows."""
        text_token_count = int(self.text_cache.get_token_counts(self.get_string_ids(row_indices)).sum())
        return text_token_count + len(row_indices) * self.sequence_length

    def split_microbatches(self, row_indices: np.ndarray, token_budget: int) -> tuple[list[np.ndarray], np.ndarray]:
        """Split a training batch so that each microbatch's activations fit in memory.

        Returns the microbatches, and the ids of the most frequent strings, which are to be encoded once for all.
        """
        max_tokens = token_budget * TRAINING_BUDGET_FACTOR
        token_count = self.count_tokens(row_indices)
        if token_count <= max_tokens:
            return [row_indices], np.arange(0)
        table = self.verbalized_table
        occurrences = [np.repeat(table.target_string_ids, len(row_indices)), table.string_ids[row_indices].ravel()]
        string_ids, counts = np.unique(np.concatenate(occurrences), return_counts=True)
        repeated_ids = string_ids[np.argsort(-counts, kind="stable")[: np.sum(counts > 1)]]
        cumulative_tokens = np.cumsum(self.text_cache.get_token_counts(repeated_ids))
        shared_ids = np.sort(repeated_ids[cumulative_tokens <= max_tokens * _SHARED_STRINGS_BUDGET_FACTOR])
        shared_token_count = int(self.text_cache.get_token_counts(shared_ids).sum())
        microbatch_count = math.ceil((token_count - shared_token_count) / max_tokens)
        return np.array_split(row_indices, min(microbatch_count, len(row_indices))), shared_ids

    def encode_for_training(self, string_ids: np.ndarray, dropout: Dropout) -> Tensor:
        """Return [CLS] embeddings, [strings, hidden_size], with gradients."""
        return self.text_cache.encode(string_ids, dropout)[: len(string_ids)]

    def forward(
        self,
        row_indices: np.ndarray,
        string_ids: np.ndarray,
        cls_embeddings: Tensor,
        dropout: Dropout,
        feature_mask: np.ndarray | None,
    ) -> Tensor:
        """Return the network's outputs for training. `cls_embeddings` has one row for each of `string_ids`."""
        return self.network(cls_embeddings, self.build_batch(row_indices, string_ids, feature_mask), dropout)

    @torch.no_grad()
    def encode_strings(self, string_ids: np.ndarray, run_trainable_layers: bool = True) -> TextEmbeddings:
        """Embed strings, given by sorted ids. Without `run_trainable_layers`, `cls_embeddings` is empty."""

        def compute_embeddings() -> TextEmbeddings:
            microbatches = split_by_token_budget(self.text_cache.get_token_counts(string_ids), self.token_budget)
            cls_embeddings = []
            frozen_embeddings = []
            for indices in microbatches:
                states, packing = self.text_cache.get_frozen_states(string_ids[indices])
                frozen_embeddings.append(packing.mean_pool(states))
                if run_trainable_layers:
                    cls_embeddings.append(self.network.encoder.forward_trainable(states, packing)[: len(indices)])
            order = self.to_tensor(np.argsort(np.concatenate(microbatches)))
            return TextEmbeddings(
                string_ids=string_ids,
                cls_embeddings=torch.cat(cls_embeddings)[order] if run_trainable_layers else torch.empty(0),
                frozen_embeddings=torch.cat(frozen_embeddings)[order].cpu().numpy(),
            )

        return self.retry_on_oom(compute_embeddings)

    @torch.no_grad()
    def map_row_batches(
        self, row_indices: np.ndarray, embeddings: TextEmbeddings, function: BatchFunction, relative_cost: int = 1
    ) -> np.ndarray:
        """Apply `function` to the fused features of each microbatch of rows, and concatenate the results.

        `relative_cost` is the memory that `function` needs, in forward passes.
        """

        def compute_results() -> np.ndarray:
            batch_size = max(self.token_budget // (self.sequence_length * relative_cost), 1)
            results = []
            for microbatch in np.split(row_indices, range(batch_size, len(row_indices), batch_size)):
                batch = self.build_batch(microbatch, embeddings.string_ids)
                targets, features = self.network.fuse_cells(embeddings.cls_embeddings, batch)
                results.append(function(targets, features, microbatch).float())
            return torch.cat(results).cpu().numpy()

        return self.retry_on_oom(compute_results)

    def predict(self, row_indices: np.ndarray, embeddings: TextEmbeddings | None = None) -> np.ndarray:
        """Return the network's outputs, [rows, outputs]. Without `embeddings`, the rows' strings are encoded first."""
        embeddings = embeddings or self.encode_strings(self.get_string_ids(row_indices))
        return self.map_row_batches(
            row_indices, embeddings, lambda targets, features, _: self.network.compute_outputs(targets, features)
        )

    def compute_baseline_features(self, row_indices: np.ndarray, is_included: np.ndarray) -> np.ndarray:
        """Return the mean fused features, [features, hidden_size], of the cells in the mask `is_included`."""
        embeddings = self.encode_strings(self.get_string_ids(row_indices))
        features = self.map_row_batches(row_indices, embeddings, lambda _targets, features, _rows: features)
        mask = is_included[..., None]
        return features.sum(0, where=mask) / mask.sum(0, np.float32).clip(1)

    def retry_on_oom[T](self, function: Callable[[], T]) -> T:
        """Call `function`, and repeat it with half the token budget each time that the GPU runs out of memory."""
        while True:
            try:
                with torch.autocast(self.device.type, enabled=False):  # the caller's autocast would mix dtypes
                    return function()
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                if self.token_budget <= 1:
                    raise MemoryError(
                        "One row does not fit in GPU memory. Lower max_tokens, or use device='cpu'."
                    ) from error
            self.token_budget //= 2
            self.text_cache.shrink()

    def to_tensor(self, values: np.ndarray) -> Tensor:
        """Copy an array to the runner's device."""
        return to_device(values, self.device)

    def build_batch(
        self, row_indices: np.ndarray, string_ids: np.ndarray, feature_mask: np.ndarray | None = None
    ) -> Batch:
        """Return the network's input for some rows. `string_ids` gives the order of the text embeddings."""
        table = self.verbalized_table
        target_count = len(table.target_string_ids)
        feature_string_ids = table.string_ids[row_indices]

        order = np.argsort(string_ids, kind="stable")
        cell_string_ids = np.concatenate([table.target_string_ids, feature_string_ids.ravel()])
        text_indices = order[np.searchsorted(string_ids, cell_string_ids, sorter=order)]

        target_values = build_target_numeric_values(target_count, table.numeric_values.shape[2])
        feature_values = table.numeric_values[row_indices].reshape(feature_string_ids.size, -1)
        numeric_values = np.concatenate([target_values, feature_values])

        # Deduplicate the cells by string, z-score and rank. The two floats are compared as one int64, since NaN != NaN.
        numeric_ids = np.unique(numeric_values.view(np.int64)[:, 0], return_inverse=True)[1]
        _, unique_indices, cell_indices = np.unique(
            text_indices << 32 | numeric_ids, return_index=True, return_inverse=True
        )
        unique_indices = pad_rows(unique_indices)
        return Batch(
            text_indices=self.to_tensor(text_indices[unique_indices]),
            numeric_values=self.to_tensor(numeric_values[unique_indices]),
            feature_cell_indices=self.to_tensor(cell_indices[target_count:].reshape(feature_string_ids.shape)),
            target_cell_indices=self.to_tensor(cell_indices[:target_count]),
            feature_mask=None if feature_mask is None else self.to_tensor(feature_mask),
        )


def build_target_numeric_values(token_count: int, value_count: int) -> np.ndarray:
    """Return [token_count, value_count]. Like a text cell, a target token has a z-score of 0, and NaN for the rest."""
    values = np.full((token_count, value_count), np.nan, np.float32)
    values[:, 0] = 0
    return values
