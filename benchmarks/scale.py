"""`simulate` over 10 and over 100 synthetic sites of the same size, with the secure sum and the demo's local steps.

Each run has one round of PT, two of SFT and one of RFT, and then the test and the report. The sites have no scans.
"""

import json
import subprocess
import sys
import time
from pathlib import Path
from statistics import fmean

from benchmarks.common import peak_gib, print_figures, print_table, scratch
from benchmarks.emad_sites import synthetic_visits, table_site
from hippofed_client.records import visits_csv
from hippofed_server.report.run import Run
from hippofed_server.store import RunStore

PEOPLE_A_SITE = 20
PLAN = {"stages": {"pt": {"rounds": 1}, "sft": {"rounds": 2}, "rft": {"rounds": 1}}}


def simulate(folder: Path, sites: int) -> tuple[int, float, float, float]:
    """Return the sites, the mean seconds of an SFT round, the whole run's seconds, and the peak memory so far."""
    visits = [visit for cohort in synthetic_visits(sites * PEOPLE_A_SITE, 0).values() for visit in cohort]
    site = table_site(folder, visits_csv(visits), synthetic=True)
    (folder / "plan.yaml").write_text(json.dumps(PLAN))
    arguments = [folder / "plan.yaml", "--site", site, "--split", str(sites), "--out", folder / "run"]
    began = time.monotonic()
    subprocess.run([sys.executable, "-m", "hippofed", "simulate", *arguments], check=True, stdout=subprocess.DEVNULL)
    seconds, rounds = time.monotonic() - began, Run.of(RunStore.open(folder / "run")).history["sft"]
    assert all(len(record.sites) == sites for record in rounds)
    return sites, fmean(record.seconds for record in rounds), seconds, peak_gib()


def main() -> None:
    with scratch() as folder:
        few, many = (simulate(folder / str(sites), sites) for sites in (10, 100))
    print_table("Simulated sites", ("Sites", "Seconds an SFT round", "Seconds in all", "Peak GiB"), [few, many])
    print_figures(peak_gib=many[3], growth=many[1] / few[1], whole_run_growth=many[2] / few[2])


if __name__ == "__main__":
    main()
