"""An inspection, as text for the terminal and as a page. Both hold patient data, and stay at the site."""

import base64
from collections import Counter
from pathlib import Path

from hippofed_client.check.inspection import Inspection
from hippofed_client.privacy.ledger import Ledger
from hippofed_client.records import Flow, describe_left_out, left_out_csv
from hippofed_model.clinical.measures import measure
from hippofed_model.files import write_atomically

LISTED_IN_TEXT = 20
LISTED_ON_PAGE = 1000
THUMBNAILS_ON_PAGE = 1000


def as_text(inspection: Inspection) -> str:
    records = inspection.records
    parts = [f"{inspection.site.name}: {_overview(inspection)}"]
    if records.flows:
        parts.append("\n".join(["Records:", *(line for flow in records.flows for line in _flow_lines(flow))]))
    if records.left_out:
        parts.append(describe_left_out(records.left_out, LISTED_IN_TEXT))
    if coverage := _coverage(inspection):
        lines = (f"  {category}: {', '.join(f'{name} {n}' for name, n in counts)}" for category, counts in coverage)
        parts.append("\n".join(["Visits with each measure:", *lines]))
    parts.append("\n".join(["What would be shared:", *(f"  {line}" for line in _shared(inspection))]))
    findings = [f"{finding.level.capitalize()}: {finding.text}" for finding in reversed(inspection.findings)]
    text = "\n\n".join([*parts, "\n".join(findings)] if findings else parts)
    return "".join(sign if sign.isprintable() or sign == "\n" else "\ufffd" for sign in text)  # cells may hold escapes


def write_page(inspection: Inspection, page: Path) -> Path:
    """Write the page, and beside it the full list of what is left out. Return that list's path."""
    import jinja2

    listed = page.with_name(f"{page.stem}-left-out.csv")
    write_atomically(listed, left_out_csv(inspection.records.left_out))
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("hippofed_client.check", "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    html = pages.get_template("page.html").render(
        site=inspection.site,
        overview=_overview(inspection),
        findings=inspection.findings,
        records=inspection.records,
        most=LISTED_ON_PAGE,
        listed=listed.name,
        coverage=_coverage(inspection),
        shared=_shared(inspection),
        prepared=len(inspection.thumbnails),
        thumbnails=[(v, base64.b64encode(png).decode()) for v, png in inspection.thumbnails[:THUMBNAILS_ON_PAGE]],
    )
    write_atomically(page, html.encode(errors="replace"))
    return listed


def _overview(inspection: Inspection) -> str:
    visits = inspection.records.visits
    labels = Counter(visit.diagnosis or "unlabelled" for visit in visits)
    counts = f" ({', '.join(f'{count} {label}' for label, count in sorted(labels.items()))})" if visits else ""
    people, scans = len({visit.subject for visit in visits}), sum(bool(visit.scan) for visit in visits)
    return f"{len(visits)} visits{counts} of {people} people, {scans} with a scan."


def _flow_lines(flow: Flow) -> list[str]:
    reasons = [f"    {count}: {reason}" for reason, count in flow.left_out.most_common()]
    return [f"  {flow.source}: {flow.read} read, {flow.matched} matched, {flow.left_out.total()} left out", *reasons]


def _coverage(inspection: Inspection) -> list[tuple[str, list[tuple[str, int]]]]:
    by_category: dict[str, list[tuple[str, int]]] = {}
    for name, count in sorted(Counter(name for visit in inspection.records.visits for name in visit.values).items()):
        by_category.setdefault(measure(name).category, []).append((name, count))
    return sorted(by_category.items())


def _ledger(inspection: Inspection) -> list[str]:
    site, limit = inspection.site, inspection.site.policy.privacy
    if limit is None:
        return ["No differential privacy, unless a plan or another site asks for it."]
    spent = Ledger(site.work_dir, site.name, limit).spent(limit.delta)
    return [f"All of it noised: epsilon {spent:.2f} of {limit.epsilon:g} is spent, at delta {limit.delta:g}."]


def _shared(inspection: Inspection) -> list[str]:
    site, policy, visits = inspection.site, inspection.site.policy, inspection.records.visits
    assays = sorted({visit.csf_assay for visit in visits if visit.csf_assay})
    masking = (
        f"only masked, into sums over at least {policy.min_contributors} sites"
        if policy.secure_sum
        else "unmasked if a plan says so, because `policy.secure_sum` is off"
    )
    return [
        f"The site's name, {site.name}; the names of its measures"
        + f" and CSF assays ({', '.join(assays)})" * bool(assays)
        + "; and whether it has scans and outlined regions.",
        f"Model updates, and sums of statistics and scores: {masking}.",
        f"Its own test results and a summary of its cohort, each figure about {policy.min_people} or more people."
        if policy.release_results
        else "None of its own test results, other than inside the overall figures.",
        *_ledger(inspection),
        "Never: IDs, dates, paths, free text, images or any patient's value.",
    ]
