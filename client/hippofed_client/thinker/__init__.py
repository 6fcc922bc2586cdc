"""Reference reports from a language model of the site's choosing. Nothing here runs unless the site's admin asks."""

import time
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from hippofed_client.cohorts import read_cohort
from hippofed_client.cohorts.reports import COLUMNS
from hippofed_client.cohorts.sheets import read_sheet
from hippofed_client.site_file import SiteFile
from hippofed_client.splits import split_of
from hippofed_client.thinker.dialogue import Dialogue, think
from hippofed_client.thinker.models import open_thinker
from hippofed_model.clinical.evidence import describe
from hippofed_model.clinical.remarks import remarks
from hippofed_model.files import FORMAT, write_atomically
from hippofed_model.plan import Plan
from hippofed_model.progress import track
from hippofed_model.scales import scale_key
from hippofed_model.spreadsheets import as_text, to_csv
from hippofed_model.statistics import PASSES, Inventory, Statistics, gather, is_input
from hippofed_model.visit import Visit

FILE = "model-reports.csv"
TOGETHER = 8
SAVE_SECONDS = 30


@dataclass
class Written:
    """How many visits got a report, had one already, needed the true label, or got none that was usable."""

    path: Path
    fresh: int = 0
    kept: int = 0
    told: int = 0
    failed: int = 0


def write_reports(site: SiteFile, plan: Plan, model: str, endpoint: str | None, limit: int | None) -> Written:
    """Write a report for each labelled visit that has none in the file yet, trying at most `limit` of them."""
    site.work_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    done = Written(site.work_dir / FILE)
    visits = read_cohort(site.model_copy(update={"reports": done.path if done.path.exists() else None})).visits
    statistics = _own_statistics(visits, site, plan)
    ask = open_thinker(site, model, endpoint)
    reports = [(visit.report, visit.report_model) for visit in visits]
    described = ((place, describe(visit, statistics)) for place, visit in enumerate(visits) if visit.diagnosis)
    unwritten = (
        (place, Dialogue(evidence + remarks(visits[place], evidence, statistics), visits[place].diagnosis or ""))
        for place, evidence in described
        if evidence and not visits[place].report
    )
    waiting = list(islice(unwritten, limit))
    done.kept, saved_at = sum(bool(visit.report) for visit in visits), time.monotonic()
    try:
        for start in track(range(0, len(waiting), TOGETHER), f"{site.name}: writing batches of reports"):
            batch = dict(waiting[start : start + TOGETHER])
            think(ask, list(batch.values()))
            for place, dialogue in batch.items():
                reports[place] = (dialogue.report, model)
                done.fresh += bool(dialogue.report)
                done.failed += not dialogue.report
                done.told += dialogue.told
            if done.fresh and time.monotonic() - saved_at > SAVE_SECONDS:
                _save(done.path, visits, reports)
                saved_at = time.monotonic()
    finally:
        if done.fresh:
            _save(done.path, visits, reports)
    return done


def forget(work_dir: Path, subject: str) -> None:
    """Delete the reports that were written about one person."""
    if (path := work_dir / FILE).exists():
        sheet = read_sheet(path)
        column, theirs = sheet.find("subject"), as_text(subject).casefold()
        kept = [row for _, row in sheet.rows if row[column].casefold() != theirs]
        write_atomically(path, to_csv([sheet.headers, *kept]))


def _own_statistics(visits: list[Visit], site: SiteFile, plan: Plan) -> Statistics:
    """Findings are rated against this site's training people, and only the plan's inputs are shown."""
    people: dict[str, list[Visit]] = {}
    for visit in visits:
        if split_of(visit.subject, plan.seed) == "train":
            people.setdefault(visit.subject, []).append(visit)
    keys = sorted({scale_key(name, visit) for visit in visits for name in visit.values if is_input(name, plan)})
    offer = Inventory(scale_keys=keys, regions=[], scans=False, synthetic=False, min_people=site.policy.min_people)
    return gather(offer, lambda step, scales: PASSES[step](list(people.values()), keys, scales))


def _save(path: Path, visits: list[Visit], reports: list[tuple[dict[str, list[str] | None], str]]) -> None:
    rows, seen = [list(COLUMNS)], dict.fromkeys((visit.subject for visit in visits), 0)
    for visit, (report, model) in zip(visits, reports, strict=True):
        seen[visit.subject] += 1
        keys = [str(FORMAT), visit.subject, visit.date or "", str(seen[visit.subject])]
        rows += [list(map(as_text, [*keys, text, " ".join(fields or ()), model])) for text, fields in report.items()]
    write_atomically(path, to_csv(rows))
