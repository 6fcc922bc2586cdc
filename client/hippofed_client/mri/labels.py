"""Label maps, as regions on the template's grid and their volumes."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from hippofed_client.mri.errors import ScanError
from hippofed_client.mri.prepare import Prepared
from hippofed_client.mri.volumes import Volume, bounding_box, grid_points, read_volume
from hippofed_model import space
from hippofed_model.clinical.anatomy import FREESURFER_NUMBERS, HIPPOCAMPI, PARTS, REGIONS, region_number
from hippofed_model.clinical.measures import MEASURES

PARCELS = tuple(itertools.chain(*FREESURFER_NUMBERS.values()))
"""FreeSurfer's numbers of all that is outlined. Inside this package, a parcel goes by its place here, from 1."""

SCHEMES: dict[str, tuple[int, ...]] = {
    "freesurfer": PARCELS,
    "dlmuse": (48, 47, 32, 31, 117, 116, 171, 170, 52, 50, 51, 49, 133, 155, 201, 132, 154, 200),
}
"""Each scheme's numbers, in the order of `PARCELS`."""

REPORTED_VOLUMES = {
    **{name: MEASURES[name].regions for name in (*HIPPOCAMPI, "entorhinal", "ventricles")},
    "temporal_cortex": ("left_temporal_cortex", "right_temporal_cortex"),
}
MIN_SHARE_IN_BRAIN = 0.9


@dataclass(frozen=True)
class Regions:
    """`labels` is on the template's grid, in FreeSurfer's numbers. `sizes` are the person's own cubic millimetres."""

    labels: Tensor
    sizes: dict[str, float]

    @property
    def volumes(self) -> dict[str, float]:
        """The volumes that a visit takes, under their measures' names."""
        return {
            name: float(round(sum(self.sizes[region] for region in regions)))
            for name, regions in REPORTED_VOLUMES.items()
            if self.sizes.keys() >= set(regions)
        }

    def numbered(self, window: tuple[slice, ...]) -> Tensor:
        """Label a window as the model does, by place in `OUTLINED`."""
        table = torch.zeros(max(PARCELS) + 1, dtype=torch.uint8)
        for region in REGIONS:
            table[list(FREESURFER_NUMBERS[region])] = region_number(region)
        for part, number in PARTS.items():
            table[number] = region_number(part)
        return table[self.labels[window].int()]


def recognise_scheme(path: Path) -> str | None:
    try:
        present = set(read_volume(path).data.unique().tolist())
    except ScanError:
        return None
    return next((name for name, numbers in SCHEMES.items() if set(numbers[:2]) <= present), None)


def own_scheme(regions: Mapping[str, int]) -> list[int]:
    """Return a site's own numbers in the order of `PARCELS`, with 0 for what it does not outline."""
    by_parcel = {FREESURFER_NUMBERS[region][0]: number for region, number in regions.items()}
    return [by_parcel.get(parcel, 0) for parcel in PARCELS]


def read_parcels(path: Path, numbers: Sequence[int], orientation: str | None = None) -> Volume:
    """Read a map as places in `PARCELS`, cropped to them."""
    labels = read_volume(path, orientation)
    table = torch.zeros(max(numbers) + 2, dtype=torch.uint8)
    table[list(numbers)] = torch.arange(1, len(numbers) + 1, dtype=torch.uint8)
    table[0] = 0
    places = table.index_select(0, labels.data.round_().clamp_(0, len(table) - 1).int().flatten())
    parcels = labels.with_data(places.view(labels.data.shape))
    return parcels.cropped(bounding_box(parcels.data > 0, 2)) if places.any() else parcels


def regions_from_map(
    path: Path, scheme: str | Mapping[str, int], prepared: Prepared, orientation: str | None = None
) -> Regions:
    """Carry a scan's own label map to the template's grid. Volumes are counted on the map itself."""
    parcels = read_parcels(path, SCHEMES[scheme] if isinstance(scheme, str) else own_scheme(scheme), orientation)
    counts = torch.bincount(parcels.data.flatten(), minlength=len(PARCELS) + 1)
    sizes = region_sizes(counts * parcels.voxel_volume)
    # FreeSurfer's 47 is the cerebellum, so a map read under the wrong scheme shows by its sizes too.
    if not all(0 < sizes.get(region, 0) < 10_000 for region in HIPPOCAMPI):
        whose, setting = (f"{scheme}'s", "labels") if isinstance(scheme, str) else ("the given", "regions")
        raise ScanError(f"{path} has no hippocampi under {whose} numbers. Check the site's `scans.{setting}`.")
    parcels = parcels.moved(prepared.to_template)
    box = template_box(parcels, 0)
    grid = Volume(prepared.mask, space.AFFINE).cropped(box)
    labels = on_template_grid(parcel_shares(parcels, grid_points(grid.affine, grid.data.shape, grid.data.device)), box)
    left, right = labels.chunk(2)
    inside = (labels * prepared.mask).count_nonzero() >= MIN_SHARE_IN_BRAIN * labels.count_nonzero()
    if not (inside and (left == PARCELS[0]).any() and (right == PARCELS[1]).any()):
        raise ScanError(f"{path} does not line up with its scan, or has left and right swapped.")
    return Regions(labels, sizes)


def template_box(volume: Volume, margin: int) -> list[slice]:
    """Return the part of the template's grid that a volume in template space covers."""
    corners = np.array(list(itertools.product(*((0, side - 1) for side in volume.data.shape), [1])))
    indices = (np.linalg.inv(space.AFFINE) @ volume.affine @ corners.T)[:3]
    starts = (indices.min(1) - margin).clip(0, space.SIZE - 1).astype(int)
    stops = (indices.max(1) + margin + 2).clip(starts + 1, space.SIZE).astype(int)
    return [slice(start, stop) for start, stop in zip(starts.tolist(), stops.tolist(), strict=True)]


def parcel_shares(parcels: Volume, millimetres_XYZ3: Tensor) -> Tensor:
    """Return each point's share in each parcel, and first in none. Linear interpolation keeps edges smooth."""
    to_index = millimetres_XYZ3.new_tensor(np.linalg.inv(parcels.affine)[:3])
    padded = functional.pad(parcels.data.to(to_index.device), (1, 2) * 3)
    sides, strides = to_index.new_tensor(padded.shape), padded.stride()
    indices_3N = torch.addmm(to_index[:, 3:] + 1, to_index[:, :3], millimetres_XYZ3.reshape(-1, 3).T)
    indices_3N = indices_3N.clamp_(min=0).minimum(sides[:, None] - 2)
    below_3N = indices_3N.int()
    first_N = below_3N[0] * strides[0] + below_3N[1] * strides[1] + below_3N[2]
    x, y, z = ((1 - fraction, fraction) for fraction in indices_3N - below_3N)
    shares_NP = to_index.new_zeros(len(first_N), len(PARCELS) + 1)
    for i, j, k in itertools.product((0, 1), repeat=3):
        corner_N = padded.flatten()[i * strides[0] + j * strides[1] + k :].index_select(0, first_N)
        shares_NP.scatter_add_(1, corner_N[:, None].long(), (x[i] * y[j] * z[k])[:, None])
    return shares_NP.view(*millimetres_XYZ3.shape[:3], -1)


def on_template_grid(shares_XYZP: Tensor, box: list[slice]) -> Tensor:
    labels = torch.zeros((space.SIZE,) * 3, dtype=torch.int16)
    labels[tuple(box)] = torch.tensor([0, *PARCELS], dtype=torch.int16)[shares_XYZP.max(-1).indices.cpu()]
    return labels


def region_sizes(parcel_sizes: Tensor) -> dict[str, float]:
    """Add parcels up into regions, leaving out those that are absent. The first size is the background's."""
    by_number = dict(zip(PARCELS, parcel_sizes[1:].tolist(), strict=True))
    sizes = {region: sum(by_number[number] for number in numbers) for region, numbers in FREESURFER_NUMBERS.items()}
    return {region: size for region, size in sizes.items() if size}
