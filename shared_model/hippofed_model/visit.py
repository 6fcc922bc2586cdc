"""The one schema into which every cohort is read."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

CLASSES = {
    "CN": frozenset({"CN"}),
    "MCI": frozenset({"MCI"}),
    "Dementia": frozenset({"Dementia"}),
    "Impaired": frozenset({"MCI", "Dementia"}),
}
"""A label is a set of classes."""

UNDETERMINED = "Undetermined"
"""What a report says when it declines."""

Split = Literal["train", "validation", "test"]


@dataclass(frozen=True, slots=True)
class Question:
    """A question to answer, in place of a diagnosis.

    Attributes:
        context: Text that the question is about, such as a history or an abstract.
        options: The answers to choose from; empty for an open question.
        images: Files of pictures or volumes.
        answer: The true answer; for a choice, the option's text. It never enters a prompt.
        explanation: The reference reasoning, which gives the answer away too.
    """

    text: str
    context: str = ""
    options: tuple[str, ...] = ()
    images: tuple[str, ...] = ()
    answer: str = ""
    explanation: str = ""


@dataclass(frozen=True, slots=True)
class Visit:
    """One person at one time. Anything but `subject` may be missing.

    Attributes:
        subject: The person's ID; in a table without IDs, a digest of the row.
        date: ISO date.
        diagnosis: A key of `CLASSES`.
        values: Measures by name. Sex is 0 for F and 1 for M.
        bounds: "<" or ">" for each censored value.
        scan: A volume, an enhanced DICOM file, the folder of one classic series, or the first of `scan_files`.
        scan_files: Every file of a classic DICOM series that has no folder to itself.
        label_map: A volume of numbered regions that belongs to the scan.
        origin: Where the record came from, for messages that stay at the site.
        site_effects: The (shift, spread) of each volume at this visit's site, once the federation has norms.
        report: The site's own report: each sentence, with the fields that it rests on, or None if it is not annotated.
        report_model: The language model that wrote that report, if one did.
        question: Set in a question-answer cohort, whose `subject` is the image or else the question.
        split: The cohort's official split, which takes the place of the seeded one.
    """

    subject: str
    date: str | None = None
    diagnosis: str | None = None
    values: dict[str, float] = field(default_factory=dict)
    bounds: dict[str, str] = field(default_factory=dict)
    csf_assay: str | None = None
    scan: str | None = None
    scan_files: tuple[str, ...] = ()
    label_map: str | None = None
    origin: str = ""
    site_effects: dict[str, tuple[float, float]] = field(default_factory=dict)
    report: dict[str, list[str] | None] = field(default_factory=dict)
    report_model: str = ""
    question: Question | None = None
    split: Split | None = None

    def written(self, measure: str, digits: int | None = None) -> str:
        """Return a value as text, with its bound, to at most `digits` significant digits; blank if missing."""
        value = self.values.get(measure)
        if value is None:
            return ""
        if measure == "sex":
            return "M" if value else "F"
        if value.is_integer():
            number = str(int(value))
        else:
            number = np.format_float_positional(value, precision=digits, fractional=False, trim="-")
        return self.bounds.get(measure, "") + number


def compatible(label: str, other: str) -> bool:
    """Whether two labels can both be true."""
    return bool(CLASSES[label] & CLASSES[other])
