"""Removes one person, or everybody, from what a site has derived. The site's own source files are never touched."""

import shutil
from dataclasses import replace
from pathlib import Path

import torch

from hippofed_client import testing, thinker
from hippofed_client.audit import AuditLog
from hippofed_client.cohorts import read_records
from hippofed_client.cohorts.qa_images import StoredImages
from hippofed_client.deployment.connection import service_folder
from hippofed_client.mri.cache import ScanCache
from hippofed_client.records import left_out_csv
from hippofed_client.site_file import SiteFile
from hippofed_client.snapshot import load_snapshot, save_snapshot
from hippofed_client.withdrawal import Withdrawn
from hippofed_model.errors import HippofedError
from hippofed_model.files import write_atomically
from hippofed_model.stored import claim

REMADE = ("check.html", "check-left-out.csv", "dicom-index.json")
"""Files that may name anybody, and that are made again when they are needed."""
LOGS = ("*.errors.log", "*.service/*log*")


def withdraw(site: SiteFile, subject: str) -> int:
    """Keep a person out of all further use, running runs included. Return how many runs held them."""
    work_dir = site.work_dir
    cache = ScanCache(work_dir / "cache", site.scans, torch.device("cpu"))
    snapshots = {p: load_snapshot(p, cache.folder, check=False) for p in work_dir.glob("runs/*/*/records.json")}
    visits = [example.visit for snapshot in snapshots.values() for example in snapshot.examples]
    visits += read_records(site).visits if site.data.exists() else []
    theirs = [visit for visit in visits if visit.subject == subject]
    if not theirs and subject not in Withdrawn.at(work_dir):
        raise HippofedError(f"{site.name} has nobody with the ID '{subject}'. `hippofed site visits` shows the IDs.")
    work_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    Withdrawn.at(work_dir).add(subject, work_dir)  # first, so that a crash below still ends all use

    runs = set()
    for path, snapshot in snapshots.items():
        examples = [example for example in snapshot.examples if example.person != subject]
        left_out = [item for item in snapshot.left_out if item.subject != subject]
        if (len(examples), len(left_out)) == (len(snapshot.examples), len(snapshot.left_out)):
            continue
        runs.add(path.parents[1])
        if path.with_name("outcomes.json").exists():
            testing.save_outcomes([o for o in testing.load_outcomes(path.parent) if o.person != subject], path.parent)
        shutil.rmtree(path.with_name(testing.KEPT), ignore_errors=True)
        write_atomically(path.with_name("left_out.csv"), left_out_csv(left_out))
        save_snapshot(replace(snapshot, examples=examples, left_out=left_out), path, cache.folder)
    for scan, files in {(visit.scan, visit.scan_files) for visit in theirs if visit.scan}:
        cache.forget(Path(scan), files)
    stored = [
        (e.person, e.images) for s in snapshots.values() for e in s.examples if isinstance(e.images, StoredImages)
    ]
    for images in {i for person, i in stored if person == subject} - {i for person, i in stored if person != subject}:
        images.path.unlink(missing_ok=True)
    thinker.forget(work_dir, subject)
    _delete(work_dir, REMADE)
    for log in (log for pattern in LOGS for log in work_dir.glob(pattern)):
        # In place, since a running site holds its log open.
        log.write_bytes(b"".join(line for line in log.read_bytes().splitlines(True) if subject.encode() not in line))
    AuditLog(work_dir, site.name).append(event="a person was withdrawn")
    return len(runs)


def leave(site: SiteFile) -> None:
    """Delete all derived patient data. The ledger, the audit log, the withdrawals and the site's keys stay."""
    service_folder(site).mkdir(mode=0o700, parents=True, exist_ok=True)
    if not (lock := claim(service_folder(site))):
        raise HippofedError(f"{site.name} is running. Stop `hippofed site start` first.")
    with lock:
        _delete(site.work_dir, ("cache", "runs", thinker.FILE, *REMADE, *LOGS))
        AuditLog(site.work_dir, site.name).append(event="all derived patient data was deleted")


def _delete(work_dir: Path, patterns: tuple[str, ...]) -> None:
    for path in (path for pattern in patterns for path in work_dir.glob(pattern)):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
