"""The processes of a run: one, or as many as `torchrun` has started."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta

import numpy as np
import torch
import torch.distributed as dist

# If it is first imported later, its default arguments keep the group's threads alive, and they can abort the exit.
import torch.distributed.nn
from torch import nn

from tabnova.inference.hardware import Hardware

_COLLECTIVE_TIMEOUT = timedelta(hours=6)  # long enough for another process to prepare its tables


@dataclass(frozen=True)
class DistributedContext:
    hardware: Hardware
    rank: int = 0
    world_size: int = 1

    @property
    def is_main_process(self) -> bool:
        return self.rank == 0

    def all_reduce_sum(self, values: Sequence[float] | np.ndarray) -> np.ndarray:
        """Return the sum of `values` over the processes."""
        sums = np.array(values, float)
        if self.world_size > 1:
            dist.all_reduce(torch.from_numpy(sums))
        return sums

    def barrier(self) -> None:
        self.all_reduce_sum([0])

    def sum_gradients(self, weights: Sequence[nn.Parameter]) -> None:
        """Replace each weight's gradient with its sum over the processes."""
        if self.world_size == 1:
            return
        # A process has no encoder gradients if none of its batches trains the encoder.
        gradients = [torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in weights]
        flat_gradients = torch.cat([gradient.flatten() for gradient in gradients])
        dist.all_reduce(flat_gradients)
        for weight, gradient in zip(weights, flat_gradients.split([weight.numel() for weight in weights]), strict=True):
            weight.grad = gradient.view_as(weight)


@contextmanager
def init_distributed(hardware: Hardware) -> Iterator[DistributedContext]:
    """Join the process group that the environment describes, if there is one."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield DistributedContext(hardware)
        return
    uses_cuda = hardware.device.type == "cuda"
    hardware = replace(hardware, device=torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if uses_cuda else "cpu"))
    if uses_cuda:
        torch.cuda.set_device(hardware.device)
    dist.init_process_group("cpu:gloo,cuda:nccl" if uses_cuda else "gloo", timeout=_COLLECTIVE_TIMEOUT)
    try:
        yield DistributedContext(hardware, dist.get_rank(), dist.get_world_size())
    finally:
        dist.destroy_process_group()
