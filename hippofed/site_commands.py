"""`hippofed site`: what a site's admin types."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from hippofed_model.errors import HippofedError

MOST_LISTED = 200

site = typer.Typer(help="Set up a site and look at its data.", no_args_is_help=True)


@site.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to write site.yaml.")],
    cohort: Annotated[str, typer.Option(help="adni, aibl, oasis, bids, qa, or table for your own.")],
    data: Annotated[Path, typer.Option(help="The folder as downloaded; for table, a CSV, TSV or XLSX file.")],
    scans: Annotated[
        Path | None, typer.Option(help="The images, if not under --data; for table, a DICOM tree.", metavar="DIR")
    ] = None,
    id_map: Annotated[
        Path | None, typer.Option(help="Pairs the table's IDs with DICOM patient IDs.", metavar="FILE")
    ] = None,
    name: Annotated[str | None, typer.Option(help="The site's name. By default, the folder's.")] = None,
    column: Annotated[list[str] | None, typer.Option(help="Map a column.", metavar="FIELD=COLUMN")] = None,
    diagnosis: Annotated[list[str] | None, typer.Option(help="Say what a code means.", metavar="CODE=LABEL")] = None,
    unit: Annotated[list[str] | None, typer.Option(help="Give a measure's unit.", metavar="FIELD=UNIT")] = None,
    csf_assay: Annotated[str | None, typer.Option(help="elecsys, alzbio3, lumipulse or innotest.")] = None,
    sheet: Annotated[str | None, typer.Option(help="The sheet to read, in a workbook with several.")] = None,
) -> None:
    """Look at the data and write a site.yaml for it."""
    from hippofed_client.site_init import init_site

    given = {
        "columns": _pairs(column),
        "diagnoses": _pairs(diagnosis),
        "units": _pairs(unit),
        "csf_assay": csf_assay,
        "scan_folder": scans,
        "id_map": id_map,
        "spelling": {"sheet": sheet},
    }
    path, proposal = init_site(folder, cohort.lower(), data, {**given, **({"name": name} if name else {})})
    print(f"Wrote {path}")
    for heading, items in {
        "Found": proposal.found,
        "Columns": [f"{field} = {header}" for field, header in proposal.columns.items()],
        "Further measures": proposal.measures,
        "Tests": [f"{test} = {field}" for test, field in proposal.tests.items()],
        "Converted from": [f"{field} in {written}" for field, written in proposal.units.items()],
        "Diagnoses": [f"{code} = {label}" for code, label in proposal.diagnoses.items()],
        "Not used": [f"{header} ({reason})" for header, reason in proposal.unused.items()],
    }.items():
        if items:
            print(f"{heading}: {', '.join(items[:20])}" + f", and {len(items) - 20} more" * (len(items) > 20))
    print(*proposal.questions, f"Check it with: hippofed site check {shlex.quote(str(path))}", sep="\n")


@site.command()
def visits(path: Annotated[Path, typer.Argument(metavar="SITE.yaml")]) -> None:
    """Print the harmonised visits as CSV. What was left out, and why, goes to standard error."""
    from hippofed_client.cohorts import read_cohort
    from hippofed_client.records import describe_left_out, visits_csv
    from hippofed_client.site_file import load_site_file

    records = read_cohort(load_site_file(path))
    sys.stdout.buffer.write(visits_csv(records.visits).encode())
    if records.left_out:
        print(describe_left_out(records.left_out, MOST_LISTED), file=sys.stderr)
    if len(records.left_out) > MOST_LISTED:
        print("`hippofed site check` lists them all.", file=sys.stderr)


@site.command()
def check(
    path: Annotated[Path, typer.Argument(metavar="SITE.yaml")],
    max_scans: Annotated[int, typer.Option(help="Prepare and draw at most this many scans.", min=0)] = 100,
    plan: Annotated[Path | None, typer.Option(help="Also show what this plan would release and cost.")] = None,
    html: Annotated[
        Path | None, typer.Option(help="Where to write the page; with --plan, the sheet to sign.", metavar="FILE")
    ] = None,
) -> None:
    """Report every problem, what was left out and why, and what would be shared. Nothing leaves this machine."""
    from hippofed_client.check import sheet
    from hippofed_client.check.checks import inspect_site
    from hippofed_client.check.summary import as_text, write_page
    from hippofed_client.site_file import load_site_file
    from hippofed_model.plans import load_plan

    file, planned = load_site_file(path), plan and load_plan(plan)
    inspection = inspect_site(file, max_scans)
    if planned:
        cost, signed = sheet.cost_of(inspection, planned), html or file.work_dir / "sheet.html"
        inspection.findings[:0] = sheet.plan_findings(inspection, planned, cost)
        sheet.write_sheet(inspection, planned, cost, signed)
    print(as_text(inspection), flush=True)
    page = html if html and not planned else file.work_dir / "check.html"
    print(f"\nWrote {page} and {write_page(inspection, page)}. Both stay at the site.", flush=True)
    if planned:
        print(f"Wrote {signed}, the sheet for a data protection officer. It holds no patient data.", flush=True)
    if inspection.problems:
        raise HippofedError(f"{file.name} is not ready. Mend the problem{'s' * (inspection.problems > 1)} above.")


@site.command()
def withdraw(
    path: Annotated[Path, typer.Argument(metavar="SITE.yaml")],
    subject: Annotated[str, typer.Argument(help="The person's ID, as `site visits` shows it.")],
) -> None:
    """Keep a person out of all further use, at once, and delete what was derived from their records."""
    from hippofed_client import erasure
    from hippofed_client.site_file import load_site_file

    runs = erasure.withdraw(load_site_file(path), subject.strip())
    print(f"{subject} is withdrawn, and removed from the caches and from {runs} run{'s' * (runs != 1)}.")
    print("Your own files are unchanged, and a model that is already trained does not forget.")


@site.command()
def leave(
    path: Annotated[Path, typer.Argument(metavar="SITE.yaml")],
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
) -> None:
    """Delete all derived patient data. The privacy ledger and the audit log stay."""
    from hippofed_client.site_file import load_site_file

    file = load_site_file(path)
    if not yes:
        typer.confirm(f"Delete the prepared scans, records, predictions and models in {file.work_dir}?", abort=True)

    from hippofed_client import erasure

    erasure.leave(file)
    print(f"Deleted. {file.work_dir} keeps the ledger, the audit log, the withdrawals and the site's keys.")


def _pairs(options: list[str] | None) -> dict[str, str]:
    if malformed := [option for option in options or () if "=" not in option]:
        raise HippofedError(f"'{malformed[0]}' needs the form NAME=VALUE.")
    return {key.strip(): value.strip() for key, _, value in (option.partition("=") for option in options or ())}
