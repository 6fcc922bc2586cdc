"""Deformable registration of the template to a brain that is already aligned with it.

This is greedy descent on local correlation, coarse to fine: each step is smoothed, kept small, and composed with the
field so far, which lets ventricles grow several times over without the field folding.
"""

from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

from hippofed_client.mri.volumes import Volume, along_axes, bounding_box, grid_points, template, template_mask
from hippofed_model import space

STEPS_BY_MM = {6.0: 32, 3.0: 12, space.VOXEL_MM: 4}
# In a level's voxels: the window's radius, the deviations of the two smoothings, and the longest step.
RADIUS, STEP_BLUR, FIELD_BLUR, STRIDE = 2, 1.2, 0.5, 0.8
NOISE = 1e-3
"""The variance, on the template's scale of 0 to 1, below which a window has nothing to match."""


def deform(image: Tensor, mask: Tensor, box: list[slice]) -> Tensor:
    """Return, for each voxel of `box` in a prepared scan, the template's millimetres of the same anatomy.

    The finest level covers `box` alone, and the others the whole brain.
    """
    darkest, brightest = torch.quantile(image[::2, ::2, ::2][mask[::2, ::2, ::2]], image.new_tensor([0.005, 0.99]))
    brain = Volume(((image - darkest) / (brightest - darkest)).clamp(0, 1.2) * mask, space.AFFINE)
    whole = brain.cropped(bounding_box(mask, 6))
    shift: Volume | None = None
    for millimetres in STEPS_BY_MM:
        fixed = brain.cropped(box) if millimetres == space.VOXEL_MM else whole.shrunk(millimetres)
        shape = fixed.data.shape
        start = shift.resampled(fixed.affine, shape, "border") if shift else image.new_zeros(3, *shape)
        shift = fixed.with_data(_descend(fixed, start / millimetres, millimetres) * millimetres)
    assert shift
    return grid_points(shift.affine, shape, image.device) + shift.data.permute(1, 2, 3, 0)


@cache
def _moving(millimetres: float) -> Volume:
    brain = template().with_data(template().data * template_mask().data)
    return Volume(brain.on_template_grid(), space.AFFINE).shrunk(millimetres)


def _descend(fixed: Volume, shift_3XYZ: Tensor, millimetres: float) -> Tensor:
    """Improve a field of displacements, in voxels."""
    shape, device = fixed.data.shape, fixed.data.device
    moving = _moving(millimetres).to(device)
    origin = (fixed.affine - moving.affine)[:3, 3] / millimetres
    offset_3 = fixed.data.new_tensor(origin.tolist())
    voxels_XYZ3 = grid_points(torch.eye(4).numpy(), shape, device)
    distances = [(torch.arange(side, device=device)[:, None] - torch.arange(side, device=device)) for side in shape]
    window = [_averaging((distance.abs() <= RADIUS).float()) for distance in distances]
    step_blur, field_blur = (
        [_averaging((-0.5 * (distance / blur) ** 2).exp()) for distance in distances]
        for blur in (STEP_BLUR, FIELD_BLUR)
    )
    own_mean, own_square = along_axes(torch.stack([fixed.data, fixed.data**2]), window)
    own, own_variance = fixed.data - own_mean, own_square - own_mean**2 + NOISE
    for _ in range(STEPS_BY_MM[millimetres]):
        warped = moving.sampled(voxels_XYZ3 + offset_3 + shift_3XYZ.permute(1, 2, 3, 0))
        mean, square, product = along_axes(torch.stack([warped, warped**2, warped * fixed.data]), window)
        variance, covariance = square - mean**2 + NOISE, product - mean * own_mean
        # The derivative of the squared correlation at the window's centre (Avants et al. 2008), for positive ones.
        slope = covariance / variance
        pull = slope.clamp(min=0) / own_variance * (own - slope * (warped - mean))
        step_3XYZ = along_axes(torch.stack(torch.gradient(warped)) * pull, step_blur)
        step_3XYZ *= STRIDE / step_3XYZ.square().sum(0).max().sqrt().clamp(min=1e-9)
        if millimetres > space.VOXEL_MM:  # the finest level's few steps are simply added, which is quicker
            shift_3XYZ = fixed.with_data(shift_3XYZ).sampled(voxels_XYZ3 + step_3XYZ.permute(1, 2, 3, 0), "border")
        shift_3XYZ = along_axes(shift_3XYZ + step_3XYZ, field_blur)
    return shift_3XYZ


def _averaging(weights: Tensor) -> Tensor:
    # Subnormal tails would slow every product with them tenfold.
    return functional.normalize(weights * (weights > 1e-4), p=1, dim=1)
