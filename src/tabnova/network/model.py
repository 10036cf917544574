"""The TabSTAR network: encoding, fusion, interaction and prediction (the paper's section 3)."""

import math
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tabnova.network.config import NetworkConfig
from tabnova.network.encoder import TextEncoder
from tabnova.network.fusion import FUSION_CLASSES, NUMERIC_CHANNEL_COUNTS, compute_numeric_channels
from tabnova.network.layers import MLP, NO_DROPOUT, WEIGHT_DTYPE, Dropout, LayerNorm, Linear, TransformerBlock
from tabnova.network.packing import AttentionGroup, AttentionLayout
from tabnova.network.quantile_head import QUANTILE_Z_SCORES, compute_quantile_offsets

# The linear skip connection is scaled down for fewer outputs than this: at full scale, tasks with few classes overfit.
_OUTPUTS_FOR_FULL_SKIP_SCALE = 22
_SCALE_SKIP_FACTOR = 4  # the multiplier of the scale skip connection, relative to that of the linear one
_INITIAL_SIMILARITY_SCALE = 0.3
_HISTOGRAM_LIMIT = 10  # the histogram head's bins cover this many standard deviations on each side of the mean


@dataclass(frozen=True)
class Batch:
    """Rows of one table. Cells are deduplicated, so that each distinct cell is fused once."""

    text_indices: Tensor  # [cells]: indices into the text embeddings
    numeric_values: Tensor  # [cells, values]; see compute_numeric_channels
    feature_cell_indices: Tensor  # [rows, features]: indices into the cells
    target_cell_indices: Tensor  # [classes], or [1] in regression: the cells of the target tokens
    feature_mask: Tensor | None = None  # [rows, features]: False for a feature that is dropped out


def _create_zero_parameter(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.zeros(shape, dtype=WEIGHT_DTYPE))


class TableLayers(nn.Module):
    """Table-specific parameters, which fine-tuning adds. A pretrained checkpoint never has them."""

    skip_multiplier: Tensor

    def __init__(self, config: NetworkConfig, feature_count: int, output_count: int) -> None:
        super().__init__()
        hidden_size = config.hidden_size
        channel_count = NUMERIC_CHANNEL_COUNTS[config.numeric_channels]
        self.feature_offsets = _create_zero_parameter(feature_count, hidden_size)
        self.numeric_weight = _create_zero_parameter(feature_count, channel_count, hidden_size)
        self.target_offsets = _create_zero_parameter(output_count, hidden_size)
        self.linear_skip_weight = _create_zero_parameter(output_count, feature_count * hidden_size)
        self.linear_skip_bias = _create_zero_parameter(output_count)
        has_quantiles = output_count == 1 and config.use_quantile_head
        self.scale_skip_weight = _create_zero_parameter(1, feature_count * hidden_size) if has_quantiles else None
        skip_scale = min(output_count / _OUTPUTS_FOR_FULL_SKIP_SCALE, 1)
        self.register_buffer("skip_multiplier", torch.tensor(skip_scale / math.sqrt(feature_count), dtype=WEIGHT_DTYPE))

    def initialize(self, prior_outputs: Tensor, generator: torch.Generator) -> None:
        """Sample the target offsets, and set the output bias to `prior_outputs`."""
        # Without random offsets, class tokens such as "True" and "False" are too similar for a new network to learn.
        shape = self.target_offsets.shape
        self.target_offsets.data = torch.randn(shape, generator=generator, dtype=WEIGHT_DTYPE, device=generator.device)
        self.linear_skip_bias.data = prior_outputs

    def add_feature_offsets(self, features: Tensor, channels: Tensor) -> Tensor:
        """Add each feature's own affine function of `channels`, [rows, features, channels], to its embedding."""
        offsets = torch.baddbmm(self.feature_offsets[:, None], channels.transpose(0, 1), self.numeric_weight)
        return features + offsets.transpose(0, 1).to(features.dtype)

    def compute_linear_skip(self, features: Tensor) -> Tensor:
        """Return a linear function of the features, [rows, outputs], which bypasses the interaction layers.

        With many classes or few rows, it converges much faster than attention.
        """
        return self.linear_skip_bias + features.flatten(1).float() @ self.linear_skip_weight.T * self.skip_multiplier

    def compute_scale_skip(self, features: Tensor) -> Tensor:
        """Return a linear function of the features, [rows, 1], which is added to the log scale of the quantiles.

        It is needed because attention ignores a feature that predicts only the variance of the target.
        """
        assert self.scale_skip_weight is not None
        multiplier = _SCALE_SKIP_FACTOR * self.skip_multiplier
        return features.detach().flatten(1).float() @ self.scale_skip_weight.T * multiplier


class Network(nn.Module):
    """The text encoder, and the tabular layers that map its embeddings to predictions.

    `forward` runs only the tabular layers. The caller runs `encoder` first, once for each distinct string. A module
    that the config disables is an `nn.Identity`.
    """

    text_mean: Tensor

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.config = config
        hidden_size = config.hidden_size
        intermediate_size = 4 * hidden_size
        channel_count = NUMERIC_CHANNEL_COUNTS[config.numeric_channels]
        has_fusion_module = config.fusion in FUSION_CLASSES
        self.encoder = TextEncoder(config)
        # Subtracted from the text embeddings. The mean of e5's [CLS] embeddings is four times their deviation from it.
        self.register_buffer("text_mean", torch.zeros(hidden_size, dtype=WEIGHT_DTYPE))
        self.text_norm = LayerNorm(hidden_size) if config.center_text else nn.Identity()
        self.numeric = MLP(channel_count, 2 * hidden_size, hidden_size) if has_fusion_module else nn.Identity()
        self.fusion = FUSION_CLASSES[config.fusion](hidden_size) if has_fusion_module else nn.Identity()
        self.interaction = nn.ModuleList(
            TransformerBlock(hidden_size, config.interaction_heads, intermediate_size)
            for _ in range(config.interaction_layers)
        )
        self.final_norm = LayerNorm(hidden_size) if config.use_final_norm else nn.Identity()
        self.class_head = MLP(hidden_size, intermediate_size, 1)
        self.value_head = MLP(hidden_size, intermediate_size, 1)
        self.quantile_head = (
            Linear(intermediate_size, len(QUANTILE_Z_SCORES)) if config.use_quantile_head else nn.Identity()
        )
        self.histogram_head = (
            MLP(hidden_size, intermediate_size, config.histogram_bins) if config.histogram_bins else nn.Identity()
        )
        self.similarity_head = Linear(hidden_size, hidden_size) if config.use_similarity_head else nn.Identity()
        self.table_layers: TableLayers | None = None

    def add_similarity_head(self) -> None:
        """Add a similarity head that starts as a scaled dot product."""
        hidden_size = self.config.hidden_size
        head = Linear(hidden_size, hidden_size)
        head.weight.data = torch.eye(hidden_size, dtype=WEIGHT_DTYPE) * _INITIAL_SIMILARITY_SCALE
        head.bias.data.zero_()
        self.similarity_head = head
        self.config = replace(self.config, use_similarity_head=True)

    def initialize_tabular_layers(self, generator: torch.Generator) -> None:
        """Sample random weights for every linear layer outside the text encoder."""
        encoder_modules = set(self.encoder.modules())
        for module in self.modules():
            if isinstance(module, Linear) and module not in encoder_modules:
                module.initialize(generator)

    def forward(self, text_embeddings: Tensor, batch: Batch, dropout: Dropout = NO_DROPOUT) -> Tensor:
        """Map the encoder's [CLS] embeddings, [strings, hidden_size], to the result of `compute_outputs`."""
        targets, features = self.fuse_cells(text_embeddings, batch, dropout)
        return self.compute_outputs(targets, features, dropout)

    def fuse_cells(self, text_embeddings: Tensor, batch: Batch, dropout: Dropout = NO_DROPOUT) -> tuple[Tensor, Tensor]:
        """Return the target tokens, [targets, hidden_size], and the features, [rows, features, hidden_size]."""
        dtype = text_embeddings.dtype
        cell_text_embeddings = text_embeddings.index_select(0, batch.text_indices)
        cells, channels = self.embed_cells(cell_text_embeddings, batch.numeric_values, dropout)
        feature_indices = batch.feature_cell_indices
        features = cells.index_select(0, feature_indices.flatten()).unflatten(0, feature_indices.shape)
        targets = cells.index_select(0, batch.target_cell_indices)
        if self.config.contrast_classes and len(targets) > 1:
            # Strings such as "target sold: yes" and "target sold: no" have nearly equal embeddings, which the class
            # head cannot separate. Add each token's normalized difference from their mean.
            targets = targets + F.layer_norm(targets.float() - targets.float().mean(0), targets.shape[1:]).to(dtype)
        if self.table_layers is not None:
            features = self.table_layers.add_feature_offsets(features, channels[feature_indices])
            targets = targets + self.table_layers.target_offsets.to(dtype)
        if batch.feature_mask is not None:
            features = features * batch.feature_mask[:, :, None]
        return targets, features

    def embed_cells(self, text_embeddings: Tensor, numeric_values: Tensor, dropout: Dropout) -> tuple[Tensor, Tensor]:
        """Fuse each cell's text and numeric values. Return [cells, hidden_size] and the numeric channels."""
        dtype = text_embeddings.dtype
        text_embeddings = self.text_norm(text_embeddings - self.text_mean).to(dtype)
        channels = compute_numeric_channels(numeric_values, self.config)
        if self.config.fusion in FUSION_CLASSES:
            numeric_embeddings = self.numeric(channels.to(dtype), dropout)
            return self.fusion(text_embeddings, numeric_embeddings, dropout), channels
        has_no_number = numeric_values[:, 1:2].isnan()  # a text cell or a missing number has no rank
        return text_embeddings * torch.where(has_no_number, 1, channels[:, :1]).to(dtype), channels

    def compute_outputs(self, targets: Tensor, features: Tensor, dropout: Dropout = NO_DROPOUT) -> Tensor:
        """Map the result of `fuse_cells` to logits, [rows, classes], or standardized values, [rows, 1].

        With a quantile head, each value is followed by its quantile offsets.
        """
        is_regression = len(targets) == 1
        target_states = self.apply_interaction(targets, features, dropout)
        outputs, head_activations = self.apply_head(target_states, is_regression, dropout)
        outputs = outputs.view(len(features), len(targets))
        if not is_regression and self.config.use_similarity_head:
            row_vectors = self.project_rows(features.float().sum(1), features.shape[1])
            outputs = outputs + row_vectors @ (targets.float() - targets.float().mean(0)).T
        if self.table_layers is not None:
            outputs = outputs + self.table_layers.compute_linear_skip(features)
        if is_regression and self.config.use_quantile_head:
            log_scale = 0.0 if self.table_layers is None else self.table_layers.compute_scale_skip(features)
            quantile_offsets = compute_quantile_offsets(self.quantile_head(head_activations), log_scale)
            outputs = torch.cat([outputs, quantile_offsets], dim=1)
        return outputs

    def apply_interaction(self, targets: Tensor, features: Tensor, dropout: Dropout = NO_DROPOUT) -> Tensor:
        """Return the target tokens' states after self-attention within each row, [rows * targets, hidden_size].

        There are no position embeddings, so these layers are invariant to the order of the features.
        """
        x = torch.cat([targets.expand(len(features), -1, -1), features], dim=1)
        row_count, sequence_length, hidden_size = x.shape
        x = x.view(row_count * sequence_length, hidden_size)
        *inner_layers, last_layer = self.interaction
        layout = AttentionLayout([AttentionGroup(row_count, sequence_length, sequence_length)])
        for layer in inner_layers:
            x = layer(x, layout, dropout)

        # The last layer computes only the target tokens.
        token_indices = torch.arange(len(x), device=x.device).view(row_count, sequence_length)
        target_indices = token_indices[:, : len(targets)].flatten()
        last_layout = AttentionLayout([AttentionGroup(row_count, len(targets), sequence_length)], target_indices)
        return self.final_norm(last_layer(x, last_layout, dropout))

    def get_head(self, is_regression: bool) -> MLP:
        """Return the prediction head for a task type."""
        return self.value_head if is_regression else self.class_head

    def apply_head(self, target_states: Tensor, is_regression: bool, dropout: Dropout) -> tuple[Tensor, Tensor]:
        """Map target states, [tokens, hidden_size], to logits or values, [tokens, 1], and the head's activations."""
        head = self.get_head(is_regression)
        # The last layer runs in fp32, because bf16 would round a prediction to two or three digits.
        activations = head.up(target_states, dropout).relu_().float()
        outputs = head.down(activations)
        if is_regression and (bin_count := self.config.histogram_bins):
            bin_indices = torch.arange(bin_count, dtype=activations.dtype, device=activations.device)
            bin_centers = ((bin_indices + 0.5) * 2 / bin_count - 1) * _HISTOGRAM_LIMIT
            bin_probabilities = self.histogram_head(target_states, dropout).float().softmax(1)
            outputs = (outputs + bin_probabilities @ bin_centers[:, None]) / 2
        return outputs, activations

    def project_rows(self, feature_sums: Tensor, feature_count: Tensor | int) -> Tensor:
        """Map the sums of the rows' features [rows, hidden_size] to the vectors that class tokens are compared with."""
        return self.similarity_head(feature_sums / (feature_count * self.config.hidden_size) ** 0.5)
