"""The EMAD model: from a visit to probabilities, a prompt for the decoder, and links to evidence and anatomy."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from hippofed_model.clinical.evidence import Evidence, describe, scan_evidence
from hippofed_model.clinical.measures import MEASURES
from hippofed_model.clinical.writer import Assessment
from hippofed_model.example import Example, View
from hippofed_model.networks.decoder import Decoder, Prompts
from hippofed_model.networks.diagnosis import DiagnosisHead
from hippofed_model.networks.encoders import ScanEncoder, ScanTokens, TextEncoder
from hippofed_model.networks.fusion import Fusion
from hippofed_model.networks.grounding import MaskDecoder, SentenceHead
from hippofed_model.networks.pretraining import PretrainingHeads
from hippofed_model.networks.tokens import pad
from hippofed_model.plans.emad import EmadPlan
from hippofed_model.presets import PRESETS
from hippofed_model.protocol import ModelSpec

QUESTION = "\nAssessment: {}, {} confidence.\n"
NO_EVIDENCE = "none"


@dataclass
class Reading:
    """What the model makes of a batch before it writes. Rows without a scan hold zeros."""

    examples: Sequence[Example]
    evidence: list[list[Evidence]]
    features_BF: Tensor
    has_scan_B: Tensor
    scan: ScanTokens
    table_logits_BA: Tensor
    scan_logits_BA: Tensor


@dataclass
class Encoded:
    """Each visit's texts, pooled and padded to E."""

    top_BED: Tensor
    trunk_BED: Tensor
    real_BE: Tensor


class Emad(nn.Module):
    def __init__(self, spec: ModelSpec, plan: EmadPlan) -> None:
        super().__init__()
        self.preset = preset = PRESETS[plan.preset]
        self.statistics = spec.statistics
        self.networks = networks = plan.networks
        self.scan_encoder = ScanEncoder(preset)
        self.text_encoder = TextEncoder(networks.text_encoder, spec.vocabulary)
        self.decoder = Decoder(networks.decoder, spec.vocabulary, networks.lora_rank)
        self.fusion = Fusion(preset.vision_width, self.text_encoder.width, preset.width, self.decoder.width)
        self.diagnosis = DiagnosisHead(spec.statistics, self.scan_encoder.side**3, preset.vision_width)
        self.sentence_head = SentenceHead(self.text_encoder.width, preset.width)
        self.mask_decoder = MaskDecoder(preset, self.text_encoder.width)
        self.pretraining = PretrainingHeads(preset, self.text_encoder.width)
        self.soft_scale = self.decoder.token_scale

    @property
    def device(self) -> torch.device:
        return self.diagnosis.mix.device

    def views(self, examples: Sequence[Example], name: View) -> Tensor:
        return torch.stack([example.scan.view(name) for example in examples if example.scan]).to(self.device)

    def read(self, examples: Sequence[Example]) -> Reading:
        features = np.stack([self.statistics.features(example.visit) for example in examples])
        features_BF = torch.from_numpy(features).to(self.device)
        has_scan_B = torch.tensor([example.scan is not None for example in examples], device=self.device)
        blank_BTD = features_BF.new_zeros(len(examples), self.scan_encoder.side**3, self.scan_encoder.width)
        scan = ScanTokens(blank_BTD, blank_BTD)
        if has_scan_B.any():
            present = self.scan_encoder(self.views(examples, "overview"))
            scan = ScanTokens(*(blank_BTD.index_copy(0, has_scan_B.nonzero()[:, 0], tokens) for tokens in present))
        scan_logits_BA = self.diagnosis.from_scan(scan.trunk) * has_scan_B[:, None]

        evidence = [describe(example.visit, self.statistics) for example in examples]
        for items, example, suspicious in zip(evidence, examples, self._suspicious(scan_logits_BA), strict=True):
            if example.scan:
                items.append(scan_evidence(suspicious, self.statistics))
        table_logits_BA = self.diagnosis.from_table(features_BF)
        return Reading(examples, evidence, features_BF, has_scan_B, scan, table_logits_BA, scan_logits_BA)

    def log_probabilities(self, reading: Reading) -> Tensor:
        return self.diagnosis.log_probabilities(reading.table_logits_BA, reading.scan_logits_BA, self.diagnosis.mix)

    def encode(self, texts: Sequence[Sequence[str]]) -> Encoded:
        """Encode each visit's texts, one by one. A text that recurs in the batch is read once."""
        distinct = list(dict.fromkeys([NO_EVIDENCE, *(text for row in texts for text in row)]))
        place = {text: index for index, text in enumerate(distinct)}
        tokens = self.text_encoder.read(distinct)
        rows_BE, real_BE = pad([[place[text] for text in row] or [0] for row in texts], self.device)
        top_BED = nn.functional.embedding(rows_BE, tokens.mean(tokens.top))
        return Encoded(top_BED, nn.functional.embedding(rows_BE, tokens.mean(tokens.trunk)), real_BE)

    def encode_evidence(self, reading: Reading) -> Encoded:
        return self.encode([[item.descriptor for item in items] for items in reading.evidence])

    def prompts(self, reading: Reading, encoded: Encoded, assessments: Sequence[Assessment]) -> Prompts:
        """Lay out the scan's and the evidence's soft tokens, the evidence as text, and the assessment to explain."""
        values = [torch.tensor([item.z for item in items] or [0.0]) for items in reading.evidence]
        values_BE = pad_sequence(values, batch_first=True).clamp(-5, 5).to(self.device)
        scan_BTD, evidence_BED = self.fusion(
            reading.scan.top, reading.has_scan_B, encoded.top_BED, values_BE, encoded.real_BE
        )
        texts = [
            self.decoder.tokeniser.encode(
                "".join(map(_in_prompt, items)) + QUESTION.format(assessment.diagnosis, assessment.confidence)
            )
            for items, assessment in zip(reading.evidence, assessments, strict=True)
        ]
        text_BTD = self.decoder.embed(pad(texts, self.device)[0])
        evidence_BED = self.soft_scale * evidence_BED + self._own_words(reading.evidence)
        parts = zip(self.soft_scale * scan_BTD, evidence_BED, text_BTD, strict=True)
        return Prompts.of(
            [
                torch.cat([scan[: len(scan) if example.scan else 0], evidence[: len(items)], text[: len(tokens)]])
                for (scan, evidence, text), example, items, tokens in zip(
                    parts, reading.examples, reading.evidence, texts, strict=True
                )
            ]
        )

    def similarities(self, sentences: Encoded, evidence: Encoded) -> Tensor:
        """Return the cosine of each sentence with each evidence item of its visit."""
        similarity_BSE: Tensor = self.sentence_head(sentences.trunk_BED) @ self.sentence_head(evidence.trunk_BED).mT
        return similarity_BSE

    def outline(self, reading: Reading, wanted: Sequence[tuple[int, str]]) -> Tensor:
        """Return mask logits, in the preset's window, for (row of the batch, region) pairs.

        The decoder is told a region's evidence text without its value, so that no volume gives the mask away.
        """
        rows = sorted({row for row, _ in wanted})
        text = self.text_encoder.read([MEASURES[region].title for _, region in wanted])
        logits_NXYZ: Tensor = self.mask_decoder(
            self.views([reading.examples[row] for row in rows], "window"),
            reading.scan.trunk.index_select(0, torch.tensor(rows, device=self.device)),
            text.trunk,
            text.real,
            torch.tensor([rows.index(row) for row, _ in wanted], device=self.device),
        )
        return logits_NXYZ

    def _own_words(self, evidence: Sequence[Sequence[Evidence]]) -> Tensor:
        """Sum the decoder's embeddings of each item's slot and status, so that one look finds both."""
        width = max(1, *map(len, evidence))
        words = [[f" {item.slot} {item.status}".rstrip() for item in items] for items in evidence]
        rows = [self.decoder.tokeniser.encode(text) for row in words for text in [*row, *[" "] * (width - len(row))]]
        tokens_NT, real_NT = pad(rows, self.device)
        return (self.decoder.embed(tokens_NT) * real_NT[..., None]).sum(1).view(len(evidence), width, -1)

    def _suspicious(self, scan_logits_BA: Tensor) -> list[bool | None]:
        """Whether each scan lowers the odds of CN; None if scans did not help on validation people."""
        if "CN" not in self.statistics.answers or not self.diagnosis.mix[1]:
            return [None] * len(scan_logits_BA)
        normal = self.statistics.answers.index("CN")
        given_scan_B = (self.diagnosis.prior_A + scan_logits_BA).log_softmax(-1)[:, normal]
        return list((given_scan_B < self.diagnosis.prior_A[normal]).tolist())


def _in_prompt(item: Evidence) -> str:
    name = item.field if item.kind == "other" else ""
    return "".join(f" {part}" for part in (item.slot, item.status, name, item.value) if part)
