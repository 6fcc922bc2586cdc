import csv
import io
import subprocess
import sys

import numpy as np
import pytest

from benchmarks.common import DATA
from hippofed_client.site_init import init_site
from hippofed_model.scales import scale_key
from hippofed_model.settings import overlay
from hippofed_model.spreadsheets import to_csv
from hippofed_model.statistics import PASSES, Inventory, gather
from hippofed_model.sums import total
from hippofed_model.visit import Visit

COMMAND = [sys.executable, "-m", "hippofed"]
HEADER = ["ID", "Date", "Age", "Sex", "DX", "MMSE", "FAQ", "Vitamin B12"]


def command(*arguments, fails=False):
    """Run hippofed as a user would. No outcome may print a traceback."""
    done = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=900)
    assert "Traceback" not in done.stderr, done.stderr
    assert (done.returncode != 0) == fails, done.stderr
    return done


def parse_csv(text):
    return list(csv.DictReader(io.StringIO(text)))


def public(name):
    if not (DATA / name).exists():
        pytest.skip(f"{name} is absent: point HIPPOFED_DATA at the public data")
    return DATA / name


def brief_plan(pt=1, sft=2, rft=1, **changes):
    rounds = {"pt": pt, "sft": sft, "rft": rft}
    stages = {name: {"rounds": count, "local_steps": 2, "batch_size": 2} for name, count in rounds.items()}
    return overlay({"stages": stages}, changes)


def quick_plan(rounds=3, **changes):
    """Trains the diagnosis alone, which takes a second on a table."""
    sft = {"local_steps": 10, "batch_size": 8, "weights": {"report": 0, "links": 0, "masks": 0}}
    return overlay(brief_plan(0, rounds, 0, stages={"sft": sft}), changes)


def invented_rows(people, seed=0, prefix="P"):
    random = np.random.default_rng(seed)
    rows = []
    for number in range(people):
        stage = number % 3
        mmse, faq = (int(np.clip(random.normal(mean, 2), 0, 30)) for mean in (28 - 4 * stage, 1 + 5 * stage))
        age, b12 = round(random.normal(72, 6), 1), round(random.normal(400, 80))
        label = ("CN", "MCI", "Dementia")[stage]
        rows.append([f"{prefix}{number:04d}", "2019-03-27", age, "FM"[number % 2], label, mmse, faq, b12])
    return rows


def write_site(folder, rows, header=HEADER, **settings):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "visits.csv").write_text(to_csv([header, *rows]))
    return init_site(folder, "table", folder / "visits.csv", settings)[0]


def statistics_of(visits, sites=None, **inventory):
    """`sites` holds each site's people, as lists of visits. By default one site has every visit."""
    sites = sites or [[[visit] for visit in visits]]
    keys = sorted({scale_key(name, visit) for visit in visits for name in visit.values})
    offer = Inventory(
        scale_keys=keys, **{"regions": [], "scans": False, "synthetic": True, "min_people": 3, **inventory}
    )
    return gather(offer, lambda step, scales: total(PASSES[step](site, keys, scales) for site in sites))


def invented_visits(people=60):
    random = np.random.default_rng(0)
    scales = {
        "age": (72, 6),
        "mmse": (26, 2),
        "faq": (8, 3),
        "abeta42": (1000, 200),
        "hippocampus": (7000, 700),
        "b12": (400, 80),
    }
    return [
        Visit(
            str(number),
            diagnosis=("CN", "MCI", "Dementia")[number % 3],
            values={"sex": float(number % 2), **{n: float(round(random.normal(*s))) for n, s in scales.items()}},
            csf_assay="elecsys",
        )
        for number in range(people)
    ]
