"""How long the commands take, start-up included, on a table and on one ten times its size; and those that need `small`.

The demo, `mri` and the services (`benchmarks.services`) have benchmarks of their own.
"""

import json
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

import hippofed
from benchmarks.common import print_table, public_data, run_parts
from benchmarks.emad_sites import plain_sites, synthetic_visits
from benchmarks.stand_in_writer import stand_in_writer
from hippofed_client.records import visits_csv
from hippofed_client.site_file import load_site_file
from hippofed_client.thinker import TOGETHER
from hippofed_client.thinker.dialogue import TASK
from hippofed_client.thinker.models import open_thinker
from hippofed_model.files import write_atomically
from hippofed_sim.synthetic.cohorts import PATIENT, write_site
from hippofed_sim.synthetic.people import COHORTS

SIZES = (400, 4000)
PLAN = {"stages": {"pt": {"rounds": 1}, "sft": {"rounds": 3, "local_steps": 20}, "rft": {"rounds": 0}}}
COMMANDS = (
    "site init site --cohort table --data visits.csv",
    "site visits site/site.yaml",
    "site check site/site.yaml --plan plan.yaml",
    "simulate plan.yaml --site site/site.yaml --split 3 --out run",
    "compare plan.yaml --site site/site.yaml --split 3 --seeds 1 --only pooled --out compared",
    "evaluate run --site site/site.yaml",
    "report run",
    "export run --out model",
    "diagnose model --clinical patient.yaml --html case.html",
    "diagnose model --clinical visits.csv",
    "site write-reports site/site.yaml --model stand-in --endpoint {endpoint}",
    "site audit site/site.yaml",
    "site withdraw site/site.yaml {person}",
    "site leave site/site.yaml --yes",
    "synthesise synthetic --people {tenth}",
)
WRITER, WRITER_SECONDS = "HuggingFaceTB/SmolLM2-135M-Instruct", 0.01


def timed(command: str, folder: Path) -> float:
    began = time.perf_counter()
    done = subprocess.run([sys.executable, "-m", "hippofed", *command.split()], cwd=folder, capture_output=True)
    assert not done.returncode, done.stderr.decode()
    return time.perf_counter() - began


def tables(folder: Path) -> dict[str, float]:
    columns = []
    for people in SIZES:
        visits, place = [v for cohort in synthetic_visits(people, 7).values() for v in cohort], folder / str(people)
        texts = {"visits.csv": visits_csv(visits), "plan.yaml": json.dumps(PLAN)}
        texts["patient.yaml"] = "age: 76\nmmse: 22\nfaq: 13"
        for name, text in texts.items():
            write_atomically(place / name, text)
        with stand_in_writer(WRITER_SECONDS) as (endpoint, _):
            blanks = {"person": visits[0].subject, "endpoint": endpoint, "tenth": people // 10}
            columns.append([timed(command.format(**blanks), place) for command in COMMANDS])
    rows = list(zip(COMMANDS, *columns, strict=True))
    usage = median(timed("--help", folder) for _ in range(5))
    rows += [("--help", usage, ""), *((c, timed(c, folder), "") for c in ("plan init new.yaml", "plan check new.yaml"))]
    print_table("Seconds", ("Command", *(f"{people} people" for people in SIZES)), rows)
    return {"help_seconds": usage, "worst_growth": max(large / small for small, large in zip(*columns, strict=True))}


def small(folder: Path) -> dict[str, float]:
    """The model is trained just until its reports end, since an untrained decoder writes on to its limit."""
    site = write_site(folder / "site", COHORTS[0], 40, 0)
    sft = {"rounds": 1, "local_steps": 30, "batch_size": 2, "learning_rate": 0.002}
    plan = {"preset": "small", "stages": {"pt": {"rounds": 0}, "sft": sft, "rft": {"rounds": 0}}}
    hippofed.simulate(plan, sites=[site], out=folder / "small")
    write_atomically(folder / "patient.yaml", PATIENT)
    seconds = []
    for head in ("uih_1mm_T1w.nii.gz", "colin27_T1w.nii.gz", "aomic_sub-0001_orig.mgz", "aomic_sub-0002_orig.mgz"):
        began = time.perf_counter()
        hippofed.diagnose(folder / "small", folder / "patient.yaml", public_data(f"heads/{head}"))
        seconds.append(time.perf_counter() - began)
    cold = timed(f"diagnose small --clinical patient.yaml --scan {public_data(f'heads/{head}')}", folder)
    print_table("`diagnose` of a raw 1 mm head with `small`", ("Warm", "As a command"), [(median(seconds[1:]), cold)])
    return {"warm_diagnose_seconds": median(seconds[1:]), "cold_diagnose_seconds": cold}


def bundles(folder: Path) -> dict[str, float]:
    """The models are downloaded already, and the wheels are left out: either would time the network."""
    seconds = {}
    for preset in ("tiny", "small"):
        timed(f"plan init {preset}.yaml --preset {preset}", folder)
        seconds[f"bundle_{preset}_seconds"] = timed(f"bundle {preset}.yaml --no-wheels --out bundle-{preset}", folder)
    return seconds


def local_writer(folder: Path) -> dict[str, float]:
    """One turn of `site write-reports` with a model on this machine. A visit takes up to four."""
    ask, seconds = open_thinker(load_site_file(plain_sites(folder / "writer", 100, 7)[0]), WRITER, None), {}
    for visits in (1, TOGETHER):
        findings = (f"MMSE of {30 - number}\nFAQ of {number}" for number in range(visits))
        began = time.perf_counter()
        ask([[{"role": "user", "content": TASK.format(text)}] for text in findings])
        seconds[f"writer_{visits}_seconds"] = time.perf_counter() - began
    return seconds


if __name__ == "__main__":
    run_parts(__doc__, {part.__name__: part for part in (tables, small, bundles, local_writer)})
