"""Pretrained models that score reports, and that nothing trains."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.nn import functional

from hippofed_model.clinical.criteria import CONTRADICTED, ENTAILED, WEAK
from hippofed_model.clinical.parser import ParsedReport
from hippofed_model.errors import HippofedError
from hippofed_model.networks.pretrained import load_pretrained

HYPOTHESES = {
    "CN": "Cognition is normal.",
    "MCI": "Cognition is mildly impaired.",
    "Dementia": "Cognition is severely impaired.",
    "Impaired": "Cognition is impaired.",
}
"""Stock models judge a bare label at chance."""

_LEVELS = {"contradiction": CONTRADICTED, "neutral": WEAK, "entailment": ENTAILED}
MAX_TOKENS = 512


class _Judge:
    def __init__(self, kind: str, name: str, device: torch.device) -> None:
        network, self._tokeniser = load_pretrained(kind, name)
        self._network = network.to(device).eval().requires_grad_(False)

    def _read(self, *texts: str) -> Any:
        tokens = self._tokeniser(*texts, truncation=True, max_length=MAX_TOKENS, return_tensors="pt")
        return self._network(**tokens.to(self._network.device), output_hidden_states=True)


class Entailment(_Judge):
    """EMAD's equation 12."""

    def __init__(self, name: str, device: torch.device) -> None:
        super().__init__("AutoModelForSequenceClassification", name, device)
        self._labels: Sequence[str] = [label.lower() for _, label in sorted(self._network.config.id2label.items())]
        if set(self._labels) != set(_LEVELS):
            raise HippofedError(
                f"`judges.nli` must name a model with the labels {', '.join(_LEVELS)}; {name} has none."
            )

    def __call__(self, report: ParsedReport) -> float:
        """Rate the diagnosis against the findings. A sentence that names a diagnosis would beg the question."""
        findings = " ".join(statement.text for statement in report.statements if not statement.diagnoses)
        if not findings or report.diagnosis not in HYPOTHESES:
            return WEAK if report.diagnosis else CONTRADICTED
        return _LEVELS[self._labels[int(self._read(findings, HYPOTHESES[report.diagnosis]).logits.argmax())]]


class BertScore(_Judge):
    """The F1 of Zhang et al. 2020, without IDF weights or rescaling."""

    def __init__(self, name: str, layer: int | None, device: torch.device) -> None:
        super().__init__("AutoModel", name, device)
        depth = self._network.config.num_hidden_layers
        self._layer = layer or depth
        if self._layer > depth:
            raise HippofedError(f"`judges.bertscore_layer` is {layer}, but {name} has {depth} layers.")

    def __call__(self, report: str, reference: str) -> float:
        ours, theirs = (
            functional.normalize(self._read(text).hidden_states[self._layer][0].float(), dim=-1)
            for text in (report, reference)
        )
        cosines = ours @ theirs.T
        if min(cosines.shape) <= 2:
            return 0.0
        # The first and last tokens are markers: they can be matched, but are not scored.
        precision, recall = cosines[1:-1].amax(1).mean(), cosines[:, 1:-1].amax(0).mean()
        return float(2 * precision * recall / (precision + recall))
