"""`hippofed mri` against the reference pipeline (ANTsPy N4, deepbet, ANTsPy affine) on the 1 mm heads.

Both are warm and may use every core. Our time includes the cache and the files that the command writes. Both results
are scored alike, on the grid of mni.nii.gz: the Dice of the brain with the template's, and their correlation inside
the template's brain. Memory is that of the whole command, run afresh.
"""

import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import torch
from deepbet import BrainExtraction

from benchmarks.ants_peer import carried, load_ants, reference_pipeline, to_ants
from benchmarks.common import peak_gib, print_figures, print_table, public_data, scratch
from hippofed_client.mri.batch import prepare_scans
from hippofed_client.mri.cache import ScanCache
from hippofed_client.mri.quality import standard_template, z_scores
from hippofed_client.mri.settings import ScanSettings
from hippofed_client.mri.volumes import Volume, read_volume, template
from hippofed_model import space

HEADS = ("aomic_sub-0001_orig.mgz", "aomic_sub-0002_orig.mgz", "colin27_T1w.nii.gz", "uih_1mm_T1w.nii.gz")
WARM_UP = "studyforrest_1p4mm_T1w.nii.gz"


def score(image: torch.Tensor, mask: torch.Tensor) -> tuple[float, float]:
    brain = standard_template() != 0
    dice = 2 * (mask & brain).sum() / (mask.sum() + brain.sum())
    return float(dice), float(np.corrcoef(image[brain], standard_template()[brain])[0, 1])


def timed(heads: list[Path], out: Path, settings: ScanSettings) -> tuple[float, list[Path]]:
    """Do what the command does, with an empty cache. Return the seconds, and each head's folder."""
    cache, start = ScanCache(out / ".cache", settings, torch.device("cpu")), time.perf_counter()
    outcomes = {done.scan: done for done in prepare_scans(heads, out, cache, regions=bool(settings.atlas))}
    seconds = time.perf_counter() - start
    assert not any(done.reason for done in outcomes.values()), outcomes
    return seconds, [out / outcomes[str(head)].name for head in heads]


def main() -> None:
    heads = [public_data(f"heads/{name}") for name in HEADS]
    load_ants()
    with scratch() as folder:
        start = time.perf_counter()
        command = [sys.executable, "-m", "hippofed", "mri", *heads, "--out", folder / "cold", "--device", "cpu"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        cold = time.perf_counter() - start
        peak = peak_gib()
        timed([public_data(f"heads/{WARM_UP}")], folder / "warm-up", ScanSettings())
        seconds, folders = timed(heads, folder / "out", ScanSettings())
        ours = [score(read_volume(f / "mni.nii.gz").data, read_volume(f / "mask.nii.gz").data > 0) for f in folders]

    with warnings.catch_warnings(action="ignore"):
        extractor = BrainExtraction(no_gpu=True)
    fixed, grid = to_ants(template()), Volume(standard_template(), space.AFFINE)
    theirs, times = [], []
    for head in heads:
        start = time.perf_counter()
        brain, outline, transforms = reference_pipeline(head, fixed, extractor)
        times.append(time.perf_counter() - start)
        image, share = carried(brain, transforms, grid), carried(outline, transforms, grid)
        theirs.append(score(z_scores(image / share.clamp(min=0.5), share > 0.5), share > 0.5))

    rows = [(head.name, *a, *b, t) for head, a, b, t in zip(heads, ours, theirs, times, strict=True)]
    title = (
        f"{len(heads)} heads in {seconds:.1f} s ({cold:.1f} s with start-up, {peak:.2f} GiB); ANTs {sum(times):.0f} s"
    )
    print_table(title, ("Head", "Dice", "Correlation", "ANTs Dice", "ANTs correlation", "ANTs s"), rows)
    (dice, correlation), (peer_dice, peer_correlation) = np.mean(ours, 0).tolist(), np.mean(theirs, 0).tolist()
    print_figures(
        ratio=sum(times) / seconds,
        dice_gap=peer_dice - dice,
        correlation_gap=peer_correlation - correlation,
        dice=dice,
        correlation=correlation,
        seconds_per_head=seconds / len(heads),
        ratio_with_start_up=sum(times) / cold,
        peak_gib=peak,
    )


if __name__ == "__main__":
    main()
