"""`hippofed mri --regions` against ANTs SyN, both with CerebrA: hippocampus Dice against FreeSurfer's and DLMUSE's.

Dice is taken on each label map's own grid, for each side, and averaged. Our time is the whole command's work, from the
raw head to its files. ANTs is handed the head already stripped and corrected, and is timed only for SyN, at its
defaults, and for carrying the atlas over.
"""

import time

import numpy as np
import torch

from benchmarks.ants_peer import carried, load_ants, to_ants
from benchmarks.common import print_figures, print_table, public_data, scratch
from benchmarks.mri import WARM_UP, timed
from hippofed_client.mri.atlas import CEREBRA
from hippofed_client.mri.labels import PARCELS, SCHEMES
from hippofed_client.mri.prepare import correct_bias
from hippofed_client.mri.settings import ScanSettings
from hippofed_client.mri.stripping import strip_skull
from hippofed_client.mri.volumes import read_volume, template

AOMIC = ("sub-0001", "sub-0002")
IXI = ("IXI052-HH-1343", "IXI072-HH-2324", "IXI083-HH-1357", "IXI096-HH-1391")
CASES = [
    *((f"heads/aomic_{name}_orig.mgz", f"heads/aomic_{name}_aparc+aseg.mgz", "freesurfer") for name in AOMIC),
    *((f"ixi_2mm/t1/{name}_T1.nii.gz", f"ixi_2mm/seg/{name}_T1_DLMUSE.nii.gz", "dlmuse") for name in IXI),
]


def dice(sides: list[torch.Tensor], truth: torch.Tensor, scheme: str) -> float:
    pairs = [(side, truth == number) for side, number in zip(sides, SCHEMES[scheme][:2], strict=True)]
    return float(np.mean([float(2 * (a & b).sum() / (a.sum() + b.sum())) for a, b in pairs]))


def main() -> None:
    atlas, heads = public_data("mni_cerebra/cerebra_dseg.nii.gz"), [public_data(head) for head, _, _ in CASES]
    ants, settings, rows = load_ants(), ScanSettings(atlas=atlas), []
    moving, labels = to_ants(template()), to_ants(read_volume(atlas))
    with scratch() as folder:
        timed([public_data(f"heads/{WARM_UP}")], folder / "warm-up", settings)
        seconds, folders = timed(heads, folder / "out", settings)
        for head, out, (_, label_map, scheme) in zip(heads, folders, CASES, strict=True):
            truth, regions = read_volume(public_data(label_map)), read_volume(out / "regions.nii.gz")
            grid = np.loadtxt(out / "to_mni.txt") @ truth.affine, truth.data.shape
            ours = [regions.with_data((regions.data == side).float()).resampled(*grid) > 0.5 for side in PARCELS[:2]]

            stripped = strip_skull(read_volume(head))
            assert stripped
            brain, start = to_ants(correct_bias(*stripped)), time.perf_counter()
            transforms = ants.registration(brain, moving, "SyN")["fwdtransforms"]
            warped = carried(labels, transforms, truth, "genericLabel")
            taken, theirs = time.perf_counter() - start, [warped == side for side in CEREBRA[:2]]
            rows.append((head.name, dice(ours, truth.data, scheme), dice(theirs, truth.data, scheme), taken))
    ours_mean, theirs_mean, peer_seconds = np.mean([row[1:] for row in rows], 0).tolist()
    each = seconds / len(heads)
    print_table(f"{each:.1f} s a head; ANTs {peer_seconds:.1f} s", ("Head", "Dice", "ANTs Dice", "ANTs s"), rows)
    print_figures(dice=ours_mean, baseline_dice=theirs_mean, ratio=peer_seconds / each, seconds_per_head=each)


if __name__ == "__main__":
    main()
