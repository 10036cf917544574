"""The outputs and the loss of a microbatch."""

import torch
from torch import Tensor

from tabnova.network.layers import NO_DROPOUT, Dropout
from tabnova.network.model import Network
from tabnova.network.multitask import encode_strings, forward_multitask
from tabnova.pretraining.collation import Microbatch
from tabnova.training.network.optimization import compute_row_losses


def compute_outputs(network: Network, microbatch: Microbatch, dropout: Dropout = NO_DROPOUT) -> tuple[Tensor, Tensor]:
    """Return every row's logits, with the class prior added, and its regression outputs."""
    inputs = microbatch.inputs
    with torch.set_grad_enabled(torch.is_grad_enabled() and microbatch.tunes_encoder):
        text = encode_strings(network, inputs, dropout)
    logits, values = forward_multitask(network, text, inputs, dropout)
    return logits + inputs.row_packing.to_tensor(microbatch.logit_offsets), values


def compute_loss(network: Network, microbatch: Microbatch, dropout: Dropout) -> Tensor:
    """Return the weighted sum of the rows' losses, each from the head of its own task type."""
    to_device = microbatch.inputs.row_packing.to_tensor
    logits, values = compute_outputs(network, microbatch, dropout)
    is_classification = to_device(microbatch.inputs.row_target_counts > 1)
    y = to_device(microbatch.y)
    class_losses = compute_row_losses(logits, (y * is_classification).long())
    losses = torch.where(is_classification, class_losses, compute_row_losses(values, y))
    return (losses * to_device(microbatch.row_weights)).sum()
