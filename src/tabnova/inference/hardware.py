"""Selection of the device and the floating-point precision."""

from dataclasses import dataclass
from typing import Self

import torch

from tabnova.network.linear_kernels import has_onednn

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}


@dataclass(frozen=True)
class Hardware:
    """A device, and the dtype of the activations on it."""

    device: torch.device
    dtype: torch.dtype

    @classmethod
    def resolve(cls, device: str | torch.device = "auto", precision: str = "auto") -> Self:
        """Validate the `device` and `precision` parameters, and replace "auto" with the fastest available choice."""
        resolved_device = _resolve_device(device)
        if precision == "auto":
            precision = "bf16" if _has_native_bf16(resolved_device) else "fp32"
        if precision not in list(_DTYPES):
            raise ValueError(f"precision must be 'auto', 'fp32' or 'bf16', but is {precision!r}.")
        return cls(resolved_device, _DTYPES[precision])


def is_out_of_memory(error: RuntimeError) -> bool:
    """Return whether a GPU allocation failed. On MPS, only the message shows it."""
    return isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error)


def _resolve_device(name: str | torch.device) -> torch.device:
    device_counts = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available()), "cpu": 1}
    available_types = [device_type for device_type, count in device_counts.items() if count]
    device_type, _, index = str(available_types[0] if name == "auto" else name).partition(":")
    if device_type not in available_types or (
        index and not (index.isdigit() and int(index) < device_counts[device_type])
    ):
        raise ValueError(f"The device {str(name)!r} is not available here. Use 'auto', or one of {available_types}.")
    return torch.device(device_type, int(index)) if index else torch.device(device_type)


def _has_native_bf16(device: torch.device) -> bool:
    """Return whether the device has bf16 instructions. Emulated bf16 is slower than fp32."""
    if device.type == "cuda":
        with torch.cuda.device(device):
            return torch.cuda.is_bf16_supported(including_emulation=False)
    return has_onednn(device, torch.bfloat16) and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
