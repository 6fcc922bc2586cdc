"""One patient's grounded report. Nothing here leaves the machine."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from hippofed_client.cohorts import cells
from hippofed_client.cohorts.qa_case import ask
from hippofed_client.mri.atlas import find_atlas, scan_volumes
from hippofed_client.mri.prepare import prepare_aligned, prepare_raw
from hippofed_client.mri.settings import ScanSettings
from hippofed_client.mri.views import HeldScan, views_of
from hippofed_client.site_file import FIELDS
from hippofed_model.case import Case
from hippofed_model.clinical.measures import MEASURES, as_name, measure, restates_label
from hippofed_model.devices import resolve_device
from hippofed_model.errors import HippofedError, suggest
from hippofed_model.example import Example
from hippofed_model.presets import PRESETS
from hippofed_model.recipes.base import Recipe
from hippofed_model.saved_model import load_model
from hippofed_model.scales import scale_key
from hippofed_model.settings import read_yaml, validate
from hippofed_model.statistics import Statistics
from hippofed_model.sums import Array
from hippofed_model.visit import Visit

FAR_Z = 8


class Patient(NamedTuple):
    """A visit with its scan prepared, and what its reader should be told."""

    example: Example
    notes: list[str]
    image: Array | None


def diagnose(
    run: Path,
    clinical: Path | Mapping[str, Any],
    scan: Path | None,
    *,
    aligned: bool,
    device: str,
    atlas: Path | None = None,
    orientation: str | None = None,
) -> Case:
    written = read_yaml(clinical) if isinstance(clinical, Path) else clinical
    recipe = load_model(run, resolve_device(device))
    if "question" in written:
        return recipe.deliver([ask(written, scan, recipe.spec, clinical if isinstance(clinical, Path) else None)])[0]
    statistics = recipe.spec.statistics
    visit = _read_patient(written, statistics, clinical if isinstance(clinical, Path) else "The patient")
    if scan is None and visit.scan:
        scan = (clinical.parent if isinstance(clinical, Path) else Path()) / visit.scan
    if not visit.values and scan is None:
        raise HippofedError("There is nothing to diagnose from. Give at least one measurement, or a scan.")
    scans = scan_settings(aligned=aligned, atlas=atlas, orientation=orientation)
    return cases_of(recipe, [patient_of(recipe, replace(visit, scan=str(scan) if scan else None), scans, device)])[0]


def scan_settings(*, aligned: bool, atlas: Path | None, orientation: str | None) -> ScanSettings:
    settings = {"space": "mni152" if aligned else "native", "atlas": atlas, "analyze_orientation": orientation}
    return validate(ScanSettings, settings, "The scan")


def patient_of(recipe: Recipe, visit: Visit, scans: ScanSettings, device: str) -> Patient:
    """Raises ScanError if the visit's scan cannot be used."""
    statistics, where = recipe.spec.statistics, resolve_device(device)
    notes = _notes(visit, statistics)
    held = prepared = None
    if visit.scan and not statistics.scans:
        notes.append("The scan is not used: this model was trained without scans.")
    elif visit.scan:
        scan, how = Path(visit.scan), (scans.analyze_orientation, visit.scan_files)
        prepared = prepare_aligned(scan, *how) if scans.space == "mni152" else prepare_raw(scan, where, *how)
        held = HeldScan(views_of(prepared.image, PRESETS[recipe.spec.plan.preset]))
        if atlas := find_atlas(scans):
            visit = replace(visit, values={**scan_volumes(prepared, atlas, where), **visit.values})
    return Patient(Example(visit.subject, visit, held), notes, prepared.image.numpy() if prepared else None)


def cases_of(recipe: Recipe, patients: Sequence[Patient]) -> list[Case]:
    cases = recipe.deliver([patient.example for patient in patients]) if patients else []
    return [
        replace(case, notes=[*patient.notes, *case.notes], image=patient.image)
        for case, patient in zip(cases, patients, strict=True)
    ]


def _read_patient(written: Mapping[str, Any], statistics: Statistics, source: object) -> Visit:
    """Read a patient with the keys of `site visits`, naming every problem at once."""
    text = {as_name(key): "" if value is None else str(value).strip() for key, value in written.items()}
    known = {*FIELDS, *statistics.measures} - {"birth_date"}
    problems = [
        f"  {name}: no such measure in this model.{suggest(name, known)}"
        for name in text
        if name not in known and not restates_label(name)
    ]
    values, bounds, assay = {}, {}, None
    for name, cell in text.items():
        if cells.as_code(cell) in cells.MISSING:
            continue
        try:
            if name == "csf_assay":
                assay = cells.read_assay(cell)
            elif name == "sex":
                values[name] = cells.read_sex(cell, {})
            elif name != "scan" and (name in MEASURES or name in statistics.measures):
                values[name], bounds[name] = cells.read_measure(name, cell, "")
        except ValueError as error:
            problems.append(f"  {name}: '{cell}' {str(error).partition(';')[0]}.")
        except HippofedError:
            problems.append(f"  {name}: '{cell}' could be a decimal or a thousand. Write it without a comma.")
    if problems:
        raise HippofedError("\n".join([f"{source} has invalid values:", *problems]))
    bounds = {name: bound for name, bound in bounds.items() if bound}
    return Visit(text.get("subject", ""), values=values, bounds=bounds, csf_assay=assay, scan=text.get("scan") or None)


def _notes(visit: Visit, statistics: Statistics) -> list[str]:
    """Say which of the given values the probabilities cannot use, or should not be trusted on."""
    notes = []
    if unused := [name for name in visit.values if name not in statistics.measures]:
        notes.append(f"Not used, because the model was not trained on it: {', '.join(unused)}.")
    for name in (name for name in visit.values if name in statistics.measures):
        scale = statistics.scales.get(scale_key(name, visit))
        if scale is None:
            assays = [key.partition("@")[2] or "none" for key in statistics.scales if key.partition("@")[0] == name]
            notes.append(f"{measure(name).title} counts only with the csf_assay of training: {' or '.join(assays)}.")
        elif abs(scale.z(visit.values[name])) > FAR_Z:
            notes.append(f"{name} is far outside the training range, whose mean is {scale.mean:.4g}. Check its unit.")
    return notes
