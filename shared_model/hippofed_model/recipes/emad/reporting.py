"""From a reading to an assessment and a verified report: the steps that training, testing and diagnosis share."""

from collections.abc import Sequence
from itertools import product

import torch
from torch import Tensor

from hippofed_model.clinical.anatomy import region_number
from hippofed_model.clinical.evidence import Evidence, fill
from hippofed_model.clinical.measures import measure
from hippofed_model.clinical.verifier import Verdict, verify
from hippofed_model.clinical.writer import Assessment
from hippofed_model.example import Example
from hippofed_model.networks.emad import Emad
from hippofed_model.networks.reader import Reader, Reading
from hippofed_model.sums import Array
from hippofed_model.visit import UNDETERMINED, compatible

MIXES = list(product((1.0, 0.85, 0.7, 0.55, 1.2), (0.0, 0.2, 0.4, 0.6, 0.8, 1.0)))
"""Candidate weights for the table's and the scan's logits. On a tie the first wins, which ignores the scan."""


def allowed_answers(model: Reader, reading: Reading) -> Tensor:
    """Return which answers agree with each label. Without a label, all do."""
    answers = model.statistics.answers
    labels = (example.visit.diagnosis for example in reading.examples)
    rows = [[label is not None and compatible(label, answer) for answer in answers] or [True] for label in labels]
    allowed_BA = torch.tensor(rows, device=model.device)
    return allowed_BA | ~allowed_BA.any(1, keepdim=True)


def label_loss(log_probabilities_BA: Tensor, allowed_BA: Tensor) -> Tensor:
    """The negative log-probability of a set of classes; 0 if all are allowed."""
    return -log_probabilities_BA.masked_fill(~allowed_BA, -torch.inf).logsumexp(-1)


def diagnosis_loss(model: Reader, reading: Reading, allowed_BA: Tensor, training: bool) -> Tensor:
    """Each head learns alone, so that a scan head which memorises its cohort cannot starve the table's."""
    head = model.diagnosis
    table_B = label_loss((head.prior_A + reading.table_logits_BA).log_softmax(-1), allowed_BA)
    scan_B = label_loss((head.prior_A + reading.scan_logits_BA).log_softmax(-1), allowed_BA) * reading.has_scan_B
    if not training:
        return table_B + scan_B
    return table_B + scan_B + head.penalty(reading.features_BF) * ~allowed_BA.all(1)


def calibration_terms(model: Reader, examples: Sequence[Example]) -> Array:
    """Return each candidate's loss, less the candidates' mean, which is the same for all and would be clipped."""
    reading = model.read(examples)
    allowed_BA, logits = allowed_answers(model, reading), (reading.table_logits_BA, reading.scan_logits_BA)
    losses_BM = torch.stack(
        [label_loss(model.diagnosis.log_probabilities(*logits, torch.tensor(mix)), allowed_BA) for mix in MIXES], 1
    )
    return (losses_BM - losses_BM.mean(1, keepdim=True)).cpu().double().numpy()


def calibrate(model: Reader, totals: Array) -> None:
    model.diagnosis.mix.data.copy_(torch.tensor(MIXES[int(totals.round(4).argmin())]))


@torch.no_grad()
def assess(model: Reader, reading: Reading, allowed_BA: Tensor | None = None) -> list[Assessment]:
    """Choose each visit's likeliest answer, among those allowed.

    The model declines if it knows fewer than two diagnoses, or if a visit has only background where others had more.
    """
    statistics = model.statistics
    probabilities_BA = model.log_probabilities(reading).exp()
    best_B, choice_B = (probabilities_BA if allowed_BA is None else probabilities_BA.where(allowed_BA, -1)).max(1)
    finding_F = torch.tensor([measure(name).kind != "background" for name in statistics.measures], dtype=torch.bool)
    needed_F = finding_F if finding_F.any() or statistics.scans else ~finding_F
    enough_B = (~reading.features_BF.isnan().cpu() & needed_F).any(1) | reading.has_scan_B.cpu()
    return [
        Assessment.of(statistics.answers[choice], best)
        if statistics.answers and enough
        else Assessment.of(UNDETERMINED, 0)
        for best, choice, enough in zip(best_B.tolist(), choice_B.tolist(), enough_B.tolist(), strict=True)
    ]


def judge(model: Emad, tokens: Sequence[int], evidence: Sequence[Evidence]) -> Verdict:
    return verify(fill(model.decoder.tokeniser.decode(tokens), evidence), evidence)


@torch.no_grad()
def write_reports(model: Emad, reading: Reading) -> list[Verdict]:
    """Write each visit's report greedily and verify it. Nothing is repaired."""
    prompts = model.prompts(reading, model.encode_evidence(reading), assess(model, reading))
    completions = model.decoder.generate(prompts)
    return [judge(model, tokens, items) for tokens, items in zip(completions, reading.evidence, strict=True)]


def true_masks(model: Emad, reading: Reading, wanted: Sequence[tuple[int, str]]) -> Tensor:
    labels_NXYZ = model.views([reading.examples[row] for row, _ in wanted], "regions")
    numbers_N = torch.tensor([region_number(region) for _, region in wanted], dtype=torch.uint8, device=model.device)
    return (labels_NXYZ == numbers_N[:, None, None, None]).float()
