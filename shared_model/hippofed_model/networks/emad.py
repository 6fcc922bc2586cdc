"""The EMAD model: from a visit to probabilities, a prompt for the decoder, and links to evidence and anatomy."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from hippofed_model.clinical.anatomy import MEDIAL_TEMPORAL, MEDIAL_TEMPORAL_BOX, OUTLINED
from hippofed_model.clinical.criteria import meets_criteria
from hippofed_model.clinical.evidence import Evidence
from hippofed_model.clinical.remarks import remarks
from hippofed_model.clinical.writer import Assessment
from hippofed_model.example import Example
from hippofed_model.networks.decoder import Decoder, Prompts
from hippofed_model.networks.encoders import ScanEncoder, TextEncoder, TextTokens
from hippofed_model.networks.fusion import Fusion, octants
from hippofed_model.networks.grounding import SentenceHead
from hippofed_model.networks.kernels import recomputed
from hippofed_model.networks.mask_decoder import MaskDecoder
from hippofed_model.networks.pretraining import PretrainingHeads
from hippofed_model.networks.reader import Reader, Reading
from hippofed_model.networks.slices import SliceEncoder
from hippofed_model.networks.tokens import pad
from hippofed_model.plans.emad import EmadPlan
from hippofed_model.presets import PRESETS
from hippofed_model.protocol import ModelSpec

QUESTION = "\nAssessment: {}, {} confidence, criteria {}.\n"
MET, UNMET = "met", "unmet"
NO_EVIDENCE = "none"
SLICE_PIXELS = 224
Box = tuple[slice, ...]
Texts = Sequence[Sequence[str]]


@dataclass
class Encoded:
    """Each visit's texts, pooled and padded to E."""

    top_BED: Tensor
    real_BE: Tensor


class Emad(Reader):
    def __init__(self, spec: ModelSpec, plan: EmadPlan) -> None:
        preset = PRESETS[plan.preset]
        economy = {"bfloat16": preset.bfloat16, "checkpointing": preset.checkpointing}
        networks, side = plan.networks, preset.overview // preset.patch
        super().__init__(
            spec.statistics,
            SliceEncoder(
                networks.vision, SLICE_PIXELS if networks.vision else preset.overview, preset.vision_width, side
            )
            if networks.scan_encoder == "slices"
            else ScanEncoder(preset, **economy),
        )
        self.preset = preset
        self.grounding = plan.grounding
        self.networks = networks
        self.text_encoder = TextEncoder(networks.text_encoder, spec.vocabulary, **economy)
        self.decoder = Decoder(
            networks.decoder, spec.vocabulary, networks.lora_rank, checkpointing=preset.checkpointing
        )
        self.fusion = Fusion(preset.vision_width, self.text_encoder.width, preset.width, self.decoder.width)
        self.sentence_head = SentenceHead(self.text_encoder.width, preset.width)
        self.mask_decoder = MaskDecoder(networks.mask_channels, preset.vision_width, self.text_encoder.width)
        self.pretraining = PretrainingHeads(preset, self.text_encoder.width)
        self.soft_scale = self.decoder.token_scale

    def read(self, examples: Sequence[Example]) -> Reading:
        reading = super().read(examples)
        for example, items in zip(examples, reading.evidence, strict=True):
            items += remarks(example.visit, items, self.statistics)
        return reading

    def encode_evidence(self, reading: Reading) -> Encoded:
        tokens, rows_BE, real_BE = self._read_once([[item.descriptor for item in items] for items in reading.evidence])
        return Encoded(nn.functional.embedding(rows_BE, tokens.mean(tokens.top)), real_BE)

    def prompts(self, reading: Reading, encoded: Encoded, assessments: Sequence[Assessment]) -> Prompts:
        """Lay out the scan's and the evidence's soft tokens, the evidence as text, and the assessment to explain."""
        values = [torch.tensor([item.z for item in items] or [0.0]) for items in reading.evidence]
        values_BE = pad_sequence(values, batch_first=True).clamp(-5, 5).to(self.device)
        scan_BTD, evidence_BED = self.fusion(
            reading.scan.top, reading.has_scan_B, encoded.top_BED, values_BE, encoded.real_BE
        )
        texts = [
            self.decoder.tokeniser.encode("".join(map(_in_prompt, items)) + _question(items, assessment))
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

    def similarities(self, sentences: Texts, evidence: Sequence[Sequence[Evidence]]) -> tuple[Tensor, Tensor]:
        """Return the cosine of each sentence with each evidence item of its visit, and which pairs are real."""
        descriptors = [[item.descriptor for item in items] for items in evidence]
        tokens, rows, real = self._read_once([*sentences, *descriptors])
        if self.grounding.links == "sea":
            placed_ND = self.sentence_head(tokens.trunk, tokens.real)
        else:
            placed_ND = nn.functional.normalize(tokens.mean(tokens.trunk), dim=-1)
        sentences_BSD, evidence_BED = nn.functional.embedding(rows, placed_ND).chunk(2)
        real_BS, real_BE = (real & (rows > 0)).chunk(2)
        return sentences_BSD @ evidence_BED.mT, real_BS[:, :, None] & real_BE[:, None]

    def region_texts(self) -> TextTokens:
        """Read each region's evidence text, without a value, so that no volume gives a mask away."""
        return self.text_encoder.read([f"{title} volume" for title in OUTLINED.values()])

    def outline(
        self, window_XYZ: Tensor, scan_TD: Tensor, texts: TextTokens, regions: Sequence[str]
    ) -> tuple[Tensor, Box]:
        """Return one scan's mask logits for a group from `box_groups`, and the part of the window that they cover."""
        origin = self.preset.window_start
        if regions[0] in MEDIAL_TEMPORAL:
            box = tuple(slice(s.start - o, s.stop - o) for s, o in zip(MEDIAL_TEMPORAL_BOX, origin, strict=True))
        else:
            extents = (window_XYZ.ne(0).any(others).nonzero() for others in ((1, 2), (0, 2), (0, 1)))
            box = tuple(slice(int(extent[0]) // 2 * 2, int(extent[-1]) + 1) for extent in extents)
        rows = [list(OUTLINED).index(region) for region in regions]
        decode = partial(self.mask_decoder, attend=self.grounding.masks == "evidence")
        logits_NXYZ: Tensor = (recomputed(decode) if self.preset.checkpointing else decode)(
            window_XYZ[box],
            [side.start + first for side, first in zip(box, origin, strict=True)],
            octants(scan_TD[None])[0],
            texts.trunk[rows],
            texts.real[rows],
        )
        return logits_NXYZ.float(), box

    @torch.no_grad()
    def masks(self, reading: Reading, row: int, regions: Sequence[str]) -> Tensor:
        """Return each region's probabilities, over the whole window of one visit's scan."""
        window_XYZ, texts = self.views([reading.examples[row]], "window")[0], self.region_texts()
        masks_NXYZ = window_XYZ.new_zeros(len(regions), *window_XYZ.shape)
        for group in box_groups(regions):
            logits_NXYZ, box = self.outline(window_XYZ, reading.scan.trunk[row], texts, group)
            masks_NXYZ[:, *box][[regions.index(region) for region in group]] = logits_NXYZ.sigmoid()
        return masks_NXYZ

    def _read_once(self, texts: Texts) -> tuple[TextTokens, Tensor, Tensor]:
        """Read each distinct text. Return also each visit's rows among them, with row 0 for a visit that has none."""
        distinct = list(dict.fromkeys([NO_EVIDENCE, *(text for row in texts for text in row)]))
        place = {text: index for index, text in enumerate(distinct)}
        rows_BE, real_BE = pad([[place[text] for text in row] or [0] for row in texts], self.device)
        return self.text_encoder.read(distinct), rows_BE, real_BE

    def _own_words(self, evidence: Sequence[Sequence[Evidence]]) -> Tensor:
        """Sum the decoder's embeddings of each item's slot and status, so that one look finds both."""
        width = max(1, *map(len, evidence))
        words = [[f" {item.slot} {item.status}".rstrip() for item in items] for items in evidence]
        rows = [self.decoder.tokeniser.encode(text) for row in words for text in [*row, *[" "] * (width - len(row))]]
        tokens_NT, real_NT = pad(rows, self.device)
        return (self.decoder.embed(tokens_NT) * real_NT[..., None]).sum(1).view(len(evidence), width, -1)


def box_groups(regions: Sequence[str]) -> list[list[str]]:
    """Group the regions that are sought in the same box: the medial temporal lobes, and then the rest."""
    groups = ([region for region in regions if (region in MEDIAL_TEMPORAL) == inside] for inside in (True, False))
    return [group for group in groups if group]


def _question(evidence: Sequence[Evidence], assessment: Assessment) -> str:
    """The criteria are applied by rule, like each measure's cut-off. Left to a small decoder, one in ten goes wrong."""
    met = meets_criteria(evidence, assessment.diagnosis)
    return QUESTION.format(assessment.diagnosis, assessment.confidence, MET if met else UNMET)


def _in_prompt(item: Evidence) -> str:
    name = item.field if item.kind == "other" else ""
    value = "" if item.kind == "remark" else item.value
    return "".join(f" {part}" for part in (item.slot, item.status, name, value) if part)
