"""The report's test results."""

from statistics import fmean
from typing import Any

from matplotlib.figure import Figure

from hippofed_model.baselines import BASELINES
from hippofed_model.metrics.diagnosis import ROC_POINTS
from hippofed_model.metrics.tasks import ALL, TASKS
from hippofed_server.report.charts import heat_map
from hippofed_server.report.parts import Cell, Chart, Section, Table, with_interval
from hippofed_server.report.run import OTHER_PLAN, TASK_TITLES, Comparison, Run

Result = dict[str, Any]


def diagnosis_section(run: Run) -> Section:
    results = run.results
    reasons = sorted({r["reason"] for tasks in results["test"].values() for r in tasks.values() if r["reason"]})
    absent = [f"Where a figure is absent: {'; or '.join(reasons)}."] if reasons else []
    if not run.tasks:
        return Section("Diagnosis", [] if run.statistics.questions else absent)
    overall = {task: results["test"][ALL][task] for task in run.tasks}
    parts: list[str | Table | Chart] = [_scores(run, [ALL], "overall", "Test results over the sites that trained")]
    if curves := {task: result for task, result in overall.items() if result["roc"]}:
        parts += [_curves(curves), _confusions(curves)]
    parts += [_sites(run), _scores(run, run.sites, "sites", "Test results by site"), _classes(overall), _groups(run)]
    return Section("Diagnosis", [*parts, _paired(run), *absent])


def _figure(result: Result, metric: str) -> str | None:
    return with_interval(result[metric], result["intervals"].get(metric))


def _size(result: Result) -> str:
    return f"{result['people']} ({result['n']})"


def _scores(run: Run, scopes: list[str], name: str, caption: str) -> Table:
    baselines = {title: run.results["models"][key] for key, title in BASELINES.items() if key in run.results["models"]}
    rows: list[list[Cell]] = [
        [
            *(run.title(scope), TASK_TITLES[task], _size(result), _figure(result, "accuracy"), _figure(result, "auc")),
            *(_figure(baseline[scope][task], "auc") for baseline in baselines.values()),
        ]
        for scope in scopes
        for task, result in run.results["test"][scope].items()
        if result["n"]
    ]
    headings = ["Site", "Task", "People (visits)", "Accuracy", "Macro AUC", *(f"AUC of {title}" for title in baselines)]
    return Table(name, f"{caption}, with 95% intervals", headings, rows)


def _curves(results: dict[str, Result]) -> Chart:
    def draw(figure: Figure) -> None:
        roc, calibration = figure.subplots(1, 2)
        for task, result in results.items():
            (line,) = roc.plot([0, *ROC_POINTS], [0, *result["roc"]], label=f"{TASK_TITLES[task]}, {result['auc']:.3f}")
            if result["calibration"]:
                calibration.plot(*zip(*result["calibration"], strict=True), "o-", color=line.get_color(), markersize=3)
        for axes in (roc, calibration):
            axes.plot([0, 1], [0, 1], ":", color="grey")
        roc.set(title="ROC", xlabel="1 - specificity", ylabel="Sensitivity")
        calibration.set(title="Calibration", xlabel="Confidence", ylabel="Share right", xlim=(0.3, 1.01))
        roc.legend(loc="lower right")

    return Chart(
        "roc_and_calibration", "ROC curves, with macro AUC, and calibration of the likeliest class", draw, (9, 3.6)
    )


def _confusions(results: dict[str, Result]) -> Chart:
    shown = list(results)[:2]

    def draw(figure: Figure) -> None:
        for axes, task in zip(figure.subplots(1, len(shown), squeeze=False)[0], shown, strict=True):
            counts, classes = results[task]["confusion"], TASKS[task]
            heat_map(axes, counts, classes, [*classes, "Other"], "Blues", (0, max(map(max, counts))), "{:.0f}")
            axes.set(title=TASK_TITLES[task], xlabel="Reported", ylabel="True")

    caption = "Confusion matrices, in visits. Other is a case declined, unreadable or outside the task"
    return Chart("confusion", caption, draw, (9, 2.5))


def _sites(run: Run) -> Chart:
    scopes = [ALL, *run.sites]

    def draw(figure: Figure) -> None:
        values = [[run.results["test"][scope][task]["auc"] for task in run.tasks] for scope in scopes]
        titles = [TASK_TITLES[task].replace(" vs ", " / ") for task in run.tasks]
        heat_map(figure.subplots(), values, list(map(run.title, scopes)), titles, "Blues", (0.5, 1.05), "{:.3f}")

    return Chart("auc_by_site", "Macro AUC by site and task", draw, (9, 0.8 + 0.3 * len(scopes)))


def _classes(overall: dict[str, Result]) -> Table:
    rows: list[list[Cell]] = [
        [
            TASK_TITLES[task],
            *(_figure(result, metric) for metric in ("sensitivity", "specificity", "macro_f1")),
            result["f1"] and ", ".join(f"{f1:.3f}" for f1 in result["f1"]),
            result["calibration_error"],
        ]
        for task, result in overall.items()
        if result["n"]
    ]
    headings = ["Task", "Sensitivity", "Specificity", "Macro F1", "F1 by class", "Calibration error"]
    return Table("classes", "Further figures over the sites that trained", headings, rows)


def _groups(run: Run) -> Table:
    rows: list[list[Cell]] = [
        [group.replace("_", " ").capitalize(), TASK_TITLES[task], _size(r), _figure(r, "accuracy"), _figure(r, "auc")]
        for group, results in run.results["groups"][ALL].items()
        for task, r in results.items()
        if r["n"]
    ]
    headings = ["Group", "Task", "People (visits)", "Accuracy", "Macro AUC"]
    return Table("groups", "By sex and age, over the sites that trained, where counts allow", headings, rows)


def _paired(run: Run) -> Table:
    rows: list[list[Cell]] = [
        [
            *(title, TASK_TITLES[task], with_interval(gain["auc"], gain["auc_interval"]), gain["auc_p"]),
            *(with_interval(gain["accuracy"], gain["accuracy_interval"]), gain["mcnemar_p"]),
        ]
        for name, title in BASELINES.items()
        for task, result in run.results["models"].get(name, {}).get(ALL, {}).items()
        if (gain := result["behind_main"])
    ]
    headings = ["Baseline", "Task", "AUC gain", "p, bootstrap", "Accuracy gain", "p, McNemar"]
    return Table("paired", "The model against each baseline, on the same people", headings, rows)


def figure_section(run: Run) -> Section:
    """Whatever the recipe measures of each example."""
    figures = run.results["figures"]
    scopes = [scope for scope, found in figures.items() if found]
    sections: dict[str, list[list[Cell]]] = {}
    for name, overall in figures[ALL].items():
        section, _, figure = name.partition(".")
        cells = [(f := figures[scope].get(name)) and with_interval(f["mean"], f["interval"]) for scope in scopes]
        sections.setdefault(section, []).append([figure.replace("_", " "), _size(overall), *cells])
    headings = ["Figure", "People (visits), at least", *map(run.title, scopes)]
    tables = [Table(name, f"{name.capitalize()}: means over test visits", headings, r) for name, r in sections.items()]
    return Section("Reports and grounding" if "reports" in sections else "Further figures", tables)


def comparison_section(comparison: Comparison) -> Section:
    parts: list[str | Table | Chart] = [
        "Every model is tested on the same people. A pooled one sees as many examples as all sites together. "
        "The other sections describe the federated run of the first seed."
    ]
    if comparison.tasks:
        task, models, sites = comparison.tasks[0], list(comparison.first), list(comparison.first["federated"])

        def draw(figure: Figure) -> None:
            values = [[fmean(v) if (v := comparison.values(m, site, task)) else None for site in sites] for m in models]
            heat_map(figure.subplots(), values, models, sites, "Blues", (0.5, 1.05), "{:.3f}")

        caption = f"{TASK_TITLES[task]}: mean AUC of each model at each site"
        parts.append(Chart("site_matrix", caption, draw, (9, 0.8 + 0.3 * len(models))))
    plans = any(model.startswith(OTHER_PLAN) for model in comparison.first)
    return Section("Plans compared" if plans else "Was joining worth it?", [*parts, *comparison.tables()])
