"""Which rows of which tasks each update trains on.

A batch is a function of the seed and the update's index, so that index is a run's whole position in the data.
"""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from tabnova.core.table.verbalize import VerbalizerConfig, verbalize_target
from tabnova.pretraining.config import PretrainingConfig
from tabnova.pretraining.shards import read_shard
from tabnova.pretraining.targets import BatchTarget, get_task_target, limit_classes, mask_feature, reword_target
from tabnova.pretraining.tasks import Task, TaskTable

# With `augmentation`, the probability that a batch
_FEATURE_SUBSET_PROBABILITY = 0.5  # has a random subset of its features, so that each one is read
_GENERIC_NAME_PROBABILITY = 0.25  # has a generic name for its only text feature
_DISTRACTOR_PROBABILITY = 0.3  # of a narrow table gets irrelevant features from another table
_MAX_NARROW_FEATURES = 2
_MAX_DISTRACTORS = 6
# The random streams that are derived from the seed.
_ORDER_STREAM, _ROW_STREAM, _BATCH_STREAM = range(1, 4)


@dataclass(frozen=True)
class TaskBatch:
    """Verbalized rows of one task."""

    target_strings: list[str]  # one for each class, or one in regression
    cells: np.ndarray  # [rows, features] of strings
    numbers: np.ndarray  # [rows, features, numbers]
    feature_mask: np.ndarray  # [rows, features]: False for a cell that is dropped out
    y: np.ndarray
    log_prior: np.ndarray
    row_weight: float  # in the loss
    tunes_encoder: bool = True

    def select_rows(self, rows: slice) -> TaskBatch:
        arrays = {name: getattr(self, name)[rows] for name in ("cells", "numbers", "feature_mask", "y")}
        return replace(self, **arrays)


class Corpus:
    def __init__(
        self, shard_paths: list[Path], config: PretrainingConfig, verbalizer: VerbalizerConfig, seed: int
    ) -> None:
        self.config = config
        self.verbalizer = verbalizer
        self.seed = seed
        self._task_locations: list[tuple[Path, int]] = []
        self._epoch_row_counts: list[int] = []
        for path in shard_paths:
            table = read_shard(path)
            weight = (1 if table.has_free_text else config.textless_weight) / len(table.tasks) ** config.table_balance
            for index, task in enumerate(table.tasks):
                self._task_locations.append((path, index))
                self._epoch_row_counts.append(math.ceil(min(len(task.train_indices), config.epoch_rows) * weight))
        self._batch_counts = [math.ceil(row_count / config.batch_size) for row_count in self._epoch_row_counts]
        self._shuffled_epoch: tuple[int, np.ndarray] | None = None
        self._tables: dict[Path, TaskTable] = {}  # filled on use, so that each worker process maps the files itself

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_tables": {}}

    @property
    def task_count(self) -> int:
        return len(self._task_locations)

    @property
    def updates_per_epoch(self) -> int:
        return math.ceil(sum(self._batch_counts) / self.config.batches)

    def get_training_batch(self, update_index: int, batch_index: int) -> TaskBatch:
        config = self.config
        epoch, epoch_update = divmod(update_index, self.updates_per_epoch)
        task_index, part = self._shuffle_epoch(epoch)[epoch_update, batch_index].tolist()
        table, task = self._get_task(task_index)
        row_rng = np.random.default_rng([self.seed, _ROW_STREAM, epoch, task_index])
        epoch_rows = row_rng.choice(task.train_indices, self._epoch_row_counts[task_index], replace=False)
        rows = epoch_rows[part :: self._batch_counts[task_index]]

        rng = np.random.default_rng([self.seed, _BATCH_STREAM, update_index, batch_index])
        target = None
        if len(task.feature_indices) > 1 and rng.random() < config.masked_fraction:
            target = mask_feature(table, rows, rng)
        if target is None:
            target = reword_target(task, rows, rng) if config.augmentation else get_task_target(task, rows)
        target = limit_classes(target, config.max_classes)
        features = rng.permutation(target.feature_indices)[: config.columns]
        if config.augmentation:
            cells, numbers = self._augment_cells(table, target.row_indices, features, rng)
        else:
            cells, numbers = _read_cells(table, target.row_indices, features)
        return replace(
            self._build_batch(target, cells, numbers),
            feature_mask=rng.random(cells.shape) >= config.feature_dropout,
            tunes_encoder=config.text_batches is None or batch_index < config.text_batches,
        )

    def get_validation_batch(self, task_index: int) -> TaskBatch | None:
        table, task = self._get_task(task_index)
        if not len(task.validation_indices):
            return None
        target = get_task_target(task, task.validation_indices)
        return self._build_batch(target, *_read_cells(table, target.row_indices, target.feature_indices))

    def _get_task(self, task_index: int) -> tuple[TaskTable, Task]:
        path, index = self._task_locations[task_index]
        if path not in self._tables:
            self._tables[path] = read_shard(path)
        table = self._tables[path]
        return table, table.tasks[index]

    def _shuffle_epoch(self, epoch: int) -> np.ndarray:
        """Return [updates, batches, (task index, index among the task's batches)]."""
        if self._shuffled_epoch is None or self._shuffled_epoch[0] != epoch:
            batches = [(task, part) for task, count in enumerate(self._batch_counts) for part in range(count)]
            shuffled = np.random.default_rng([self.seed, _ORDER_STREAM, epoch]).permutation(batches)
            self._shuffled_epoch = epoch, np.resize(shuffled, (self.updates_per_epoch, self.config.batches, 2))
        return self._shuffled_epoch[1]

    def _augment_cells(
        self, table: TaskTable, rows: np.ndarray, features: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        is_narrow = len(features) <= _MAX_NARROW_FEATURES
        if not is_narrow and rng.random() < _FEATURE_SUBSET_PROBABILITY:
            features = features[: rng.integers(_MAX_NARROW_FEATURES, len(features), endpoint=True)]
        cells, numbers = _read_cells(table, rows, features)
        first_feature = table.features[features[0]]
        if len(features) == 1 and first_feature.is_text and rng.random() < _GENERIC_NAME_PROBABILITY:
            prefix = self.verbalizer.feature_template.format("text")
            cells[:, 0] = [prefix + string[first_feature.value_offset :] for string in cells[:, 0]]
        if is_narrow and rng.random() < _DISTRACTOR_PROBABILITY:
            other_table, other_task = self._get_task(int(rng.integers(self.task_count)))
            other_rows = rng.choice(other_task.train_indices, len(rows))
            other_features = rng.permutation(other_task.feature_indices)[
                : rng.integers(1, _MAX_DISTRACTORS, endpoint=True)
            ]
            other_cells, other_numbers = _read_cells(other_table, other_rows, other_features)
            return np.hstack([cells, other_cells]), np.hstack([numbers, other_numbers])
        return cells, numbers

    def _build_batch(self, target: BatchTarget, cells: np.ndarray, numbers: np.ndarray) -> TaskBatch:
        strings = verbalize_target(target.name, target.labels, self.verbalizer).to_pylist()
        feature_mask = np.ones(cells.shape, bool)
        return TaskBatch(strings, cells, numbers, feature_mask, target.y, target.log_prior, 1 / len(cells))


def _read_cells(table: TaskTable, rows: np.ndarray, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the strings [rows, features] and the numbers [rows, features, numbers]."""
    indices = np.ix_(rows, features)
    strings = table.strings.take(table.string_ids[indices].ravel()).to_numpy(zero_copy_only=False)
    return strings.reshape(len(rows), len(features)), table.numbers[indices]
