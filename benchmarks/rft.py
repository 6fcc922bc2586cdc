"""Federated RFT against as many further SFT steps, over three seeds, on three synthetic sites without scans.

Both go on from the same SFT model, with the same rounds, steps and batches, and hand on their best round by validation.
"""

from pathlib import Path
from statistics import fmean
from typing import Any

import hippofed
from benchmarks.common import print_table, run_parts
from benchmarks.emad_sites import plain_sites

SEEDS, PEOPLE = (0, 1, 2), 1200
SKIP = {"rounds": 0}
NO_GROUNDING = {"weights": {"links": 0, "masks": 0}}
FIRST = {"pt": SKIP, "sft": {"rounds": 14, "local_steps": 12, **NO_GROUNDING}, "rft": SKIP}
STEPS = {"rounds": 4, "local_steps": 8, "batch_size": 8}
ARMS: dict[str, dict[str, Any]] = {
    "RFT": {"rft": {**STEPS, "learning_rate": 0.005, "group_size": 6, "kl": 0.02}},
    "more SFT": {"sft": {**STEPS, "learning_rate": 0.001, **NO_GROUNDING}, "rft": SKIP},
}


def train(folder: Path, seed: int) -> dict[str, tuple[float, float]]:
    """Return each model's share of guideline-inconsistent reports, and its accuracy, on the test people."""
    sites = plain_sites(folder / "sites", PEOPLE, seed)
    results = {"SFT": hippofed.simulate({"seed": seed, "stages": FIRST}, sites=sites, out=folder / "sft")}
    for number, (name, stages) in enumerate(ARMS.items()):
        plan = {"seed": seed, "start_from": {"run": str(folder / "sft"), "stage": "sft"}, "stages": stages}
        results[name] = hippofed.simulate(plan, sites=sites, out=folder / f"arm-{number}")
    return {
        name: (1 - result["reports"]["guideline_consistent"], result["test"]["all"]["three_way"]["accuracy"])
        for name, result in results.items()
    }


def arms(folder: Path) -> dict[str, float]:
    seeds = [train(folder / f"seed-{seed}", seed) for seed in SEEDS]
    inconsistent, accuracy = ({name: [seed[name][part] for seed in seeds] for name in seeds[0]} for part in (0, 1))
    rows = [(name, *shares, fmean(shares), fmean(accuracy[name])) for name, shares in inconsistent.items()]
    headings = ("Model", *(f"Seed {seed}" for seed in SEEDS), "Mean", "Accuracy")
    print_table("Guideline-inconsistent reports, on synthetic data", headings, rows)
    return {
        "inconsistent_before": fmean(inconsistent["SFT"]),
        "inconsistent_after": fmean(inconsistent["RFT"]),
        "inconsistent_more_sft": fmean(inconsistent["more SFT"]),
        "accuracy_before": fmean(accuracy["SFT"]),
        "accuracy_after": fmean(accuracy["RFT"]),
    }


if __name__ == "__main__":
    run_parts(__doc__, {"arms": arms})
