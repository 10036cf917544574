"""A network's mean scores on the corpus's validation rows."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from tabnova.core.model.metrics import compute_classification_metrics, compute_regression_metrics
from tabnova.network.model import Network
from tabnova.pretraining.collation import Collator, Microbatch
from tabnova.pretraining.corpus import Corpus
from tabnova.pretraining.distributed import DistributedContext
from tabnova.pretraining.loading import count_workers, map_in_workers
from tabnova.pretraining.losses import compute_outputs
from tabnova.training.network.optimization import compute_row_losses

_METRIC_NAMES = ("val_loss", "auroc", "r2")
_TASKS_PER_CHUNK = 32
_MIN_R2 = -1  # on a few rows R² has no lower bound, and one task would decide the mean


@torch.no_grad()
def validate_network(
    network: Network, corpus: Corpus, collator: Collator, context: DistributedContext
) -> dict[str, float]:
    """Return the mean of each metric over the tasks that have it, and as `metric` the mean of AUROC or R² over all."""
    task_indices = range(context.rank, corpus.task_count, context.world_size)
    chunks = [task_indices[start : start + _TASKS_PER_CHUNK] for start in range(0, len(task_indices), _TASKS_PER_CHUNK)]
    load_chunk = partial(_load_chunk, corpus, collator)
    task_scores = []
    for targets, microbatches in map_in_workers(load_chunk, chunks, count_workers(context.hardware.device)):
        outputs = [row for microbatch in microbatches for row in _predict_rows(network, microbatch)]
        ends = np.cumsum([len(y) for y in targets], dtype=int)
        for y, end in zip(targets, ends, strict=True):
            task_scores.append(_score_task(torch.stack(outputs[end - len(y) : end]), y))
    scores = np.array(task_scores).reshape(-1, len(_METRIC_NAMES))
    sums = context.all_reduce_sum(np.nansum(scores, 0))
    counts = context.all_reduce_sum(np.isfinite(scores).sum(0))
    totals = zip([*_METRIC_NAMES, "metric"], [*sums, sums[1:].sum()], [*counts, counts[1:].sum()], strict=True)
    return {name: float(total / count) for name, total, count in totals if count}


def _load_chunk(corpus: Corpus, collator: Collator, task_indices: range) -> tuple[list[np.ndarray], list[Microbatch]]:
    batches = [batch for batch in map(corpus.get_validation_batch, task_indices) if batch is not None]
    return [batch.y for batch in batches], collator.collate(batches)


def _predict_rows(network: Network, microbatch: Microbatch) -> list[Tensor]:
    """Return for each row the outputs of its own task type, without padding."""
    logits, values = (outputs.cpu() for outputs in compute_outputs(network, microbatch))
    target_counts = microbatch.inputs.row_target_counts
    return [logits[row, :count] if count > 1 else values[row] for row, count in enumerate(target_counts)]


def _score_task(outputs: Tensor, y: np.ndarray) -> tuple[float, float, float]:
    loss = compute_row_losses(outputs, torch.from_numpy(y)).mean().item()
    if y.dtype.kind == "i":
        return loss, compute_classification_metrics(y, outputs.softmax(1).numpy())["auroc"], np.nan
    return loss, np.nan, np.maximum(compute_regression_metrics(y, outputs[:, 0].numpy())["r2"], _MIN_R2)
