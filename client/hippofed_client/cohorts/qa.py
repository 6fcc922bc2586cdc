"""A site of questions and answers: VQA-RAD, PathVQA, PubMedQA, MedXpertQA, or its own."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from hippofed_client.cohorts.qa_formats import FORMATS, problem_with, read_items, split_named
from hippofed_client.records import Flow, LeftOut, Records
from hippofed_client.site_file import SiteFile
from hippofed_client.splits import Split, split_of
from hippofed_model.errors import HippofedError
from hippofed_model.files import read_text
from hippofed_model.visit import Question, Visit

MAX_BYTES = 1 << 30
PUBMED_TEST = "test_ground_truth.json"


def read_questions(site: SiteFile) -> Records:
    """Read a JSON or JSON Lines file, or every one that lies directly in a folder."""
    folder = site.data if site.data.is_dir() else site.data.parent
    files = [site.data]
    if site.data.is_dir():
        files = sorted(file for file in folder.iterdir() if file.suffix.lower() in (".json", ".jsonl"))
    images = _index(site.scan_folder or folder)
    records = Records()
    for file in (file for file in files if file.name != PUBMED_TEST):
        _read_file(file, images, records)
    if not records.flows:
        raise HippofedError(
            f"{site.data} holds no questions. Give a JSON or JSON Lines file of VQA-RAD, PathVQA, PubMedQA or "
            "MedXpertQA, or its folder. docs/logic.md shows how to write your own."
        )
    if (folder / PUBMED_TEST).exists():
        tested = {record["id"] for _, record in _records(folder / PUBMED_TEST)}
        records.visits = [replace(v, split="test") if v.subject in tested else v for v in records.visits]
    _settle_splits(records, site.official_splits)
    return records


def _records(file: Path) -> Iterator[tuple[str, Any]]:
    """Yield each record with its place. A line that is not JSON is yielded as None."""
    text = read_text(file, MAX_BYTES)
    if file.suffix.lower() == ".jsonl":
        for number, line in enumerate(text.split("\n"), start=1):
            try:
                yield from [(f"line {number}", json.loads(line))] if line.strip() else []
            except (ValueError, RecursionError):
                yield f"line {number}", None
        return
    try:
        whole = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise HippofedError(f"{file} is not valid JSON ({error}). Copy it again, or move it away.") from None
    if isinstance(whole, dict):
        yield from ((f"item {k}", {**(v if isinstance(v, dict) else {}), "id": k}) for k, v in whole.items())
    elif isinstance(whole, list):
        yield from ((f"item {number}", record) for number, record in enumerate(whole, start=1))


def _read_file(file: Path, images: Mapping[str, Path | None], records: Records) -> None:
    entries = list(_records(file))
    if not any(isinstance(record, dict) and FORMATS.keys() & record for _, record in entries):
        records.notes.append(f"{file.name} is not read, as it holds no questions.")
        return
    flow = Flow(file.name)
    records.flows.append(flow)

    def leave_out(origin: str, subject: str, reason: str) -> None:
        flow.left_out[reason] += 1
        records.left_out.append(LeftOut("record", origin, subject, reason))

    for place, record in entries:
        origin = f"{file.name}, {place}"
        try:
            items = read_items(record)
        except ValueError as error:
            leave_out(origin, "", "it is not a JSON object" if record is None else str(error))
            continue
        for subject, question, split in items:
            subject = subject or _own_subject(question)
            if problem := problem_with(question) or (None if question.answer else "it has no answer"):
                leave_out(origin, subject, problem)
                continue
            for name in (name for name in question.images if not images.get(name)):
                reason = f"several images are called {name}" if name in images else f"the image {name} is absent"
                records.left_out.append(LeftOut("scan", origin, subject, reason))
            question = replace(question, images=tuple(str(images[n]) for n in question.images if images.get(n)))
            flow.matched += 1
            split = split or split_named(file.stem)
            records.visits.append(Visit(subject, origin=origin, question=question, split=split))


def _own_subject(question: Question) -> str:
    """Questions about one image stay together, and so do copies of one question."""
    if question.images:
        return question.images[0]
    return hashlib.sha256(repr((question.context, question.text)).encode()).hexdigest()[:16]


def _index(folder: Path) -> dict[str, Path | None]:
    """Find what lies under a folder by path, name or stem; None where several fit. Nothing outside it can be named."""
    found: dict[str, Path | None] = {}
    paths = sorted(folder.rglob("*"))
    for path in paths:
        for name in {path.name, path.stem}:
            found[name] = None if name in found else path
    return found | {path.relative_to(folder).as_posix(): path for path in paths}


def _settle_splits(records: Records, wanted: bool) -> None:
    """Keep the official splits if they leave questions both to test and to train on."""
    given = Counter(visit.split for visit in records.visits)
    official = wanted and given["test"] and (given["train"] or given[None])
    if wanted and not official and given.keys() - {None}:
        records.notes.append("The files hold only part of the official splits, so they are split afresh, by image.")

    def settled(visit: Visit) -> Split | None:
        if not official:
            return None
        if visit.split in ("test", "validation"):
            return visit.split
        return "validation" if not given["validation"] and split_of(visit.subject, 0) == "validation" else "train"

    records.visits = [replace(visit, split=settled(visit)) for visit in records.visits]
    trained, tested = ({v.subject for v in records.visits if v.split == split} for split in ("train", "test"))
    if shared := trained & tested:
        records.notes.append(
            f"The official splits put {len(shared)} of the {len(tested)} test images in training too, which flatters "
            "a model. Set `official_splits: false` to split by image."
        )
