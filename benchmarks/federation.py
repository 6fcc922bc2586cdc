"""EMAD federated against pooled, local-only and one-modality training, through `compare`, over five seeds.

AUC rests on the diagnosis heads alone, so by default SFT leaves out the report and grounding terms and there is no
RFT, which makes the 60 runs ten times cheaper. The part `with_reports` trains the whole default plan.
"""

import csv
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np

import hippofed
from benchmarks.common import print_table, public_data, run_parts
from benchmarks.real_tables import baseline_auc
from hippofed_client.site_init import init_site
from hippofed_model.spreadsheets import to_csv
from hippofed_sim.synthetic.cohorts import write_sites

SEEDS = 5
DIAGNOSIS_ONLY = {"stages": {"sft": {"weights": {"report": 0, "links": 0, "masks": 0}}, "rft": {"rounds": 0}}}
SHARES = {"Control": (0.5, 0.35, 0.15), "Impaired": (0.15, 0.3, 0.55)}
"""How each class of the real table is dealt to three sites: 10%, 24% and 58% of their people are then impaired."""


def table_site(folder: Path, rows: list[list[str]]) -> Path:
    if not (folder / "site.yaml").exists():
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "table.csv").write_text(to_csv(rows))
        init_site(folder, "table", folder / "table.csv", {})
    return folder / "site.yaml"


def dealt_unevenly(folder: Path, header: list[str], rows: list[list[str]]) -> list[Path]:
    random, column = np.random.default_rng(0), header.index("Class")
    hands = [random.choice(3, p=SHARES[row[column]]) for row in rows]
    dealt = ([row for row, hand in zip(rows, hands, strict=True) if hand == site] for site in range(3))
    return [table_site(folder / f"csf-{site}", [header, *own]) for site, own in enumerate(dealt, start=1)]


def compared(plan: dict, sites: list[Path], out: Path, task: str) -> dict[str, float]:
    """Return mean AUCs over everybody's test people."""
    comparison = hippofed.compare(plan, sites=sites, out=out, seeds=SEEDS, only=["pooled", "local"])
    means = {model: fmean(comparison.values(model, "all", task)) for model in comparison.first}
    local = fmean(auc for model, auc in means.items() if model.startswith("only "))
    return {"federated": means["federated"], "pooled": means["pooled"], "local": local}


def one_modality(plan: dict, sites: list[Path], out: Path, **inputs: list[str]) -> float:
    runs = (hippofed.simulate({**plan, **inputs, "seed": s}, sites=sites, out=out / f"seed-{s}") for s in range(SEEDS))
    return fmean(results["test"]["all"]["three_way"]["auc"] for results in runs)


def measure(plan: dict, folder: Path) -> dict[str, float]:
    with public_data("tables/craig_schapiro_csf.csv").open() as file:
        header, *rows = csv.reader(file)
    real = compared(plan, dealt_unevenly(folder, header, rows), folder / "real", "cn_vs_impaired")
    whole = table_site(folder / "csf", [header, *rows])
    real["regression"] = fmean(baseline_auc(whole, None, seed) for seed in range(SEEDS))
    sites = write_sites(folder / "sites", 900, 0)
    synthetic = compared(plan, sites, folder / "synthetic", "three_way")
    synthetic["table"] = one_modality(plan, sites, folder / "table", exclude=["scan"])
    synthetic["scan"] = one_modality(plan, sites, folder / "scan", inputs=["scan"])
    names = {
        "federated": "Federated",
        "pooled": "Pooled, as many examples",
        "local": "Local only, mean of sites",
        "regression": "Pooled logistic regression",
        "table": "Federated, table alone",
        "scan": "Federated, scan alone",
    }
    rows = [(title, synthetic.get(name, ""), real.get(name, "")) for name, title in names.items()]
    print_table(f"Mean test AUC over {SEEDS} seeds", ("Model", "Synthetic, three-way", "Real CSF table"), rows)
    return {
        "pooled_gap": max(found["pooled"] - found["federated"] for found in (synthetic, real)),
        "local_gain": min(found["federated"] - found["local"] for found in (synthetic, real)),
        "baseline_gap": real["regression"] - real["federated"],
        "fusion_gain": synthetic["federated"] - max(synthetic["table"], synthetic["scan"]),
    }


if __name__ == "__main__":
    parts = {"diagnosis": partial(measure, DIAGNOSIS_ONLY), "with_reports": lambda f: measure({}, f / "reports")}
    run_parts(__doc__, parts, usual=["diagnosis"])
