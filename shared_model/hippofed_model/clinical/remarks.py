"""What a report says of the record as a whole: what is missing, and what conflicts. Neither depends on the label."""

from collections.abc import Sequence

from hippofed_model.clinical.evidence import Evidence
from hippofed_model.clinical.measures import DOMAINS, measure
from hippofed_model.statistics import Statistics
from hippofed_model.visit import Visit

GAPS, CONFLICT = "not-measured", "conflict-of-findings"
"""The two remarks' fields. No measure's name has a hyphen."""

EXPECTED = {**DOMAINS, "faq": "daily function", "abeta42": "CSF amyloid", "ttau": "CSF total tau", "ptau": "CSF p-tau"}
"""The domains and measures whose absence is worth a remark."""

GROUPS = {"cognition": "cognition", "function": "daily function", "csf": "CSF markers", "volume": "volumes"}
_ABNORMAL = ("impaired", "abnormal", "moderate", "severe")


def remarks(visit: Visit, evidence: Sequence[Evidence], statistics: Statistics) -> list[Evidence]:
    found = [
        (GAPS, "{unmeasured}", _gaps(visit, statistics), "missing"),
        (CONFLICT, "{conflict}", _conflict(evidence), "conflicting"),
    ]
    return [
        Evidence(field, slot, _listed(parts), "|".join(parts), status, "remark")
        for field, slot, parts, status in found
        if parts
    ]


def _gaps(visit: Visit, statistics: Statistics) -> list[str]:
    """Only what the model knows as an input can be missed, since a site's own column may test anything."""
    known, present = ({measure(name).domain or name for name in names} for names in (statistics.measures, visit.values))
    return [words for key, words in EXPECTED.items() if key in known - present]


def _conflict(evidence: Sequence[Evidence]) -> list[str]:
    """Set cognition against each group that points the other way. Independence with impairment is MCI, no conflict."""
    abnormal: dict[str, bool] = {}
    for item in evidence:
        if item.kind in GROUPS and item.status in (*_ABNORMAL, "normal", "mild"):
            abnormal[item.kind] = abnormal.get(item.kind, False) or item.status in _ABNORMAL
    if (impaired := abnormal.get("cognition")) is None:
        return []
    mild = any(item.status == "mild" for item in evidence)
    unopposed = ("function", "volume" * mild) if impaired else ()
    against = [kind for kind, state in abnormal.items() if state != impaired and kind not in unopposed]
    kinds = ["cognition", *against] if against else []
    return [f"{'abnormal' if abnormal[kind] else 'normal'} {GROUPS[kind]}" for kind in kinds]


def _listed(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(parts[:-1]), parts[-1])))
