"""The encoding of a cell's numeric values, and the modules that fuse its text and numeric embeddings into one."""

import math

import torch
from torch import Tensor, nn

from tabnova.core.table.numeric_stats import RAMP_COUNT
from tabnova.network.config import NetworkConfig
from tabnova.network.layers import MLP, Dropout, LayerNorm, Linear, TransformerBlock
from tabnova.network.packing import AttentionGroup, AttentionLayout

NUMERIC_CHANNEL_COUNTS = {"z": 1, "rich": RAMP_COUNT + 4, "v1.1": 6}
_MAX_Z_SCORE = 3


def compute_numeric_channels(numeric_values: Tensor, config: NetworkConfig) -> Tensor:
    """Map numeric values, [cells, values], to the input of the numeric MLP, [cells, channels].

    The values are the z-score and the rank in [0, 1]; v1.1 appends its min-max scaled value and its own rank. A text
    cell has a z-score of 0 and NaN for the rest, which gives all-zero channels. A missing number has a NaN z-score
    and rank.
    """
    z_scores = numeric_values[:, :1]
    clipped_z_scores = z_scores.clamp(-_MAX_Z_SCORE, _MAX_Z_SCORE)
    if config.numeric_channels == "z":
        return clipped_z_scores.nan_to_num()
    is_missing = z_scores.isnan()
    if config.numeric_channels == "v1.1":
        is_outlier = z_scores.abs() > _MAX_Z_SCORE
        is_numeric = numeric_values[:, 2:3].isfinite()
        channels = [clipped_z_scores, numeric_values[:, 2:], is_outlier, is_missing, is_numeric]
    else:
        ranks = numeric_values[:, 1:2]
        standardized_ranks = (ranks - 0.5) * math.sqrt(12)  # a uniform distribution has a variance of 1/12
        # A piecewise-linear encoding: ramp i rises from -0.5 to 0.5 over the i-th quantile bin.
        ramps = (ranks * RAMP_COUNT - torch.arange(RAMP_COUNT, device=ranks.device)).clamp(0, 1) - 0.5
        channels = [clipped_z_scores, z_scores.asinh(), standardized_ranks, ramps, is_missing.float()]
    return torch.cat(channels, dim=1).nan_to_num()


class AttentionFusion(nn.Module):
    """The paper's fusion: one transformer layer over the two embeddings, followed by their mean."""

    def __init__(self, hidden_size: int) -> None:
        super().__init__()
        self.block = TransformerBlock(hidden_size, head_count=2, intermediate_size=4 * hidden_size)

    def forward(self, text_embeddings: Tensor, numeric_embeddings: Tensor, dropout: Dropout) -> Tensor:
        cell_count, hidden_size = text_embeddings.shape
        pairs = torch.stack([text_embeddings, numeric_embeddings], dim=1).view(2 * cell_count, hidden_size)
        layout = AttentionLayout([AttentionGroup(block_count=cell_count, query_count=2, key_count=2)])
        return self.block(pairs, layout, dropout).view(cell_count, 2, hidden_size).mean(1)


class GatedFusion(nn.Module):
    """A sum in which the numeric embedding is scaled by a gate in (0, 2), computed from the text embedding."""

    def __init__(self, hidden_size: int) -> None:
        super().__init__()
        self.gate = Linear(hidden_size, hidden_size)

    def forward(self, text_embeddings: Tensor, numeric_embeddings: Tensor, dropout: Dropout) -> Tensor:
        gate = self.gate(text_embeddings, dropout).sigmoid()
        return torch.addcmul(text_embeddings, numeric_embeddings, gate, value=2)


class ConcatenationFusion(nn.Module):
    """An MLP over the concatenated embeddings (the paper's Appendix A.3)."""

    def __init__(self, hidden_size: int) -> None:
        super().__init__()
        self.mlp = MLP(2 * hidden_size, 2 * hidden_size, hidden_size)

    def forward(self, text_embeddings: Tensor, numeric_embeddings: Tensor, dropout: Dropout) -> Tensor:
        return self.mlp(torch.cat([text_embeddings, numeric_embeddings], dim=1), dropout)


class SumFusion(nn.Module):
    """The fusion of TabSTAR v1.1: the sum of the layer-normalized embeddings."""

    def __init__(self, hidden_size: int) -> None:
        super().__init__()
        self.text_norm = LayerNorm(hidden_size)
        self.number_norm = LayerNorm(hidden_size)

    def forward(self, text_embeddings: Tensor, numeric_embeddings: Tensor, dropout: Dropout) -> Tensor:
        return self.text_norm(text_embeddings) + self.number_norm(numeric_embeddings)


# "multiplication" (Appendix A.3) has no module: `Network.embed_cells` scales the text embedding by the z-score.
FUSION_CLASSES = {
    "attention": AttentionFusion,
    "gated": GatedFusion,
    "concatenation": ConcatenationFusion,
    "sum": SumFusion,
}
