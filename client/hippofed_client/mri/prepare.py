"""One scan, start to finish: skull stripping, N4, affine registration to MNI152, z-scores, and quality control."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import SimpleITK
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from hippofed_client.mri.errors import QualityError
from hippofed_client.mri.quality import BRAIN_LITRES, MIN_DICE, MIN_REGISTERED_DICE, Quality, assess, z_scores
from hippofed_client.mri.registration import register, rotation_of
from hippofed_client.mri.sources import Files, read_scan
from hippofed_client.mri.stripping import strip_skull
from hippofed_client.mri.volumes import Volume, grid_points, template_mask
from hippofed_model.devices import keep_freed_memory
from hippofed_model.sums import Array

BIAS_MM = 8
BIAS_ITERATIONS = (50, 50, 50)
"""A fourth level of N4 is fine enough to flatten the anatomy too."""
MAX_TILT, GOOD_DICE = 28, 0.94
"""deepbet expects an upright head. One tilted by more degrees, or that fits less well, is turned and done again."""
HEAD_CENTRE_MM, UPRIGHT_SHAPE = (0, -15, -10), (192, 256, 256)
NO_BRAIN = "shows no brain. Check that it is a T1 scan of a head."


@dataclass(frozen=True)
class Prepared:
    """`image` is z-scored in `mask` and 0 outside. `to_template` takes the scan's millimetres to the template's."""

    image: Tensor
    mask: Tensor
    to_template: Array
    quality: Quality


def prepare_raw(path: Path, device: torch.device, orientation: str | None = None, files: Files = ()) -> Prepared:
    """Prepare a head in any format. Raises ScanError if it cannot be read or fails quality control."""
    keep_freed_memory()
    head = read_scan(path, orientation, files).shrunk(0.9).to(arithmetic_device(device))
    best = _attempt(path, head, head)
    if best.quality.dice < GOOD_DICE and best.quality.contrast > 0:
        for pitch in (-40, 40):
            tipped = Rotation.from_euler("x", pitch, degrees=True)
            with suppress(QualityError):
                again = _attempt(path, head, _turned(head, best.to_template, tipped))
                best = again if again.quality.dice > max(best.quality.dice, GOOD_DICE) else best
    elif np.degrees(rotation_of(best.to_template @ head.affine).magnitude()) > MAX_TILT:
        best = _attempt(path, head, _turned(head, best.to_template, rotation_of(best.to_template)))
    return _checked(path, best, MIN_REGISTERED_DICE)


def prepare_aligned(path: Path, orientation: str | None = None, files: Files = ()) -> Prepared:
    """Take a brain that is already stripped and in template space."""
    brain = read_scan(path, orientation, files)
    return _checked(path, _finish(brain, brain.with_data((brain.data != 0).float()), np.eye(4), 1.0), MIN_DICE)


def arithmetic_device(device: torch.device) -> torch.device:
    """torch lacks some of these 3D operations on mps."""
    return device if device.type == "cuda" else torch.device("cpu")


def correct_bias(head: Volume, mask: Volume) -> Volume:
    """Fit N4's smooth field on coarse voxels, where it is as good and far cheaper, and interpolate it back."""
    brain = head.with_data((head.data - head.data.min().clamp(max=0)) * mask.data)
    small = brain.shrunk(BIAS_MM)
    usable = (mask.shrunk(BIAS_MM).data > 0.99) & (small.data > 0)
    if not usable.any() or small.data[usable].std() == 0:
        return brain
    image = SimpleITK.GetImageFromArray(small.data.cpu().numpy())
    image.SetSpacing(small.spacing[::-1].tolist())
    inside = SimpleITK.GetImageFromArray(usable.to("cpu", torch.uint8).numpy())
    inside.CopyInformation(image)
    SimpleITK.ProcessObject.SetGlobalDefaultNumberOfThreads(torch.get_num_threads())  # N4's inner filters too
    n4 = SimpleITK.N4BiasFieldCorrectionImageFilter()
    n4.SetMaximumNumberOfIterations(BIAS_ITERATIONS)
    n4.Execute(image, inside)
    field = torch.from_numpy(SimpleITK.GetArrayFromImage(n4.GetLogBiasFieldAsImage(image))).to(brain.data)
    return brain.with_data(
        brain.data / small.with_data(field).resampled(brain.affine, brain.data.shape, "border").exp()
    )


def _attempt(path: Path, original: Volume, shown: Volume) -> Prepared:
    """`shown` is the head as deepbet sees it: the original, or that on another grid."""
    stripped = strip_skull(shown)
    if stripped is None:
        raise QualityError(path, NO_BRAIN)
    head, mask = stripped
    litres = float(mask.data.sum()) * mask.voxel_volume / 1e6
    if not BRAIN_LITRES[0] < litres < BRAIN_LITRES[1]:
        raise QualityError(path, f"is not a whole head: the brain found in it has {litres:.2f} litres.")
    brain = correct_bias(head, mask)
    if brain.shrunk(4).data.count_nonzero() < 100:
        raise QualityError(path, NO_BRAIN)
    to_template = register(brain)
    return _finish(brain, mask, to_template, _coverage(original, to_template))


def _turned(head: Volume, to_template: Array, rotation: Rotation) -> Volume:
    """Resample a head at 1 mm, on a grid in which it appears rotated."""
    affine = np.eye(4)
    affine[:3, :3] = rotation.inv().as_matrix()
    centre = np.linalg.solve(to_template, [*HEAD_CENTRE_MM, 1])[:3]
    affine[:3, 3] = centre - affine[:3, :3] @ UPRIGHT_SHAPE / 2
    return Volume(head.resampled(affine, UPRIGHT_SHAPE), affine)


def _coverage(head: Volume, to_template: Array) -> float:
    grid = _coarse_template_mask()
    indices = grid_points(np.linalg.inv(to_template @ head.affine) @ grid.affine, grid.data.shape, grid.data.device)
    seen = ((indices > -0.5) & (indices < torch.tensor(head.data.shape) - 0.5)).all(-1)
    return float(grid.data[seen].sum() / grid.data.sum())


@cache
def _coarse_template_mask() -> Volume:
    return template_mask().shrunk(4)


def _finish(brain: Volume, mask: Volume, to_template: Array, coverage: float) -> Prepared:
    image, share = brain.with_data(torch.stack([brain.data, mask.data])).moved(to_template).on_template_grid().cpu()
    inside = share > 0.5
    quality = assess(image, inside, to_template, coverage)
    return Prepared(z_scores(image / share.clamp_(min=0.5), inside), inside, to_template, quality)


def _checked(path: Path, prepared: Prepared, min_dice: float) -> Prepared:
    if problem := prepared.quality.problem(min_dice):
        raise QualityError(path, problem)
    return prepared
