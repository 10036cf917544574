"""The loss, the learning rate schedule and the parameter update, which fine-tuning and pretraining share."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim import Optimizer

from tabnova.network.quantile_head import compute_pinball_loss

WARMUP_FRACTION = 0.1
_WARMUP_AMPLITUDE = 0.96  # the warmup starts this fraction below the peak learning rate
_MAX_GRADIENT_NORM = 1.0


def compute_row_losses(outputs: Tensor, y: Tensor) -> Tensor:
    """Return each row's cross-entropy, or its squared error plus the pinball loss of any quantile offsets."""
    if not y.is_floating_point():
        return F.cross_entropy(outputs, y, reduction="none")
    residuals = y - outputs[:, 0]
    if outputs.shape[1] == 1:
        return residuals**2
    return residuals**2 + compute_pinball_loss(outputs[:, 1:], residuals.detach())


def compute_one_cycle_scale(progress: float) -> float:
    """Return the fraction of the peak learning rate at `progress`, from 0 to 1: cosine warmup, then cosine decay."""
    if progress < WARMUP_FRACTION:
        return 1 - _WARMUP_AMPLITUDE * (1 + math.cos(math.pi * progress / WARMUP_FRACTION)) / 2
    return (1 + math.cos(math.pi * (min(progress, 1) - WARMUP_FRACTION) / (1 - WARMUP_FRACTION))) / 2


def apply_gradients(optimizers: list[Optimizer], parameters: list[nn.Parameter], progress: float) -> None:
    """Apply gradient clipping, and step at the scheduled fraction of each parameter group's "peak_lr"."""
    torch.nn.utils.clip_grad_norm_(parameters, _MAX_GRADIENT_NORM, foreach=parameters[0].device.type != "mps")
    for optimizer in optimizers:
        for group in optimizer.param_groups:
            group["lr"] = group["peak_lr"] * compute_one_cycle_scale(progress)
        optimizer.step()
