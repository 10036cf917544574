"""Quantile regression of the residual: monotonic offsets from the predicted value, and their pinball loss."""

import torch
import torch.nn.functional as F
from torch import Tensor

from tabnova.core.model.quantiles import QUANTILE_Z_SCORES

_MIN_QUANTILE_GAP = 1e-3


def compute_quantile_offsets(head_outputs: Tensor, log_scale: Tensor | float) -> Tensor:
    """Map unconstrained outputs, [rows, quantiles], to increasing offsets of the same shape.

    The first output is the mean offset, in units of the mean gap. The others give the gaps between adjacent quantiles.
    They are shifted to where softplus is close to exp, so that adding `log_scale` multiplies the gaps.
    """
    gaps = F.softplus(head_outputs[:, 1:] + log_scale - 1) + _MIN_QUANTILE_GAP
    offsets = F.pad(gaps.cumsum(1), (1, 0))
    return offsets - offsets.mean(1, keepdim=True) + head_outputs[:, :1] * gaps.mean(1, keepdim=True)


def compute_pinball_loss(offsets: Tensor, residuals: Tensor) -> Tensor:
    """Return each row's mean pinball loss, for `offsets`, [rows, quantiles], and `residuals`, [rows]."""
    z_scores = torch.linspace(
        QUANTILE_Z_SCORES[0], QUANTILE_Z_SCORES[-1], len(QUANTILE_Z_SCORES), dtype=offsets.dtype, device=offsets.device
    )
    quantile_levels = torch.special.ndtr(z_scores)
    errors = residuals[:, None] - offsets
    return torch.maximum(quantile_levels * errors, (quantile_levels - 1) * errors).mean(1)
