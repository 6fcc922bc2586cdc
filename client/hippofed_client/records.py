"""A site's visits, with what was left out and why."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from hippofed_model.spreadsheets import as_text, to_csv
from hippofed_model.visit import Visit

FIXED_COLUMNS = ("age", "sex", "diagnosis", "education_years", "apoe4", "mmse", "abeta42", "ttau", "ptau", "csf_assay")


@dataclass(frozen=True)
class LeftOut:
    """A record that could not be used. A visit whose value, scan or label map is left out keeps the rest."""

    what: Literal["visit", "record", "value", "scan", "label map"]
    origin: str
    subject: str
    reason: str


@dataclass
class Flow:
    """What became of the records of one table or image folder. Each was either matched or left out for one reason."""

    source: str
    matched: int = 0
    left_out: Counter[str] = field(default_factory=Counter)

    @property
    def read(self) -> int:
        return self.matched + self.left_out.total()


@dataclass
class Records:
    """`notes` tell the site's admin of things that are absent, or of rules that matter for this cohort."""

    visits: list[Visit] = field(default_factory=list)
    left_out: list[LeftOut] = field(default_factory=list)
    flows: list[Flow] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def describe_left_out(left_out: Sequence[LeftOut], most: int | None = None) -> str:
    counts = ", ".join(f"{n} {what}{'s' * (n > 1)}" for what, n in Counter(item.what for item in left_out).items())
    lines = [f"  {item.origin}: {item.reason}" for item in left_out[:most]]
    more = [f"  and {len(left_out) - len(lines)} more"] if len(lines) < len(left_out) else []
    return "\n".join([f"Left out {counts}:", *lines, *more])


def visits_csv(visits: Sequence[Visit]) -> str:
    if any(visit.question for visit in visits):
        return _questions_csv(visits)
    others = sorted({name for visit in visits for name in visit.values} - set(FIXED_COLUMNS))
    measures = [*FIXED_COLUMNS, "scan", *others, "label_map"]

    def row(visit: Visit) -> list[str]:
        text = {name: getattr(visit, name) or "" for name in ("diagnosis", "csf_assay", "scan", "label_map")}
        cells = [as_text(text[name]) if name in text else visit.written(name) for name in measures]
        return [as_text(visit.subject), visit.date or "", *cells]

    return to_csv([["subject", "date", *measures], *map(row, visits)])


def _questions_csv(visits: Sequence[Visit]) -> str:
    rows = (
        (visit.subject, visit.split or "", q.text, " | ".join(q.options), " | ".join(q.images), q.answer)
        for visit in visits
        if (q := visit.question)
    )
    headings = ["subject", "split", "question", "options", "images", "answer"]
    return to_csv([headings, *([as_text(cell) for cell in row] for row in rows)])


def left_out_csv(left_out: Sequence[LeftOut]) -> str:
    rows = ([as_text(cell) for cell in (i.what, i.origin, i.subject, i.reason)] for i in left_out)
    return to_csv([["what", "origin", "subject", "reason"], *rows])
