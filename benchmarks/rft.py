"""Federated RFT against plain GRPO and further SFT, over three seeds, on three synthetic sites without scans.

All go on from the same SFT model, with the same rounds, steps and batches, and hand on their best round by validation.
"""

from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import hippofed
from benchmarks.common import print_table, run_parts
from benchmarks.emad_sites import plain_sites

SEEDS, PEOPLE = (0, 1, 2), 1200
SKIP = {"rounds": 0}
NO_GROUNDING = {"weights": {"links": 0, "masks": 0}}
FIRST = {"pt": SKIP, "sft": {"rounds": 14, "local_steps": 12, **NO_GROUNDING}, "rft": SKIP}
STEPS = {"rounds": 8, "local_steps": 8, "batch_size": 8}
RFT = {**STEPS, "learning_rate": 0.008, "group_size": 6, "kl": 0.02}
ARMS: dict[str, dict[str, Any]] = {
    "RFT": {"rft": RFT},
    "plain GRPO": {"rft": {**RFT, "rehearsal_share": 0, "rewards": {"sentences": 0}}},
    "more SFT": {"sft": {**STEPS, "learning_rate": 0.001, **NO_GROUNDING}, "rft": SKIP},
}


class Scores(NamedTuple):
    """On the test people. A report that says less is more easily consistent, so what it cites is watched too."""

    inconsistent: float
    cited: float
    accuracy: float

    @classmethod
    def of(cls, results: dict[str, Any]) -> "Scores":
        reports, accuracy = results["reports"], results["test"]["all"]["three_way"]["accuracy"]
        return cls(1 - reports["guideline_consistent"], reports["fields_cited"], accuracy)


def train(folder: Path, seed: int) -> dict[str, Scores]:
    sites = plain_sites(folder / "sites", PEOPLE, seed)
    results = {"SFT": hippofed.simulate({"seed": seed, "stages": FIRST}, sites=sites, out=folder / "sft")}
    for number, (name, stages) in enumerate(ARMS.items()):
        plan = {"seed": seed, "start_from": {"run": str(folder / "sft"), "stage": "sft"}, "stages": stages}
        results[name] = hippofed.simulate(plan, sites=sites, out=folder / f"arm-{number}")
    return {name: Scores.of(result) for name, result in results.items()}


def arms(folder: Path) -> dict[str, float]:
    seeds = [train(folder / f"seed-{seed}", seed) for seed in SEEDS]
    means = {name: Scores(*map(fmean, zip(*(seed[name] for seed in seeds), strict=True))) for name in seeds[0]}
    rows = [(name, *(seed[name].inconsistent for seed in seeds), *mean) for name, mean in means.items()]
    headings = ("Model", *(f"Seed {seed}" for seed in SEEDS), "Mean", "Fields cited", "Accuracy")
    print_table("Guideline-inconsistent reports, on synthetic data", headings, rows)
    return {
        "inconsistent_before": means["SFT"].inconsistent,
        "inconsistent_after": means["RFT"].inconsistent,
        "inconsistent_more_sft": means["more SFT"].inconsistent,
        "accuracy_before": means["SFT"].accuracy,
        "accuracy_after": means["RFT"].accuracy,
    }


if __name__ == "__main__":
    run_parts(__doc__, {"arms": arms})
