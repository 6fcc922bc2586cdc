"""A site's own reports: a table with one row for each sentence or report, joined to visits by person and date."""

import re
from dataclasses import replace
from pathlib import Path

from hippofed_client.cohorts import cells
from hippofed_client.cohorts.sheets import Sheet, read_sheet
from hippofed_client.records import Flow, LeftOut, Records
from hippofed_client.site_file import SiteFile
from hippofed_model.clinical.measures import as_name
from hippofed_model.clinical.parser import split_sentences
from hippofed_model.errors import HippofedError, suggest
from hippofed_model.files import FORMAT, require_format
from hippofed_model.statistics import SCAN
from hippofed_model.visit import Visit

COLUMNS = ("format", "subject", "date", "visit", "sentence", "evidence", "written_by_model")
MAX_SENTENCES, MAX_LENGTH = 60, 1000


def attach_reports(records: Records, path: Path, site: SiteFile) -> None:
    """Give each visit its report. A row that cannot be used is left out, and the visit keeps the rest."""
    sheet = read_sheet(path)
    rows, flow = _rows(sheet), Flow(path.name)
    dates = cells.Dates.of((row["date"] for _, row in rows), site.spelling.date_order)
    places: dict[str, list[int]] = {}
    for place, visit in enumerate(records.visits):
        places.setdefault(visit.subject.casefold(), []).append(place)
    for number, row in rows:
        origin = f"{path.name}, row {number}"
        require_format(FORMAT if row["format"] in ("", str(FORMAT)) else row["format"], path)
        try:
            own = places.get(row["subject"].casefold(), [])
            place = own[_choose([records.visits[place] for place in own], row, dates)]
            records.visits[place] = _extended(records.visits[place], row)
            flow.matched += 1
        except ValueError as error:
            flow.left_out[str(error).partition(";")[0]] += 1
            records.left_out.append(LeftOut("record", origin, row["subject"], str(error)))
        except HippofedError as error:
            raise HippofedError(f"{path}, row {number}: {error}") from None
    records.flows.append(flow)


def _rows(sheet: Sheet) -> list[tuple[int, dict[str, str]]]:
    positions = {name: (sheet.find if name in ("subject", "sentence") else sheet.position)(name) for name in COLUMNS}
    return [
        (number, {name: "" if at is None else row[at].removeprefix("'") for name, at in positions.items()})
        for number, row in sheet.rows
    ]


def _choose(visits: list[Visit], row: dict[str, str], dates: cells.Dates) -> int:
    if not visits:
        raise ValueError("its person has no visit")
    fitting = list(range(len(visits)))
    if row["date"]:
        try:
            day = dates.read(row["date"]).isoformat()
        except ValueError as error:
            raise ValueError(f"its date {error}") from None
        fitting = [place for place in fitting if visits[place].date == day]
    if row["visit"] and not (row["date"] and len(fitting) == 1):
        fitting = [place for place in fitting if row["visit"] == str(place + 1)]
    if len(fitting) != 1:
        raise ValueError("it does not single out one visit; give the `date` that `site visits` shows, or `visit`")
    return fitting[0]


def _extended(visit: Visit, row: dict[str, str]) -> Visit:
    """A row with evidence is one sentence. One without may be a whole report."""
    fields = [as_name(name) for name in re.split(r"[\s,;|]+", row["evidence"]) if name]
    known = {*visit.values, SCAN}
    if unknown := [name for name in fields if name not in known]:
        raise ValueError(f"its evidence is no field of the visit; '{unknown[0]}' is not.{suggest(unknown[0], known)}")
    sentences = [" ".join(row["sentence"].split())] if fields else split_sentences(row["sentence"])
    report = {**visit.report, **dict.fromkeys(sentences, fields or None)}
    if not any(sentences):
        raise ValueError("its sentence is blank")
    if len(report) > MAX_SENTENCES or max(map(len, sentences)) > MAX_LENGTH:
        raise ValueError(f"a report may have {MAX_SENTENCES} sentences, each of up to {MAX_LENGTH} characters")
    return replace(visit, report=report, report_model=row["written_by_model"] or visit.report_model)
