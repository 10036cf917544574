"""Tokenization of task batches, and their packing into microbatches that fit in memory."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from tabnova.inference.hardware import Hardware
from tabnova.inference.runner import TRAINING_BUDGET_FACTOR, build_target_numeric_values
from tabnova.network.checkpoint import Checkpoint
from tabnova.network.multitask import MultitaskBatch
from tabnova.network.packing import TOKEN_BUDGETS, SequencePacking
from tabnova.network.tokenizer import Tokenizer
from tabnova.pretraining.config import PretrainingConfig
from tabnova.pretraining.corpus import TaskBatch
from tabnova.pretraining.optimizers import count_trainable_layers

# A layer keeps about 20 vectors for each token until the backward pass. This leaves half of a GPU's memory free.
_VECTORS_PER_TOKEN_AND_LAYER = 40


@dataclass(frozen=True)
class Microbatch:
    inputs: MultitaskBatch
    y: np.ndarray  # [rows]: class indices or values, both in fp32
    logit_offsets: np.ndarray  # [rows, max_targets]
    row_weights: np.ndarray  # [rows]
    tunes_encoder: bool


@dataclass(frozen=True)
class _TokenizedBatch:
    batch: TaskBatch
    tokens: list[np.ndarray]  # of the target strings, then of the distinct cell strings
    cell_string_indices: np.ndarray  # [rows, features]: indices into tokens

    @property
    def token_count(self) -> int:
        """The length of the encoder's input, plus that of the interaction layers' input."""
        row_count, feature_count = self.cell_string_indices.shape
        return sum(map(len, self.tokens)) + row_count * (feature_count + len(self.batch.target_strings))


@dataclass(frozen=True)
class Collator:
    tokenizer: Tokenizer
    hardware: Hardware
    # Fine-tuning initializes such a network's output bias with the class prior, so the network must not learn it.
    adds_log_prior: bool
    max_tokens: int  # of a microbatch

    def collate(self, batches: Iterable[TaskBatch]) -> list[Microbatch]:
        """Pack the batches' rows, in order, into as few microbatches as `max_tokens` allows."""
        groups: list[list[_TokenizedBatch]] = []
        token_count = 0
        for tokenized in (part for batch in batches for part in self._tokenize(batch)):
            token_count += tokenized.token_count
            is_full = token_count > self.max_tokens
            if not groups or is_full or tokenized.batch.tunes_encoder != groups[-1][0].batch.tunes_encoder:
                groups.append([])
                token_count = tokenized.token_count
            groups[-1].append(tokenized)
        return [self._build_microbatch(group) for group in groups]

    def _tokenize(self, batch: TaskBatch) -> Iterator[_TokenizedBatch]:
        """Yield the batch, in halves if it is above `max_tokens`."""
        codes, strings = pd.factorize(batch.cells.ravel())
        tokens = self.tokenizer([*batch.target_strings, *strings])
        tokenized = _TokenizedBatch(batch, tokens, len(batch.target_strings) + codes.reshape(batch.cells.shape))
        if tokenized.token_count <= self.max_tokens or len(batch.y) == 1:
            yield tokenized
            return
        yield from self._tokenize(batch.select_rows(slice(len(batch.y) // 2)))
        yield from self._tokenize(batch.select_rows(slice(len(batch.y) // 2, None)))

    def _build_microbatch(self, group: list[_TokenizedBatch]) -> Microbatch:
        batches = [tokenized.batch for tokenized in group]
        inputs = self._build_inputs(group)
        log_priors = np.zeros(inputs.target_mask.shape, np.float32)
        if self.adds_log_prior:
            log_priors[inputs.target_mask] = np.concatenate([batch.log_prior for batch in batches])
        return Microbatch(
            inputs=inputs,
            y=np.concatenate([batch.y for batch in batches]).astype(np.float32),
            logit_offsets=log_priors[inputs.row_task_indices],
            row_weights=np.array([batch.row_weight for batch in batches], np.float32)[inputs.row_task_indices],
            tunes_encoder=batches[0].tunes_encoder,
        )

    def _build_inputs(self, group: list[_TokenizedBatch]) -> MultitaskBatch:
        batches = [tokenized.batch for tokenized in group]
        tokens = [string_tokens for tokenized in group for string_tokens in tokenized.tokens]
        string_starts = np.cumsum([0, *(len(tokenized.tokens) for tokenized in group[:-1])])
        target_counts = np.array([len(batch.target_strings) for batch in batches])
        target_indices = np.arange(target_counts.max())
        target_mask = target_indices < target_counts[:, None]
        target_numbers = build_target_numeric_values(target_mask.size, batches[0].numbers.shape[2])

        cell_string_indices = [(string_starts[:, None] + target_indices * target_mask).ravel()]
        row_cells = []  # for each task, [rows, targets and features]
        cell_count = target_mask.size
        for task_index, tokenized in enumerate(group):
            row_count, feature_count = tokenized.cell_string_indices.shape
            target_cells = task_index * len(target_indices) + np.arange(target_counts[task_index])
            feature_cells = cell_count + np.arange(row_count * feature_count).reshape(row_count, feature_count)
            row_cells.append(np.hstack([np.tile(target_cells, (row_count, 1)), feature_cells]))
            cell_string_indices.append(string_starts[task_index] + tokenized.cell_string_indices.ravel())
            cell_count += feature_cells.size

        row_task_indices = np.repeat(np.arange(len(batches)), [len(batch.y) for batch in batches])
        feature_counts = np.array([batch.cells.shape[1] for batch in batches])[row_task_indices]
        row_packing = self._pack(target_counts[row_task_indices] + feature_counts)
        return MultitaskBatch(
            tokens=np.concatenate(tokens),
            string_packing=self._pack(np.array([len(string_tokens) for string_tokens in tokens])),
            cell_string_indices=np.concatenate(cell_string_indices),
            cell_numbers=np.vstack([target_numbers, *(row for batch in batches for row in batch.numbers)]),
            target_mask=target_mask,
            feature_row_indices=np.repeat(np.arange(len(row_task_indices)), feature_counts),
            feature_mask=np.concatenate([batch.feature_mask.ravel() for batch in batches]),
            row_task_indices=row_task_indices,
            row_packing=row_packing,
            slot_cell_indices=row_packing.scatter_to_slots(np.concatenate([cells.ravel() for cells in row_cells])),
        )

    def _pack(self, lengths: np.ndarray) -> SequencePacking:
        return SequencePacking(lengths, self.hardware.device, self.hardware.dtype)


def build_collator(checkpoint: Checkpoint, config: PretrainingConfig, hardware: Hardware) -> Collator:
    network_config = checkpoint.network.config
    # The checkpoint keeps its own limit on tokens, for fine-tuning.
    tokenizer = Tokenizer(checkpoint.tokenizer.tokenizer_json, min(config.tokens, network_config.max_positions))
    max_tokens = TOKEN_BUDGETS[hardware.device.type] * TRAINING_BUDGET_FACTOR
    if hardware.device.type == "cuda":
        layer_count = max(count_trainable_layers(checkpoint.network, config), network_config.interaction_layers)
        token_bytes = layer_count * _VECTORS_PER_TOKEN_AND_LAYER * network_config.hidden_size * hardware.dtype.itemsize
        max_tokens = min(max_tokens, torch.cuda.get_device_properties(hardware.device).total_memory // token_bytes)
    return Collator(tokenizer, hardware, network_config.use_table_layers, max_tokens)
