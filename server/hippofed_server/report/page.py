"""Writes report.html, and beside it a folder with each chart as SVG and each table as CSV."""

import base64
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import jinja2
import yaml

from hippofed_model.files import write_atomically
from hippofed_model.spreadsheets import as_text, to_csv
from hippofed_server.report.charts import as_svg
from hippofed_server.report.cohorts import cohort_section
from hippofed_server.report.diagnosis import comparison_section, diagnosis_section, figure_section
from hippofed_server.report.parts import Cell, Chart, Section, Table, shown
from hippofed_server.report.run import Run
from hippofed_server.report.training import methods_section, privacy_section, training_section

METRICS = ("accuracy", "auc", "micro_f1", "macro_f1", "sensitivity", "specificity")


def write_report(run: Run, folder: Path) -> None:
    sections = _sections(run)
    pictures = {}
    for part in (*(part for section in sections for part in section.parts), _every_result(run)):
        if isinstance(part, Chart):
            svg = as_svg(part)
            write_atomically(folder / "report" / f"{part.name}.svg", svg)
            pictures[part.name] = base64.b64encode(svg.encode()).decode()
        elif isinstance(part, Table):
            rows = ([as_text(c) if isinstance(c, str) else c for c in row] for row in (part.headings, *part.rows))
            write_atomically(folder / "report" / f"{part.name}.csv", to_csv(rows))
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("hippofed_server.report", "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    plan = yaml.safe_dump(
        run.plan.model_dump(mode="json"), sort_keys=False, allow_unicode=True, default_flow_style=None
    )
    page = pages.get_template("report.html").render(
        run=run, sections=sections, pictures=pictures, plan=plan, shown=shown
    )
    write_atomically(folder / "report.html", page)


def _sections(run: Run) -> list[Section]:
    """A recipe adds its own through a module of its name in this package."""
    own = f"{__package__}.{run.plan.recipe}"
    sections = [
        *([comparison_section(run.comparison)] if run.comparison else []),
        diagnosis_section(run),
        figure_section(run),
        *(import_module(own).sections(run.results, run.plan) if find_spec(own) else []),
        *(section(run) for section in (cohort_section, training_section, privacy_section, methods_section)),
    ]
    filled = (Section(s.title, [p for p in s.parts if not isinstance(p, Table) or p.rows]) for s in sections)
    return [section for section in filled if section.parts]


def _every_result(run: Run) -> Table:
    """One row for each model, site, group and task, with plain numbers for further analysis."""
    results = run.results
    cells = [
        (model, s, "all", tasks)
        for model, by in {"model": results["test"], **results["models"]}.items()
        for s, tasks in by.items()
    ]
    cells += [("model", scope, group, tasks) for scope, by in results["groups"].items() for group, tasks in by.items()]
    rows: list[list[Cell]] = [
        [*place, task, result["people"], result["n"]]
        + [value for name in METRICS for value in (result[name], *result["intervals"].get(name, (None, None)))]
        for *place, tasks in cells
        for task, result in tasks.items()
        if result["n"]
    ]
    figures = [f"{name}{end}" for name in METRICS for end in ("", "_low", "_high")]
    return Table("results", "", ["model", "site", "group", "task", "people", "visits", *figures], rows)
