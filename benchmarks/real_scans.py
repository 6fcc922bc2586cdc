"""The 60 raw IXI heads as three sites, through preparation, PT and SFT: hippocampus Dice against the mean mask.

Both are scored in template space, on the test people, against the DLMUSE labels, with left and right kept apart.
"""

import csv
from pathlib import Path
from statistics import mean

import torch

import hippofed
from benchmarks.common import print_figures, print_table, public_data, scratch
from hippofed_client.site_init import init_site
from hippofed_client.snapshot import load_snapshot
from hippofed_client.splits import Split
from hippofed_model.clinical.anatomy import HIPPOCAMPI, region_number
from hippofed_model.spreadsheets import to_csv

PLAN = {"stages": {"sft": {"rounds": 20, "batch_size": 4}, "rft": {"rounds": 0}}}


def write_site(folder: Path, data: Path) -> Path:
    with (data / "participants.csv").open() as file:
        rows = [
            [name, age, sex, "CN", f"{data}/t1/{name}_T1.nii.gz", f"{data}/seg/{name}_T1_DLMUSE.nii.gz"]
            for name, age, sex in list(csv.reader(file))[1:]
        ]
    table = folder / "ixi.csv"
    table.write_text(to_csv([["subject", "age", "sex", "diagnosis", "scan", "label_map"], *rows]))
    # The data are public, and a fifth of 60 people may be fewer than the default minimum of ten.
    return init_site(folder / "ixi", "table", table, {"policy": {"min_people": 5}})[0]


def hippocampi(work: Path, split: Split) -> torch.Tensor:
    """Return each person's left and right masks."""
    snapshots = [load_snapshot(path, work / "cache") for path in work.glob("runs/*/*/records.json")]
    scans = [example.scan for snapshot in snapshots for (example,) in snapshot.people(split)]
    labels = torch.stack([scan.view("regions") for scan in scans if scan and scan.annotated])
    return torch.stack([labels == region_number(region) for region in HIPPOCAMPI], dim=1).float()


def main() -> None:
    with scratch() as folder:
        site = write_site(folder, public_data("ixi_2mm"))
        grounding = hippofed.simulate(PLAN, sites=[site], split=3, out=folder / "run")["grounding"]
        work = site.parent / "work"
        train, validation, test = (hippocampi(work, split) for split in ("train", "validation", "test"))
    mean_mask = (train.mean(0) >= 0.5).float()
    baseline = mean(float(2 * (mean_mask * truth).sum() / (mean_mask.sum() + truth.sum())) for truth in test)
    rows = [(name.removeprefix("dice_"), dice) for name, dice in grounding.items() if name.startswith("dice_")]
    title = f"Dice on {len(test)} test people ({len(train)} trained, {len(validation)} validated)"
    print_table(title, ("Structure", "Dice"), [*rows, ("hippocampus, mean mask", baseline)])
    print_figures(dice=grounding["dice_hippocampus"], baseline_dice=baseline)


if __name__ == "__main__":
    main()
