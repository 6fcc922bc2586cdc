"""The EMAD model: from a visit to probabilities, a prompt for the decoder, and links to evidence and anatomy."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from hippofed_model.clinical.evidence import Evidence
from hippofed_model.clinical.measures import MEASURES
from hippofed_model.clinical.writer import Assessment
from hippofed_model.networks.decoder import Decoder, Prompts
from hippofed_model.networks.encoders import ScanEncoder, TextEncoder
from hippofed_model.networks.fusion import Fusion
from hippofed_model.networks.grounding import MaskDecoder, SentenceHead
from hippofed_model.networks.pretraining import PretrainingHeads
from hippofed_model.networks.reader import Reader, Reading
from hippofed_model.networks.tokens import pad
from hippofed_model.plans.emad import EmadPlan
from hippofed_model.presets import PRESETS
from hippofed_model.protocol import ModelSpec

QUESTION = "\nAssessment: {}, {} confidence.\n"
NO_EVIDENCE = "none"


@dataclass
class Encoded:
    """Each visit's texts, pooled and padded to E."""

    top_BED: Tensor
    trunk_BED: Tensor
    real_BE: Tensor


class Emad(Reader):
    def __init__(self, spec: ModelSpec, plan: EmadPlan) -> None:
        preset = PRESETS[plan.preset]
        super().__init__(spec.statistics, ScanEncoder(preset))
        self.preset = preset
        self.networks = networks = plan.networks
        self.text_encoder = TextEncoder(networks.text_encoder, spec.vocabulary)
        self.decoder = Decoder(networks.decoder, spec.vocabulary, networks.lora_rank)
        self.fusion = Fusion(preset.vision_width, self.text_encoder.width, preset.width, self.decoder.width)
        self.sentence_head = SentenceHead(self.text_encoder.width, preset.width)
        self.mask_decoder = MaskDecoder(preset, self.text_encoder.width)
        self.pretraining = PretrainingHeads(preset, self.text_encoder.width)
        self.soft_scale = self.decoder.token_scale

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


def _in_prompt(item: Evidence) -> str:
    name = item.field if item.kind == "other" else ""
    return "".join(f" {part}" for part in (item.slot, item.status, name, item.value) if part)
