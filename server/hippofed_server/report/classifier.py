"""The classifier recipe's part of the run report: the paper's grid, the ablation, and explanations by cohort."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from hippofed_model import space
from hippofed_model.clinical.measures import measure
from hippofed_model.metrics.tasks import ALL
from hippofed_model.plan import Plan
from hippofed_model.plans.classifier import TITLES, Cell, ClassifierPlan
from hippofed_server.report.parts import Chart, Section, Table, with_interval
from hippofed_server.report.run import TASK_TITLES

METRICS = {"accuracy": "Accuracy", "micro_f1": "Micro-F1", "auc": "Macro AUC"}
MEASURES_DRAWN = 12
COHORTS_DRAWN = 5
Results = dict[str, Any]
Part = str | Table | Chart


def sections(results: Results, plan: Plan) -> list[Section]:
    assert isinstance(plan, ClassifierPlan)
    cells = [cell for cell in plan.cells if cell.name in results["networks"]]
    explained = {cell: results["explanations"][cell.name] for cell in cells if cell.name in results["explanations"]}
    parts = {
        "Models by task": _grid(results, cells),
        "Without the scores closest to the label": _ablation(results, cells),
        "Whether explanations agree": _agreement(explained),
        "What the measures contribute": _attributions(results, explained),
        "Where the models look": _maps(explained),
    }
    return [Section(title, found) for title, making in parts.items() if (found := list(making))]


def _title(cell: Cell) -> str:
    return TITLES[cell.model] + ", ablated" * cell.ablated


def _scope(scope: str) -> str:
    return "training cohorts" if scope == ALL else scope


def _scores(result: Results) -> list[str | None]:
    return [with_interval(result[metric], result["intervals"].get(metric)) for metric in METRICS]


def _tested(results: Results, cell: Cell, scope: str) -> Results:
    """Return a network's results on the tasks that the labels allow."""
    tasks = results["models"][cell.name][scope]
    return {task: result for task, result in tasks.items() if "training labels" not in (result["reason"] or "")}


def _grid(results: Results, cells: list[Cell]) -> Iterator[Part]:
    yield (
        "Each model is trained on all diagnoses and, where the plan asks, on each pair alone. Brackets hold 95% "
        "intervals. With one answer for each visit, micro-F1 equals accuracy."
        + " Only visits with a scan count here, so that the models meet the same people."
        * any(cell.reads_scan for cell in cells)
    )
    for scope in (ALL, *results["external"]):
        rows = [
            [title, _title(cell), result["n"], *_scores(result), result["reason"] or ""]
            for task, title in TASK_TITLES.items()
            for cell in cells
            if not cell.ablated and (result := _tested(results, cell, scope).get(task))
        ]
        headings = ["Task", "Model", "Visits", *METRICS.values(), *["Why no figure"] * any(row[-1] for row in rows)]
        where = "Internal: the training cohorts' test people" if scope == ALL else f"External: {scope}"
        yield Table(f"grid-{scope}", where, headings, [row[: len(headings)] for row in rows])


def _ablation(results: Results, cells: list[Cell]) -> Iterator[Part]:
    if not (ablated := [cell for cell in cells if cell.ablated]):
        return
    kept, had = (results["networks"][name]["measures"] for name in (ablated[0].name, ablated[0].model))
    yield f"These networks were trained again without: {', '.join(measure(n).title for n in had if n not in kept)}."
    rows = []
    for scope in (ALL, *results["external"]):
        for cell in ablated:
            whole, without = _tested(results, Cell(cell.model), scope), _tested(results, cell, scope)
            for task in (task for task in TASK_TITLES if task in whole):
                first, second = whole[task]["auc"], without[task]["auc"]
                aucs = _scores(whole[task])[-1], _scores(without[task])[-1]
                change = None if first is None or second is None else second - first
                rows.append([_scope(scope), TITLES[cell.model], TASK_TITLES[task], *aucs, change])
    yield Table("ablation", "Macro AUC", ["Cohort", "Model", "Task", "With", "Without", "Change"], rows)


def _agreement(explained: dict[Cell, Results]) -> Iterator[Part]:
    if not explained:
        return
    yield (
        "Measures are compared by Spearman's correlation of their mean absolute attributions, and maps by their "
        "spatial correlation inside the brain. A cohort is missing where too few of its people could be explained."
    )
    by_method = [
        [_title(cell), _scope(scope), *cohort["between_methods"].values()]
        for cell, summary in explained.items()
        for scope, cohort in summary["cohorts"].items()
    ]
    headings = ["SHAP with Integrated Gradients", "Grad-CAM++ with Score-CAM: mean maps", "The same, visit by visit"]
    yield from _filled("agreement-methods", "Between methods", ["Model", "Cohort", *headings], by_method)
    methods = ("shap", "integrated_gradients", "grad_cam_pp", "score_cam")
    by_cohort = [
        [_title(cell), " with ".join(map(_scope, pair["cohorts"])), *map(pair.get, methods)]
        for cell, summary in explained.items()
        for pair in summary["between_cohorts"]
    ]
    headings = ["Model", "Cohorts", *(TITLES[method] for method in methods)]
    yield from _filled("agreement-cohorts", "Between cohorts", headings, by_cohort)


def _filled(name: str, caption: str, headings: list[str], rows: list[list[Any]]) -> Iterator[Table]:
    """Yield a table without its empty columns, unless it has no rows."""
    used = [index for index in range(len(headings)) if any(row[index] is not None for row in rows)]
    if rows:
        yield Table(name, caption, [headings[i] for i in used], [[row[i] for i in used] for row in rows])


def _drawn(summary: Results, kind: str) -> Results:
    """Return what the first cohorts released of one kind. results.json has the others."""
    released = [(scope, cohort[kind]) for scope, cohort in summary["cohorts"].items() if cohort[kind]]
    return dict(released[:COHORTS_DRAWN])


def _attributions(results: Results, explained: dict[Cell, Results]) -> Iterator[Part]:
    for cell, summary in explained.items():
        if cohorts := _drawn(summary, "attribution"):
            network = results["networks"][cell.name]
            caption = f"{_title(cell)}: mean absolute attribution among those who have each measure. Bars are SHAP."
            caption += " Ticks are Integrated Gradients."
            height = 1.3 + 0.32 * min(len(network["measures"]), MEASURES_DRAWN)
            yield Chart(f"attribution-{cell.name}", caption, partial(_draw_measures, network, cohorts), (9, height))


def _draw_measures(network: Results, cohorts: Results, figure: Figure) -> None:
    importance = {name: sum(by["shap"]["size"]) for cohort in reversed(cohorts.values()) for name, by in cohort.items()}
    order = sorted(importance, key=lambda name: -importance[name])[:MEASURES_DRAWN]
    panels = figure.subplots(1, len(network["answers"]), sharex=True, sharey=True)
    thickness = 0.8 / len(cohorts)
    for answer, (label, axes) in enumerate(zip(network["answers"], panels, strict=True)):
        for place, (scope, cohort) in enumerate(cohorts.items()):
            bars, ticks = (
                [100 * cohort[name][method]["size"][answer] if name in cohort else np.nan for name in order]
                for method in ("shap", "integrated_gradients")
            )
            rows = np.arange(len(order)) - 0.4 + (place + 0.5) * thickness
            axes.barh(rows, bars, thickness, label=_scope(scope))
            axes.vlines(ticks, rows - thickness / 2, rows + thickness / 2, color="black", linewidth=1)
        axes.set(title=label, xlabel="Points of probability")
    panels[0].set_yticks(range(len(order)), [measure(name).title for name in order])
    panels[0].invert_yaxis()
    panels[-1].legend(loc="lower right", frameon=False)


def _maps(explained: dict[Cell, Results]) -> Iterator[Part]:
    mapped = {cell: cohorts for cell, summary in explained.items() if (cohorts := _drawn(summary, "maps"))}
    if mapped:
        yield (
            "Each visit's map explains the diagnosis that the model gave. Density is a place's share of the map over "
            "its share of the brain, so 1 is no preference. Pictures show the highest density along each line of sight."
        )
    for cell, cohorts in mapped.items():
        caption = f"{_title(cell)}: mean maps in template space, seen from the side and from above."
        yield Chart(f"maps-{cell.name}", caption, partial(_draw_maps, cohorts), (9, 0.6 + 1.6 * len(cohorts)))
    rows = [
        [_title(cell), _scope(scope), region.replace("_", " ")]
        + [by.get(m, {}).get(figure) for m in ("grad_cam_pp", "score_cam") for figure in ("share", "density")]
        for cell, summary in explained.items()
        for scope, regions in _drawn(summary, "regions").items()
        for region, by in regions.items()
    ]
    headings = [f"{TITLES[m]} {figure}" for m in ("grad_cam_pp", "score_cam") for figure in ("share", "density")]
    caption = "Each region's share of the maps, over the scans that have regions"
    yield from _filled("attribution-regions", caption, ["Model", "Cohort", "Region", *headings], rows)


def _draw_maps(cohorts: Results, figure: Figure) -> None:
    methods = list(next(iter(cohorts.values())))
    panels = figure.subplots(len(cohorts), 2 * len(methods), squeeze=False)
    low_mm = space.AFFINE[:3, 3] - space.VOXEL_MM / 2
    span_mm = np.stack([low_mm, low_mm + space.SIZE * space.VOXEL_MM], axis=1)
    heats = {scope: {m: np.array(heat, dtype=float) for m, heat in by.items()} for scope, by in cohorts.items()}
    most = max(np.nan_to_num(heat).max() for by in heats.values() for heat in by.values())
    views = [(method, axis) for method in methods for axis in (0, 2)]
    for row, (scope, by_method) in zip(panels, heats.items(), strict=True):
        for axes, (method, axis) in zip(row, views, strict=True):
            seen, extent = np.fmax.reduce(by_method[method], axis).T, np.delete(span_mm, axis, 0).ravel()
            image = axes.imshow(seen, origin="lower", extent=extent, vmin=0, vmax=max(most, 1), cmap="inferno")
            axes.set(xticks=[], yticks=[])
        row[0].set_ylabel(_scope(scope))
    for top, bottom, (method, axis) in zip(panels[0], panels[-1], views, strict=True):
        top.set_title(TITLES[method], fontsize="medium")
        bottom.set_xlabel("left to right" if axis else "back to front")
    figure.colorbar(image, ax=panels, label="Density")
