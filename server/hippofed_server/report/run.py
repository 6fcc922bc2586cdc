"""What a report is written from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from statistics import fmean, stdev
from typing import Any

from pydantic import Field

from hippofed_model.errors import HippofedError
from hippofed_model.metrics.diagnosis import Interval, TaskResult
from hippofed_model.metrics.tasks import TASKS
from hippofed_model.plan import Plan
from hippofed_model.settings import Settings
from hippofed_model.statistics import Statistics
from hippofed_model.stored import Stored
from hippofed_server.report.parts import Cell, Table, with_interval
from hippofed_server.store import RoundRecord, RunStore

TASK_TITLES = {task: " vs ".join(classes) for task, classes in TASKS.items()}


OTHER_PLAN = "plan "
"""What the name of a model of another plan begins with."""


class Gap(Settings):
    """How far the federated model is ahead of another in a figure, on the same people."""

    mean: float
    interval: Interval
    p: float
    mcnemar_p: float | None


class Entry(Settings):
    """One model's scores at one site."""

    tasks: dict[str, TaskResult]
    figures: dict[str, float]
    behind: dict[str, Gap] = Field(default_factory=dict)


class Comparison(Stored):
    """`seeds` is by seed, then by model, then by site. The federated model comes first."""

    notice: str
    seeds: dict[int, dict[str, dict[str, Entry]]]

    @property
    def first(self) -> dict[str, dict[str, Entry]]:
        return next(iter(self.seeds.values()))

    @property
    def tasks(self) -> list[str]:
        return [task for task in TASKS if any(self.values("federated", site, task) for site in self.first["federated"])]

    def values(self, model: str, site: str, name: str, metric: str = "auc") -> list[float]:
        """Return a task's metric, or a figure, for each seed that has it."""
        entries = [by_model[model][site] for by_model in self.seeds.values() if site in by_model.get(model, {})]
        if name in TASKS:
            return [getattr(entry.tasks[name], metric) for entry in entries if name in entry.tasks]
        return [entry.figures[name] for entry in entries if name in entry.figures]

    def matrix(self, name: str, metric: str = "auc") -> Table:
        sites = list(self.first["federated"])
        rows = [
            [model, *(_spread(self.values(model, s, name, metric), len(self.seeds)) for s in sites)]
            for model in self.first
        ]
        title = f"{TASK_TITLES[name]}: {metric.replace('auc', 'AUC')}" if name in TASKS else name
        caption = f"{title} of each model at each site" + f", mean ± deviation over {len(self.seeds)} seeds" * (
            len(self.seeds) > 1
        )
        key = f"matrix_{name}_{metric}" if name in TASKS else f"matrix_{name}"
        return Table(key, caption, ["Model", *sites], [row for row in rows if any(row[1:])])

    def gains(self, task: str) -> Table:
        """Each site's federated model against its own, on its own test people."""
        rows = [
            [
                site,
                seed,
                result.people,
                with_interval(gain.auc, gain.auc_interval),
                gain.auc_p,
                gain.accuracy,
                gain.mcnemar_p,
            ]
            for site in self.first["federated"]
            for seed, models in self.seeds.items()
            if (entry := models.get(f"only {site}", {}).get(site))
            and (result := entry.tasks.get(task))
            and (gain := result.behind_main)
        ]
        headings = ["Site", "Seed", "People", "AUC gain (95% interval)", "p, bootstrap", "Accuracy gain", "p, McNemar"]
        return Table("gains", f"{TASK_TITLES[task]}: what each site gained by joining", headings, rows)

    def differences(self, models: Sequence[str], *, brief: bool) -> Table:
        """Test models on the first task or figure and, unless `brief`, the other plans on every figure."""
        rows: list[list[Cell]] = []
        task, scope = next(iter(self.tasks), ""), next(iter(self.first["federated"]))
        for model, (seed, trained) in product(models, self.seeds.items()):
            if entry := trained.get(model, {}).get(scope):
                every_figure = model.startswith(OTHER_PLAN) and not brief
                figures = list(entry.behind) if every_figure else [] if task else list(entry.behind)[:1]
                rows += [[model, seed, *cells] for cells in _gaps(entry, task, figures)]
        headings = ["Against", "Seed", "Figure", "Ahead by (95% interval)", "p, bootstrap", "p, McNemar"]
        return Table("differences", "The federated model against each other, on the same people", headings, rows)

    def tables(self, *, brief: bool = False) -> list[Table]:
        """The matrix of the first task and its gains, then, unless `brief`, those of the other tasks and figures."""
        tasks = self.tasks
        figures = dict.fromkeys(name for entry in self.first["federated"].values() for name in entry.figures)
        leading = [self.matrix(tasks[0]), self.matrix(tasks[0], "accuracy"), self.gains(tasks[0])] if tasks else []
        if brief and tasks:
            further, models = [], [model for model in self.first if model.startswith(OTHER_PLAN)]
        else:
            further, models = [self.matrix(name) for name in (*tasks[1:], *figures)], list(self.first)
        return [table for table in (*leading, *further, self.differences(models, brief=brief)) if table.rows]


def _gaps(entry: Entry, task: str, figures: Sequence[str]) -> Iterator[list[Cell]]:
    if task in entry.tasks and (gain := entry.tasks[task].behind_main):
        yield ["AUC", with_interval(gain.auc, gain.auc_interval), gain.auc_p, None]
        yield ["accuracy", with_interval(gain.accuracy, gain.accuracy_interval), None, gain.mcnemar_p]
    for name in figures:
        gap = entry.behind[name]
        yield [name, with_interval(gap.mean, gap.interval), gap.p, gap.mcnemar_p]


def _spread(values: list[float], seeds: int) -> str | None:
    """Some seeds may have withheld the figure."""
    if not values:
        return None
    deviation = f" ± {stdev(values):.3f}" if len(values) > 1 else ""
    return f"{fmean(values):.3f}{deviation}" + f" ({len(values)} of {seeds})" * (len(values) < seeds)


@dataclass(frozen=True)
class Run:
    id: str
    plan: Plan
    sites: list[str]
    statistics: Statistics
    results: dict[str, Any]
    history: dict[str, list[RoundRecord]]
    comparison: Comparison | None = None

    @classmethod
    def of(cls, store: RunStore) -> "Run":
        results = store.read("results.json")
        if results is None:
            raise HippofedError(f"{store.folder} has no results yet. Run the same command again to finish it.")
        states = {stage: store.latest_checkpoint(stage) for stage in results["stages"]}
        history = {stage: state.history for stage, state in states.items() if state}
        return cls(store.id, store.plan, store.sites, store.spec.statistics, results, history)

    @property
    def tasks(self) -> list[str]:
        """The tasks that have a figure somewhere."""
        return [task for task in TASKS if any(tasks.get(task, {}).get("n") for tasks in self.results["test"].values())]

    def title(self, scope: str) -> str:
        return "All sites" if scope == "all" else scope + " (external)" * (scope in self.results["external"])
