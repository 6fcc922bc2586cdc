"""The report that a reader gets: verified sentence by sentence, and linked to evidence and anatomy."""

import textwrap
from collections.abc import Sequence

import numpy as np
import torch

from hippofed_model import space
from hippofed_model.case import Case, GroundedSentence
from hippofed_model.clinical.evidence import Evidence, fill
from hippofed_model.clinical.verifier import Verdict
from hippofed_model.clinical.writer import Assessment, conclude, write_sentences
from hippofed_model.example import Example
from hippofed_model.networks.emad import Emad
from hippofed_model.networks.reader import Reading
from hippofed_model.recipes.emad.reporting import assess, write_reports
from hippofed_model.sums import Array
from hippofed_model.visit import UNDETERMINED

UNSUPPORTED = "The decoder also wrote these sentences. The record does not support them, so they are left out:"
MAX_FLAGGED, MAX_FLAGGED_LENGTH = 10, 300


@torch.no_grad()
def deliver(model: Emad, examples: Sequence[Example], outlined: list[str]) -> list[Case]:
    reading = model.read(examples)
    chances = model.log_probabilities(reading).exp().tolist()
    written = zip(assess(model, reading), chances, write_reports(model, reading), strict=True)
    return [_case(model, reading, row, *parts, outlined) for row, parts in enumerate(written)]


def _case(
    model: Emad,
    reading: Reading,
    row: int,
    assessment: Assessment,
    chances: list[float],
    verdict: Verdict,
    outlined: list[str],
) -> Case:
    evidence = reading.evidence[row]
    regions_of = {item.field: item.regions for item in evidence}
    sentences = [
        GroundedSentence(text, fields, list(dict.fromkeys(r for f in fields for r in regions_of[f])), repaired)
        for text, fields, repaired in _repair(model, verdict, assessment)
    ]
    probabilities = dict(zip(model.statistics.answers, chances, strict=False))
    notes = []
    if assessment.diagnosis == UNDETERMINED:
        probabilities = {}
        notes = [
            "No diagnosis: there is too little evidence. Give a cognitive test, a biomarker, a volume or a scan that "
            "the model was trained on, or more of its other measures."
            if model.statistics.answers
            else "No diagnosis: the model's training people had fewer than two diagnoses among them.",
        ]
    delivered = {sentence.text for sentence in sentences}  # the verifier also fails a mere repeat
    judged = zip(verdict.report.statements, verdict.supported, strict=True)
    flagged = (statement.text for statement, supported in judged if not supported and statement.text not in delivered)
    unsupported = [textwrap.shorten(text, MAX_FLAGGED_LENGTH) for text in dict.fromkeys(flagged)][:MAX_FLAGGED]
    return Case(
        recipe="emad",
        diagnosis=assessment.diagnosis,
        confidence=assessment.confidence,
        probabilities=probabilities,
        sentences=sentences,
        measurements={item.field: item.descriptor for item in evidence},
        notes=notes,
        synthetic=model.statistics.synthetic,
        details={"unsupported": unsupported},
        appendix="\n  ".join([UNSUPPORTED, *unsupported]) if unsupported else "",
        masks=_masks(model, reading, row, outlined) if reading.examples[row].scan else {},
    )


def _repair(model: Emad, verdict: Verdict, assessment: Assessment) -> list[tuple[str, list[str], bool]]:
    """Keep what the verifier supports, write by rule what is then missing, and end on the probabilities' answer."""
    evidence = verdict.evidence
    held = [s for s, supported in zip(verdict.report.statements, verdict.supported, strict=True) if supported]
    findings = [(statement.text, [name for name, _ in statement.cited], False) for statement in held if statement.cited]
    missed = write_sentences([item for item in evidence if item.field not in verdict.cited], assessment.diagnosis)[:-1]
    findings += [(fill(sentence.draft, evidence), list(sentence.fields), True) for sentence in missed]
    order = [item.field for item in evidence]
    findings.sort(key=lambda finding: order.index(finding[1][0]))

    written = [statement.text for statement in held if statement.diagnoses == {assessment.diagnosis}]
    by_rule = conclude(evidence, assessment.diagnosis)
    conclusion = written[0] if written else by_rule.draft
    grounds = [item for item in evidence if item.field in by_rule.fields]
    return [*findings, (conclusion, _ranked(model, conclusion, grounds), not written)]


def _ranked(model: Emad, sentence: str, evidence: list[Evidence]) -> list[str]:
    """Order a sentence's evidence by the sentence head, closest first."""
    similarity_E = model.similarities([[sentence]], [evidence])[0]
    return [evidence[index].field for index in similarity_E[0, 0, : len(evidence)].argsort(descending=True).tolist()]


def _masks(model: Emad, reading: Reading, row: int, outlined: list[str]) -> dict[str, Array]:
    pointed = {region for item in reading.evidence[row] for region in item.regions}
    regions = [region for region in outlined if region in pointed]
    masks = {region: np.zeros((space.SIZE,) * 3, dtype=bool) for region in regions}
    if regions:
        for region, probabilities in zip(regions, model.masks(reading, row, regions), strict=True):
            masks[region][model.preset.window] = (probabilities > 0.5).cpu().numpy()
    return masks
