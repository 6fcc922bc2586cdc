"""Scans that are crops around one hippocampus. They can teach and test outlines, but no diagnosis."""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch

from hippofed_client.mri.errors import ScanError
from hippofed_client.mri.labels import Regions
from hippofed_client.mri.prepare import Prepared
from hippofed_client.mri.quality import Quality, z_scores
from hippofed_client.mri.sources import Files, read_scan
from hippofed_client.mri.volumes import read_volume
from hippofed_model import space
from hippofed_model.clinical.anatomy import PARTS
from hippofed_model.presets import PRESETS

ROOM = PRESETS["tiny"]
"""Its window lies inside every other preset's."""
UNASSESSED = Quality(*[math.nan] * 6)


def prepare_crop(path: Path, orientation: str | None = None, files: Files = ()) -> Prepared:
    """Z-score a crop and lay it, voxel for voxel, in the middle of the window where anatomy is outlined."""
    crop = read_scan(path, orientation, files)
    spare = np.subtract(ROOM.window_shape, crop.data.shape)
    if spare.min() < 0:
        raise ScanError(
            f"{path} has the shape {tuple(crop.data.shape)}, and a crop may have {ROOM.window_shape} at most. "
            "For whole heads, set `scans.space` to native."
        )
    if not crop.data.std():
        raise ScanError(f"{path} is blank.")
    start = np.add(ROOM.window_start, spare // 2)
    box = tuple(slice(first, first + side) for first, side in zip(start.tolist(), crop.data.shape, strict=True))
    image, mask = torch.zeros((space.SIZE,) * 3), torch.zeros((space.SIZE,) * 3, dtype=torch.bool)
    image[box], mask[box] = z_scores(crop.data, torch.ones_like(crop.data)), True
    shift = np.eye(4)
    shift[:3, 3] = start
    return Prepared(image, mask, space.AFFINE @ shift @ np.linalg.inv(crop.affine), UNASSESSED)


def regions_of_crop(path: Path, numbers: Mapping[str, int], prepared: Prepared, orientation: str | None) -> Regions:
    own = read_volume(path, orientation)
    to_grid = np.linalg.inv(space.AFFINE) @ prepared.to_template @ own.affine
    shift = np.eye(4)
    shift[:3, 3] = prepared.mask.nonzero()[0].numpy()
    if own.data.numel() != prepared.mask.count_nonzero() or not np.allclose(to_grid, shift, atol=0.01):
        raise ScanError(f"{path} is not on the grid of its crop.")
    found = {part: own.data.flatten().round() == number for part, number in numbers.items()}
    if not any(voxels.any() for voxels in found.values()):
        raise ScanError(f"{path} holds none of the numbers in the site's `scans.regions`.")
    labels = torch.zeros(prepared.mask.shape, dtype=torch.int16)
    labels[prepared.mask] = torch.stack([voxels * PARTS[part] for part, voxels in found.items()]).sum(0).short()
    return Regions(labels, {part: float(voxels.sum()) * own.voxel_volume for part, voxels in found.items()})
