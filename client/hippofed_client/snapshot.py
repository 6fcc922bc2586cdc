"""The records of one run at one site. They are fixed at the run's start, whatever happens to the files later."""

import json
import os
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from hippofed_client.cohorts.qa_images import StoredImages, store_images
from hippofed_client.mri.cache import CachedScan, ScanCache
from hippofed_client.mri.errors import ScanError
from hippofed_client.mri.views import StoredScan
from hippofed_client.mri.workers import in_parallel
from hippofed_client.records import LeftOut, Records
from hippofed_client.splits import Split, split_of
from hippofed_model.errors import HippofedError
from hippofed_model.example import Example
from hippofed_model.files import FORMAT, require_format, write_atomically
from hippofed_model.plan import Plan
from hippofed_model.plans import as_plan
from hippofed_model.presets import PRESETS, Preset
from hippofed_model.statistics import SCAN, is_input
from hippofed_model.visit import Question, Visit

People = list[list[Example]]
Inputs = tuple[str, str | None, tuple[str, ...]]
"""A visit's scan, label map and scan files."""


@dataclass(frozen=True)
class Snapshot:
    plan: Plan
    examples: list[Example]
    left_out: list[LeftOut]

    def people(self, split: Split) -> People:
        """Return each person's examples, in an order that the order of the rows does not affect."""
        by_person: dict[tuple[str, str], list[Example]] = {}
        for example in sorted(self.examples, key=_order):
            if (example.visit.split or split_of(example.person, self.plan.seed)) == split:
                by_person.setdefault((example.cohort, example.person), []).append(example)
        return list(by_person.values())


def _order(example: Example) -> tuple[str, ...]:
    visit = example.visit
    return example.cohort, example.person, visit.date or "", visit.question.text if visit.question else ""


def take_snapshot(records: Records, plan: Plan, cache: ScanCache, site: str) -> Snapshot:
    """Prepare the scans that the plan uses. A bad one is left out, and its visit keeps its measures."""
    visits, left_out = records.visits, list(records.left_out)
    scans = _prepare_scans(visits, PRESETS[plan.preset], cache, site) if is_input(SCAN, plan) else {}
    images = _prepare_images(visits, cache, site) if is_input(SCAN, plan) else {}
    # An atlas measures on a scale of its own, so it never fills the gaps in a volume that has another source.
    measured = {name for visit in visits for name in visit.values}
    for other in scans.values():
        if isinstance(other, CachedScan) and other.source == "label map":
            measured.update(other.volumes)
    examples = []
    for visit in visits:
        cached, scan = scans.get(_inputs(visit)), None
        if isinstance(cached, str):
            left_out.append(LeftOut("scan", visit.origin, visit.subject, cached))
        elif cached:
            volumes = {n: v for n, v in cached.volumes.items() if cached.source != "atlas" or n not in measured}
            scan, visit = cached.scan, replace(visit, values={**volumes, **visit.values})
            if cached.label_problem:
                left_out.append(LeftOut("label map", visit.origin, visit.subject, cached.label_problem))
        pictures = images.get(visit.question.images) if visit.question else None
        if isinstance(pictures, str):
            left_out.append(LeftOut("scan", visit.origin, visit.subject, pictures))
            pictures = None
        examples.append(Example(visit.subject, visit, scan, images=pictures))
    return Snapshot(plan, examples, left_out)


def _inputs(visit: Visit) -> Inputs:
    return visit.scan or "", visit.label_map, visit.scan_files


def _prepare_scans(visits: list[Visit], preset: Preset, cache: ScanCache, site: str) -> dict[Inputs, CachedScan | str]:
    """Return each scan's views, or why it has none. Ready ones are looked up first, which threads would slow."""

    def arguments(inputs: Inputs) -> tuple[Path, Path | None, Preset, tuple[str, ...]]:
        scan, label_map, files = inputs
        return Path(scan), Path(label_map) if label_map else None, preset, files

    def prepare(inputs: Inputs) -> CachedScan | str:
        try:
            return cache.get(*arguments(inputs))
        except ScanError as error:
            return str(error)

    wanted = dict.fromkeys(_inputs(visit) for visit in visits if visit.scan)
    if wanted:
        cache.check_settings()
    ready = {inputs: cached for inputs in wanted if (cached := cache.find(*arguments(inputs)))}
    waiting = [inputs for inputs in wanted if inputs not in ready]
    fresh = in_parallel(prepare, waiting, f"{site}: preparing scans", cache.jobs)
    return {**ready, **dict(zip(waiting, fresh, strict=True))}


def _prepare_images(visits: list[Visit], cache: ScanCache, site: str) -> dict[tuple[str, ...], StoredImages | str]:
    """Return the slices of each question's images, or why it has none."""

    def prepare(files: tuple[str, ...]) -> StoredImages | str:
        try:
            return store_images([Path(file) for file in files], cache.folder)
        except ScanError as error:
            return str(error)

    wanted = list(dict.fromkeys(v.question.images for v in visits if v.question and v.question.images))
    return dict(zip(wanted, in_parallel(prepare, wanted, f"{site}: preparing images", cache.jobs), strict=True))


def save_snapshot(snapshot: Snapshot, path: Path, cache: Path) -> None:
    def scan_of(example: Example) -> tuple[str, tuple[str, ...]] | None:
        scan = example.scan
        return (os.path.relpath(scan.path, cache), scan.annotated) if isinstance(scan, StoredScan) else None

    def images_of(example: Example) -> dict[str, str]:
        images = example.images
        return {"images": os.path.relpath(images.path, cache)} if isinstance(images, StoredImages) else {}

    stored = {
        "format": FORMAT,
        "plan": snapshot.plan.model_dump(),
        "examples": [
            {"visit": _dump_visit(e.visit), "scan": scan_of(e), "cohort": e.cohort, **images_of(e)}
            for e in snapshot.examples
        ],
        "left_out": [asdict(item) for item in snapshot.left_out],
    }
    write_atomically(path, json.dumps(stored))


def load_snapshot(path: Path, cache: Path, *, check: bool = True) -> Snapshot:
    """Without `check`, a prepared scan may be gone."""
    stored = json.loads(path.read_bytes())
    require_format(stored["format"], path)

    def prepared(name: str) -> Path:
        file = Path(os.path.normpath(cache / name))
        if check and not file.exists():
            raise HippofedError(f"{file}, a prepared scan of this run, is gone. Restore it, or start a new run.")
        return file

    examples = []
    for entry in stored["examples"]:
        scan = entry["scan"] and StoredScan(prepared(entry["scan"][0]), tuple(entry["scan"][1]))
        images = StoredImages(prepared(entry["images"])) if "images" in entry else None
        visit = _load_visit(entry["visit"])
        examples.append(Example(visit.subject, visit, scan, entry["cohort"], images))
    return Snapshot(as_plan(stored["plan"]), examples, [LeftOut(**item) for item in stored["left_out"]])


def _dump_visit(visit: Visit) -> dict[str, Any]:
    # `asdict` would copy each visit deeply, which is slow at a large site.
    fields = {name: getattr(visit, name) for name in Visit.__annotations__}
    return {**fields, "question": visit.question and asdict(visit.question)}


def _load_visit(fields: dict[str, Any]) -> Visit:
    if question := fields["question"]:
        question = Question(**{**question, **{name: tuple(question[name]) for name in ("options", "images")}})
    return Visit(**{**fields, "scan_files": tuple(fields["scan_files"]), "question": question})
