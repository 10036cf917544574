"""The matrix multiplication of a linear layer, which takes most of the network's time.

On a CPU it calls oneDNN directly. `F.linear` applies the bias, the activation and the residual in separate passes,
and in fp32 it uses a BLAS library that is half as fast on AMD processors.
"""

from functools import cache, cached_property
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

# A residual to add, or an activation. ReLU is not offered: oneDNN's maps NaN to 0, which would hide divergence.
type PostOp = Tensor | Literal["gelu"] | None

_BATCH_SIZE_HINT = 1024  # the number of input rows for which oneDNN chooses the weight layout
# These are private, so a later release of torch may lack them.
_ONEDNN_OPERATORS = ("_linear_pointwise", "_reorder_linear_weight", "_is_mkldnn_bf16_supported")


def has_onednn(device: torch.device, dtype: torch.dtype) -> bool:
    """Return whether oneDNN's x86 kernels are enabled, and support the device and the dtype."""
    return bool(torch.backends.mkldnn.enabled) and _is_onednn_supported(device, dtype)


@cache
def _is_onednn_supported(device: torch.device, dtype: torch.dtype) -> bool:
    # Arm builds implement the same operators with other kernels, which have different restrictions.
    if not (device.type == "cpu" and torch.backends.mkldnn.is_available() and torch.cpu.get_capabilities().get("avx2")):
        return False
    if not all(hasattr(torch.ops.mkldnn, name) for name in _ONEDNN_OPERATORS):
        return False
    return dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported()


class PackedWeights:
    """A layer's weight and bias, cast to the dtype of its input.

    If `is_cached`, the weight is also reordered to oneDNN's layout, which pays off only over several calls.
    """

    def __init__(self, weight: Tensor, bias: Tensor, dtype: torch.dtype, is_cached: bool) -> None:
        self.device = weight.device
        self.dtype = dtype
        self.uses_onednn_layout = is_cached and has_onednn(self.device, dtype)
        self._weight = weight.detach() if is_cached else weight.detach().to(dtype)
        self.bias = bias.detach().to(dtype)

    def is_compatible(self, x: Tensor) -> bool:
        """Return whether cached weights suit the device and dtype of `x`, and the current oneDNN setting."""
        return (self.device, self.dtype, self.uses_onednn_layout) == (x.device, x.dtype, has_onednn(x.device, x.dtype))

    @cached_property
    def weight(self) -> Tensor:
        """The weight for the forward pass."""
        return self._pack_weight(self._weight)

    @cached_property
    def transposed_weight(self) -> Tensor:
        """The weight for the backward pass."""
        return self._pack_weight(self._weight.T)

    def _pack_weight(self, weight: Tensor) -> Tensor:
        weight = weight.to(self.dtype)
        if self.uses_onednn_layout:
            return torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), _BATCH_SIZE_HINT)
        return weight


def fused_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, post_op: PostOp = None) -> Tensor:
    """Return `x @ weight.T + bias` with `post_op` applied. Not differentiable; see `FusedLinearFunction`."""
    if not has_onednn(x.device, x.dtype):
        y = F.linear(x, weight, bias)
        if isinstance(post_op, Tensor):
            return y.add_(post_op)
        return F.gelu(y) if post_op else y
    if isinstance(post_op, Tensor):
        return torch.ops.mkldnn._linear_pointwise.binary(x, post_op, weight, bias, "add")
    algorithm = "none" if post_op else ""  # for GELU, "none" means no tanh approximation
    return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, post_op or "none", [], algorithm)


class FusedLinearFunction(torch.autograd.Function):
    """A differentiable `fused_linear`. It computes with `packed_weights`; `weight` and `bias` receive the gradients."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, residual: Tensor | None, packed_weights: PackedWeights
    ) -> Tensor:
        ctx.packed_weights = packed_weights
        ctx.save_for_backward(x if weight.requires_grad else None)
        return fused_linear(x, packed_weights.weight, packed_weights.bias, residual)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        (x,) = ctx.saved_tensors
        needs_x_grad, needs_weight_grad, needs_bias_grad, needs_residual_grad, _ = ctx.needs_input_grad
        return (
            fused_linear(grad_output, ctx.packed_weights.transposed_weight) if needs_x_grad else None,
            _compute_weight_gradient(grad_output, x) if needs_weight_grad else None,
            grad_output.sum(0) if needs_bias_grad else None,
            grad_output if needs_residual_grad else None,
            None,
        )


def _compute_weight_gradient(grad_output: Tensor, x: Tensor) -> Tensor:
    # In bf16, torch's matmul already uses oneDNN, and it avoids a transposed copy.
    return fused_linear(grad_output.T, x.T) if x.dtype == torch.float32 else grad_output.T @ x
