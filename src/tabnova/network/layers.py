"""The layers shared by the text encoder, the fusion and the interaction layers.

Weights are stored in fp32, and each layer computes in the dtype of its input. No layer uses torch's global random
state: weights are allocated uninitialized, and every random operation takes a generator.
"""

import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tabnova.network.linear_kernels import FusedLinearFunction, PackedWeights, PostOp, fused_linear
from tabnova.network.packing import AttentionGroup, AttentionLayout

WEIGHT_DTYPE = torch.float32  # always passed explicitly, since other libraries change torch's default dtype
_MASK_OFFSET_COUNT = 1 << 22  # the number of offsets at which a dropout mask can start in the pool


class Dropout:
    """Dropout whose masks are slices, at random offsets, of one precomputed pool of Bernoulli samples.

    On a CPU, sampling a new mask costs several times as much as the preceding matrix multiplication, while applying a
    slice costs one elementwise multiplication. The masks depend only on `rng`, and not on the current pool size.
    """

    def __init__(self, rate: float = 0.0) -> None:
        self.rate = rate
        self.rng = np.random.default_rng(0)
        self._pool = torch.empty(0)

    def __call__(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        """Apply dropout to `x`, then add `residual` if it is given."""
        if not self.rate:
            return x if residual is None else x + residual
        size = x.numel()
        if len(self._pool) < size + _MASK_OFFSET_COUNT or self._pool.dtype != x.dtype:
            keep_mask = np.random.default_rng(0).random(2 * size + _MASK_OFFSET_COUNT, np.float32) >= self.rate
            self._pool = torch.from_numpy(keep_mask).to(x.device, x.dtype).div_(1 - self.rate)
        offset = int(self.rng.integers(_MASK_OFFSET_COUNT))
        mask = self._pool[offset : offset + size].view(x.shape)
        return x * mask if residual is None else torch.addcmul(residual, x, mask)


NO_DROPOUT = Dropout()


def sample_uniform_weights(shape: tuple[int, ...], fan_in: int, generator: torch.Generator) -> Tensor:
    """Sample from U(-1/sqrt(fan_in), 1/sqrt(fan_in)), the default initialization of `nn.Linear`."""
    samples = torch.rand(shape, generator=generator, dtype=WEIGHT_DTYPE, device=generator.device)
    return (samples * 2 - 1) / math.sqrt(fan_in)


class Linear(nn.Module):
    """A linear layer with an optional LoRA adapter."""

    LORA_SCALE = 2.0  # alpha / rank (the paper's Appendix B.2)

    def __init__(self, input_size: int, output_size: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(output_size, input_size, dtype=WEIGHT_DTYPE))
        self.bias = nn.Parameter(torch.empty(output_size, dtype=WEIGHT_DTYPE))
        self.lora: nn.ParameterList | None = None  # the down and up projections
        self._packed_weights: PackedWeights | None = None

    def initialize(self, generator: torch.Generator) -> None:
        """Sample a random weight and bias."""
        fan_in = self.weight.shape[1]
        self.weight.data = sample_uniform_weights(self.weight.shape, fan_in, generator)
        self.bias.data = sample_uniform_weights(self.bias.shape, fan_in, generator)

    def add_lora(self, rank: int, generator: torch.Generator) -> None:
        """Add an adapter whose initial output is zero."""
        output_size, input_size = self.weight.shape
        down = sample_uniform_weights((rank, input_size), input_size, generator)
        up = down.new_zeros(output_size, rank)
        self.lora = nn.ParameterList([down, up]).to(self.weight.device)

    def merge_lora(self) -> None:
        """Fold the adapter, if there is one, into the weight, and clear the cache of packed weights."""
        if self.lora is not None:
            down, up = self.lora
            # Autocast does not apply to in-place operations, so this stays in fp32.
            self.weight.data = self.weight.data.clone().addmm_(up.data, down.data, alpha=self.LORA_SCALE)
        self.lora = None
        self._packed_weights = None

    def forward(self, x: Tensor, dropout: Dropout = NO_DROPOUT, post_op: PostOp = None) -> Tensor:
        """Map [tokens, input_size] to [tokens, output_size], and apply `post_op`.

        `dropout` is applied to the adapter's input, and to the output before a residual is added.
        """
        residual = post_op if isinstance(post_op, Tensor) else None
        if residual is not None and dropout.rate:
            return dropout(self(x, dropout), residual)
        packed_weights = self._get_packed_weights(x)
        if self.lora is None and not torch.is_grad_enabled():
            return fused_linear(x, packed_weights.weight, packed_weights.bias, post_op)
        y = FusedLinearFunction.apply(x, self.weight, self.bias, residual, packed_weights)
        if self.lora is not None:
            down, up = self.lora
            y = y.addmm_(F.linear(dropout(x), down.to(x.dtype)), (up * self.LORA_SCALE).to(x.dtype).T)
        return F.gelu(y) if isinstance(post_op, str) else y

    def _get_packed_weights(self, x: Tensor) -> PackedWeights:
        """Return the weights in the dtype of `x`. They are cached only while the layer is frozen."""
        is_frozen = not self.weight.requires_grad
        cached = self._packed_weights
        if is_frozen and cached is not None and cached.is_compatible(x):
            return cached
        packed_weights = PackedWeights(self.weight, self.bias, x.dtype, is_cached=is_frozen)
        self._packed_weights = packed_weights if is_frozen else None
        return packed_weights

    def __getstate__(self) -> dict[str, Any]:
        """Pickle without the cache of packed weights."""
        return {**super().__getstate__(), "_packed_weights": None}


class LayerNorm(nn.LayerNorm):
    """Layer normalization in the dtype of the input."""

    def __init__(self, hidden_size: int, eps: float = 1e-5) -> None:
        super().__init__(hidden_size, eps, dtype=WEIGHT_DTYPE)

    def forward(self, x: Tensor) -> Tensor:
        return F.layer_norm(x, self.normalized_shape, self.weight.to(x.dtype), self.bias.to(x.dtype), self.eps)


class MLP(nn.Module):
    """Two linear layers, with ReLU and dropout between them as in torch's transformer, or GELU alone as in BERT."""

    def __init__(self, input_size: int, intermediate_size: int, output_size: int, use_gelu: bool = False) -> None:
        super().__init__()
        self.up = Linear(input_size, intermediate_size)
        self.down = Linear(intermediate_size, output_size)
        self.use_gelu = use_gelu

    def forward(self, x: Tensor, dropout: Dropout = NO_DROPOUT, residual: Tensor | None = None) -> Tensor:
        activations = self.up(x, dropout, "gelu") if self.use_gelu else dropout(self.up(x, dropout).relu_())
        return self.down(activations, dropout, residual)


class Attention(nn.Module):
    """Multi-head self-attention within the blocks of an `AttentionLayout`."""

    def __init__(self, hidden_size: int, head_count: int) -> None:
        super().__init__()
        self.head_count = head_count
        self.query = Linear(hidden_size, hidden_size)
        self.key = Linear(hidden_size, hidden_size)
        self.value = Linear(hidden_size, hidden_size)
        self.out = Linear(hidden_size, hidden_size)

    def forward(self, x: Tensor, layout: AttentionLayout, dropout: Dropout, residual: Tensor) -> Tensor:
        """Map [tokens, hidden_size] to [output tokens, hidden_size], and add `residual`."""
        query_counts = [group.block_count * group.query_count for group in layout.groups]
        key_counts = [group.block_count * group.key_count for group in layout.groups]
        queries = _split_rows(self.query(_select_rows(x, layout.query_indices), dropout), query_counts)
        keys = _split_rows(self.key(x, dropout), key_counts)
        values = _split_rows(self.value(x, dropout), key_counts)
        group_outputs = [
            self._compute_attention(query, key, value, group, dropout)
            for query, key, value, group in zip(queries, keys, values, layout.groups, strict=True)
        ]
        outputs = group_outputs[0] if len(group_outputs) == 1 else torch.cat(group_outputs)
        return self.out(_select_rows(outputs, layout.output_indices), dropout, residual)

    def _compute_attention(
        self, query: Tensor, key: Tensor, value: Tensor, group: AttentionGroup, dropout: Dropout
    ) -> Tensor:
        hidden_size = query.shape[1]
        head_size = hidden_size // self.head_count
        shape = (group.block_count, -1, self.head_count, head_size)
        query = query.view(shape).transpose(1, 2)  # [blocks, heads, tokens, head_size]
        key = key.view(shape).transpose(1, 2)
        value = value.view(shape).transpose(1, 2)
        # scaled_dot_product_attention samples dropout from the global random state. On a CPU, it is also several times
        # slower in bf16, and the error of its fp32 gradients is 20 times larger.
        if dropout.rate or (query.is_cpu and (query.dtype == torch.bfloat16 or query.requires_grad)):
            scores = (query * head_size**-0.5) @ key.contiguous().mT
            if group.mask is not None:
                scores += group.mask
            outputs = dropout(scores.softmax(-1)) @ value
        else:
            outputs = F.scaled_dot_product_attention(query, key, value, group.mask)
        return outputs.transpose(1, 2).reshape(-1, hidden_size)


class TransformerBlock(nn.Module):
    """A transformer layer: post-norm with GELU if `is_bert`, otherwise pre-norm with ReLU as in the paper."""

    def __init__(
        self, hidden_size: int, head_count: int, intermediate_size: int, is_bert: bool = False, eps: float = 1e-5
    ) -> None:
        super().__init__()
        self.is_bert = is_bert
        self.attention = Attention(hidden_size, head_count)
        self.attention_norm = LayerNorm(hidden_size, eps)
        self.mlp = MLP(hidden_size, intermediate_size, hidden_size, use_gelu=is_bert)
        self.mlp_norm = LayerNorm(hidden_size, eps)

    def forward(self, x: Tensor, layout: AttentionLayout, dropout: Dropout = NO_DROPOUT) -> Tensor:
        """Map [tokens, hidden_size] to [output tokens, hidden_size]."""
        residual = _select_rows(_select_rows(x, layout.query_indices), layout.output_indices)
        if self.is_bert:
            x = self.attention_norm(self.attention(x, layout, dropout, residual))
            return self.mlp_norm(self.mlp(x, dropout, residual=x))
        x = self.attention(self.attention_norm(x), layout, dropout, residual)
        return self.mlp(self.mlp_norm(x), dropout, residual=x)


def _split_rows(x: Tensor, sizes: list[int]) -> tuple[Tensor, ...]:
    """Split the first `sum(sizes)` rows. A no-op slice or split is skipped, since its backward pass would copy."""
    if sum(sizes) != len(x):
        x = x[: sum(sizes)]
    return x.split(sizes) if len(sizes) > 1 else (x,)


def _select_rows(x: Tensor, indices: Tensor | None) -> Tensor:
    return x if indices is None else x.index_select(0, indices)
