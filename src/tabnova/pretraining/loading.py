"""Building batches in worker processes, so that a GPU does not wait for the tokenizer."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

_MAX_WORKERS = 6


@dataclass
class _FunctionDataset(Dataset):
    function: Callable[[Any], Any]

    def __getitem__(self, argument: Any) -> Any:
        return self.function(argument)


def _keep_arrays[T](item: T) -> T:
    """Replace the loader's conversion of arrays to tensors."""
    return item


def count_workers(device: torch.device) -> int:
    """Return 0 for training on a CPU, whose cores are busy with the network."""
    if device.type != "cuda":
        return 0
    cores_per_process = (os.cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return min(max(cores_per_process - 1, 0), _MAX_WORKERS)


def map_in_workers[A, T](function: Callable[[A], T], arguments: Iterable[A], worker_count: int) -> Iterator[T]:
    """Like `map`, with a few results computed in advance. `function` must be picklable."""
    loader = DataLoader(
        _FunctionDataset(function),
        batch_size=None,
        sampler=arguments,
        num_workers=worker_count,
        collate_fn=_keep_arrays,
        generator=torch.Generator(),  # leaves torch's global random state alone
    )
    return iter(loader)
