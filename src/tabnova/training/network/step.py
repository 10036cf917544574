"""One fine-tuning step: the gradients of a batch, in microbatches, and the parameter update."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer

from tabnova.core.utils.deadline import NO_DEADLINE, Deadline
from tabnova.inference.runner import NetworkRunner
from tabnova.network.layers import Dropout, Linear
from tabnova.network.model import Network
from tabnova.training.network.config import TrainingConfig
from tabnova.training.network.optimization import apply_gradients, compute_row_losses


@dataclass(frozen=True)
class TrainingBatch:
    """The rows of one update."""

    runner: NetworkRunner
    row_indices: np.ndarray
    y: np.ndarray  # for all the rows of the runner's table, like sample_weight
    sample_weight: np.ndarray
    rng: np.random.Generator  # for dropout


class GradientUpdater:
    """Owns the optimizer of the network's trainable parameters, and performs updates."""

    def __init__(self, network: Network, config: TrainingConfig) -> None:
        self.config = config
        self.dropout = Dropout(config.dropout)
        self.parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        if not self.parameters:
            raise ValueError(
                "tuning freezes every component of the network. Set one to 'lora' or 'full', or set max_epochs=0."
            )
        self.optimizer = _create_optimizer(network, self.parameters, config)

    def step(self, batch: TrainingBatch, progress: float, deadline: Deadline = NO_DEADLINE) -> Tensor:
        """Perform one update, and return its loss as a tensor on the device.

        `progress` is the position in the learning rate schedule. Microbatches after the deadline are skipped.
        """
        loss = batch.runner.retry_on_oom(lambda: self._compute_gradients(batch, deadline))
        apply_gradients([self.optimizer], self.parameters, progress)
        return loss

    @torch.enable_grad()
    def _compute_gradients(self, batch: TrainingBatch, deadline: Deadline) -> Tensor:
        """Backpropagate each microbatch, and return the batch's loss.

        The strings that microbatches share are encoded once. Their gradients are summed and pass through the encoder
        at the end.
        """
        runner = batch.runner
        self.optimizer.zero_grad()
        self.dropout.rng = batch.rng
        microbatches, shared_ids = runner.split_microbatches(batch.row_indices, runner.token_budget)
        embeddings = runner.encode_for_training(shared_ids, self.dropout) if len(shared_ids) else torch.empty(0)
        detached = embeddings.detach().requires_grad_(embeddings.requires_grad)
        losses = []
        for microbatch in microbatches:
            loss = self._compute_loss(batch, microbatch, shared_ids, detached)
            loss.backward()
            losses.append(loss.detach())
            if deadline.is_expired():
                break
        if detached.grad is not None:
            embeddings.backward(detached.grad)
        # Scale the loss up to make up for skipped microbatches.
        return torch.stack(losses).sum() * len(microbatches) / len(losses)

    def _compute_loss(
        self, batch: TrainingBatch, row_indices: np.ndarray, shared_ids: np.ndarray, shared_embeddings: Tensor
    ) -> Tensor:
        runner = batch.runner
        feature_mask = None
        if self.config.feature_dropout:
            shape = (len(row_indices), runner.verbalized_table.string_ids.shape[1])
            feature_mask = batch.rng.random(shape) >= self.config.feature_dropout
        embeddings = [shared_embeddings] if len(shared_ids) else []
        other_ids = np.setdiff1d(runner.get_string_ids(row_indices), shared_ids, assume_unique=True)
        if len(other_ids):
            embeddings.append(runner.encode_for_training(other_ids, self.dropout))
        string_ids = np.concatenate([shared_ids, other_ids])
        outputs = runner.forward(row_indices, string_ids, torch.cat(embeddings), self.dropout, feature_mask)
        row_weights = (batch.sample_weight[row_indices] / len(batch.row_indices)).astype(np.float32)
        row_losses = compute_row_losses(outputs, runner.to_tensor(batch.y[row_indices]))
        return (row_losses * runner.to_tensor(row_weights)).sum()


def _create_optimizer(network: Network, parameters: list[nn.Parameter], config: TrainingConfig) -> Optimizer:
    peak_rates: dict[Tensor, float] = dict.fromkeys(parameters, config.learning_rate)
    for layer in network.modules():
        if isinstance(layer, Linear) and layer.lora is not None:
            peak_rates |= dict.fromkeys(layer.lora.parameters(), config.lora_learning_rate)
    if network.table_layers is not None:
        peak_rates |= dict.fromkeys(network.table_layers.parameters(), config.table_learning_rate)
    parameters_by_rate = defaultdict(list)
    for parameter in parameters:
        parameters_by_rate[peak_rates[parameter]].append(parameter)
    groups = [{"params": group, "peak_lr": rate} for rate, group in parameters_by_rate.items()]
    return AdamW(groups, weight_decay=config.weight_decay, fused=True)
