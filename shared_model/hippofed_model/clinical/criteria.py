"""Whether findings support a syndrome, after NIA-AA 2011. Biology is kept apart: amyloid-positive CN is valid."""

from collections.abc import Iterable

from hippofed_model.clinical.evidence import Evidence
from hippofed_model.clinical.measures import Kind
from hippofed_model.visit import UNDETERMINED

CONTRADICTED, WEAK, ENTAILED = 0.0, 0.5, 1.0


def support(findings: Iterable[tuple[Kind, str]], diagnosis: str) -> float:
    """Rate a diagnosis against (kind, status) findings, in which each condition is true, false or unknown."""
    findings = list(findings)
    cognition_impaired = _any_impaired(findings, "cognition")
    independence_lost = _any_impaired(findings, "function")
    if diagnosis == UNDETERMINED:
        return WEAK
    if cognition_impaired and independence_lost:
        return ENTAILED if diagnosis in ("Dementia", "Impaired") else CONTRADICTED
    if diagnosis == "CN":
        return ENTAILED if cognition_impaired is False and not independence_lost else WEAK
    if diagnosis == "Dementia":
        return CONTRADICTED if cognition_impaired is False and independence_lost is False else WEAK
    if cognition_impaired and (diagnosis == "Impaired" or independence_lost is False):
        return ENTAILED
    return WEAK


def record_support(evidence: Iterable[Evidence], diagnosis: str) -> float:
    return support(((item.kind, item.status) for item in evidence), diagnosis)


def meets_criteria(evidence: Iterable[Evidence], diagnosis: str) -> bool:
    return record_support(evidence, diagnosis) == ENTAILED


def _any_impaired(findings: list[tuple[Kind, str]], kind: Kind) -> bool | None:
    rated = [status == "impaired" for found, status in findings if found == kind and status in ("impaired", "normal")]
    return any(rated) if rated else None
