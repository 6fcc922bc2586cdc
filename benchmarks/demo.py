"""`hippofed demo` as a user runs it: time, peak memory and quality, beside MMSE alone. The data are synthetic."""

import json
import subprocess
import sys
import time

from sklearn.metrics import roc_auc_score

from benchmarks.common import peak_gib, print_figures, print_table, scratch
from hippofed_client.cohorts import read_cohort
from hippofed_client.site_file import load_site_file
from hippofed_client.splits import split_of


def main() -> None:
    with scratch() as folder:
        began = time.monotonic()
        subprocess.run([sys.executable, "-m", "hippofed", "demo", "--out", folder], check=True)
        seconds = time.monotonic() - began
        results = json.loads((folder / "results.json").read_text())
        cohorts = [read_cohort(load_site_file(site)).visits for site in folder.glob("sites/*/site.yaml")]
    tested = [v for visits in cohorts for v in visits if split_of(v.subject, 0) == "test" and "mmse" in v.values]
    figures = {
        "seconds": seconds,
        "peak_gib": peak_gib(),
        "auc": results["test"]["all"]["cn_vs_impaired"]["auc"],
        "mmse_auc": float(roc_auc_score([v.diagnosis != "CN" for v in tested], [-v.values["mmse"] for v in tested])),
        **results["reports"],
        **results["grounding"],
    }
    print_table("The demo, on synthetic data", ("Figure", "Value"), list(figures.items()))
    print_figures(**figures)


if __name__ == "__main__":
    main()
