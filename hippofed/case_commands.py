"""`hippofed diagnose`, `hippofed export` and `hippofed site write-reports`."""

import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hippofed_model.errors import HippofedError

if TYPE_CHECKING:
    from hippofed_client.diagnosis_table import Diagnosed

TABLES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".xls", ".ods")
Run = Annotated[Path, typer.Argument(help="A finished run's folder, or an exported model's.")]


def register(app: typer.Typer, site: typer.Typer) -> None:
    """Add them to the `hippofed` and `hippofed site` commands."""
    app.command()(diagnose)
    app.command()(export)
    site.command()(write_reports)


def diagnose(
    run: Run,
    clinical: Annotated[
        Path | None, typer.Option(help="One patient's measures, or a table of patients.", metavar="PATIENT.yaml|TABLE")
    ] = None,
    scan: Annotated[Path | None, typer.Option(help="A T1 scan of the head.", metavar="FILE")] = None,
    site: Annotated[Path | None, typer.Option(help="Diagnose every visit of a site.", metavar="SITE.yaml")] = None,
    aligned: Annotated[bool, typer.Option("--aligned", help="The scan is skull-stripped and in MNI152 space.")] = False,
    analyze_orientation: Annotated[
        str | None, typer.Option(help="Where an Analyze file's axes point, such as ASL.", metavar="CODES")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    html: Annotated[
        Path | None, typer.Option(help="Also write an offline page; for a table, a folder of them.", metavar="FILE")
    ] = None,
    atlas: Annotated[Path | None, typer.Option(help="CerebrA, to measure the scan's volumes.", metavar="FILE")] = None,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda:N or mps.")] = "auto",
) -> None:
    """Write a patient's report, each sentence pointing to its measurements and anatomy. A table gives CSV."""
    table = clinical if clinical and clinical.suffix.lower() in TABLES else None
    if not (clinical or scan or site):
        raise HippofedError("Give a patient with --clinical or --scan, or a whole site with --site.")
    if site and (clinical or scan or aligned or analyze_orientation or atlas):
        raise HippofedError("With --site, the site file says where the patients are and how to read their scans.")
    if table and scan:
        raise HippofedError("--scan is for one patient. In a table, give each patient's scan in a `scan` column.")

    from hippofed_client import diagnosis, diagnosis_table
    from hippofed_client.site_file import load_site_file
    from hippofed_model.devices import resolve_device
    from hippofed_model.saved_model import load_model

    if source := table or site:
        recipe = load_model(run, resolve_device(device))
        scans = diagnosis.scan_settings(aligned=aligned, atlas=atlas, orientation=analyze_orientation)
        file = diagnosis_table.site_of_table(source, recipe, scans) if table else load_site_file(source)
        records = diagnosis_table.read_patients(file, described=not table)
        patients = diagnosis_table.diagnose_all(recipe, records, file.scans, device)
        _print_patients(patients, recipe.spec.statistics.answers, html, as_json=as_json)
        return

    from hippofed.display import show_case
    from hippofed_client.case_page import write_case

    case = diagnosis.diagnose(
        run, clinical or {}, scan, aligned=aligned, atlas=atlas, orientation=analyze_orientation, device=device
    )
    if html:
        write_case(case, html)
    if as_json:
        print(json.dumps(case.as_json(), indent=1))
    else:
        show_case(case)


def _print_patients(patients: Iterable["Diagnosed"], answers: list[str], pages: Path | None, *, as_json: bool) -> None:
    from hippofed_client.case_page import write_case
    from hippofed_client.diagnosis_table import headings
    from hippofed_model.clinical.measures import as_name
    from hippofed_model.spreadsheets import to_csv

    listed, problems = [], 0
    if not as_json:
        print(to_csv([headings(answers)]), end="")
    for number, patient in enumerate(patients, start=1):
        problems += bool(patient.problem)
        if pages and patient.case:
            write_case(patient.case, pages / f"{number:04d}-{as_name(patient.subject)}.html")
        if as_json:
            listed.append(patient.as_json())
        else:
            print(to_csv([patient.as_row(answers)]), end="", flush=True)
    if as_json:
        print(json.dumps(listed, indent=1))
    warning = f"Records with a problem: {problems}; see `problem`. " * bool(problems)
    print(f"{warning}Research software, not a medical device.", file=sys.stderr)


def export(run: Run, out: Annotated[Path, typer.Option(help="A new folder.", metavar="DIR")]) -> None:
    """Write a model as a folder to hand on: safetensors, a PEFT adapter and a model card."""
    from hippofed_model.export import export_model

    export_model(run, out)
    print(f"Wrote {out}. Its README.md is the model card, and `hippofed diagnose` takes the folder as it is.")


def write_reports(
    path: Annotated[Path, typer.Argument(metavar="SITE.yaml")],
    model: Annotated[str, typer.Option(help="A Hugging Face name or folder; with --endpoint, its name there.")],
    endpoint: Annotated[
        str | None, typer.Option(help="An OpenAI-compatible address, on loopback or in `policy.writer_hosts`.")
    ] = None,
    plan: Annotated[Path | None, typer.Option(help="The plan whose inputs the model is shown.")] = None,
    limit: Annotated[int | None, typer.Option(help="Try at most this many visits now.", min=1)] = None,
) -> None:
    """Have a language model write this site's reference reports, checked against each visit's record and label."""
    from hippofed_client import thinker
    from hippofed_client.site_file import load_site_file
    from hippofed_model.plans import load_plan

    done = thinker.write_reports(load_site_file(path), load_plan(plan), model, endpoint, limit)
    print(f"Model-written reports: {done.fresh} new ({done.told} needed the true label), {done.kept} from before.")
    if done.failed:
        print(f"Visits with no usable answer, which keep the rule-written report: {done.failed}.")
    if not (done.fresh or done.kept):
        raise HippofedError("No report was written. Check that visits have diagnoses, or try a stronger model.")
    print(f"Read them. To train on them, set in the site file:\n  reports: {done.path}")
