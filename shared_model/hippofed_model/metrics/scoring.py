"""From test outcomes to sums, and from sums to scores. A site scores its own sums as the server scores the total."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import StringConstraints

from hippofed_model.finding import MAIN, Finding
from hippofed_model.metrics import diagnosis
from hippofed_model.metrics.diagnosis import Interval, Paired, Scored, TaskResult
from hippofed_model.metrics.paired import bootstrap_p, bootstrap_weights, mcnemar
from hippofed_model.metrics.tasks import ALL, GROUPS, TASKS, answerable, class_of, labels_in
from hippofed_model.settings import Settings
from hippofed_model.sums import Array, Sums
from hippofed_model.visit import CLASSES

Name = Annotated[str, StringConstraints(pattern=r"^[\w.@-]{1,160}$")]


@dataclass(frozen=True)
class Outcome:
    """One test example, with the groups that it belongs to."""

    person: str
    date: str | None
    label: str | None
    groups: tuple[str, ...]
    finding: Finding


class Mean(Settings):
    """A figure's mean over `n` examples of `people` people. An array's is flat."""

    mean: float | list[float]
    interval: Interval | None
    n: int
    people: int


class Scores(Settings):
    """The scores of one site, or of all. `models` is by predictor and `groups` by group, then each by task."""

    models: dict[Name, dict[Name, TaskResult]]
    groups: dict[Name, dict[Name, TaskResult]]
    figures: dict[Name, Mean]


class Cell(NamedTuple):
    predictor: str
    group: str
    task: str

    def of(self, sums: Sums) -> Sums:
        return {name.removeprefix(self.prefix): array for name, array in sums.items() if name.startswith(self.prefix)}

    @property
    def prefix(self) -> str:
        return "/".join(self) + "/"


def label_set(labels: Sequence[str | None]) -> int:
    """Number a set of labels, as the columns of a census are."""
    return sum(1 << bit for bit, label in enumerate(CLASSES) if label in labels)


def task_labels(task: str) -> int:
    return label_set([label for name in TASKS[task] for label in labels_in(name)])


@dataclass(frozen=True)
class Scoring:
    """What a run's test measures. With `private`, it is only what can bear the noise of differential privacy."""

    predictors: dict[str, tuple[str, ...]]
    answers: Sequence[str]
    figures: dict[str, tuple[int, ...]]
    private: bool = False

    @cached_property
    def cells(self) -> list[Cell]:
        groups = [ALL] if self.private else [group for group in GROUPS if not group.endswith("unknown")]
        return [
            Cell(predictor, group, task)
            for predictor, tasks in self.predictors.items()
            for group in (groups if predictor == MAIN else [ALL])
            for task in tasks
            if answerable(task, self.answers)
        ]

    @property
    def one_visit_adds(self) -> float:
        """The greatest length of what one visit adds to `tally_tasks`, when that is private."""
        squares = (
            sum(
                1 + len(diagnosis.ranked(len(TASKS[c.task]))) for c in self.cells if class_of(label, c.task) is not None
            )
            for label in CLASSES
        )
        return math.sqrt(max(squares))

    def tally_tasks(self, outcomes: Sequence[Outcome]) -> Sums:
        sums: Sums = {}
        for cell, scored in self._scored(outcomes):
            parts = scored.tally(diagnosis.NOISED_BINS if self.private else diagnosis.BINS)
            if not self.private:
                parts["calibration"] = scored.calibration()
                parts["people"] = np.array([len(set(scored.person_N.tolist()))], dtype=float)
                if cell.predictor != MAIN:
                    parts["discordant"] = _discordant(outcomes, cell)
            sums |= {cell.prefix + name: array for name, array in parts.items()}
        return sums

    def tally_figures(self, outcomes: Sequence[Outcome]) -> Sums:
        """Return, for each figure: its examples, its people, then its summed values."""
        sums = {}
        for name, shape in self.figures.items():
            having = [outcome for outcome in outcomes if name in outcome.finding.figures]
            values = sum((np.ravel(outcome.finding.figures[name]) for outcome in having), np.zeros(math.prod(shape)))
            sums[name] = np.append([len(having), len({outcome.person for outcome in having})], values)
        return sums

    def placements(self, sums: Sums) -> Sums:
        """Return what `resample` must know of the total: where a score ranks among everybody's."""
        return {cell.prefix: diagnosis.placements(sums[cell.prefix + "histograms"]) for cell in self.cells}

    def resample(self, outcomes: Sequence[Outcome], placements: Sums, seed: int) -> Sums:
        """Sum bootstrap replicates. Whoever knew the seed and the people could solve these for each one's score."""
        number = _numbered(outcomes)
        weights_PR = bootstrap_weights(len(number), seed)
        sums = {
            cell.prefix + "resampled": scored.resample(weights_PR, placements[cell.prefix])
            for cell, scored in self._scored(outcomes)
        }
        for name in (name for name, shape in self.figures.items() if not shape):
            by_person = np.zeros((2, len(number)))
            for outcome in (outcome for outcome in outcomes if name in outcome.finding.figures):
                by_person[:, number[outcome.person]] += (1, float(outcome.finding.figures[name]))
            sums[f"{name}/resampled"] = by_person @ weights_PR
        return sums

    def score(self, sums: Sums, min_people: int) -> Scores:
        """Score everything. `disclosure.screen` decides what of it anyone may see."""
        parts = {cell: cell.of(sums) for cell in self.cells}
        found = {
            cell: diagnosis.score(part, part.get("people", part["confusion"]).sum(), min_people)
            for cell, part in parts.items()
        }
        for cell, result in found.items():
            main = cell._replace(predictor=MAIN)
            if cell != main and main in found and result.n and (self.private or result.n == found[main].n):
                paired = _paired(parts[main], parts[cell], found[main], result)
                found[cell] = result.model_copy(update={"behind_main": paired})

        least = max(0.5, diagnosis.CLEAR_OF_NOISE * math.sqrt(sums["variance"][0]) if "variance" in sums else 0)

        def results(predictor: str, group: str) -> dict[str, TaskResult]:
            unanswerable = TaskResult(reason="the training labels do not tell these classes apart")
            return {task: found.get(Cell(predictor, group, task), unanswerable) for task in self.predictors[predictor]}

        return Scores(
            models={predictor: results(predictor, ALL) for predictor in self.predictors},
            groups={cell.group: results(MAIN, cell.group) for cell in self.cells if cell.group != ALL},
            figures={name: self._mean(name, sums) for name in self.figures if sums[name][0] >= least},
        )

    def score_alone(self, outcomes: Sequence[Outcome], min_people: int, seed: int = 0) -> Scores:
        """Score outcomes that are all at hand."""
        sums = self.tally_tasks(outcomes) | self.tally_figures(outcomes)
        return self.score(sums | self.resample(outcomes, self.placements(sums), seed), min_people)

    def _scored(self, outcomes: Sequence[Outcome]) -> Iterator[tuple[Cell, Scored]]:
        number = _numbered(outcomes)
        for cell in self.cells:
            visits = [
                (number[outcome.person], outcome.label, made)
                for outcome in outcomes
                if cell.group in outcome.groups and (made := outcome.finding.predictions.get(cell.predictor))
            ]
            yield cell, Scored.of(cell.task, visits)

    def _mean(self, name: str, sums: Sums) -> Mean:
        examples, people, *values = sums[name].tolist()
        means = [round(value / examples, 7) for value in values]  # the secure sum is no more exact
        interval = None
        if (resampled := sums.get(f"{name}/resampled")) is not None:
            interval = diagnosis.interval(resampled[1] / np.where(resampled[0] > 0.5, resampled[0], np.nan))
        elif "variance" in sums and not self.figures[name]:
            reach = 1.96 * math.sqrt(2 * sums["variance"][0] + examples / 4) / examples
            low, mean, high = np.clip([means[0] - reach, means[0], means[0] + reach], 0, 1).tolist()
            means, interval = [mean], (low, high)
        return Mean(
            mean=means if self.figures[name] else means[0], interval=interval, n=round(examples), people=round(people)
        )


def _numbered(outcomes: Sequence[Outcome]) -> dict[str, int]:
    return {person: number for number, person in enumerate(dict.fromkeys(outcome.person for outcome in outcomes))}


def _discordant(outcomes: Sequence[Outcome], cell: Cell) -> Array:
    """McNemar's test needs independent pairs, so it takes each person's first visit."""
    rights: dict[str, tuple[bool, ...]] = {}
    for outcome in outcomes:
        truth, made = class_of(outcome.label, cell.task), outcome.finding.predictions
        if truth is not None and made.keys() >= {MAIN, cell.predictor}:
            pair = tuple(class_of(made[name].reported, cell.task) == truth for name in (MAIN, cell.predictor))
            rights.setdefault(outcome.person, pair)
    return np.array([list(rights.values()).count(pair) for pair in ((True, False), (False, True))], dtype=float)


def _paired(main: Sums, other: Sums, ahead: TaskResult, behind: TaskResult) -> Paired | None:
    if ahead.auc is None or behind.auc is None or ahead.accuracy is None or behind.accuracy is None:
        return None
    gaps = Paired(auc=ahead.auc - behind.auc, accuracy=ahead.accuracy - behind.accuracy)
    if "resampled" not in main:
        return gaps
    first, second = diagnosis.replicates(main), diagnosis.replicates(other)
    tests = {
        "auc_interval": diagnosis.interval(first["auc"] - second["auc"]),
        "accuracy_interval": diagnosis.interval(first["accuracy"] - second["accuracy"]),
        "auc_p": bootstrap_p(first["auc"] - second["auc"]),
        "mcnemar_p": mcnemar(*map(round, other["discordant"])),
    }
    return gaps.model_copy(update=tests)
