"""The network's forward pass on rows of many tasks at once, for pretraining.

Tasks differ in their numbers of classes and features, so the rows are packed like strings. For each row, the result
equals that of `Network.forward` on the row's own task.
"""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from tabnova.network.layers import NO_DROPOUT, Dropout
from tabnova.network.model import Network
from tabnova.network.packing import SequencePacking
from tabnova.network.quantile_head import compute_quantile_offsets


@dataclass(frozen=True)
class MultitaskBatch:
    """The inputs, as arrays that a worker process can send.

    The cells are every task's target tokens, padded to `max_targets`, followed by the features of every row.
    """

    tokens: np.ndarray  # the token ids of all strings, concatenated
    string_packing: SequencePacking
    cell_string_indices: np.ndarray  # [cells]: string indices
    cell_numbers: np.ndarray  # [cells, numbers]
    target_mask: np.ndarray  # [tasks, max_targets]: False for padding
    feature_row_indices: np.ndarray  # [feature cells]: row indices
    feature_mask: np.ndarray  # [feature cells]: False for a feature that is dropped out
    row_task_indices: np.ndarray  # [rows]: task indices
    row_packing: SequencePacking  # a row is the sequence of its target tokens and its features
    slot_cell_indices: np.ndarray  # [slots of row_packing]: cell indices

    @property
    def row_target_counts(self) -> np.ndarray:
        """The number of classes of each row's task, or 1 in regression."""
        return self.target_mask.sum(1)[self.row_task_indices]


def encode_strings(network: Network, batch: MultitaskBatch, dropout: Dropout = NO_DROPOUT) -> Tensor:
    """Return the [CLS] embedding of each string, [strings and padding, hidden_size]."""
    packing = batch.string_packing
    return network.encoder.forward_trainable(network.encoder.forward_frozen(batch.tokens, packing), packing, dropout)


def forward_multitask(
    network: Network, text_embeddings: Tensor, batch: MultitaskBatch, dropout: Dropout = NO_DROPOUT
) -> tuple[Tensor, Tensor]:
    """Return the outputs of both heads for every row.

    The logits are [rows, max_targets], with -inf for padding. The regression outputs are the values, followed by the
    quantile offsets if the network has a quantile head.
    """
    packing = batch.row_packing
    to_device = packing.to_tensor
    task_count, max_targets = batch.target_mask.shape
    target_mask = to_device(batch.target_mask)
    row_task_indices = to_device(batch.row_task_indices)

    cell_text_embeddings = text_embeddings.index_select(0, to_device(batch.cell_string_indices))
    cells, _ = network.embed_cells(cell_text_embeddings, to_device(batch.cell_numbers), dropout)
    targets, features = cells.split([task_count * max_targets, len(batch.feature_row_indices)])
    targets = targets.unflatten(0, (task_count, max_targets))
    features = features * to_device(batch.feature_mask)[:, None]
    if network.config.contrast_classes:  # adds 0 to the single target token of a regression
        targets = targets + F.layer_norm(_center_targets(targets, target_mask), targets.shape[2:]).to(targets.dtype)

    x = torch.cat([targets.flatten(0, 1), features]).index_select(0, to_device(batch.slot_cell_indices))
    for layer in network.interaction:
        x = layer(x, packing.all_tokens_layout, dropout)
    # [rows, max_targets]: padding reads the row's first target token
    target_slots = packing.start_slots[:, None] + np.arange(max_targets) * batch.target_mask[batch.row_task_indices]
    target_states = network.final_norm(x.index_select(0, to_device(target_slots.ravel())))

    logits = network.apply_head(target_states, False, dropout)[0].view(target_slots.shape)
    if network.config.use_similarity_head:
        feature_sums = logits.new_zeros(len(logits), x.shape[1])
        feature_sums = feature_sums.index_add(0, to_device(batch.feature_row_indices), features.float())
        row_vectors = network.project_rows(feature_sums, to_device(np.bincount(batch.feature_row_indices))[:, None])
        class_vectors = _center_targets(targets, target_mask).index_select(0, row_task_indices)
        logits = logits + (class_vectors * row_vectors[:, None]).sum(2)

    values, head_activations = network.apply_head(target_states[::max_targets].contiguous(), True, dropout)
    if network.config.use_quantile_head:
        values = torch.cat([values, compute_quantile_offsets(network.quantile_head(head_activations), 0.0)], dim=1)
    return logits.masked_fill(~target_mask[row_task_indices], -torch.inf), values


def _center_targets(targets: Tensor, mask: Tensor) -> Tensor:
    """Subtract from [tasks, max_targets, hidden_size] the mean of each task's target tokens, in fp32."""
    weights = (mask / mask.sum(1, keepdim=True))[:, :, None]
    return targets.float() - (targets.float() * weights).sum(1, keepdim=True)
