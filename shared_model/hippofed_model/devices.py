"""Where the arithmetic runs."""

import re

import torch

from hippofed_model.errors import HippofedError


def resolve_device(name: str) -> torch.device:
    """Turn auto, cpu, cuda:N or mps into a device that this machine has.

    `auto` never picks mps, on which torch lacks some 3D operations.
    """
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", name):
        raise HippofedError(f"There is no device '{name}'. Choose auto, cpu, cuda:N or mps.")
    gpus = torch.cuda.device_count()
    if name == "auto":
        return torch.device("cuda:0" if gpus else "cpu")
    device = torch.device("cuda:0" if name == "cuda" else name)
    if (device.type == "cuda" and device.index >= gpus) or (name == "mps" and not torch.backends.mps.is_available()):
        raise HippofedError(f"This machine has no device '{name}' (CUDA GPUs found: {gpus}). Set `device: auto`.")
    return device


def has_bfloat16(device: torch.device) -> bool:
    """Whether the device multiplies bfloat16 in hardware. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
