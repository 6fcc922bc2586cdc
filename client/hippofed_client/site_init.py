"""Writes a site.yaml that is ready to use, from a template in site_configs/."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

from hippofed_client.cohorts import LAYOUTS, bids, cells, oasis
from hippofed_client.cohorts.download import find_download
from hippofed_client.cohorts.propose import Proposal, levels_of, propose, propose_diagnoses
from hippofed_client.cohorts.qa import read_questions
from hippofed_client.cohorts.sheets import Sheet, read_sheet
from hippofed_client.site_file import Cohort, SiteFile
from hippofed_model.errors import HippofedError, suggest
from hippofed_model.files import bundled, write_new
from hippofed_model.settings import overlay, validate

_POINTER = "# `hippofed site init` adds the settings that all cohorts share, from shared/rest.yaml.\n"
_LISTED = ("columns", "measures", "tests", "units", "diagnoses", "sexes")


def init_site(folder: Path, cohort: str, data: Path, given: dict[str, Any]) -> tuple[Path, Proposal]:
    """Write `folder`/site.yaml. `given` holds the settings that the admin has already chosen."""
    if cohort not in get_args(Cohort):
        raise HippofedError(
            f"There is no reader for the cohort '{cohort}'.{suggest(cohort, get_args(Cohort))} "
            f"Choose {', '.join(get_args(Cohort))}; the last reads any table of your own."
        )
    folder = Path(os.path.abspath(folder))  # noqa: PTH100
    paths = {"data": data, **{name: given[name] for name in ("scan_folder", "id_map") if given.get(name)}}
    proposal, scans = Proposal(columns=given.get("columns", {}), diagnoses=given.get("diagnoses", {})), {}
    if cohort == "table":
        sheet = read_sheet(data.absolute(), given.get("spelling", {}).get("sheet"))
        proposal = propose(sheet, proposal.columns, proposal.diagnoses)
        scans = _label_scheme(sheet, proposal)
    elif cohort == "bids":
        _propose_groups(proposal, data / "participants.tsv")
    elif cohort == "oasis":
        proposal.diagnoses = {**oasis.DIAGNOSES, **proposal.diagnoses}
    proposed = {name: getattr(proposal, name) for name in _LISTED}
    settings = {
        **overlay({"name": folder.name, "cohort": cohort, "scans": scans, **proposed}, given),
        **{name: _relative(path, folder) for name, path in paths.items()},
        "columns": proposal.columns,
    }
    site = validate(SiteFile, {**settings, **paths, "work_dir": folder / "work"}, "The new site")
    settings["windows"] = site.windows.model_dump()
    if cohort in LAYOUTS:
        download = find_download(site, LAYOUTS[cohort])
        proposal.found = [download.layout.title, *(path.name for _, path in download.tables)]
    elif cohort == "qa":
        proposal.found = [f"{flow.source} ({flow.matched} questions)" for flow in read_questions(site).flows]
    unused = [(json.dumps(header), reason) for header, reason in proposal.unused.items()]
    remarks = {
        "diagnoses": [f"{json.dumps(code)}: CN" for code in proposal.unknown_codes],
        "measures": [] if proposal.tests else [f"- {header}  # {reason}" for header, reason in unused],
        "tests": [f"{test}:  # {reason}" for test, reason in unused] if proposal.tests else [],
    }
    template = "\n".join(bundled(name).read_text(encoding="utf-8") for name in (f"{cohort}.yaml", "shared/rest.yaml"))
    write_new(folder / "site.yaml", _fill(template.replace(_POINTER, ""), settings, remarks))
    return folder / "site.yaml", proposal


def _relative(path: Path, folder: Path) -> str:
    path = Path(os.path.abspath(path))  # noqa: PTH100
    if not path.exists():
        raise HippofedError(f"{path} does not exist. Check the path.")
    return str(path.relative_to(folder) if path.is_relative_to(folder) else path)


def _propose_groups(proposal: Proposal, participants: Path) -> None:
    """Take what the codes of a BIDS dataset mean from its sidecar."""
    if not participants.is_file():
        return
    sheet = read_sheet(participants)
    for header in (proposal.columns.get("diagnosis", ""), *bids.DIAGNOSIS_HEADERS):
        if header and (position := sheet.position(header)) is not None:
            codes = sorted(cell for cell in sheet.cells(position) if cells.as_code(cell) not in cells.MISSING)
            propose_diagnoses(proposal, codes, levels_of(participants, sheet.headers[position]), proposal.diagnoses)
            return


def _label_scheme(sheet: Sheet, proposal: Proposal) -> dict[str, str]:
    if "label_map" not in proposal.columns:
        return {}
    from hippofed_client.mri.labels import recognise_scheme  # imports torch, which a plain table does not need

    for cell in sorted(sheet.cells(sheet.find(proposal.columns["label_map"])) - {""})[:5]:
        if scheme := recognise_scheme(sheet.path.parent / cell):
            return {"labels": scheme}
    return {}


def _fill(template: str, settings: Mapping[str, Any], remarks: Mapping[str, list[str]]) -> str:
    """Set a template's values and keep its comments. The examples under a list or a mapping are replaced."""
    lines, section, replaced = [], "", False
    for line in template.splitlines():
        setting = re.fullmatch(r"( *)([^\s#:]+):(?: +[^\s#]+)?( +#.*)?", line)
        if line.startswith(" ") and replaced:
            continue
        if not setting:
            lines.append(line)
            continue
        indent, key, comment = setting[1], setting[2], setting[3] or ""
        if not indent:
            section, replaced = key, key in _LISTED
        value = settings.get(section, {}).get(key) if indent else settings.get(key)
        if replaced:
            items = value.items() if isinstance(value, dict) else ((None, item) for item in value or ())
            lines += [line, *(f"  {_scalar(k) + ':' if k else '-'} {_scalar(v)}" for k, v in items)]
            lines += [f"  # {remark}" for remark in remarks.get(key, ())]
        elif value is None or (isinstance(value, dict) and not (indent and value)):
            lines.append(line)
        else:
            lines.append(f"{f'{indent}{key}: {_scalar(value)}':<26}  {comment.strip()}".rstrip())
    return "\n".join(lines) + "\n"


def _scalar(value: Any) -> str:
    plain = re.fullmatch(r"[A-Za-z/][\w./-]*", str(value)) and isinstance(value, str)
    reserved = str(value).lower() in ("null", "yes", "no", "on", "off", "true", "false")
    return value if plain and not reserved else json.dumps(value, ensure_ascii=False)
