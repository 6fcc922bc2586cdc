"""A visit's measurements as evidence: each with a name, a value, a status and, perhaps, a place in the brain."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from hippofed_model.clinical.anatomy import HIPPOCAMPI
from hippofed_model.clinical.cutoffs import Cutoff, cutoff
from hippofed_model.clinical.measures import MEASURES, Kind, measure
from hippofed_model.scales import Scale, scale_key
from hippofed_model.statistics import SCAN, Statistics
from hippofed_model.visit import Visit

DIGITS = 6
SPARE_SLOTS = ("first", "second", "third", "fourth")
"""A report cites the most unusual of the other measures through these. The probabilities use them all."""

SLOT = re.compile(r"\{[a-z_]+\}")
ABNORMAL = frozenset({"impaired", "abnormal", "low", "high", "mild", "moderate", "severe", "suspicious"})
UNRATED = "unrated"
IMPAIRED_Z = 1.5
ATROPHY_Z = {"severe": 2.0, "moderate": 1.5, "mild": 1.0}


@dataclass(frozen=True, slots=True)
class Evidence:
    """One thing that a report can cite.

    Attributes:
        slot: What the decoder writes, such as `{mmse}`.
        phrase: What takes the slot's place, such as `MMSE of 22`.
        status: The finding; blank for background.
        z: The value on the federation's scale; 0 if there is none.
    """

    field: str
    slot: str
    phrase: str
    value: str
    status: str
    kind: Kind
    regions: tuple[str, ...] = ()
    z: float = 0.0

    @property
    def descriptor(self) -> str:
        return f"{self.phrase}: {self.status}" if self.status else self.phrase


def describe(visit: Visit, statistics: Statistics) -> list[Evidence]:
    """Return the evidence among the model's inputs, in the order of a report. Blood values count only if abnormal."""
    present = [name for name in statistics.measures if name in visit.values]
    present = [name for name in present if visit.values[name] or measure(name).category != "history"]
    named = [name for name in MEASURES if name in present and MEASURES[name].slot]
    others = [name for name in present if not measure(name).slot]
    others.sort(key=lambda name: -abs(_z(name, visit, statistics.norms) or _z(name, visit, statistics.scales)))
    others = [
        name
        for name in others
        if measure(name).category != "laboratory" or _status(name, visit, statistics) in ABNORMAL
    ]
    # A cognitive domain that would otherwise go unmentioned comes first, by its most unusual test.
    covered = {"", *(MEASURES[name].domain for name in named)}
    first = {measure(name).domain: name for name in reversed(others) if measure(name).domain not in covered}
    others.sort(key=lambda name: name not in first.values())
    slots = [(name, MEASURES[name].slot) for name in named] + list(zip(others, SPARE_SLOTS, strict=False))
    return [_evidence(name, slot, visit, statistics) for name, slot in slots]


def scan_evidence(suspicious: bool | None, statistics: Statistics) -> Evidence:
    """The scan itself, as the model reads it. It points to the hippocampi if the model can outline them."""
    status = UNRATED if suspicious is None else "suspicious" if suspicious else "unremarkable"
    regions = tuple(region for region in HIPPOCAMPI if region in statistics.regions)
    return Evidence(SCAN, "{scan}", MEASURES[SCAN].title, "", status, "scan", regions)


def fill(draft: str, evidence: Sequence[Evidence]) -> str:
    """Put the record's values where the decoder named fields. A slot with no evidence stays, for the verifier."""
    phrases = {item.slot: item.phrase for item in evidence}
    return SLOT.sub(lambda slot: phrases.get(slot[0], slot[0]), draft)


def _z(name: str, visit: Visit, scales: dict[str, Scale]) -> float:
    scale = scales.get(scale_key(name, visit))
    return scale.z(visit.values[name]) if scale else 0.0


def _evidence(name: str, slot: str, visit: Visit, statistics: Statistics) -> Evidence:
    about = measure(name)
    value = visit.written(name, DIGITS)
    # Without an assay, CSF values may be transformed, so their unit is not known.
    unit = f" {about.unit}" if about.unit and (about.kind != "csf" or visit.csf_assay) else ""
    if name == "sex":
        phrase = "male" if value == "M" else "female"
    elif about.category == "history":
        phrase, value = about.title, ""
    else:
        phrase = f"{about.title}{'' if about.kind == 'background' else ' of'} {value}{unit}"
    status = "" if about.kind == "background" else _status(name, visit, statistics)
    z = _z(name, visit, statistics.scales)
    return Evidence(name, f"{{{slot}}}", phrase, value, status, about.kind, about.regions, z)


def _status(name: str, visit: Visit, statistics: Statistics) -> str:
    about = measure(name)
    value, bound = visit.values[name], visit.bounds.get(name)
    norm = statistics.norm(name, visit)

    def beyond(deviations: float) -> Cutoff:
        assert norm
        return Cutoff("<" if deviations < 0 else ">", norm.mean + deviations * norm.deviation)

    if published := cutoff(name, visit.csf_assay):
        levels, otherwise = {"abnormal" if about.kind == "csf" else "impaired": published}, "normal"
    elif norm is None:
        return UNRATED
    elif about.kind == "volume":
        levels, otherwise = {level: beyond(about.worse * z) for level, z in ATROPHY_Z.items()}, "normal"
    elif about.kind in ("cognition", "function"):
        levels, otherwise = {"impaired": beyond(about.worse * IMPAIRED_Z)}, "normal"
    else:
        levels, otherwise = {"low": beyond(-IMPAIRED_Z), "high": beyond(IMPAIRED_Z)}, "typical"
    for level, limit in levels.items():
        verdict = limit.abnormal(value, bound)
        if verdict is not False:
            return level if verdict else UNRATED
    return otherwise
