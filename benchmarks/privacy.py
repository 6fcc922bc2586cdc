"""The secure sum against Flower's SecAgg+, and what epsilon 8 costs EMAD's default plan and buys its people."""

import json
from pathlib import Path

import numpy as np
import torch
from sklearn.metrics import roc_auc_score

import hippofed
from benchmarks import secure_sum_peer
from benchmarks.common import print_table, run_parts
from hippofed_client import training
from hippofed_client.site import run_folder
from hippofed_client.site_file import load_site_file
from hippofed_client.testing import load_outcomes
from hippofed_model.finding import MAIN
from hippofed_model.saved_model import load_model
from hippofed_sim.comparison import snapshot_of
from hippofed_sim.synthetic.cohorts import write_site
from hippofed_sim.synthetic.people import COHORTS

PARAMETERS = 10_000_000
PEOPLE = 1000
CLASSES = ("CN", "MCI", "Dementia")


def secure_sums(folder: Path) -> dict[str, float]:
    random = np.random.default_rng(0)
    updates = {node: random.normal(0, 0.01, PARAMETERS).astype(np.float32) for node in secure_sum_peer.SITES}
    truth = np.mean(list(updates.values()), axis=0, dtype=np.float64)
    found = {"hippofed": secure_sum_peer.ours(updates, folder), "SecAgg+": secure_sum_peer.flowers(updates)}
    rows = [(name, s, size / 1e6, f"{abs(mean - truth).max():.1e}") for name, (s, size, mean) in found.items()]
    print_table(
        "A round of 10 million parameters over three sites", ("", "Seconds", "MB up, a site", "Worst error"), rows
    )
    return {"ratio": rows[1][1] / rows[0][1], "upload_ratio": rows[0][2] / rows[1][2]}


def exact_auc(sites: list[Path], run: str) -> float:
    """From the predictions that the sites keep, since a private run's released AUC carries noise of its own."""
    outcomes = [o for site in sites for o in load_outcomes(run_folder(load_site_file(site), run)) if o.label in CLASSES]
    scores = np.array([[o.finding.predictions[MAIN].probabilities[c] for c in CLASSES] for o in outcomes])
    truth = [CLASSES.index(outcome.label) for outcome in outcomes]
    return float(roc_auc_score(truth, scores / scores.sum(1, keepdims=True), multi_class="ovr"))


def membership(sites: list[Path], run: str, folder: Path) -> float:
    """The AUC with which a low SFT loss tells training people from test people (Yeom et al. 2018); 0.5 is chance."""
    stage, members, others = load_model(folder, torch.device("cpu")).stages["sft"], [], []
    for snapshot in (snapshot_of(load_site_file(site), run) for site in sites):
        others += training.validate(stage, tested := snapshot.people("test"), 0)["loss"]
        trained = snapshot.people("train")
        drawn = np.random.default_rng(0).choice(len(trained), len(tested), replace=False)
        members += training.validate(stage, [trained[index] for index in drawn], 0)["loss"]
    return float(roc_auc_score([0] * len(members) + [1] * len(others), members + others))


def privacy_cost(folder: Path) -> dict[str, float]:
    sites = [write_site(folder / "sites" / cohort.name, cohort, PEOPLE, 0) for cohort in COHORTS]
    rows = []
    for name, plan in {"plain": {}, "private": {"privacy": {"epsilon": 8, "delta": 1e-5}}}.items():
        results = hippofed.simulate(plan, sites=sites, out=folder / name)
        run = json.loads((folder / name / "run.json").read_text())["id"]
        epsilon = max(results["privacy"]["epsilon"].values()) if results["privacy"] else "none"
        released = (results["test"]["all"]["three_way"]["auc"], results["reports"]["valid_format"])
        dice = results["grounding"]["dice_hippocampus"]
        rows.append((name, epsilon, exact_auc(sites, run), *released, dice, membership(sites, run, folder / name)))
    headings = ("Run", "Epsilon", "AUC", "AUC as released", "Valid format", "Hippocampus Dice", "Membership AUC")
    print_table(f"Three synthetic sites of {PEOPLE} people", headings, rows)
    (*_, auc, _, _, _, attack), (_, epsilon, auc_private, _, _, _, attack_private) = rows
    return {
        "auc": auc,
        "auc_private": auc_private,
        "epsilon": epsilon,
        "membership_auc": attack,
        "membership_auc_private": attack_private,
    }


if __name__ == "__main__":
    run_parts(__doc__, {"sum": secure_sums, "noise": privacy_cost})
