"""The sites that EMAD's benchmarks train on."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from hippofed_client.records import visits_csv
from hippofed_client.site_init import init_site
from hippofed_client.splits import split_of
from hippofed_model.clinical.measures import MEASURES
from hippofed_model.clinical.own_reports import OTHER_NAMES
from hippofed_model.files import write_atomically
from hippofed_model.seeds import random_from
from hippofed_model.settings import overlay
from hippofed_model.spreadsheets import to_csv
from hippofed_model.visit import Visit
from hippofed_sim.synthetic.people import COHORTS, draw_person

TRAINING_WORDINGS = (
    "{a} was {x}.",
    "{a} of {x} is recorded.",
    "On testing, {a} came to {x}.",
    "The result for {a} is in the notes.",
    "We reviewed {a} with the family.",
    "A value of {x} was obtained for {a}.",
    "Findings on {a} were discussed.",
    "{a} and {b} were both reviewed.",
    "Compared with {b}, {a} of {x} stands out.",
    "There is evidence from {a}.",
)
HELD_OUT_WORDINGS = (
    "At this visit the patient reached {x} on {a}.",
    "Of note: {a}.",
    "{x} is what {a} showed, which matters for the assessment.",
    "Our opinion rests in part upon {a}, as measured last month.",
    "Taken together, {a} ({x}) and {b} inform the diagnosis.",
)
"""A site's sentences call a measure by any of its names, and half of them give no value."""


def table_site(folder: Path, table: str | Sequence[Sequence[str]], **settings: Any) -> Path:
    """The data are public or synthetic, so the minimum of people is lowered to one."""
    site = folder / "site.yaml"
    if not site.exists():
        write_atomically(folder / "visits.csv", table if isinstance(table, str) else to_csv(table))
        init_site(folder, "table", folder / "visits.csv", {})
        site.write_text(
            yaml.safe_dump(overlay(yaml.safe_load(site.read_text()), {"policy": {"min_people": 1}, **settings}))
        )
    return site


def synthetic_visits(people: int, seed: int) -> dict[str, list[Visit]]:
    """Draw the demo's three cohorts, with one visit a person and no scans."""
    return {
        cohort.name: [
            draw_person(cohort, person, random_from(seed, cohort.name, person))[0].visit
            for person in range(round(cohort.share * people))
        ]
        for cohort in COHORTS
    }


def plain_sites(folder: Path, people: int, seed: int) -> list[Path]:
    cohorts = synthetic_visits(people, seed).items()
    return [table_site(folder / name, visits_csv(visits), synthetic=True) for name, visits in cohorts]


def report_sites(folder: Path, people: int = 600) -> list[Path]:
    """Sites with reports and links of their own."""
    sites = []
    for name, visits in synthetic_visits(people, 0).items():
        rows = [[visit.subject, *row] for visit in visits for row in _report(visit)]
        write_atomically(folder / name / "reports.csv", to_csv([["subject", "sentence", "evidence"], *rows]))
        sites.append(table_site(folder / name, visits_csv(visits), synthetic=True, reports="reports.csv"))
    return sites


def _report(visit: Visit) -> Iterator[tuple[str, str]]:
    random = random_from("report", visit.subject)
    wordings = HELD_OUT_WORDINGS if split_of(visit.subject, 0) == "test" else TRAINING_WORDINGS
    fields = [name for name in visit.values if name != "sex"]
    for field in fields:
        wording, other = str(random.choice(wordings)), str(random.choice([name for name in fields if name != field]))
        sentence = wording.format(a=_name(field, random), b=_name(other, random), x=visit.written(field, 6))
        yield sentence[0].upper() + sentence[1:], f"{field} {other}" if "{b}" in wording else field


def _name(field: str, random: np.random.Generator) -> str:
    return str(random.choice([MEASURES[field].title, *OTHER_NAMES.get(field, ())]))
