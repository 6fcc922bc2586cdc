"""Which test figures may be released, so that neither they nor their sums and differences describe too few people.

Every figure is about a set of visits. Tasks overlap in their labels, so they are admitted one by one, while no small
set of labels lies in the span of those admitted. Sites and groups add up to a total, so all the parts of a total
release the same figures: those that are safe for each.
"""

from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np

from hippofed_model.metrics.diagnosis import Reason, TaskResult
from hippofed_model.metrics.scoring import Name, Outcome, Scores, label_set, task_labels
from hippofed_model.metrics.tasks import ALL, BREAKDOWNS, GROUPS, TASKS, labels_in
from hippofed_model.settings import Settings
from hippofed_model.sums import Array
from hippofed_model.visit import CLASSES

WITHHELD, WHOLE, BY_CLASS = 0, 1, 2
"""How much of a task is released: nothing, its figures over all classes, or those of each class too."""

LABEL_SETS = 1 << len(CLASSES)
PRIORITY = sorted(TASKS, key=lambda task: task != "cn_vs_impaired")


class Clearance(Settings):
    """`levels` is by breakdown, then by task."""

    levels: list[list[int]]
    figures: list[Name]

    def __and__(self, other: "Clearance") -> "Clearance":
        levels = np.minimum(self.levels, other.levels).tolist()
        return Clearance(levels=levels, figures=[name for name in self.figures if name in other.figures])

    @classmethod
    def full(cls, figures: Iterable[str]) -> "Clearance":
        return cls(levels=[[BY_CLASS] * len(TASKS)] * len(BREAKDOWNS), figures=list(figures))

    @classmethod
    def of(cls, census: Array, people_by_figure: dict[str, float], min_people: int) -> "Clearance":
        by_group = dict(zip(GROUPS, (_levels(row, min_people) for row in census.round()), strict=True))
        levels = [np.min([by_group[group] for group in groups], axis=0).tolist() for groups in BREAKDOWNS.values()]
        return cls(levels=levels, figures=[n for n, p in people_by_figure.items() if not 0 < round(p) < min_people])

    def objections(self, figures: Sequence[str]) -> Array:
        """Return a flag for each thing that is not cleared. Summed over sites, they say what all can release."""
        lacking = np.less.outer(np.ravel(self.levels), [WHOLE, BY_CLASS]).ravel()
        return np.append(lacking, [name not in self.figures for name in figures]).astype(float)

    @classmethod
    def unopposed(cls, objections: Array, figures: Sequence[str]) -> "Clearance":
        of_tasks, of_figures = np.split(objections < 0.5, [len(objections) - len(figures)])
        levels = of_tasks.reshape(len(BREAKDOWNS), len(TASKS), 2).sum(-1).tolist()
        return cls(levels=levels, figures=[name for name, clear in zip(figures, of_figures, strict=True) if clear])


def census(outcomes: Sequence[Outcome]) -> Array:
    """Count, for each group and each set of labels, the people who have a visit in both."""
    counts = np.zeros((len(GROUPS), LABEL_SETS))
    for row, group in enumerate(GROUPS):
        labels: dict[str, int] = {}
        for outcome in (outcome for outcome in outcomes if group in outcome.groups):
            labels[outcome.person] = labels.get(outcome.person, 0) | label_set([outcome.label])
        counts[row] = (np.array([*labels.values()], dtype=int)[:, None] & np.arange(LABEL_SETS) > 0).sum(0)
    return counts


def screen(scores: Scores, clearance: Clearance, min_people: int, *, curves: bool = False) -> Scores:
    """Return what a clearance lets out. Counts behind other figures are rounded down, since they too subtract."""

    def screened(results: dict[str, TaskResult], breakdown: str) -> dict[str, TaskResult]:
        levels = dict(zip(TASKS, clearance.levels[list(BREAKDOWNS).index(breakdown)], strict=True))
        return {
            task: _screened(result, levels[task], min_people, curves and breakdown == ALL)
            for task, result in results.items()
        }

    breakdown_of = {group: breakdown for breakdown, groups in BREAKDOWNS.items() for group in groups}
    return Scores(
        models={predictor: screened(results, ALL) for predictor, results in scores.models.items()},
        groups={group: screened(results, breakdown_of[group]) for group, results in scores.groups.items()},
        figures={
            name: mean.model_copy(
                update={"n": mean.n - mean.n % min_people, "people": mean.people - mean.people % min_people}
            )
            for name, mean in scores.figures.items()
            if name in clearance.figures and mean.people >= min_people
        },
    )


def withheld(scores: Scores, reason: Reason) -> Scores:
    models = {name: dict.fromkeys(results, TaskResult(reason=reason)) for name, results in scores.models.items()}
    return Scores(models=models, groups={}, figures={})


def _screened(result: TaskResult, level: int, min_people: int, curves: bool) -> TaskResult:
    if result.people is None:
        return result
    if result.people < min_people:
        return TaskResult(reason="too few people to release")
    if level == WITHHELD:
        return TaskResult(reason="withheld, since subtraction would expose too few people")
    if level == BY_CLASS and min(map(sum, result.confusion or [[0]])) >= min_people:
        return result if curves else result.model_copy(update={"roc": None, "calibration": None})
    return result.as_whole()


def _levels(people_by_labels: Array, min_people: int) -> list[int]:
    present = sum(1 << bit for bit in range(len(CLASSES)) if people_by_labels[1 << bit])
    small = tuple(labels for labels, people in enumerate(people_by_labels) if 0 < people < min_people)
    return _admit(present, small)


@cache
def _admit(present: int, small: tuple[int, ...]) -> list[int]:
    def rank(sets: list[int]) -> int:
        return int(np.linalg.matrix_rank((np.array([0, *sets])[:, None] & present) >> np.arange(len(CLASSES)) & 1))

    released: list[int] = []
    levels = dict.fromkeys(TASKS, WITHHELD)
    # The tasks as wholes come first, so that one task's detail does not cost another its place.
    for level in (WHOLE, BY_CLASS):
        for task in PRIORITY:
            sets = [task_labels(task)] if level == WHOLE else [label_set(labels_in(name)) for name in TASKS[task]]
            trial = [*released, *sets]
            if levels[task] == level - 1 and all(rank([*trial, labels]) > rank(trial) for labels in small):
                released, levels[task] = trial, level
    return list(levels.values())
