"""Reads a finished report as a person would. It shares no wording with the writer, so that it can judge it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

from hippofed_model.clinical.measures import DOMAINS, MEASURES, measure
from hippofed_model.clinical.remarks import CONFLICT, EXPECTED, GAPS, GROUPS

_LABEL = "CN|MCI|Dementia|Impaired"
_LAYOUT = re.compile(
    rf"\s*Reasoning:(?P<reasoning>.*\S.*)\n\s*Diagnosis: *(?P<diagnosis>{_LABEL}|Undetermined) *\n"
    r"\s*Confidence: *(?P<confidence>High|Medium|Low)\s*",
    re.DOTALL,
)
_TAG = re.compile(r"\b(?:Reasoning|Diagnosis|Confidence):")
_NUMBER = r"[<>]?-?\d+(?:\.\d+)?"
_ANY_NUMBER = re.compile(
    rf"{_NUMBER}|\b(?:zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|hundred|thousand|"
    r"(?:thir|four|fif|six|seven|eigh|nine)teen|(?:twen|thir|for|fif|six|seven|eigh|nine)ty)\b",
    re.IGNORECASE,
)
_NEGATION = re.compile(r"\b(?:not|no|never|without|neither|nor|against)\b|n't", re.IGNORECASE)
_STATUS_CUES = {
    status: re.compile(cue, re.IGNORECASE)
    for status, cue in {
        "normal": r"\b(?:normal|preserved|intact)\b",
        "impaired": r"\bimpair",
        "abnormal": r"\babnormal\b",
        "low": r"\b(?:low|lower|reduced)\b",
        "high": r"\b(?:high|higher|raised|elevated)\b",
        "typical": r"\b(?:similar|typical)\b",
        "mild": r"\bmild\b",
        "moderate": r"\bmoderate\b",
        "severe": r"\bsevere\b",
        "suspicious": r"\bresembl.*\bdecline\b",
        "unremarkable": r"\bresembl.*\bcontrols\b",
        "unrated": r"\bcannot be\b",
    }.items()
}
_HEDGE = re.compile(r"\b(?:inconclusive|mixed|balance|may|might|possibl[ey])\b", re.IGNORECASE)
_DECLINES = re.compile(r"\binsufficient\b", re.IGNORECASE)
_DOMAINS = re.compile(rf"\b(?:{'|'.join(DOMAINS)})\b", re.IGNORECASE)
_REMARKS = {
    (GAPS, "missing"): (
        re.compile(r"\b(?:not (?:measured|assessed|tested|available)|lacks|unavailable|missing)\b", re.IGNORECASE),
        re.compile(rf"\b(?:{'|'.join(EXPECTED.values())})\b(?! of| composite)", re.IGNORECASE),
    ),
    (CONFLICT, "conflicting"): (
        re.compile(r"\b(?:conflict|disagree|at odds)\w*", re.IGNORECASE),
        re.compile(rf"\b(?:ab)?normal (?:{'|'.join(GROUPS.values())})\b", re.IGNORECASE),
    ),
}
"""For each remark, the words that announce it, and the parts that it lists."""


@dataclass(frozen=True)
class Statement:
    """What one sentence says.

    Attributes:
        cited: Each field named, with the value given for it. A remark's value is its parts, with | between them.
        statuses: Every finding that its words express.
        diagnoses: Every diagnosis that it names.
        domains: Every cognitive domain that it rates.
        stray_numbers: Numbers that belong to no named field.
        unfilled: Whether it tries to cite a field that had no value.
    """

    text: str
    cited: tuple[tuple[str, str], ...]
    statuses: frozenset[str]
    diagnoses: frozenset[str]
    domains: frozenset[str]
    stray_numbers: tuple[str, ...]
    negated: bool
    hedged: bool
    unfilled: bool


@dataclass(frozen=True)
class ParsedReport:
    """`diagnosis` and `confidence` are None unless the report has the three parts, once each and in order."""

    statements: tuple[Statement, ...]
    diagnosis: str | None
    confidence: str | None

    @property
    def reasoning(self) -> str:
        return " ".join(statement.text for statement in self.statements)


def split_sentences(text: str) -> list[str]:
    return [sentence.strip() for sentence in re.split(r"(?<=[.!?])\s+|\n", text) if sentence.strip()]


def parse(report: str, other_measures: Iterable[str] = ()) -> ParsedReport:
    """Parse any text. `other_measures` names the site's own columns that it may cite."""
    layout = _LAYOUT.fullmatch(report) if len(_TAG.findall(report)) == 3 else None
    reasoning = layout["reasoning"] if layout else _TAG.sub("\n", report)
    names = _names(frozenset(other_measures))
    statements = tuple(_statement(sentence, *names) for sentence in split_sentences(reasoning))
    return ParsedReport(statements, layout["diagnosis"] if layout else None, layout["confidence"] if layout else None)


@lru_cache(maxsize=256)
def _names(others: frozenset[str]) -> tuple[re.Pattern[str], re.Pattern[str], dict[str, str]]:
    known = {about.title: name for name, about in MEASURES.items() if name != "sex"}
    fields = {**{measure(name).title: name for name in others if name != "sex"}, **known}

    def either(titles: Iterable[str]) -> str:
        return "|".join(map(re.escape, sorted(titles, key=len, reverse=True)))

    # A site's column may be called "normal" or "range", so only a following value marks it as a citation.
    with_value = re.compile(rf"(?<!\w)({either(fields)})(?: of)? ({_NUMBER})")
    return with_value, re.compile(rf"\b({either(known)}|male|female)\b"), fields


def _statement(text: str, with_value: re.Pattern[str], bare: re.Pattern[str], fields: dict[str, str]) -> Statement:
    cited = [(fields[title], value) for title, value in with_value.findall(text)]
    rest, remarked = with_value.sub(" ", text), set()
    for (field, status), (cue, part) in _REMARKS.items():
        if cue.search(rest) and (parts := part.findall(rest)):
            cited.append((field, "|".join(parts)))
            remarked.add(status)
            rest = part.sub(" ", cue.sub(" ", rest))
    cited += [(fields[title], "") if title in fields else ("sex", title[0].upper()) for title in bare.findall(rest)]
    rest = bare.sub(" ", rest)
    diagnoses = set(re.findall(rf"\b(?:{_LABEL})\b", rest)) | ({"Undetermined"} if _DECLINES.search(rest) else set())
    rest = re.sub(rf"\b(?:{_LABEL})\b", " ", rest)
    return Statement(
        text=text,
        cited=tuple(cited),
        statuses=frozenset(status for status, cue in _STATUS_CUES.items() if cue.search(rest)) | remarked,
        diagnoses=frozenset(diagnoses),
        domains=frozenset(map(str.lower, _DOMAINS.findall(rest))),
        stray_numbers=tuple(_ANY_NUMBER.findall(rest)),
        negated=bool(_NEGATION.search(rest)),
        hedged=bool(_HEDGE.search(rest)),
        unfilled="{" in rest or "}" in rest,
    )
