"""The state from which an interrupted run resumes, in one file that is replaced atomically."""

import json
from pathlib import Path

import msgspec
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.optim import Optimizer

from tabnova.core.formats.migrations import check_format_version
from tabnova.core.formats.schema import FORMAT_VERSION
from tabnova.core.utils.atomic import write_atomically
from tabnova.network.checkpoint import PretrainingRecord
from tabnova.network.model import Network
from tabnova.storage.tensor_keys import get_stored_tensors
from tabnova.training.progress import LogRecord


class TrainerState(msgspec.Struct):
    update_count: int = msgspec.field(default=0, name="updates")
    row_count: int = msgspec.field(default=0, name="rows")
    seconds: float = 0.0
    log: list[LogRecord] = []


def save_state(
    path: Path, record: PretrainingRecord, state: TrainerState, network: Network, optimizers: list[Optimizer]
) -> None:
    optimizer_tensors = {
        f"{optimizer_index}/{weight_index}/{name}": tensor
        for optimizer_index, optimizer in enumerate(optimizers)
        for weight_index, tensors in optimizer.state_dict()["state"].items()
        for name, tensor in tensors.items()
    }
    metadata = json.dumps({"format": FORMAT_VERSION, "run": record, "position": msgspec.to_builtins(state)})
    with write_atomically(path) as partial_path:
        save_file(optimizer_tensors | _get_trained_tensors(network), partial_path, {"tabnova": metadata})


def read_state(path: Path) -> tuple[PretrainingRecord, TrainerState]:
    """Return the run's record and the trainer's counters, without reading the tensors."""
    try:
        metadata = json.loads(safe_open(path, "pt").metadata()["tabnova"])
        check_format_version(metadata)
        return metadata["run"], msgspec.convert(metadata["position"], TrainerState)
    except (ValueError, KeyError, TypeError, SafetensorError) as error:
        raise ValueError(f"Cannot resume from {path}: {error}. Choose a new output directory.") from error


def restore_state(path: Path, network: Network, optimizers: list[Optimizer]) -> None:
    """Load the saved weights into `network`, and the saved moments into `optimizers`."""
    tensors = load_file(path)
    for name, weight in _get_trained_tensors(network).items():
        weight.copy_(tensors.pop(name))
    state_dicts = [optimizer.state_dict() for optimizer in optimizers]
    for key, tensor in tensors.items():
        optimizer_index, weight_index, name = key.split("/")
        state_dicts[int(optimizer_index)]["state"].setdefault(int(weight_index), {})[name] = tensor.clone()
    for optimizer, state_dict in zip(optimizers, state_dicts, strict=True):
        optimizer.load_state_dict(state_dict)


def _get_trained_tensors(network: Network) -> dict[str, Tensor]:
    weights = {key: weight.data for key, weight in get_stored_tensors(network).items() if weight.requires_grad}
    return {**weights, "text_mean": network.text_mean}
