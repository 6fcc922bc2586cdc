"""From a reading to an assessment and a verified report: the steps that training, testing and diagnosis share."""

from collections.abc import Sequence
from itertools import product

import torch
from torch import Tensor

from hippofed_model.clinical.evidence import fill
from hippofed_model.clinical.measures import measure
from hippofed_model.clinical.verifier import Verdict, verify
from hippofed_model.clinical.writer import Assessment
from hippofed_model.example import Example
from hippofed_model.networks.emad import Emad
from hippofed_model.networks.reader import Reader, Reading
from hippofed_model.sums import Array
from hippofed_model.visit import UNDETERMINED, compatible
from hippofed_model.weights import Parameters

MIXES = list(product((1.0, 0.85, 0.7, 0.55, 1.2), (0.0, 0.2, 0.4, 0.6, 0.8, 1.0)))
"""Candidate weights for the table's and the scan's logits. On a tie the first wins, which ignores the scan."""

DIRECT = ("cognition", "biomarkers", "imaging")
MIN_OWN_SHARE = 0.25
PRIVATE_HASTE, DIAGNOSIS_SHARE = 4, 0.9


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
    """Each head learns alone, so that a scan head which memorises its cohort cannot starve the table's.

    Under differential privacy neither can memorise, and one loss makes the most of each person's clipped gradient.
    """
    head, table_BA, scan_BA = model.diagnosis, reading.table_logits_BA, reading.scan_logits_BA

    def loss(logits_BA: Tensor) -> Tensor:
        return label_loss((head.prior_A + logits_BA).log_softmax(-1), allowed_BA)

    private = model.statistics.private
    losses_B = loss(table_BA + scan_BA) if private else loss(table_BA) + loss(scan_BA) * reading.has_scan_B
    return losses_B + head.penalty(reading.features_BF) * ~allowed_BA.all(1) if training else losses_B


def diagnosis_rate(model: Reader, rate: float) -> float:
    """Adam divides by the size of the noise, which would leave a private head short of its optimum."""
    return rate * (PRIVATE_HASTE if model.statistics.private else 1)


def diagnosis_apart(parameters: Parameters) -> list[tuple[float, Parameters]]:
    """The diagnosis heads' few weights decide most, so the larger networks' gradients must not crowd them out."""
    heads = {name: parameter for name, parameter in parameters.items() if name.startswith("diagnosis.")}
    rest = {name: parameter for name, parameter in parameters.items() if name not in heads}
    return [(DIAGNOSIS_SHARE, heads), (1 - DIAGNOSIS_SHARE, rest)]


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
    """Choose each visit's likeliest answer, among those allowed. With too little evidence, decline."""
    answers = model.statistics.answers
    probabilities_BA = model.log_probabilities(reading).exp()
    best_B, choice_B = (probabilities_BA if allowed_BA is None else probabilities_BA.where(allowed_BA, -1)).max(1)
    return [
        Assessment.of(answers[choice], best) if answers and enough else Assessment.of(UNDETERMINED, 0)
        for best, choice, enough in zip(best_B.tolist(), choice_B.tolist(), _enough(model, reading), strict=True)
    ]


def _enough(model: Reader, reading: Reading) -> list[bool]:
    """A diagnosis needs a scan that calibration gave weight, a measure of the brain, or a fair share of the site's own.

    Background and blood values are enough only for a model that knows nothing else.
    """
    measures = [measure(name) for name in model.statistics.measures]
    present_BF = ~reading.features_BF.isnan().cpu()
    direct_F = torch.tensor([m.category in DIRECT and m.kind != "background" for m in measures], dtype=torch.bool)
    own_F = torch.tensor([not m.known for m in measures], dtype=torch.bool)
    scans_help = model.statistics.scans and bool(model.diagnosis.mix[1] or not measures)
    if not (direct_F.any() or own_F.any() or scans_help):
        own_F = ~own_F
    enough_B = (present_BF & direct_F).any(1) | ((present_BF & own_F).sum(1) > MIN_OWN_SHARE * own_F.sum())
    return (enough_B | (reading.has_scan_B.cpu() & scans_help)).tolist()


@torch.no_grad()
def write_reports(model: Emad, reading: Reading) -> list[Verdict]:
    """Write each visit's report greedily and verify it. Nothing is repaired."""
    prompts = model.prompts(reading, model.encode_evidence(reading), assess(model, reading))
    drafts = map(model.decoder.tokeniser.decode, model.decoder.generate(prompts))
    return [verify(fill(draft, items), items) for draft, items in zip(drafts, reading.evidence, strict=True)]
