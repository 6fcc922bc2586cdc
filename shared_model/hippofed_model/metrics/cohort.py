"""A site's column of "table 1": who its people are, at their first visit, and what was measured."""

from collections.abc import Mapping, Sequence
from statistics import fmean, pstdev
from typing import Literal

from hippofed_model.metrics.scoring import Name
from hippofed_model.scales import scale_key
from hippofed_model.settings import Settings
from hippofed_model.visit import CLASSES, Visit

Split = Literal["train", "validation", "test"]


class Summary(Settings):
    people: int
    mean: float | None = None
    deviation: float | None = None


class Cohort(Settings):
    """Counts other than the (people, visits) pairs are rounded to a multiple of `rounded_to`."""

    size: tuple[int, int]
    splits: dict[Split, tuple[int, int]]
    rounded_to: int
    labels: dict[Name, int]
    scans: int
    measures: dict[Name, Summary]


def describe_cohort(
    people: Mapping[Split, Sequence[Sequence[Visit]]], measures: Sequence[str], min_people: int
) -> Cohort | None:
    """Describe what can be told of at least `min_people`, even after the training statistics are subtracted."""

    def enough(*counts: int) -> bool:
        return not any(0 < count < min_people for count in counts)

    def rounded(count: float) -> int:
        return min_people * round(count / min_people)

    first = [(split == "train", visits[0]) for split, group in people.items() for visits in group]
    if len(first) < min_people:
        return None
    known: dict[str, list[tuple[bool, float]]] = {}
    for trains, visit in first:
        for name in visit.values.keys() & set(measures):
            known.setdefault(scale_key(name, visit), []).append((trains, visit.values[name]))

    summaries = {}
    for key, pairs in sorted(known.items()):
        values, training = [value for _, value in pairs], sum(trains for trains, _ in pairs)
        if len(values) < min_people:
            continue
        summaries[key] = Summary(people=rounded(len(values)))
        if set(values) <= {0, 1}:  # its mean is a count
            summaries[key] = Summary(people=rounded(len(values)), mean=rounded(sum(values)) / rounded(len(values)))
        elif enough(training, len(values) - training):
            mean, deviation = (float(f"{figure(values):.4g}") for figure in (fmean, pstdev))
            summaries[key] = Summary(people=rounded(len(values)), mean=mean, deviation=deviation)

    splits = {split: (len(group), sum(map(len, group))) for split, group in people.items()}
    unlabelled = sum(any(visit.diagnosis is None for visit in visits) for visits in people["test"])
    return Cohort(
        size=(len(first), sum(visits for _, visits in splits.values())),
        splits=splits if enough(unlabelled, *(count for count, _ in splits.values())) else {},
        rounded_to=min_people,
        labels={label: rounded(sum(visit.diagnosis == label for _, visit in first)) for label in CLASSES},
        scans=rounded(sum(bool(visit.scan) for _, visit in first)),
        measures=summaries,
    )
