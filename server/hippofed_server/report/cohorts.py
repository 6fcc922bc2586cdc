"""The report's "table 1", the flow of participants, and the shift between sites."""

import math
from statistics import fmean
from typing import get_args

from matplotlib.figure import Figure

from hippofed_model.clinical.measures import measure
from hippofed_model.metrics.cohort import Cohort, Split, Summary
from hippofed_model.visit import CLASSES
from hippofed_server.report.charts import heat_map
from hippofed_server.report.parts import Cell, Chart, Section, Table
from hippofed_server.report.run import Run

MOST_SHIFTED = 12


def cohort_section(run: Run) -> Section:
    cohorts = {run.title(site): Cohort.model_validate(cohort) for site, cohort in run.results["cohorts"].items()}
    if not cohorts:
        why = "A private run spends nothing on it" if run.results["privacy"] else "The sites are too small, or keep it"
        return Section("Cohorts", [f"No site describes its cohort. {why}. {run.statistics.people} people trained."])
    keys = sorted({key for cohort in cohorts.values() for key in cohort.measures}, key=_order)
    shifts = {key: _shifts([cohort.measures.get(key) for cohort in cohorts.values()]) for key in keys}
    largest = {key: max((abs(s) for s in row if s is not None), default=None) for key, row in shifts.items()}

    rows: list[list[Cell]] = [["People", *(c.size[0] for c in cohorts.values()), None]]
    rows.append(["Visits", *(c.size[1] for c in cohorts.values()), None])
    for label in (label for label in CLASSES if any(cohort.labels[label] for cohort in cohorts.values())):
        rows.append([label, *(_share(c.labels[label], c) for c in cohorts.values()), None])
    if run.statistics.scans:
        rows.append(["With a scan", *(_share(c.scans, c) for c in cohorts.values()), None])
    rows += [[_title(key), *(_summary(c.measures.get(key), c) for c in cohorts.values()), largest[key]] for key in keys]
    step = max(cohort.rounded_to for cohort in cohorts.values())
    caption = (
        "People at their first visit: mean (deviation), and the share missing. Shares come from counts rounded to "
        f"{step}. Shift is the largest standardised difference between a site and the mean of the sites."
    )
    flow = [
        [site, _size(c.size), *(_size(c.splits[split]) if c.splits else None for split in get_args(Split))]
        for site, c in cohorts.items()
    ]
    parts: list[str | Table | Chart] = [
        Table(
            "flow",
            "Flow of participants: people (visits)",
            ["Site", "In the run", "Training", "Validation", "Test"],
            flow,
        ),
        Table("cohorts", caption, ["", *cohorts, "Shift"], rows),
    ]
    if shifted := sorted((key for key in keys if largest[key]), key=lambda key: -(largest[key] or 0))[:MOST_SHIFTED]:

        def draw(figure: Figure) -> None:
            by_site = list(zip(*(shifts[key] for key in shifted), strict=True))
            heat_map(figure.subplots(), by_site, list(cohorts), list(map(_title, shifted)), "RdBu_r", (-1, 1))

        caption = "The measures that differ most between sites, in deviations from the mean of the sites"
        parts.append(Chart("shift", caption, draw, (9, 1.9 + 0.3 * len(cohorts))))
    return Section("Cohorts", parts)


def _order(key: str) -> tuple[int, str]:
    kinds = ("background", "cognition", "function", "csf", "volume", "other")
    return kinds.index(measure(key.partition("@")[0]).kind), key


def _title(key: str) -> str:
    name, _, assay = key.partition("@")
    title = "male" if name == "sex" else measure(name).title
    return title[0].upper() + title[1:] + f" ({assay})" * bool(assay)


def _size(size: tuple[int, int]) -> str:
    return f"{size[0]} ({size[1]})"


def _share(count: int, cohort: Cohort) -> str:
    return f"{min(1, count / cohort.size[0]):.0%}"


def _summary(summary: Summary | None, cohort: Cohort) -> str | None:
    if summary is None:
        return None
    missing = cohort.size[0] - summary.people
    text = "withheld" if summary.mean is None else f"{summary.mean:.0%}"
    if summary.deviation is not None:
        text = f"{summary.mean:.10g} ({float(f'{summary.deviation:.3g}'):.10g})"
    return text + f", {_share(missing, cohort)} missing" * (missing > cohort.rounded_to / 2)


def _shifts(summaries: list[Summary | None]) -> list[float | None]:
    means = [summary and summary.mean for summary in summaries]
    known = [(s.mean, s.deviation) for s in summaries if s and s.mean is not None]
    if len(known) < 2:
        return [None] * len(summaries)
    spread = math.sqrt(fmean(mean * (1 - mean) if deviation is None else deviation**2 for mean, deviation in known))
    centre = fmean(mean for mean, _ in known)
    return [(mean - centre) / spread if isinstance(mean, float) and spread else None for mean in means]
