"""Executable rewards for RFT.

EMAD rewards format, NIA-AA protocol and consistency, which a self-consistent wrong answer satisfies. The true label
and faithfulness to the record are therefore rewarded too.
"""

from collections.abc import Callable

from hippofed_model.clinical.criteria import CONTRADICTED
from hippofed_model.clinical.evidence import Evidence
from hippofed_model.clinical.verifier import Verdict
from hippofed_model.plans.emad import Rewards
from hippofed_model.visit import CLASSES, compatible


def reward(verdict: Verdict, label: str | None, weights: Rewards) -> float:
    diagnosis = verdict.report.diagnosis
    if diagnosis is None:
        return 0.0
    category = float(verdict.support > CONTRADICTED)
    biomarkers = _coverage(verdict, lambda item: item.kind == "csf")
    domains = _coverage(verdict, lambda item: item.kind in ("cognition", "function"))
    correct = label is not None and diagnosis in CLASSES and compatible(diagnosis, label)
    # Each unsupported sentence costs as much as a missed field, so padding a report never pays.
    faithfulness = len(verdict.cited) / max(1, len(verdict.evidence) + verdict.supported.count(False))
    return (
        weights.format
        + weights.guideline * (0.4 * category + 0.3 * biomarkers + 0.3 * domains)
        + weights.consistency * verdict.support * all(verdict.supported)
        + weights.label * correct
        + weights.faithfulness * faithfulness
    )


def _coverage(verdict: Verdict, wanted: Callable[[Evidence], bool]) -> float:
    """The share of the measured fields of one sort that the report states correctly."""
    fields = {item.field for item in verdict.evidence if wanted(item)}
    return len(fields & verdict.cited) / len(fields) if fields else 1.0
