"""Fine-tuning of the network on one table: epochs, validation, early stopping and the time limit."""

import math
from typing import override

import numpy as np
import torch
from torch import Tensor

from tabnova.core.model.ensemble import EnsembleWeights
from tabnova.core.utils.deadline import Deadline
from tabnova.core.utils.messages import warn_about_table
from tabnova.inference.hardware import is_out_of_memory
from tabnova.inference.network_member import NetworkMember
from tabnova.network.model import TableLayers
from tabnova.network.trainable import freeze_network, set_trainable, shrink_pretrained_weights
from tabnova.training.budget import NetworkTimeBudget
from tabnova.training.member_trainer import MemberTrainer, TrainedMember, TrainingContext
from tabnova.training.network.allocator import retain_heap_memory
from tabnova.training.network.config import TrainingConfig
from tabnova.training.network.optimization import compute_row_losses
from tabnova.training.network.step import GradientUpdater, TrainingBatch
from tabnova.training.progress import LogRecord, ProgressCallback

# The sizes of the samples from which the tokens per row and the mean text embedding are estimated.
_SAMPLE_ROW_COUNT = 32
_SAMPLE_STRING_COUNT = 128
_LOSS_CHECK_INTERVAL = 50  # steps; reading the loss synchronizes with the GPU
_MAX_TIME_BASED_PROGRESS = 0.99  # keeps the learning rate of the last step before a deadline above zero


def format_epoch_log(record: LogRecord) -> str:
    """Return one entry of the history as a line for the terminal."""
    template = "epoch {epoch:>2}  train loss {train_loss:.4f}  validation loss {val_loss:.4f}  {seconds:.1f} s"
    return template.format(**record)


class NetworkTrainer(MemberTrainer):
    """Fine-tunes the network of the context's runners, in place.

    The constructor adds the table-specific layers and the adapters, and moves the network to its device.
    """

    def __init__(
        self, context: TrainingContext, config: TrainingConfig, rng: np.random.Generator, callback: ProgressCallback
    ) -> None:
        super().__init__(context)
        self.network = context.train_runner.network
        self.config = config
        self.rng = rng
        self.callback = callback
        self.history: list[LogRecord] = []
        self.step_count = 0
        self._trained_row_count = 0
        self._validation_indices = context.validation.row_indices
        # With few validation rows, the epoch with the lowest loss is often a warmup epoch.
        self._uses_early_stopping = len(self._validation_indices) >= max(config.min_early_stopping_rows, 1)
        self._best_parameters: list[Tensor] = []
        self._best_outputs: np.ndarray | None = None  # on the validation rows, once an epoch has finished
        self._has_usable_weights = False
        self._prepare_network()

    @staticmethod
    @override
    def import_libraries() -> None:
        torch.optim.AdamW([torch.zeros(1)])  # the first optimizer of a process imports torch's compiler

    @override
    def fit(self, deadline: Deadline) -> TrainedMember:
        """Train the network. It is left frozen, with the weights of its best epoch, even after an exception."""
        try:
            if self.config.max_epochs != 0:
                self._train_epochs(deadline)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            raise MemoryError("The optimizer's state does not fit in GPU memory. Use device='cpu'.") from error
        finally:
            self._restore_best_weights()
            self._has_usable_weights = self.step_count > 0 and self._are_parameters_finite()
            freeze_network(self.network)
        row_count = min(self._trained_row_count, len(self.context.train.row_indices))
        return TrainedMember(NetworkMember(), self._best_outputs, row_count)

    @override
    def get_partial_result(self) -> TrainedMember | None:
        return TrainedMember(NetworkMember(), self._best_outputs) if self._has_usable_weights else None

    def _restore_best_weights(self) -> None:
        for parameter, best_values in zip(self._get_trainable_parameters(), self._best_parameters, strict=False):
            parameter.copy_(best_values)

    def _prepare_network(self) -> None:
        network = self.network
        train = self.context.train
        runner = self.context.train_runner
        generator = torch.Generator().manual_seed(int(self.rng.integers(2**63)))
        if network.config.use_table_layers:
            network.table_layers = TableLayers(network.config, train.feature_count, train.output_count)
            network.table_layers.initialize(torch.tensor(train.prior_outputs, dtype=torch.float32), generator)
            if network.config.use_similarity_head:  # random offsets would add noise to its pretrained class tokens
                network.table_layers.target_offsets.data.zero_()
        set_trainable(network, self.config.tuning_modes, self.config.lora_rank, generator)
        if self.config.shrink_pretrained and self.config.max_epochs != 0:
            shrink_pretrained_weights(network, train.output_count)
        network.to(runner.device)
        if network.config.center_text and not network.text_mean.any():
            string_ids = self.rng.permutation(runner.get_string_ids(self._sample_rows()))[:_SAMPLE_STRING_COUNT]
            network.text_mean = runner.encode_strings(np.sort(string_ids)).cls_embeddings.float().mean(0)

    def _sample_rows(self) -> np.ndarray:
        return self.rng.permutation(self.context.train.row_indices)[:_SAMPLE_ROW_COUNT]

    def _get_trainable_parameters(self) -> list[Tensor]:
        return [parameter.data for parameter in self.network.parameters() if parameter.requires_grad]

    def _are_parameters_finite(self) -> bool:
        return all(parameter.isfinite().all() for parameter in self._get_trainable_parameters())

    @retain_heap_memory()
    def _train_epochs(self, deadline: Deadline) -> None:
        updater = GradientUpdater(self.network, self.config)
        sample = self._sample_rows()
        tokens_per_row = self.context.train_runner.count_tokens(sample) / len(sample)
        epoch_count = self.config.compute_epoch_count(len(self.context.train.row_indices), tokens_per_row)
        budget = NetworkTimeBudget(deadline)
        for epoch in range(1, epoch_count + 1):
            start_time = deadline.clock()
            train_loss, progress = self._train_epoch(updater, budget, epoch_count)
            if epoch == 1 and deadline.is_finite:
                row_count = budget.compute_max_validation_row_count(len(self._validation_indices), tokens_per_row)
                self._validation_indices = self._validation_indices[:row_count]

            validation_start_time = deadline.clock()
            outputs, validation_loss = self._validate()
            if len(self._validation_indices):
                budget.validation_seconds = deadline.clock() - validation_start_time
            if self._has_diverged(train_loss, validation_loss):
                self._report_divergence(epoch)
                break
            self._update_best_epoch(outputs, validation_loss)
            seconds = deadline.clock() - start_time
            self.history.append(
                {"epoch": epoch, "train_loss": train_loss, "val_loss": validation_loss, "seconds": seconds}
            )
            self.callback("Fitting", progress, self.history)
            if budget.training_deadline.is_expired() or self._should_stop_early():
                break

    def _train_epoch(
        self, updater: GradientUpdater, budget: NetworkTimeBudget, epoch_count: int
    ) -> tuple[float, float]:
        """Run one epoch, or as much as time allows. Return its mean loss, and the position in the schedule."""
        train = self.context.train
        batch_count = math.ceil(len(train.row_indices) / self.config.batch_size)
        losses = []
        for row_indices in np.array_split(self.rng.permutation(train.row_indices), batch_count):
            # The learning rate schedule is shortened so that it ends at the deadline.
            step_progress = (self.step_count + 0.5) / (epoch_count * batch_count)
            progress = max(step_progress, min(budget.elapsed_fraction, _MAX_TIME_BASED_PROGRESS))
            batch = TrainingBatch(self.context.train_runner, row_indices, train.y, train.sample_weight, self.rng)
            losses.append(updater.step(batch, progress, budget.training_deadline))
            self.step_count += 1
            self._trained_row_count += len(row_indices)
            self.callback("Fitting", progress, self.history)
            budget.record_step(len(row_indices), len(self._validation_indices))
            if budget.training_deadline.is_expired():
                break
            if self.step_count % _LOSS_CHECK_INTERVAL == 0 and not losses[-1].isfinite():
                break
        return torch.stack(losses).mean().item(), progress

    def _validate(self) -> tuple[np.ndarray, float]:
        """Return the outputs on the validation rows and their loss, which is NaN if there are no such rows."""
        if not len(self._validation_indices):
            return np.empty((0, self.context.train.output_count)), math.nan
        outputs = self.context.validation_runner.predict(self._validation_indices)
        return outputs, self._compute_calibrated_loss(outputs) if np.isfinite(outputs).all() else math.nan

    def _compute_calibrated_loss(self, outputs: np.ndarray) -> float:
        """Return the loss after temperature scaling, which ignores the overconfidence that the ensemble corrects."""
        y = self.context.validation.y[self._validation_indices]
        sample_weight = self.context.validation.sample_weight[self._validation_indices]
        member_outputs = {NetworkMember.type_name: outputs}
        weights = EnsembleWeights.fit(member_outputs, self.context.train.prior_outputs, y, sample_weight)
        losses = compute_row_losses(torch.from_numpy(weights.combine_outputs(member_outputs)), torch.from_numpy(y))
        return float(np.average(losses.numpy(), weights=sample_weight))

    def _has_diverged(self, train_loss: float, validation_loss: float) -> bool:
        if not math.isfinite(train_loss):
            return True
        # Without validation rows, only the parameters can show that the last step diverged.
        return not (math.isfinite(validation_loss) if len(self._validation_indices) else self._are_parameters_finite())

    def _report_divergence(self, epoch: int) -> None:
        message = f"The loss was not finite in epoch {epoch}. Lower learning_rate, or set precision='fp32'."
        if not self._best_parameters:
            raise ValueError(message)
        warn_about_table(f"{message} The model has the weights of the best earlier epoch.")

    def _update_best_epoch(self, outputs: np.ndarray, validation_loss: float) -> None:
        if self._uses_early_stopping and any(record["val_loss"] <= validation_loss for record in self.history):
            return
        if len(self._validation_indices):
            self._best_parameters = [parameter.to("cpu", copy=True) for parameter in self._get_trainable_parameters()]
        self._best_outputs = outputs

    def _should_stop_early(self) -> bool:
        if not self._uses_early_stopping:
            return False
        best_index = int(np.argmin([record["val_loss"] for record in self.history]))
        return len(self.history) - 1 - best_index >= self.config.patience
