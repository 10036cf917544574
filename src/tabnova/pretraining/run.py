"""A pretraining run from its request to its checkpoint: validation of the request, resumption and cleanup."""

import json
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import torch

from tabnova.core.table.verbalize import get_verbalizer_config
from tabnova.core.utils.messages import format_values
from tabnova.datasets.catalog import DatasetSpec
from tabnova.network.checkpoint import Checkpoint, PretrainingRecord
from tabnova.pretraining.config import RECIPES, PretrainingConfig, split_settings
from tabnova.pretraining.corpus import Corpus
from tabnova.pretraining.distributed import DistributedContext
from tabnova.pretraining.overlap import check_no_copies, check_no_shared_rows
from tabnova.pretraining.shards import compute_fingerprint, write_shards
from tabnova.pretraining.state import read_state
from tabnova.pretraining.trainer import STATE_FILE, Budget, Pretrainer
from tabnova.storage.checkpoint import CHECKPOINT_FILES, load_checkpoint
from tabnova.storage.network_config import serialize_config
from tabnova.storage.tensor_keys import get_stored_tensors
from tabnova.storage.weights import hash_state_dict
from tabnova.training.progress import ProgressCallback

_SHARD_DIRECTORY = ".prepared"


@dataclass(frozen=True)
class PretrainingRequest:
    datasets: list[DatasetSpec]
    held_out_datasets: list[DatasetSpec]
    output_directory: Path
    base: str = "default"
    encoder: str | None = None
    recipe: str | None = None  # None selects the one for the base's network
    settings: Mapping[str, Any] = field(default_factory=dict)
    budget: Budget = field(default_factory=Budget)
    seed: int = 0
    cache_directory: Path | None = None  # for shards that outlast the run


def run_pretraining(
    request: PretrainingRequest, context: DistributedContext, callback: ProgressCallback
) -> PretrainingRecord:
    """Start or resume a run, and return the record of its checkpoint. A finished run is not repeated."""
    directory = request.output_directory
    checkpoint, config = _load_initial_checkpoint(request)
    if context.world_size > config.batches:
        raise ValueError(
            f"{context.world_size} processes cannot share {config.batches} batches. "
            f"Add --set batches={context.world_size}."
        )
    record = _build_record(request, checkpoint, config)
    existing_record = _read_existing_record(directory)
    if existing_record is None:
        check_no_copies(request.datasets, request.held_out_datasets, checkpoint.pretraining_records)
        local_datasets = request.datasets[context.rank :: context.world_size]
        check_no_shared_rows(local_datasets, request.held_out_datasets, lambda done: callback("Checking", done, []))
    elif existing_record["id"] != record["id"]:
        raise ValueError(
            f"The output directory {directory} holds a run with other tables or settings. "
            "Repeat that run's command, or choose a new directory."
        )
    is_finished = existing_record is not None and not (directory / STATE_FILE).exists()
    context.barrier()  # every process has read the directory before any writes to it
    if not is_finished:
        directory.mkdir(parents=True, exist_ok=True)
        corpus = _prepare_corpus(request, checkpoint, config, context, callback)
        Pretrainer(checkpoint, corpus, context, request.budget, record, directory).run(callback)
        context.barrier()
        if context.is_main_process:
            shutil.rmtree(directory / _SHARD_DIRECTORY, ignore_errors=True)
            (directory / STATE_FILE).unlink()
    return _read_last_record(directory)


def _load_initial_checkpoint(request: PretrainingRequest) -> tuple[Checkpoint, PretrainingConfig]:
    if request.recipe not in (None, *RECIPES):
        raise ValueError(f"There is no recipe {request.recipe!r}. Choose from {format_values(RECIPES)}.")
    recipe_settings, network_settings = split_settings(request.settings)
    generator = torch.Generator().manual_seed(request.seed)
    checkpoint = load_checkpoint(request.base, request.encoder, None, generator, network_settings)
    network = checkpoint.network
    recipe = request.recipe or ("compact" if network.config.use_table_layers else "paper")
    config = msgspec.structs.replace(RECIPES[recipe], **recipe_settings)
    if config.similarity_head and not network.config.use_similarity_head:
        network.add_similarity_head()
    return checkpoint, config


def _build_record(request: PretrainingRequest, checkpoint: Checkpoint, config: PretrainingConfig) -> PretrainingRecord:
    """Describe the run by names and hashes, and without paths, so that its checkpoint can be shared."""
    record = {
        "tables": [{"name": dataset.name, "sha256": dataset.sha256} for dataset in request.datasets],
        "held_out": [dataset.name for dataset in request.held_out_datasets],
        "settings": msgspec.to_builtins(config),
        "budget": {"rows": request.budget.row_count, "seconds": request.budget.seconds},
        "seed": request.seed,
    }
    tasks = [
        [spec.target, spec.task, spec.drop, spec.read] for dataset in request.datasets for spec in dataset.task_specs
    ]
    network_config = msgspec.to_builtins(serialize_config(checkpoint.network.config))
    weights_hash = hash_state_dict(get_stored_tensors(checkpoint.network))
    return {**record, "id": compute_fingerprint([record, tasks, network_config, weights_hash])}


def _read_existing_record(directory: Path) -> PretrainingRecord | None:
    """Return the record of the run in `directory`, or None if the directory is free for a new run."""
    if (directory / STATE_FILE).exists():
        return read_state(directory / STATE_FILE)[0]
    if (directory / CHECKPOINT_FILES[0]).exists():
        return _read_last_record(directory)
    is_empty = directory.is_dir() and all(path.name.startswith(".") for path in directory.iterdir())
    if directory.exists() and not is_empty:
        raise ValueError(f"The output {directory} is not an empty directory. Choose a new one for the checkpoint.")
    return None


def _read_last_record(directory: Path) -> PretrainingRecord:
    records = json.loads((directory / CHECKPOINT_FILES[0]).read_bytes()).get("pretraining")
    return records[-1] if records else {"id": None}


def _prepare_corpus(
    request: PretrainingRequest,
    checkpoint: Checkpoint,
    config: PretrainingConfig,
    context: DistributedContext,
    callback: ProgressCallback,
) -> Corpus:
    verbalizer = get_verbalizer_config(checkpoint.network.config)
    directory = request.cache_directory or request.output_directory / _SHARD_DIRECTORY
    paths = write_shards(
        request.datasets,
        directory,
        config,
        verbalizer,
        request.seed,
        context,
        lambda done: callback("Preparing", done, []),
    )
    return Corpus(paths, config, verbalizer, request.seed)
