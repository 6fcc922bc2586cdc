"""A prepared site with 10,000 scans and label maps: the time to open it, and the memory that training takes.

Opening is what a site does before a run's first message: read its table, find every scan in the cache, and fix the
records. Memory is the peak of `hippofed simulate` through a round each of PT and SFT, with 1,000 scans and with 10,000.

Every scan is a file with a digest and a cache entry of its own. To spare 7 GB, only one is really prepared, and the
other entries are hard links to its views.
"""

import gzip
import json
import os
import re
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks.common import print_figures, print_table, scratch
from hippofed_client.cohorts import read_cohort
from hippofed_client.identity import public_identity
from hippofed_client.model_slot import ModelSlot
from hippofed_client.mri.cache import ScanCache
from hippofed_client.mri.settings import ScanSettings
from hippofed_client.site import Site
from hippofed_client.site_file import load_site_file
from hippofed_client.site_init import init_site
from hippofed_model.plans import load_plan
from hippofed_model.presets import PRESETS
from hippofed_model.spreadsheets import to_csv
from hippofed_sim.synthetic.brains import draw_brain, save_volume
from hippofed_sim.synthetic.people import COHORTS

SIZES = (1_000, 10_000)
PLAN = {"stages": {"pt": {"rounds": 1}, "sft": {"rounds": 1}, "rft": {"rounds": 0}}}
CPU = torch.device("cpu")


def write_prepared_scans(folder: Path) -> None:
    random = np.random.default_rng(0)
    brain, labels = draw_brain(0, COHORTS[0], random, random)
    save_volume(brain.shrunk(4), folder / "scan.nii")
    save_volume(labels(), folder / "labels.nii.gz")
    cache = ScanCache(folder / "work" / "cache", ScanSettings(space="mni152"), CPU)
    entry = cache.get(folder / "scan.nii", folder / "labels.nii.gz", PRESETS["tiny"]).scan.path.parent
    packed = gzip.compress((folder / "scan.nii").read_bytes())

    def add(number: int) -> None:
        scan, label_map = folder / f"{number}.nii.gz", folder / f"{number}-labels.nii.gz"
        scan.write_bytes(packed[:4] + number.to_bytes(4) + packed[8:])  # gzip's time stamp makes each distinct
        cache.digests.of(shutil.copy(folder / "labels.nii.gz", label_map))
        shutil.copytree(entry, entry.with_name(cache.digests.of(scan)), copy_function=os.link)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add, range(max(SIZES))))


def write_site(folder: Path, size: int) -> Path:
    rows = [["subject", "age", "sex", "diagnosis", "mmse", "scan", "label_map"]]
    for n in range(size):
        facts = [str(60 + n % 31), "FM"[n % 2], ("CN", "MCI", "Dementia")[n % 3], str(30 - 4 * (n % 3) - n % 4)]
        rows.append([f"P{n:05}", *facts, str(folder / f"{n}.nii.gz"), str(folder / f"{n}-labels.nii.gz")])
    (folder / f"{size}.csv").write_text(to_csv(rows))
    site = init_site(folder / f"site-{size}", "table", folder / f"{size}.csv", {"scans": {"space": "mni152"}})[0]
    (site.parent / "work").symlink_to(folder / "work")
    return site


def seconds_to_open(path: Path, size: int) -> float:
    start = time.perf_counter()
    file = load_site_file(path)
    site = Site(file, ModelSlot(CPU))
    snapshot = site.join(
        "run", load_plan(PLAN), {file.name: public_identity(site.identity)}, partial(read_cohort, file)
    )
    seconds = time.perf_counter() - start
    assert len({example.scan for example in snapshot.examples if example.scan and example.scan.annotated}) == size
    return seconds


def training_mib(site: Path) -> float:
    """Stop the run once SFT has trained and validated. Linux alone keeps this peak."""
    plan, run = site.with_name("plan.yaml"), site.with_name("run")
    plan.write_text(json.dumps(PLAN))
    with subprocess.Popen([sys.executable, "-m", "hippofed", "simulate", plan, "--site", site, "--out", run]) as job:
        while not any(run.glob("checkpoints/sft/*.safetensors")):
            assert job.poll() is None, "The run failed."
            time.sleep(0.1)
        status = Path(f"/proc/{job.pid}/status").read_text()
        job.kill()
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) / 1024


def main() -> None:
    with scratch() as folder:
        write_prepared_scans(folder)
        rows = []
        for size in SIZES:
            site = write_site(folder, size)
            rows.append((size, seconds_to_open(site, size), seconds_to_open(site, size), training_mib(site)))
    print_table("A prepared site", ("Scans", "Open for a new run, s", "Reopen, s", "Training, MiB"), rows)
    (few, _, _, less), (many, opening, reopening, more) = rows
    print_figures(
        open_seconds=opening,
        reopen_seconds=reopening,
        memory_ratio=more / less,
        kib_per_visit=(more - less) * 1024 / (many - few),
    )


if __name__ == "__main__":
    main()
