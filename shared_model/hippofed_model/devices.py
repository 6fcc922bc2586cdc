"""Where the arithmetic runs."""

import ctypes
import platform
import re

import torch

from hippofed_model.errors import HippofedError


def resolve_devices(names: str) -> tuple[torch.device, ...]:
    """Return the devices that a site trains on: for `auto` every GPU, and otherwise those listed with commas."""
    if names == "auto" and torch.cuda.device_count():
        return tuple(torch.device("cuda", index) for index in range(torch.cuda.device_count()))
    devices = tuple(_device(name.strip()) for name in names.split(","))
    kinds = {device.type for device in devices}
    if len(devices) > 1 and kinds != {"cpu"} and (kinds != {"cuda"} or len(set(devices)) < len(devices)):
        raise HippofedError(f"The devices '{names}' cannot train together. List different GPUs, as in cuda:0,cuda:1.")
    return devices


def resolve_device(names: str) -> torch.device:
    """Return the first of `resolve_devices`, for work that takes one device."""
    return resolve_devices(names)[0]


def _device(name: str) -> torch.device:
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


def keep_freed_memory() -> None:
    """Have glibc reuse a step's memory. Handing it back and faulting it in again takes a tenth of a step on a CPU."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 1 << 30)
        ctypes.CDLL(None).mallopt(mmap_threshold, 1 << 25)
