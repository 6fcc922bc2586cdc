"""`diagnose` for every patient of a table or a site."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hippofed_client.cohorts import read_records
from hippofed_client.cohorts.propose import propose
from hippofed_client.cohorts.sheets import read_sheet
from hippofed_client.diagnosis import Patient, cases_of, patient_of
from hippofed_client.mri.errors import ScanError
from hippofed_client.mri.settings import ScanSettings
from hippofed_client.records import Records
from hippofed_client.site_file import SiteFile
from hippofed_client.snapshot import Snapshot
from hippofed_client.training import in_batches
from hippofed_model.case import Case
from hippofed_model.clinical.measures import as_name
from hippofed_model.clinical.norms import site_effects
from hippofed_model.errors import HippofedError
from hippofed_model.example import Example
from hippofed_model.progress import log, track
from hippofed_model.protocol import ModelSpec
from hippofed_model.recipes.base import Recipe
from hippofed_model.settings import validate
from hippofed_model.spreadsheets import as_text
from hippofed_model.visit import Visit


@dataclass(frozen=True)
class Diagnosed:
    """One visit's case, or the `problem` that left its row without one."""

    subject: str
    date: str
    origin: str
    case: Case | None = None
    problem: str = ""

    def as_json(self) -> dict[str, Any]:
        outcome = self.case.as_json() if self.case else {"problem": self.problem}
        return {"subject": self.subject, "date": self.date or None, "origin": self.origin, **outcome}

    def as_row(self, answers: list[str]) -> list[str]:
        """Return the cells under `headings`."""
        case, cells = self.case, [""] * (len(answers) + 4)
        if case:
            probabilities = [f"{case.probabilities[a]:.4f}" if a in case.probabilities else "" for a in answers]
            reasoning = " ".join(sentence.text for sentence in case.sentences)
            cells = [case.diagnosis, case.confidence, *probabilities, reasoning, " ".join(case.notes)]
        return list(map(as_text, [self.subject, self.date, self.origin, *cells, self.problem]))


def headings(answers: list[str]) -> list[str]:
    probabilities = (f"p_{answer}" for answer in answers)
    return ["subject", "date", "origin", "diagnosis", "confidence", *probabilities, "reasoning", "notes", "problem"]


def site_of_table(table: Path, recipe: Recipe, scans: ScanSettings) -> SiteFile:
    """Describe a table as `site init` would, without its diagnoses or the further measures that the model lacks."""
    proposal = propose(read_sheet(table), {}, {})
    measures = [header for header in proposal.measures if as_name(header) in recipe.spec.statistics.measures]
    if unused := [header for header in (*proposal.measures, *proposal.unused) if header not in measures]:
        log.warning("Columns that are not used: %s", ", ".join(unused))
    settings = {
        "columns": {name: header for name, header in proposal.columns.items() if name != "diagnosis"},
        "tests": {test: name for test, name in proposal.tests.items() if name != "diagnosis"},
        "measures": measures,
        "units": proposal.units,
        "sexes": proposal.sexes,
        "scans": scans,
    }
    return validate(SiteFile, {"name": "patients", "cohort": "table", "data": table.absolute(), **settings}, table)


def read_patients(site: SiteFile, *, described: bool) -> Records:
    """`described` says whether the user wrote the site file."""
    if site.cohort == "qa":
        raise HippofedError(
            f"{site.name} holds questions. Score them with `hippofed evaluate`, or give one with --clinical."
        )
    remedy = "" if described else " Describe the table with `hippofed site init --cohort table`, and give --site."
    try:
        records = read_records(site)
    except HippofedError as error:
        raise HippofedError(f"{error}{remedy}") from None
    if not records.visits:
        cause = f" {records.left_out[0].origin}: {records.left_out[0].reason}." if records.left_out else ""
        raise HippofedError(f"{site.data} has no patient with a measure or a scan that can be read.{cause}{remedy}")
    return records


def _harmonised(visits: list[Visit], spec: ModelSpec) -> list[Visit]:
    """Remove the site's scanner effect as training does, if it has enough people who are labelled as controls."""
    trained = Snapshot(spec.plan, [Example(visit.subject, visit) for visit in visits], []).people("train")
    people = [] if spec.statistics.private else [[example.visit for example in person] for person in trained]
    effects = site_effects(people, spec.statistics.volume_norms, spec.statistics.scales)
    return [replace(visit, site_effects=effects) for visit in visits]


def diagnose_all(recipe: Recipe, records: Records, scans: ScanSettings, device: str) -> Iterator[Diagnosed]:
    """Yield each visit's case, and then each record that could not be read. A bad scan costs only itself."""

    def prepared(visit: Visit) -> tuple[Patient | None, str]:
        try:
            return patient_of(recipe, visit, scans, device), ""
        except ScanError as error:
            without = patient_of(recipe, replace(visit, scan=None), scans, device) if visit.values else None
            return without, f"The scan is not used: {error}"

    for visits in track(in_batches(_harmonised(records.visits, recipe.spec)), "Diagnosing batches"):
        patients = [prepared(replace(visit, diagnosis=None)) for visit in visits]
        cases = iter(cases_of(recipe, [patient for patient, _ in patients if patient]))
        for visit, (patient, problem) in zip(visits, patients, strict=True):
            yield Diagnosed(visit.subject, visit.date or "", visit.origin, next(cases) if patient else None, problem)
    for item in records.left_out:
        yield Diagnosed(item.subject, "", item.origin, problem=f"This {item.what} is left out: {item.reason}")
