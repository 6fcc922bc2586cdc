"""One predictor's scores on one task, from sums: a confusion matrix, and histograms of its probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import sparse

from hippofed_model.finding import Prediction
from hippofed_model.metrics.tasks import TASKS, class_of, labels_in
from hippofed_model.settings import Settings
from hippofed_model.sums import Array, Sums

BINS = 4096
NOISED_BINS = 8
"""Each bin gets noise of its own, so differential privacy takes few."""
NOISED_REPLICATES = 1000
CLEAR_OF_NOISE = 8
"""A class is scored once its count is this many deviations of one bin's noise."""
PLACEMENT_BINS = 256
CALIBRATION_BINS = 10
LOGIT_RANGE = 16.0
ROC_POINTS = np.linspace(0, 1, 21)

Reason = Literal[
    "the training labels do not tell these classes apart",
    "a class has no test people",
    "a class has too few people to stand clear of the noise",
    "too few people to release",
    "withheld, since subtraction would expose too few people",
    "the site's policy does not release results",
    "the site did not answer",
]
Metric = Literal["accuracy", "auc", "micro_f1", "macro_f1", "sensitivity", "specificity"]
Interval = tuple[float, float]


class Paired(Settings):
    """How far the main predictor is ahead of this one, on the same people."""

    auc: float
    accuracy: float
    auc_interval: Interval | None = None
    accuracy_interval: Interval | None = None
    auc_p: float | None = None
    mcnemar_p: float | None = None


class TaskResult(Settings):
    """One task's scores. Sensitivity and specificity, of two-class tasks, take the worse diagnosis as positive.

    Attributes:
        n: Visits.
        f1: By class.
        confusion: Visits by true class, then by the class reported; the last column is anything else.
        roc: The true positive rate at each of `ROC_POINTS`, as a mean over the classes.
        calibration: The (confidence, accuracy) of the likeliest class, in groups of rising confidence.
    """

    n: int | None = None
    people: int | None = None
    accuracy: float | None = None
    auc: float | None = None
    micro_f1: float | None = None
    macro_f1: float | None = None
    sensitivity: float | None = None
    specificity: float | None = None
    calibration_error: float | None = None
    f1: list[float] | None = None
    confusion: list[list[int]] | None = None
    roc: list[float] | None = None
    calibration: list[tuple[float, float]] | None = None
    intervals: dict[Metric, Interval] = {}  # noqa: RUF012
    behind_main: Paired | None = None
    reason: Reason | None = None

    def as_whole(self) -> "TaskResult":
        """Leave out whatever describes a single class."""
        whole = ("n", "people", "accuracy", "auc", "micro_f1", "calibration_error", "behind_main")
        intervals = {name: interval for name, interval in self.intervals.items() if name in whole}
        return TaskResult(**{name: getattr(self, name) for name in whole}, intervals=intervals)


@dataclass(frozen=True)
class Scored:
    """The visits that a task covers. `said` is K, the number of classes, for an answer outside the task."""

    person_N: Array
    truth_N: Array
    said_N: Array
    probabilities_NK: Array

    @classmethod
    def of(cls, task: str, visits: Sequence[tuple[int, str | None, Prediction]]) -> "Scored":
        """Each visit is (its person's number, its label, the prediction)."""
        classes = TASKS[task]
        place = {label: index for index, name in enumerate(classes) for label in labels_in(name)}
        rows = [(person, truth, made) for person, label, made in visits if (truth := class_of(label, task)) is not None]
        mass_NK = np.full((len(rows), len(classes)), 1e-30)
        for row, (_, _, made) in enumerate(rows):
            for label in made.probabilities.keys() & place.keys():
                mass_NK[row, place[label]] += made.probabilities[label]
        columns = [(person, truth, place.get(made.reported or "", len(classes))) for person, truth, made in rows]
        person_N, truth_N, said_N = np.array(columns, dtype=int).reshape(-1, 3).T
        return cls(person_N, truth_N, said_N, mass_NK / mass_NK.sum(1, keepdims=True))

    @property
    def classes(self) -> int:
        return int(self.probabilities_NK.shape[1])

    def bins(self, count: int) -> Array:
        """Return each visit's bin for each ranked class. Bins are finest around even odds, where scores crowd."""
        others_NK = self.probabilities_NK @ (1 - np.eye(self.classes))
        log_odds_NC = (np.log(self.probabilities_NK) - np.log(others_NK))[:, ranked(self.classes)]
        position_NC = (np.arcsinh(log_odds_NC) / np.arcsinh(LOGIT_RANGE) + 1) / 2 * count
        return np.asarray(position_NC.clip(0, count - 1), dtype=int)

    def tally(self, bins: int) -> Sums:
        classes, bins_NC = self.classes, self.bins(bins)
        histograms = np.zeros((bins_NC.shape[1], 2, bins))  # ranked class, (the others, its members), score
        for column, index in enumerate(ranked(classes)):
            np.add.at(histograms[column], ((self.truth_N == index).astype(int), bins_NC[:, column]), 1)
        confusion = np.zeros((classes, classes + 1))
        np.add.at(confusion, (self.truth_N, self.said_N), 1)
        return {"histograms": histograms, "confusion": confusion}

    def calibration(self) -> Array:
        """Return, for each bin of confidence: visits, people, summed confidence and right answers."""
        confidence_N, right_N = self.probabilities_NK.max(1), self.probabilities_NK.argmax(1) == self.truth_N
        share_N = 1 / np.bincount(self.person_N)[self.person_N]
        table = np.zeros((CALIBRATION_BINS, 4))
        bins_N = (confidence_N * CALIBRATION_BINS).astype(int).clip(max=CALIBRATION_BINS - 1)
        np.add.at(table, bins_N, np.stack([np.ones_like(share_N), share_N, confidence_N, right_N], axis=1))
        return table

    def resample(self, weights_PR: Array, placements: Array) -> Array:
        """Return, for R weightings of people, each true class's row of the confusion matrix and summed placements."""
        classes, bins_NC = self.classes, self.bins(PLACEMENT_BINS)
        placed = [placements[c, (self.truth_N == k).astype(int), bins_NC[:, c]] for c, k in enumerate(ranked(classes))]
        terms_NT = np.column_stack([np.eye(classes + 1)[self.said_N], *placed])
        width = terms_NT.shape[1]
        places = ((self.truth_N[:, None] * width + np.arange(width)).ravel(), self.person_N.repeat(width))
        by_person = sparse.csr_array((terms_NT.ravel(), places), (classes * width, len(weights_PR)), dtype=np.float32)
        return np.ascontiguousarray((by_person @ weights_PR).T.reshape(-1, classes, width), dtype=np.float64)


def ranked(classes: int) -> list[int]:
    """The classes whose AUCs against the rest are averaged. Two classes have the same one."""
    return [1] if classes == 2 else list(range(classes))


def placements(histograms: Array) -> Array:
    """Return, by score, the share of the other side that a visit is rightly ranked against. Its mean is the AUC."""
    coarse = histograms.reshape(len(histograms), 2, PLACEMENT_BINS, -1).sum(-1)
    below = (coarse.cumsum(-1) - coarse / 2) / coarse.sum(-1, keepdims=True).clip(min=1)
    return np.stack([1 - below[:, 1], below[:, 0]], axis=1)


def auc(histograms: Array) -> Array:
    """Return the macro AUC of histograms with any leading axes. Noise could take it beyond 0 and 1."""
    negatives, positives = histograms[..., 0, :], histograms[..., 1, :]
    ordered = (positives * (negatives.cumsum(-1) - negatives / 2)).sum(-1)
    return np.asarray((ordered / (positives.sum(-1) * negatives.sum(-1))).mean(-1).clip(0, 1))


def rates(confusion: Array) -> tuple[dict[Metric, Array], Array]:
    """Return the metrics of confusion matrices, with any leading axes, and each class's F1."""
    right, members, given = np.diagonal(confusion, axis1=-2, axis2=-1), confusion.sum(-1), confusion.sum(-2)[..., :-1]
    f1 = 2 * right / (members + given)
    found: dict[Metric, Array] = {
        "accuracy": right.sum(-1) / members.sum(-1),
        "micro_f1": 2 * right.sum(-1) / (members + given).sum(-1),
        "macro_f1": f1.mean(-1),
    }
    if confusion.shape[-2] == 2:
        found |= {"specificity": right[..., 0] / members[..., 0], "sensitivity": right[..., 1] / members[..., 1]}
    return {name: values.clip(0, 1) for name, values in found.items()}, f1.clip(0, 1)


def replicates(sums: Sums) -> dict[Metric, Array]:
    """Return each metric's bootstrap replicates; NaN where one drew nobody from a class.

    Each class is scaled back to its true size, which resamples within class. The AUC is expanded to first order in
    the people's weights, as in DeLong's variance, since only that can be summed over sites.
    """
    if "variance" in sums:
        return _noised_replicates(sums)
    members_K, resampled = sums["confusion"].sum(-1), sums["resampled"]
    classes = len(members_K)
    drawn_RK1 = resampled[..., : classes + 1].sum(-1, keepdims=True)
    resampled = resampled * members_K[:, None] / np.where(drawn_RK1 > 0.5, drawn_RK1, np.nan)
    both_sides_R = np.mean(
        [
            resampled[:, k, classes + 1 + c] / members_K[k]
            + np.delete(resampled[..., classes + 1 + c], k, axis=1).sum(1) / np.delete(members_K, k).sum()
            for c, k in enumerate(ranked(classes))
        ],
        axis=0,
    )
    auc_R = auc(sums["histograms"]) + both_sides_R - np.nanmean(both_sides_R)
    return {**rates(resampled[..., : classes + 1])[0], "auc": auc_R.clip(0, 1)}


def _noised_replicates(sums: Sums) -> dict[Metric, Array]:
    """Redraw each count with the variance of its sampling and of its noise. This reads nothing but released sums."""
    random = np.random.default_rng(0)
    confusion, histograms = (
        random.normal(counts, np.sqrt(counts.clip(min=0) + sums["variance"]), (NOISED_REPLICATES, *counts.shape))
        for counts in (sums["confusion"], sums["histograms"])
    )
    return {**rates(confusion)[0], "auc": auc(histograms)}


def interval(values_R: Array) -> Interval:
    low, high = np.nanpercentile(values_R, [2.5, 97.5]).round(4).tolist()
    return low, high


def score(sums: Sums, people: float, min_people: int) -> TaskResult:
    """Score a task's sums in full. What may be released of it is for `disclosure` to say."""
    confusion, histograms = sums["confusion"], sums["histograms"]
    smallest = min(confusion.sum(-1).min(), histograms.sum(-1).min())
    if "variance" in sums and smallest < CLEAR_OF_NOISE * np.sqrt(sums["variance"].item()):
        return TaskResult(reason="a class has too few people to stand clear of the noise")
    if smallest < 0.5:
        return TaskResult(reason="a class has no test people")
    found, f1 = rates(confusion)
    drawn = replicates(sums) if sums.keys() & {"resampled", "variance"} else {}
    intervals = {name: interval(values) for name, values in drawn.items()}
    result = TaskResult.model_validate(
        {
            **{name: float(value) for name, value in found.items()},
            "n": round(confusion.sum()),
            "people": round(people),
            "auc": float(auc(histograms)),
            "f1": f1.tolist(),
            "confusion": confusion.clip(min=0).round().astype(int).tolist(),
            "roc": np.mean([_roc(*sides) for sides in histograms], axis=0).round(4).tolist(),
            "intervals": intervals,
        }
    )
    if "calibration" not in sums:
        return result
    table = sums["calibration"]
    error = round(float(abs(table[:, 2] - table[:, 3]).sum() / table[:, 0].sum()), 6)
    return result.model_copy(update={"calibration_error": error, "calibration": _curve(table, min_people)})


def _roc(negatives: Array, positives: Array) -> Array:
    false, true = (np.append(0, side.clip(min=0)[::-1].cumsum()) for side in (negatives, positives))
    return np.asarray(np.interp(ROC_POINTS, false / false[-1], true / true[-1]))


def _curve(table: Array, min_people: int) -> list[tuple[float, float]]:
    """Merge neighbouring bins until each point stands for enough people."""
    merged = [np.zeros(4)]
    for row in table:
        merged[-1] += row
        if merged[-1][1] >= min_people:
            merged.append(np.zeros(4))
    if len(merged) > 1:
        merged[-2] += merged[-1]
    return [(round(total / visits, 4), round(right / visits, 4)) for visits, _, total, right in merged[:-1]]
