"""Grounding, through the product's own training path, over three sites and on held-out people.

Masks: the teacher stage on MSD's hippocampus crops, and on the raw IXI heads, beside the training people's mean mask.
Links: synthetic reports, imported as a site's own, whose test people's sentences are in unseen wordings.
"""

import csv
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

import hippofed
from benchmarks.common import print_table, public_data, run_parts
from benchmarks.emad_sites import report_sites, table_site
from hippofed_client.snapshot import load_snapshot
from hippofed_client.splits import Split
from hippofed_model.clinical.anatomy import OUTLINED
from hippofed_model.recipes.emad.annotations import true_masks
from hippofed_model.recipes.emad.scoring import dice_scores
from hippofed_model.settings import overlay

SKIP = {"rounds": 0}


def masks_plan(rounds: int, local_steps: int, channels: int) -> dict[str, Any]:
    teacher = {"rounds": rounds, "local_steps": local_steps, "batch_size": 1, "weights": {"links": 0}}
    stages = {"pt": SKIP, "sft": {**SKIP, "weights": {"report": 0}}, "teacher": teacher, "rft": SKIP}
    return {"networks": {"mask_channels": channels}, "stages": stages}


CROPS, HEADS = masks_plan(60, 25, 32), masks_plan(110, 25, 32)
"""A head has ten regions to learn, and a crop two."""
WRITER = {"pt": SKIP, "sft": {"rounds": 10, "weights": {"links": 0, "masks": 0}}, "rft": SKIP}
TEACHER = {"rounds": 10, "batch_size": 8, "weights": {"masks": 0}}
DISTIL = {"rounds": 4, "local_steps": 5, "weights": {"masks": 0}}
VARIANTS: dict[str, dict[str, Any]] = {
    "cosine only": {"grounding": {"links": "cosine"}},
    "SEA, all annotated": {"stages": {"teacher": TEACHER}},
    "SEA, 25% annotated": {"grounding": {"annotated_share": 0.25}, "stages": {"teacher": TEACHER}},
    "SEA + GTX-Distill, 25% annotated": {
        "grounding": {"annotated_share": 0.25},
        "stages": {"teacher": TEACHER, "distil": DISTIL},
    },
}


def msd_site(folder: Path) -> Path:
    data = public_data("msd_hippocampus")
    rows = [[scan.name, str(scan), str(data / "labels" / scan.name)] for scan in sorted(data.glob("images/*.nii.gz"))]
    scans = {"space": "crop", "regions": {"anterior_hippocampus": 1, "posterior_hippocampus": 2}}
    return table_site(folder / "msd", [["subject", "scan", "label_map"], *rows], scans=scans)


def ixi_site(folder: Path) -> Path:
    data = public_data("ixi_2mm")
    with (data / "participants.csv").open() as file:
        names = [name for name, *_ in list(csv.reader(file))[1:]]
    rows = [[name, f"{data}/t1/{name}_T1.nii.gz", f"{data}/seg/{name}_T1_DLMUSE.nii.gz"] for name in names]
    return table_site(folder / "ixi", [["subject", "scan", "label_map"], *rows])


def label_maps(site: Path, split: Split) -> list[torch.Tensor]:
    work = site.parent / "work"
    snapshots = [load_snapshot(path, work / "cache") for path in work.glob("runs/*/*/records.json")]
    scans = {example.person: example.scan for snapshot in snapshots for (example,) in snapshot.people(split)}
    return [scan.view("regions") for scan in scans.values() if scan and scan.annotated]


def score_masks(title: str, plan: dict[str, Any], site: Path) -> tuple[dict[str, float], dict[str, float]]:
    """Print and return the test people's Dice by region: the model's, and the mean mask's."""
    found = hippofed.simulate(plan, sites=[site], split=3, out=site.parent / "run")["grounding"]
    train, test = label_maps(site, "train"), label_maps(site, "test")
    regions = [region for region in OUTLINED if true_masks(train[0], [region]).any()]
    mean_masks = sum((true_masks(labels, regions) for labels in train), torch.zeros(())) / len(train)
    scores = [dice_scores(mean_masks, labels, regions) for labels in test]
    baseline = {name.removeprefix("grounding."): fmean(score[name] for score in scores) for name in scores[0]}
    rows = [(name.removeprefix("dice_"), found[name], dice) for name, dice in baseline.items()]
    print_table(
        f"{title}: Dice on {len(test)} test cases ({len(train)} trained)", ("Region", "EMAD", "Mean mask"), rows
    )
    return found, baseline


def score_links(folder: Path, sites: Sequence[Path]) -> dict[str, dict[str, float]]:
    """Train a report writer that knows no links, and from it each variant's grounding."""
    hippofed.simulate({"stages": WRITER}, sites=sites, out=folder / "writer")
    start = {"start_from": {"run": str(folder / "writer"), "stage": "sft"}, "stages": {"rft": SKIP}}
    found = {
        name: hippofed.simulate(overlay(start, changes), sites=sites, out=folder / f"variant-{number}")["grounding"]
        for number, (name, changes) in enumerate(VARIANTS.items())
    }
    rows = [(name, *(s[f"own_{key}"] for key in ("recall_at_1", "recall_at_3", "map"))) for name, s in found.items()]
    print_table("Synthetic reports in held-out wordings", ("Variant", "R@1", "R@3", "MAP"), rows)
    return found


def msd(folder: Path) -> dict[str, float]:
    found, _ = score_masks("MSD hippocampus crops", CROPS, msd_site(folder))
    return {f"msd_{part}dice": found[f"dice_{part}hippocampus"] for part in ("", "anterior_", "posterior_")}


def ixi(folder: Path) -> dict[str, float]:
    found, mean_mask = score_masks("IXI heads, in template space", HEADS, ixi_site(folder))
    return {"ixi_dice": found["dice_hippocampus"], "ixi_baseline_dice": mean_mask["dice_hippocampus"]}


def links(folder: Path) -> dict[str, float]:
    _, full, _, quarter = score_links(folder / "links", report_sites(folder / "links")).values()
    efficiency = quarter["own_recall_at_3"] / full["own_recall_at_3"]
    return {"recall_at_1": full["own_recall_at_1"], "label_efficiency": efficiency}


if __name__ == "__main__":
    run_parts(__doc__, {part.__name__: part for part in (msd, ixi, links)})
