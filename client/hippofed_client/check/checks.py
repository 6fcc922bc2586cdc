"""The checks, in the order in which they run."""

import statistics
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from hippofed_client.check.inspection import Check, Finding, Inspection, Thumbnail
from hippofed_client.cohorts import read_records
from hippofed_client.deployment import preflight
from hippofed_client.mri.errors import ScanError
from hippofed_client.records import Flow, LeftOut
from hippofed_client.site_file import SiteFile
from hippofed_client.splits import split_of
from hippofed_model.clinical import units
from hippofed_model.clinical.measures import measure, restates_label
from hippofed_model.errors import HippofedError
from hippofed_model.progress import track
from hippofed_model.visit import Visit

_LEVELS = ("problem", "warning", "note")


def inspect_site(site: SiteFile, max_scans: int) -> Inspection:
    inspection = Inspection(site, max_scans)
    for check in CHECKS:
        try:
            for finding in check(inspection):
                inspection.findings.append(finding)
        except HippofedError as error:
            inspection.findings += [Finding("problem", line) for line in str(error).splitlines()]
        except OSError as error:
            inspection.findings.append(Finding("problem", f"{error}. Check the path and its permissions."))
    inspection.findings.sort(key=lambda finding: _LEVELS.index(finding.level))
    return inspection


def work_folder(inspection: Inspection) -> Iterator[Finding]:
    folder = inspection.site.work_dir
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=folder).close()
    if folder.stat().st_mode & 0o077:
        yield Finding("warning", f"Others can open {folder}, which will hold patient data. Run chmod 700 on it.")


def machine(inspection: Inspection) -> Iterator[Finding]:
    """The connection, certificate, clock, disk, device and models."""
    yield from (Finding("problem", problem) for problem in preflight.problems(inspection.site))


def records(inspection: Inspection) -> Iterator[Finding]:
    site = inspection.site
    # The table is read even if the scans' folder or ID map is gone, so that its own problems show too.
    if gone := [path for path in (site.scan_folder, site.id_map) if path and not path.exists()]:
        yield from (Finding("problem", f"{path} does not exist. Correct it in the site file.") for path in gone)
        site = site.model_copy(update={"scan_folder": None, "id_map": None})
    read = inspection.records = read_records(site)
    if not read.visits:
        yield Finding("problem", f"No visit could be made from {site.data}.")
    yield from (Finding("note", note) for note in read.notes)


def labels(inspection: Inspection) -> Iterator[Finding]:
    visits = inspection.records.visits
    classes = {visit.diagnosis for visit in visits if visit.diagnosis}
    if visits and len(classes) < 2 and not any(visit.question for visit in visits):
        have = f"Every diagnosis is {classes.pop()}" if classes else "No visit has a diagnosis"
        yield Finding("warning", f"{have}. The site can train with others, but its own AUC cannot be scored.")


def people(inspection: Inspection) -> Iterator[Finding]:
    visits, minimum = inspection.records.visits, inspection.site.policy.min_people
    tested = {visit.subject for visit in visits if (visit.split or split_of(visit.subject, 0)) == "test"}
    if visits and len(tested) < minimum:
        yield Finding(
            "warning",
            f"With the default seed {len(tested)} people are tested, fewer than `policy.min_people` ({minimum}), so "
            "this site's own results will be withheld.",
        )
    sexes = Counter(person for person, _ in {(v.subject, v.values["sex"]) for v in visits if "sex" in v.values})
    if mixed := sorted(person for person, count in sexes.items() if count > 1):
        yield Finding("warning", f"Sex differs between the visits of {_some(mixed)}. Do two people share an ID?")


def measures(inspection: Inspection) -> Iterator[Finding]:
    visits = inspection.records.visits
    for name, (low, high) in units.USUAL_MEDIANS.items():
        values = [visit.values[name] for visit in visits if name in visit.values]
        if values and not low <= (median := statistics.median(values)) <= high:
            usual, *others = units.units_of(name)
            yield Finding(
                "warning",
                f"The median {name} is {median:g}, which is unusual in {usual}. If it is in {' or '.join(others)}, say "
                "so under `units`.",
            )
    if any(measure(name).kind == "csf" for visit in visits if not visit.csf_assay for name in visit.values):
        yield Finding("warning", "Some CSF values have no assay, so no published cut-off applies. Set `csf_assay`.")
    if disguised := sorted(filter(restates_label, {name for visit in visits for name in visit.values})):
        yield Finding("note", f"Not an input unless a plan names it, as it restates the label: {_some(disguised)}.")


def scan_settings(inspection: Inspection) -> Iterator[Finding]:
    settings = inspection.site.scans
    for name, path in (("freesurfer", settings.freesurfer), ("atlas", settings.atlas)):
        if path and not path.exists():
            yield Finding("problem", f"{path} does not exist. Correct `scans.{name}` in the site file.")
    analyze = any((visit.scan or "").lower().endswith((".hdr", ".img")) for visit in inspection.records.visits)
    if analyze and not settings.analyze_orientation:
        yield Finding("warning", "Analyze files do not record left and right. Set `scans.analyze_orientation`.")


def scans(inspection: Inspection) -> Iterator[Finding]:
    """Look for every scan, and prepare some, spread evenly over the visits. A run reuses them."""
    read = inspection.records
    flow = Flow("Scans of visits")
    present = []
    for visit in (visit for visit in read.visits if visit.scan):
        if visit.label_map and not Path(visit.label_map).exists():
            read.left_out.append(LeftOut("label map", visit.origin, visit.subject, f"{visit.label_map} is absent"))
        if Path(visit.scan or "").exists():
            present.append(visit)
        else:
            flow.left_out["its file is absent"] += 1
            read.left_out.append(LeftOut("scan", visit.origin, visit.subject, f"{visit.scan} is absent"))
    count = min(inspection.max_scans, len(present))
    if count:
        _prepare(inspection, [present[place * len(present) // count] for place in range(count)])
    if failed := count - len(inspection.thumbnails):
        flow.left_out["it cannot be prepared"] = failed
    flow.matched = len(present) - failed
    read.flows += [flow] if flow.read else []
    if count < len(present):
        yield Finding("note", f"{count} of {len(present)} scans were opened. For all, give --max-scans {len(present)}.")
    if flow.left_out and not inspection.thumbnails and (count or not present):
        yield Finding("warning", "No scan that was tried can be used, so the site would train on its measures alone.")


def _prepare(inspection: Inspection, visits: list[Visit]) -> None:
    # These import torch, which a site without scans does not need.
    from hippofed_client.check.thumbnails import thumbnail
    from hippofed_client.mri.cache import ScanCache
    from hippofed_model.devices import resolve_device

    site, left = inspection.site, inspection.records.left_out
    # Without the atlas, which is slow and says nothing about the site's files.
    settings = site.scans.model_copy(update={"atlas": None, "download_atlas": False})
    cache = ScanCache(site.work_dir / "cache", settings, resolve_device(site.device))
    for visit in track(visits, f"{site.name}: preparing scans"):
        scan, label_map = Path(visit.scan or ""), Path(visit.label_map) if visit.label_map else None
        try:
            prepared = cache.prepared(scan, visit.scan_files)
        except ScanError as error:
            left.append(LeftOut("scan", visit.origin, visit.subject, str(error)))
            continue
        inspection.thumbnails.append(Thumbnail(visit, thumbnail(prepared)))
        if (not label_map or label_map.exists()) and (
            problem := cache.anatomy(scan, prepared, label_map, visit.scan_files).label_problem
        ):
            left.append(LeftOut("label map", visit.origin, visit.subject, problem))


def left_out(inspection: Inspection) -> Iterator[Finding]:
    for what, count in Counter(item.what for item in inspection.records.left_out).items():
        yield Finding("warning", f"{count} {what}{' is' if count == 1 else 's are'} left out, and listed with why.")


def _some(names: list[str]) -> str:
    return ", ".join(names[:5]) + f" and {len(names) - 5} more" * (len(names) > 5)


CHECKS: list[Check] = [work_folder, machine, records, labels, people, measures, scan_settings, scans, left_out]
