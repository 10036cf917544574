"""Prepared tables on disk, one safetensors file for each.

The files are memory-mapped, and a batch copies only its own rows, so memory does not grow with the corpus.
"""

import hashlib
import json
import zlib
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pyarrow as pa
from safetensors import safe_open
from safetensors.numpy import save_file

from tabnova.core.table.verbalize import VerbalizerConfig
from tabnova.core.utils.atomic import write_atomically
from tabnova.core.utils.version import __version__
from tabnova.datasets.catalog import DatasetSpec
from tabnova.pretraining.config import PretrainingConfig
from tabnova.pretraining.distributed import DistributedContext
from tabnova.pretraining.tasks import FeatureSpec, Task, TaskTable, build_task_table

_TASK_ARRAYS = ("feature_indices", "y", "log_prior", "train_indices", "validation_indices")


def compute_fingerprint(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]


def write_shards(
    datasets: list[DatasetSpec],
    directory: Path,
    config: PretrainingConfig,
    verbalizer: VerbalizerConfig,
    seed: int,
    context: DistributedContext,
    report_progress: Callable[[float], None],
) -> list[Path]:
    """Write the shards that `directory` lacks, and return the path of each dataset's shard."""
    directory.mkdir(parents=True, exist_ok=True)
    # A file is named after all that its content depends on, so that runs can share a directory.
    settings = [__version__, asdict(verbalizer), config.table_rows, config.columns, config.validation_rows, seed]
    paths = [directory / f"{compute_fingerprint([settings, asdict(dataset)])}.safetensors" for dataset in datasets]
    for index in range(context.rank, len(datasets), context.world_size):
        dataset = datasets[index]
        if not paths[index].exists():
            rng = np.random.default_rng([seed, zlib.crc32(dataset.name.encode())])
            try:
                table = build_task_table(dataset, config, verbalizer, rng)
            except ValueError as error:
                raise ValueError(f"In the table {dataset.name}: {error} Or leave it out with --exclude.") from error
            _write_shard(paths[index], table)
        report_progress((index + 1) / len(datasets))
    context.barrier()
    return paths


def _write_shard(path: Path, table: TaskTable) -> None:
    _, offsets, characters = table.strings.buffers()
    arrays: dict[str, np.ndarray] = {
        "offsets": np.frombuffer(offsets, np.int64, len(table.strings) + 1),
        "characters": np.frombuffer(characters, np.uint8),
        "string_ids": table.string_ids,
        "numbers": table.numbers,
    }
    for index, task in enumerate(table.tasks):
        arrays |= {f"{index}.{name}": getattr(task, name) for name in _TASK_ARRAYS}
    metadata = {
        "features": [asdict(feature) for feature in table.features],
        "tasks": [[task.target_name, task.labels] for task in table.tasks],
        "has_free_text": table.has_free_text,
    }
    with write_atomically(path) as partial_path:
        save_file(arrays, partial_path, {"tabnova": json.dumps(metadata)})


def read_shard(path: Path) -> TaskTable:
    file = safe_open(path, "pt")  # torch tensors map the file, where numpy arrays would copy it
    metadata = json.loads(file.metadata()["tabnova"])

    def map_array(name: str) -> np.ndarray:
        return file.get_tensor(name).numpy()

    offsets = map_array("offsets")
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(map_array("characters"))]
    return TaskTable(
        strings=pa.Array.from_buffers(pa.large_string(), len(offsets) - 1, buffers),
        string_ids=map_array("string_ids"),
        numbers=map_array("numbers"),
        features=[FeatureSpec(**feature) for feature in metadata["features"]],
        tasks=[
            Task(target_name, labels, *(map_array(f"{index}.{name}") for name in _TASK_ARRAYS))
            for index, (target_name, labels) in enumerate(metadata["tasks"])
        ],
        has_free_text=metadata["has_free_text"],
    )
