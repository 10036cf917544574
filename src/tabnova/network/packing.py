"""Sequence packing: sequences of different lengths in one matrix of tokens, with almost no padding.

Each row of the [slots, hidden_size] matrix is a slot, which holds a token or padding. Linear layers process the whole
matrix. Attention views the same memory as a few groups of equal-sized blocks. A block holds one or more whole
sequences, and a mask prevents attention between them.
"""

import math
from bisect import bisect_left, insort
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

# Tokens per forward pass: enough for matrix multiplications to run at full speed, and few enough for a CPU's cache.
TOKEN_BUDGETS = {"cpu": 2048, "cuda": 65536, "mps": 16384}
# Smaller blocks need more and smaller matrix multiplications; larger ones compute more scores that are then masked.
_MIN_BLOCK_SIZE = 64
_BLOCK_ALIGNMENT = 16
_MIN_SHAPE_ALIGNMENT = 8
_SIGNIFICANT_SIZE_BITS = 5


@dataclass(frozen=True)
class AttentionGroup:
    """Consecutive blocks of the same size, which are processed as one batch."""

    block_count: int
    query_count: int  # per block
    key_count: int  # per block
    mask: Tensor | None = None  # [blocks, 1, queries, keys], added to the attention scores


@dataclass(frozen=True)
class AttentionLayout:
    """The blocks within which tokens attend to each other. A final layer may compute only some tokens' outputs."""

    groups: list[AttentionGroup]
    query_indices: Tensor | None = None  # the tokens that are queries, padded to fill the groups; None for all
    output_indices: Tensor | None = None  # the queries whose outputs are returned, in order; None for all


def to_device(values: np.ndarray, device: torch.device) -> Tensor:
    """Return an array as a tensor on `device`."""
    # CUDA stages the source before the call returns. MPS would read it later, when it may have been freed.
    return torch.from_numpy(values).to(device, non_blocking=device.type == "cuda")


def pad_rows(values: np.ndarray) -> np.ndarray:
    """Pad to a rounded-up row count by repeating the last row."""
    return values[np.minimum(np.arange(_round_up_size(len(values))), len(values) - 1)]


def split_by_token_budget(lengths: np.ndarray, token_budget: int) -> list[np.ndarray]:
    """Split the indices of sequences into batches of about `token_budget` tokens.

    The sequences are shuffled, so that each batch has short ones to fill the gaps that long ones leave in their blocks.
    """
    order = np.random.default_rng(0).permutation(len(lengths))
    batch_indices = np.cumsum(lengths[order]) // token_budget
    return np.split(order, np.flatnonzero(np.diff(batch_indices)) + 1)


class SequencePacking:
    """The assignment to slots of the tokens of sequences with the given lengths."""

    def __init__(self, lengths: np.ndarray, device: torch.device, dtype: torch.dtype) -> None:
        self.device = device
        self.dtype = dtype
        self.lengths = lengths
        block_sizes, self.start_slots = _pack_into_blocks(lengths)
        self.block_shapes = [(len(list(blocks)), size) for size, blocks in groupby(block_sizes)]  # (count, size)
        self.slot_count = _round_up_size(sum(block_sizes))
        if padding_size := self.slot_count - sum(block_sizes):
            self.block_shapes.append((1, padding_size))
        # For each token of the concatenated sequences: its position in its sequence, and its slot.
        self.positions = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        self.slots = np.repeat(self.start_slots, lengths) + self.positions
        self.sequence_ids = self.scatter_to_slots(np.repeat(np.arange(len(lengths)), lengths), padding=-1)

    def scatter_to_slots(self, values: np.ndarray, padding: int = 0) -> np.ndarray:
        """Map one integer per token of the concatenated sequences to one per slot."""
        slot_values = np.full(self.slot_count, padding, np.int64)
        slot_values[self.slots] = values
        return slot_values

    def to_tensor(self, values: np.ndarray) -> Tensor:
        """Return an array as a tensor on the packing's device."""
        return to_device(values, self.device)

    def mean_pool(self, states: Tensor) -> Tensor:
        """Map [slots, hidden_size] to each sequence's mean in fp32, [sequences, hidden_size]."""
        sums = states.new_zeros(len(self.lengths) + 1, states.shape[1], dtype=torch.float32)
        sums.index_add_(0, self.to_tensor(self.sequence_ids + 1), states.float())  # row 0 collects the padding
        return sums[1:] / self.to_tensor(self.lengths)[:, None]

    @cached_property
    def all_tokens_layout(self) -> AttentionLayout:
        """The layout in which every slot is a query."""
        return AttentionLayout([self._build_attention_group(slots, slots) for slots in self._get_group_slots()])

    def build_first_token_layout(self) -> AttentionLayout:
        """Return the layout that outputs each sequence's first token, in the order of `lengths`, and then padding."""
        is_start_slot = np.zeros(self.slot_count, bool)
        is_start_slot[self.start_slots] = True
        groups = []
        query_slots_by_group = []
        for slots in self._get_group_slots():
            is_start = is_start_slot[slots]
            # Every block of a group gets the same number of queries, a power of two. Other slots pad its start slots.
            max_sequence_count = int(max(is_start.sum(1).max(), 1))
            query_count = 1 << (max_sequence_count - 1).bit_length()
            start_slots_first = np.argsort(~is_start, axis=1, kind="stable")
            query_slots = np.take_along_axis(slots, start_slots_first[:, :query_count], axis=1)
            groups.append(self._build_attention_group(query_slots, slots))
            query_slots_by_group.append(query_slots.ravel())
        all_query_slots = np.concatenate(query_slots_by_group)
        query_index_by_slot = np.zeros(self.slot_count, np.int64)
        query_index_by_slot[all_query_slots] = np.arange(len(all_query_slots))
        return AttentionLayout(
            groups,
            query_indices=self.to_tensor(pad_rows(all_query_slots)),
            output_indices=self.to_tensor(pad_rows(query_index_by_slot[self.start_slots])),
        )

    def _get_group_slots(self) -> list[np.ndarray]:
        """Return the slots of each group, [blocks, block size]."""
        group_ends = np.cumsum([block_count * block_size for block_count, block_size in self.block_shapes])
        group_slots = np.split(np.arange(self.slot_count), group_ends[:-1])
        return [slots.reshape(shape) for slots, shape in zip(group_slots, self.block_shapes, strict=True)]

    def _build_attention_group(self, query_slots: np.ndarray, key_slots: np.ndarray) -> AttentionGroup:
        # Padding attends to padding, so no row of scores is fully masked, which would make its softmax NaN.
        query_sequence_ids = self.to_tensor(self.sequence_ids[query_slots])
        key_sequence_ids = self.to_tensor(self.sequence_ids[key_slots])
        is_masked = query_sequence_ids[:, None, :, None] != key_sequence_ids[:, None, None, :]
        mask = torch.zeros(is_masked.shape, dtype=self.dtype, device=self.device).masked_fill_(is_masked, -torch.inf)
        return AttentionGroup(len(key_slots), query_slots.shape[1], key_slots.shape[1], mask)


def _pack_into_blocks(lengths: np.ndarray) -> tuple[list[int], np.ndarray]:
    """Pack by best-fit decreasing. Return the block sizes, in descending order, and each sequence's first slot."""
    # Few tokens, as in a single row, get one block: padding and extra kernel calls would dominate their cost.
    if lengths.sum() <= 2 * _MIN_BLOCK_SIZE:
        return [_round_up_size(int(lengths.sum()))], np.cumsum(lengths) - lengths
    block_sizes: list[int] = []
    gaps: list[tuple[int, int]] = []  # (size, first slot) of each block's free space, sorted
    start_slots = np.empty(len(lengths), np.int64)
    slot_count = 0
    order = np.argsort(-lengths, kind="stable")
    for sequence_index, length in zip(order.tolist(), lengths[order].tolist(), strict=True):
        gap_index = bisect_left(gaps, (length, 0))
        if gap_index < len(gaps):
            gap_size, start_slot = gaps.pop(gap_index)
        else:  # open a new block
            gap_size = max(_MIN_BLOCK_SIZE, math.ceil(length / _BLOCK_ALIGNMENT) * _BLOCK_ALIGNMENT)
            start_slot = slot_count
            block_sizes.append(gap_size)
            slot_count += gap_size
        start_slots[sequence_index] = start_slot
        insort(gaps, (gap_size - length, start_slot + length))
    return block_sizes, start_slots


def _round_up_size(size: int) -> int:
    """Round up to a multiple of 8, or by at most 1/16: oneDNN compiles and caches a kernel for each distinct shape."""
    step = max(_MIN_SHAPE_ALIGNMENT, 1 << max(size.bit_length() - _SIGNIFICANT_SIZE_BITS, 0))
    return math.ceil(size / step) * step
