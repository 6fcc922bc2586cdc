"""Executable rewards for RFT.

EMAD rewards format, NIA-AA protocol and consistency, which a self-consistent wrong answer satisfies. The true label
and faithfulness to the record are therefore rewarded too.
"""

from collections.abc import Callable, Sequence
from statistics import fmean

from hippofed_model.clinical.criteria import CONTRADICTED
from hippofed_model.clinical.evidence import Evidence
from hippofed_model.clinical.measures import measure
from hippofed_model.clinical.verifier import Verdict
from hippofed_model.plans.emad import Rewards
from hippofed_model.visit import CLASSES, compatible


def reward(verdict: Verdict, label: str | None, weights: Rewards, entailment: float | None = None) -> float:
    """`entailment` is an NLI model's rating, to use instead of the rules'."""
    diagnosis = verdict.report.diagnosis
    if diagnosis is None:
        return 0.0
    category, biomarkers, features = CRITERIA[weights.criteria](verdict)
    correct = label is not None and diagnosis in CLASSES and compatible(diagnosis, label)
    # Each unsupported sentence costs as much as a missed field, so padding a report never pays.
    faithfulness = len(verdict.cited) / max(1, len(verdict.evidence) + verdict.supported.count(False))
    return (
        weights.format
        + weights.guideline * (0.4 * category + 0.3 * biomarkers + 0.3 * features)
        + weights.consistency * (verdict.support if entailment is None else entailment) * verdict.sound
        + weights.label * correct
        + weights.faithfulness * faithfulness
    )


def right_sentences(verdict: Verdict, assessed: str) -> list[bool]:
    """Whether each statement holds, names no diagnosis but the one assessed, and skips no evidence.

    Were only false statements faulted, a decoder would learn to leave out whatever it is unsure of.
    """
    places = {item.field: place for place, item in enumerate(verdict.evidence)}
    statements = verdict.report.statements
    cited = [[places[field] for field, _ in statement.cited if field in places] for statement in statements]
    omitted = set(places.values()).difference(*cited)
    right, reached = [], -1
    for statement, supported, own in zip(statements, verdict.supported, cited, strict=True):
        previous, reached = reached, len(places) if statement.diagnoses else max(own, default=reached)
        skips = any(previous < place < reached for place in omitted)
        right.append(supported and not skips and statement.diagnoses <= {assessed})
    return right


def _nia_aa(verdict: Verdict) -> tuple[float, float, float]:
    """The syndrome must not be contradicted. Each CSF marker counts alike, and so does each cognitive domain."""
    domains: dict[str, list[Evidence]] = {}
    for item in verdict.evidence:
        about = measure(item.field)
        if about.domain or item.kind in ("cognition", "function"):
            domains.setdefault(about.domain or item.kind, []).append(item)
    markers = [item for item in verdict.evidence if item.kind == "csf"]
    features = fmean(_coverage(verdict, items) for items in domains.values() or [[]])
    return verdict.support > CONTRADICTED, _coverage(verdict, markers), features


def _iwg_2(verdict: Verdict) -> tuple[float, float, float]:
    """Dubois et al. 2014: the disease is a phenotype together with low amyloid and a raised tau.

    That pair rules out CN. Markers without symptoms only put a person at risk. Impaired memory is the typical
    phenotype, and the other domains count only in its absence.
    """
    markers = [item for item in verdict.evidence if item.kind == "csf"]
    abnormal = {item.field for item in markers if item.status == "abnormal"}
    signature = "abeta42" in abnormal and bool(abnormal & {"ttau", "ptau"})
    tests = [item for item in verdict.evidence if item.kind == "cognition"]
    amnesia = [item for item in tests if measure(item.field).domain == "memory" and item.status == "impaired"]
    phenotype = any(item.status == "impaired" and measure(item.field).domain for item in tests)
    denied = signature and phenotype and verdict.report.diagnosis == "CN"
    deciding = [item for item in markers if item.field in abnormal or not signature]
    return (
        verdict.support > CONTRADICTED and not denied,
        _coverage(verdict, deciding),
        _coverage(verdict, amnesia or tests),
    )


CRITERIA: dict[str, Callable[[Verdict], tuple[float, float, float]]] = {"nia-aa": _nia_aa, "iwg-2": _iwg_2}
"""Each rates a report's category, biomarkers and clinical features, from 0 to 1."""


def _coverage(verdict: Verdict, items: Sequence[Evidence]) -> float:
    """The share of some measured fields that the report states correctly."""
    return fmean(item.field in verdict.cited for item in items) if items else 1.0
