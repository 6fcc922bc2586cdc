"""Synthetic brains: the MNI template with painted hippocampi and ventricles, warped, and marked by a scanner."""

from collections.abc import Callable
from functools import cache
from itertools import pairwise
from pathlib import Path

import nibabel
import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from hippofed_client.mri.volumes import Volume, bounding_box, template
from hippofed_model.files import replacing
from hippofed_sim.synthetic.people import Cohort

CSF, GREY = 0.27, 0.66
HIPPOCAMPAL_AXIS_MM = np.array([[25, -11, -20], [29, -22, -14], [29, -32, -7], [22, -38, 0]])
"""The right one, from head to tail."""
HIPPOCAMPAL_BED_MM = 6.5
"""The radius of the fluid-filled tube in which a hippocampus shrinks."""
WIDENED_MM = 3
"""How far the ventricles grow in the more severe cases of dementia."""


@cache
def _anatomy() -> tuple[Volume, Tensor, Tensor, Tensor]:
    """Return the template at 2 mm, each voxel's distance from the hippocampal axis and the ventricles, and its side."""
    brain = template().cropped(bounding_box(template().data > 0, 6)).shrunk(2)
    points = np.moveaxis(np.indices(brain.data.shape), 0, -1) * 2 + brain.affine[:3, 3]
    mirrored = np.concatenate([abs(points[..., :1]), points[..., 1:]], axis=-1)
    axis = np.concatenate([np.linspace(a, b, 8) for a, b in pairwise(HIPPOCAMPAL_AXIS_MM)])
    from_axis = np.min([np.linalg.norm(mirrored - point, axis=-1) for point in axis], axis=0)

    x, y, z = np.moveaxis(mirrored, -1, 0)
    dark = (brain.data.numpy() < 0.45) & (x > 2) & (x < 32) & (y > -52) & (y < 32) & (z > 4) & (z < 32)
    parts, _ = ndimage.label(dark)
    ventricles = np.isin(parts, np.argsort(np.bincount(parts[dark]))[-2:])
    from_ventricles = 2 * (ndimage.distance_transform_edt(~ventricles) - ndimage.distance_transform_edt(ventricles))
    distances = (
        torch.tensor(d, dtype=torch.float32) for d in (from_axis, ndimage.gaussian_filter(from_ventricles, 0.6))
    )
    return brain, next(distances), next(distances), torch.tensor(points[..., 0] > 0)


@cache
def _head() -> tuple[Tensor, Tensor]:
    """Return the voxels that a warped brain can reach, as flat indices and as `grid_sample` coordinates."""
    brain = _anatomy()[0].data
    voxels = torch.from_numpy(np.flatnonzero(ndimage.binary_dilation(brain.numpy() > 0, iterations=4)))
    grid = functional.affine_grid(torch.eye(3, 4)[None], [1, 1, *brain.shape], align_corners=False)
    return voxels, grid.reshape(-1, 3)[voxels]


def planted_regions() -> Tensor:
    """Return where atrophy is painted, on the template's grid: the hippocampi's beds and the widened ventricles."""
    brain, from_axis, from_ventricles, _ = _anatomy()
    planted = (from_axis < HIPPOCAMPAL_BED_MM) | (from_ventricles < WIDENED_MM)
    return brain.with_data(planted.float()).on_template_grid() > 0.5


def draw_brain(
    atrophy: float, cohort: Cohort, person: np.random.Generator, visit: np.random.Generator
) -> tuple[Volume, Callable[[], Volume]]:
    """Return a scan in template space, and a function for its FreeSurfer-numbered labels, which few scans need.

    `person` draws what visits share.
    """
    brain, from_axis, from_ventricles, right = _anatomy()
    voxels, unwarped = _head()
    shape = brain.data.shape
    left_radius, right_radius = np.clip(5.2 - 0.27 * (atrophy + person.normal(0, 0.35, 2)), 3, 6.2).tolist()
    radius = torch.where(right[:, :1, :1], right_radius, left_radius)
    widening = float(np.clip(0.6 + 0.5 * (atrophy + person.normal(0, 0.5)), -0.5, 5))
    grid = unwarped + _smooth_field(person, 3, 6, shape)[:, voxels].T * 0.016

    def inside(depth_mm: Tensor) -> Tensor:
        return depth_mm.div_(2).add_(0.5).clamp_(0, 1)

    def warped(*layers: Tensor) -> Tensor:
        return functional.grid_sample(torch.stack(layers)[None], grid[None, None, None], align_corners=False)[
            0, :, 0, 0
        ]

    def as_volume(values: Tensor) -> Volume:
        return brain.with_data(values.new_zeros(shape.numel()).index_copy_(0, voxels, values).view(shape))

    ventricles, hippocampi = inside(widening - from_ventricles), inside(radius - from_axis)
    fluid = torch.maximum(ventricles, inside(HIPPOCAMPAL_BED_MM - from_axis))
    (image,) = warped(brain.data.lerp(torch.tensor(CSF), fluid).lerp_(torch.tensor(GREY), hippocampi))
    shading = (0.04 * _smooth_field(visit, 1, 3, shape)[0, voxels]).exp()
    noise = cohort.noise * torch.from_numpy(visit.standard_normal(len(voxels), dtype=np.float32))
    scan = ((image**cohort.contrast * shading + noise) * 100).round().clamp(1, 255) * (image > 0.15)

    def labels() -> Volume:
        hippocampus, ventricle, on_right = warped(hippocampi, ventricles, right.float()) > 0.5
        return as_volume(torch.where(hippocampus, 17 + 36 * on_right, (4 + 39 * on_right) * ventricle))

    return as_volume(scan), labels


def _smooth_field(random: np.random.Generator, channels: int, knots: int, shape: torch.Size) -> Tensor:
    """Interpolate random knots linearly, an axis at a time. Return (channels, voxels)."""
    field = torch.from_numpy(random.standard_normal((channels, knots, knots, knots), dtype=np.float32))
    for side in shape:
        weights = (1 - (torch.linspace(0, knots - 1, side) - torch.arange(knots)[:, None]).abs()).clamp(min=0)
        field = field.movedim(1, -1) @ weights
    return field.flatten(1)


def save_volume(volume: Volume, path: Path) -> None:
    image = nibabel.Nifti1Image(volume.data.to(torch.uint8).numpy(), volume.affine)
    image.header["descrip"] = b"synthetic, made by hippofed"
    with replacing(path) as partial:
        image.to_filename(partial)
