"""A question's pictures and its MRI or CT volumes, as one stack of square slices."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from PIL import Image, ImageOps
from torch import Tensor
from torch.nn import functional

from hippofed_client.mri.digests import Digests, key_of
from hippofed_client.mri.errors import ScanError
from hippofed_client.mri.sources import read_scan
from hippofed_model.example import SLICE_SIZE
from hippofed_model.files import FORMAT, write_atomically

PICTURES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".webp")
MAX_PIXELS = 64_000_000
VOLUME_SLICES = 16
AIR_HU = -900
CT_WINDOWS_HU = ((-1350, 150), (-160, 240), (0, 80))
"""Lung, soft tissue and brain, as the three colour channels."""


@dataclass(frozen=True, slots=True)
class StoredImages:
    path: Path

    def slices(self) -> Tensor:
        return safetensors.torch.load_file(self.path)["slices"] / 255


@dataclass(frozen=True, slots=True)
class HeldImages:
    pixels: Tensor

    def slices(self) -> Tensor:
        return self.pixels / 255


def store_images(files: Sequence[Path], cache: Path) -> StoredImages:
    """Keep the slices by content, so that a run never sees a file change. Raises ScanError."""
    digests = Digests(cache / "images" / "digests")
    path = cache / "images" / f"{key_of(FORMAT, *map(digests.of, files))}.safetensors"
    if not path.exists():
        write_atomically(path, safetensors.torch.save({"slices": read_images(files)}, {"format": str(FORMAT)}))
    return StoredImages(path)


def read_images(files: Sequence[Path]) -> Tensor:
    """Return S x 3 x `SLICE_SIZE` x `SLICE_SIZE` bytes."""
    stacks = [_picture(file) if file.suffix.lower() in PICTURES else _volume(file) for file in files]
    resized = [functional.interpolate(stack, (SLICE_SIZE,) * 2, mode="bilinear", antialias=True) for stack in stacks]
    return (255 * torch.cat(resized)).round().to(torch.uint8).contiguous()


def _picture(path: Path) -> Tensor:
    try:
        with Image.open(path, formats=["JPEG", "PNG", "TIFF", "BMP", "WEBP"]) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ScanError(f"{path} is over the limit of {MAX_PIXELS // 10**6} megapixels. Scale it down.")
            upright = ImageOps.exif_transpose(image)
            if upright.mode.startswith(("I", "F")):  # more than eight bits, which converting would clip
                return _stretched(torch.from_numpy(np.array(upright, np.float32)).nan_to_num(0, 0, 0)[None])
            return torch.from_numpy(np.array(upright.convert("RGB"))).permute(2, 0, 1)[None] / 255
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise ScanError(f"{path} cannot be read as a picture ({error}).") from None


def _volume(path: Path) -> Tensor:
    """Cut evenly spaced axial slices, seen from the feet. Only CT has values as low as air's."""
    voxels_XYZ = read_scan(path, ct=True).data
    levels = ((torch.arange(VOLUME_SLICES) + 0.5) * voxels_XYZ.shape[2] / VOLUME_SLICES).long()
    slices_SHW = voxels_XYZ[..., levels].permute(2, 1, 0).flip(1, 2)
    if voxels_XYZ.min() > AIR_HU:
        return _stretched(slices_SHW)
    return torch.stack([((slices_SHW - low) / (high - low)).clamp(0, 1) for low, high in CT_WINDOWS_HU], 1)


def _stretched(slices_SHW: Tensor) -> Tensor:
    low, high = map(float, np.percentile(slices_SHW.numpy(), (0.5, 99.5)))
    return ((slices_SHW - low) / (high - low or 1)).clamp(0, 1)[:, None].expand(-1, 3, -1, -1)
