"""A cache of each string's token ids, and of its hidden states after the encoder's frozen layers."""

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from tabnova.inference.hardware import Hardware
from tabnova.network.encoder import TextEncoder
from tabnova.network.layers import NO_DROPOUT, Dropout
from tabnova.network.packing import SequencePacking
from tabnova.network.tokenizer import Tokenizer

_NOT_CACHED = -1
_SCRATCH_TOKENS = 1 << 14  # allocated beyond the capacity, for a batch whose states are not kept
_MIN_UTILIZATION_TO_SHRINK = 1 / 16


class FrozenStateCache:
    """Encodes the strings of one table, which are identified by their indices in `strings`.

    A string is processed when it is first requested, so a fit with a time limit spends no time on rows that it does
    not reach. Hidden states are kept until `cache_bytes` are used; those of later strings are recomputed every time.
    """

    def __init__(
        self, strings: pa.Array, tokenizer: Tokenizer, encoder: TextEncoder, hardware: Hardware, cache_bytes: int
    ) -> None:
        self.strings = strings
        self.tokenizer = tokenizer
        self.encoder = encoder
        self.hardware = hardware
        hidden_size = encoder.word_embeddings.shape[1]
        self.token_capacity = cache_bytes // (hidden_size * hardware.dtype.itemsize)
        self._token_ids = np.empty(len(strings), object)
        self._token_counts = np.zeros(len(strings), np.int64)
        self._states = torch.empty(0, hidden_size, dtype=hardware.dtype, device=hardware.device)
        self._offsets = np.full(len(strings), _NOT_CACHED)  # of each string's first token in _states
        self._cached_token_count = 0

    def get_token_counts(self, string_ids: np.ndarray) -> np.ndarray:
        """Return the length of each string in tokens, tokenizing those that are new."""
        new_ids = string_ids[self._token_counts[string_ids] == 0]
        if len(new_ids):
            tokenized = self.tokenizer(self.strings.take(new_ids).to_pylist())
            for string_id, token_ids in zip(new_ids, tokenized, strict=True):
                self._token_ids[string_id] = token_ids
                self._token_counts[string_id] = len(token_ids)
        return self._token_counts[string_ids]

    def encode(self, string_ids: np.ndarray, dropout: Dropout = NO_DROPOUT) -> Tensor:
        """Return the [CLS] embeddings of unique strings, [strings and padding, hidden_size]."""
        return self.encoder.forward_trainable(*self.get_frozen_states(string_ids), dropout)

    def get_frozen_states(self, string_ids: np.ndarray) -> tuple[Tensor, SequencePacking]:
        """Return the states of unique strings after the frozen layers, [slots, hidden_size], and their packing."""
        packing = self._pack_strings(string_ids)
        if not self.token_capacity and not self._cached_token_count:
            return self._run_frozen_layers(string_ids, packing), packing
        offsets = self._cache_states(string_ids)
        token_indices = np.repeat(offsets, packing.lengths) + packing.positions
        return self._states.index_select(0, packing.to_tensor(packing.scatter_to_slots(token_indices))), packing

    def shrink(self) -> None:
        """Free the cached states and set the capacity to half their number, unless they take little memory."""
        if self._cached_token_count > self.token_capacity * _MIN_UTILIZATION_TO_SHRINK:
            self.token_capacity = self._cached_token_count // 2
            self._cached_token_count = 0
            self._states = self._states.new_empty(0, self._states.shape[1])
            self._offsets.fill(_NOT_CACHED)

    def _pack_strings(self, string_ids: np.ndarray) -> SequencePacking:
        return SequencePacking(self.get_token_counts(string_ids), self.hardware.device, self.hardware.dtype)

    def _run_frozen_layers(self, string_ids: np.ndarray, packing: SequencePacking) -> Tensor:
        return self.encoder.forward_frozen(np.concatenate(self._token_ids[string_ids]), packing)

    def _cache_states(self, string_ids: np.ndarray) -> np.ndarray:
        """Compute the states that are not cached, and return each string's offset in the buffer."""
        offsets = self._offsets[string_ids]
        is_new = offsets == _NOT_CACHED
        if is_new.any():
            new_ids = string_ids[is_new]
            packing = self._pack_strings(new_ids)
            start = self._cached_token_count
            stop = start + len(packing.slots)
            self._grow_buffer(stop)
            new_states = self._run_frozen_layers(new_ids, packing)
            torch.index_select(new_states, 0, packing.to_tensor(packing.slots), out=self._states[start:stop])
            offsets[is_new] = start + np.cumsum(packing.lengths) - packing.lengths
            if stop <= self.token_capacity:  # otherwise the next batch overwrites them
                self._offsets[string_ids] = offsets
                self._cached_token_count = stop
        return offsets

    def _grow_buffer(self, token_count: int) -> None:
        if token_count > len(self._states):
            # The operating system maps CPU memory on first write, so there the whole capacity is allocated at once.
            size = self.token_capacity if self._states.is_cpu else min(2 * token_count, self.token_capacity)
            states = self._states.new_empty(max(size, token_count) + _SCRATCH_TOKENS, self._states.shape[1])
            states[: self._cached_token_count] = self._states[: self._cached_token_count]
            self._states = states
