"""Reference reports, written by rule. A draft names fields in slots; `evidence.fill` supplies the values."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hippofed_model.clinical.criteria import meets_criteria
from hippofed_model.clinical.evidence import ABNORMAL, ATROPHY_Z, UNRATED, Evidence
from hippofed_model.clinical.measures import DOMAINS, measure
from hippofed_model.visit import UNDETERMINED

PREDICATES = {
    "normal": ("is normal", "is within the normal range"),
    "impaired": ("indicates impairment", "is in the impaired range"),
    "abnormal": ("is abnormal", "is abnormal for this assay"),
    "low": ("is lower than in controls",),
    "high": ("is higher than in controls",),
    "typical": ("is similar to controls",),
    **{level: (f"indicates {level} atrophy", f"shows {level} atrophy") for level in ATROPHY_Z},
    "suspicious": ("resembles scans of people with cognitive decline",),
    "unremarkable": ("resembles scans of controls",),
    UNRATED: ("cannot be rated",),
}
OF_DOMAIN = {"normal": ("indicates preserved", "shows intact"), "impaired": ("indicates impaired", "shows impaired")}
OPENINGS = {"missing": ("Not measured:", "The record lacks"), "conflicting": ("The evidence conflicts, with",)}
BACKGROUND = "Background: {}."
CONCLUSION = "Overall, {} {}."
"""The diagnosis comes before its hedge, which depends on it. The other way round, a small decoder can only guess."""
SUPPORTED = ("is supported by the findings", "follows from the evidence")
ON_BALANCE = ("is favoured on balance, though the findings are inconclusive", "is the likeliest on balance")
DECLINED = "The evidence is insufficient for a diagnosis."
VARIETY = 0.4
LEADS = {(): 0.7, ("csf",): 0.15, ("volume", "scan"): 0.15}
"""How often a report opens with findings of some kinds, rather than with the cognitive tests."""
LAYOUT = "Reasoning: {}\nDiagnosis: {}\nConfidence: {}"
CONFIDENCE = {"High": 0.85, "Medium": 0.65, "Low": 0.0}


@dataclass(frozen=True)
class Assessment:
    diagnosis: str
    confidence: str

    @classmethod
    def of(cls, diagnosis: str, probability: float) -> "Assessment":
        return cls(diagnosis, next(level for level, least in CONFIDENCE.items() if probability >= least))


@dataclass(frozen=True)
class Sentence:
    """A sentence of a draft, and the fields that it rests on."""

    draft: str
    fields: tuple[str, ...]


def write_sentences(
    evidence: Sequence[Evidence], diagnosis: str, random: np.random.Generator | None = None
) -> list[Sentence]:
    """Write the background, one sentence a finding or remark, and a conclusion, which alone depends on the diagnosis.

    `random` varies the wording and the order.
    """
    background = [item for item in evidence if not item.status]
    lead = list(LEADS)[random.choice(len(LEADS), p=list(LEADS.values()))] if random else ()
    findings = sorted((item for item in evidence if item.status), key=lambda item: item.kind not in lead)
    sentences = []
    if background:
        slots = ", ".join(item.slot for item in background)
        sentences.append(Sentence(BACKGROUND.format(slots), tuple(item.field for item in background)))
    sentences += [Sentence(_finding(item, random), (item.field,)) for item in findings]
    return [*sentences, conclude(evidence, diagnosis, random)]


def conclude(evidence: Sequence[Evidence], diagnosis: str, random: np.random.Generator | None = None) -> Sentence:
    rated = [item for item in evidence if item.status not in ("", UNRATED) and item.kind != "remark"]
    agreeing = [item for item in rated if (item.status in ABNORMAL) == (diagnosis != "CN")]
    if diagnosis == UNDETERMINED:
        return Sentence(DECLINED, tuple(item.field for item in rated or evidence))
    entailed = meets_criteria(evidence, diagnosis)
    draft = CONCLUSION.format(diagnosis, _one_of(SUPPORTED if entailed else ON_BALANCE, random))
    return Sentence(draft, tuple(item.field for item in agreeing or rated or evidence))


def stock_phrases() -> list[str]:
    wordings = (*PREDICATES.values(), *OF_DOMAIN.values(), *OPENINGS.values(), DOMAINS.values(), SUPPORTED, ON_BALANCE)
    return [*(wording for group in wordings for wording in group), DECLINED]


def _finding(item: Evidence, random: np.random.Generator | None) -> str:
    if item.kind == "remark":
        return f"{_one_of(OPENINGS[item.status], random)} {item.slot}."
    if item.status in OF_DOMAIN and (domain := measure(item.field).domain):
        return f"{item.slot} {_one_of(OF_DOMAIN[item.status], random)} {DOMAINS[domain]}."
    return f"{item.slot} {_one_of(PREDICATES[item.status], random)}."


def _one_of(wordings: Sequence[str], random: np.random.Generator | None) -> str:
    """The first is the usual one. Were all equally likely, a greedy decoder could prefer a rarer statement to each."""
    return wordings[int(random.integers(len(wordings))) if random and random.random() < VARIETY else 0]


def lay_out(sentences: Sequence[str], assessment: Assessment) -> str:
    return LAYOUT.format(" ".join(sentences), assessment.diagnosis, assessment.confidence)
