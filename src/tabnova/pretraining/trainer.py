"""The updates of a pretraining run: its budget, validation, early stopping, log and checkpoints."""

import itertools
import json
import math
import time
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from tabnova.core.utils.atomic import write_atomically
from tabnova.network.checkpoint import Checkpoint, PretrainingRecord
from tabnova.network.layers import Dropout
from tabnova.network.multitask import encode_strings
from tabnova.pretraining.collation import Collator, Microbatch, build_collator
from tabnova.pretraining.corpus import Corpus
from tabnova.pretraining.distributed import DistributedContext
from tabnova.pretraining.loading import count_workers, map_in_workers
from tabnova.pretraining.losses import compute_loss
from tabnova.pretraining.optimizers import build_optimizers
from tabnova.pretraining.state import TrainerState, read_state, restore_state, save_state
from tabnova.pretraining.validation import validate_network
from tabnova.storage.checkpoint import save_checkpoint
from tabnova.training.network.allocator import retain_heap_memory
from tabnova.training.network.optimization import apply_gradients
from tabnova.training.progress import ProgressCallback

STATE_FILE = "state.safetensors"
LOG_FILE = "log.jsonl"
_LOG_INTERVAL_UPDATES = 50
_MIN_VALIDATION_INTERVAL_UPDATES = 20  # under a budget
_STATE_INTERVAL_SECONDS = 120
_TEXT_MEAN_BATCHES = 64


@dataclass(frozen=True)
class Budget:
    """The run ends when either limit is reached. With neither, it lasts for the config's epochs."""

    row_count: int | None = None
    seconds: float | None = None


def _load_update(corpus: Corpus, collator: Collator, batch_indices: range, update_index: int) -> list[Microbatch]:
    return collator.collate(corpus.get_training_batch(update_index, index) for index in batch_indices)


class Pretrainer:
    """Trains `checkpoint` in place, and saves its best version in `directory`."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        corpus: Corpus,
        context: DistributedContext,
        budget: Budget,
        record: PretrainingRecord,
        directory: Path,
    ) -> None:
        self.checkpoint = checkpoint
        self.corpus = corpus
        self.context = context
        self.budget = budget
        self.record = record
        self.directory = directory
        self.config = corpus.config
        self.network = network = checkpoint.network.to(context.hardware.device)
        self.collator = build_collator(checkpoint, self.config, context.hardware)
        if network.config.center_text and not network.text_mean.any():
            network.text_mean = self._compute_text_mean()
        self.optimizers = build_optimizers(network, self.config)
        self.weights = [weight for weight in network.parameters() if weight.requires_grad]
        self.dropout = Dropout(self.config.dropout)
        self.state = TrainerState()
        if (directory / STATE_FILE).exists():
            self.state = read_state(directory / STATE_FILE)[1]
            restore_state(directory / STATE_FILE, network, self.optimizers)

    @torch.no_grad()
    def _compute_text_mean(self) -> Tensor:
        """Average the string vectors of one row from each of the first batches."""
        indices = (divmod(index, self.config.batches) for index in range(_TEXT_MEAN_BATCHES))
        rows = (self.corpus.get_training_batch(*index).select_rows(slice(1)) for index in indices)
        inputs = [microbatch.inputs for microbatch in self.collator.collate(rows)]
        vectors = [encode_strings(self.network, batch)[: len(batch.string_packing.lengths)] for batch in inputs]
        return torch.cat(vectors).float().mean(0)

    @property
    def progress(self) -> float:
        if self.budget == Budget():
            return self.state.update_count / (self.config.epochs * self.corpus.updates_per_epoch)
        return max(
            self.state.row_count / (self.budget.row_count or math.inf),
            self.state.seconds / (self.budget.seconds or math.inf),
        )

    @retain_heap_memory()
    def run(self, callback: ProgressCallback) -> None:
        state = self.state
        context = self.context
        patience: float = self.config.patience
        validation_interval = self.corpus.updates_per_epoch
        if self.budget != Budget():
            # A small corpus has short epochs: the warm-up would use up the patience, and checkpoints the budget.
            patience = math.inf
            validation_interval *= math.ceil(_MIN_VALIDATION_INTERVAL_UPDATES / validation_interval)
        load_update = partial(
            _load_update, self.corpus, self.collator, range(context.rank, self.config.batches, context.world_size)
        )
        updates = map_in_workers(
            load_update, itertools.count(state.update_count), count_workers(context.hardware.device)
        )

        self._save(is_validated=False)  # a checkpoint without a state beside it is that of a finished run
        start_time = time.monotonic() - state.seconds
        saved_seconds = state.seconds
        losses = []
        while self.progress < 1 and self._count_stale_epochs() < patience:
            microbatches = next(updates)
            losses.append(self._update_weights(microbatches))
            row_count = sum(len(microbatch.y) for microbatch in microbatches)
            # The main process's clock counts for all, so that they end at the same update.
            totals = context.all_reduce_sum([row_count, (time.monotonic() - start_time) * context.is_main_process])
            state.update_count += 1
            state.row_count += int(totals[0])
            state.seconds = float(totals[1])
            validates = state.update_count % validation_interval == 0 or self.progress >= 1
            saves = validates or state.seconds - saved_seconds > _STATE_INTERVAL_SECONDS
            if saves or state.update_count % _LOG_INTERVAL_UPDATES == 0:
                self._log(losses, validates)
                losses = []
            if saves:
                self._save(validates)
                saved_seconds = state.seconds
            callback("Pretraining", self.progress, state.log)

    def _update_weights(self, microbatches: list[Microbatch]) -> Tensor:
        """Return this process's part of the update's mean loss, on the device."""
        self.network.zero_grad()
        self.dropout.rng = np.random.default_rng([self.corpus.seed, self.context.rank, self.state.update_count])
        losses = []
        for microbatch in microbatches:
            loss = compute_loss(self.network, microbatch, self.dropout) / self.config.batches
            loss.backward()
            losses.append(loss.detach())
        self.context.sum_gradients(self.weights)
        apply_gradients(self.optimizers, self.weights, self.progress)
        return torch.stack(losses).sum()

    def _log(self, losses: list[Tensor], validates: bool) -> None:
        state = self.state
        loss = float(self.context.all_reduce_sum([torch.stack(losses).mean().item()])[0])
        if not (math.isfinite(loss) and all(weight.isfinite().all() for weight in self.weights)):
            raise ValueError(
                f"The loss is not finite after {state.row_count:,} rows. "
                f"Lower learning_rate from {self.config.learning_rate:g}, and choose a new output directory."
            )
        epoch = state.update_count / self.corpus.updates_per_epoch
        entry = {"epoch": epoch, "rows": state.row_count, "seconds": state.seconds, "train_loss": loss}
        if validates:
            entry |= validate_network(self.network, self.corpus, self.collator, self.context)
        state.log.append({name: round(value, 6) for name, value in entry.items()})
        if self.context.is_main_process:
            with write_atomically(self.directory / LOG_FILE) as partial_path:
                partial_path.write_text("".join(json.dumps(entry) + "\n" for entry in state.log), "utf-8")

    def _save(self, is_validated: bool) -> None:
        if not self.context.is_main_process:
            return
        if is_validated and not self._count_stale_epochs():
            records = [*self.checkpoint.pretraining_records, self.record | self.state.log[-1]]
            save_checkpoint(replace(self.checkpoint, pretraining_records=records), self.directory)
        save_state(self.directory / STATE_FILE, self.record, self.state, self.network, self.optimizers)

    def _count_stale_epochs(self) -> int:
        """Return the number of validations since the best one."""
        metrics = [entry["metric"] for entry in self.state.log if "metric" in entry]
        return len(metrics) - 1 - int(np.argmax(metrics)) if metrics else 0
