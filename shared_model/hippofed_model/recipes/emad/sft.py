"""Stage 2: learn the diagnosis, the report and its grounding (EMAD equations 1, 7 and 13).

Departures: probabilities have heads of their own, and the decoder is prompted with the assessment that it must
explain. Networks without pretrained weights train whole. Evidence is shuffled, and some reports are rehearsed on
invented records, so that any mix of measures can be reported.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from hippofed_model.clinical.evidence import Evidence, describe, fill, scan_evidence
from hippofed_model.clinical.rehearsal import rehearsal
from hippofed_model.clinical.writer import Sentence, lay_out, write_sentences
from hippofed_model.example import Example, View
from hippofed_model.networks.emad import Emad, Encoded
from hippofed_model.networks.grounding import link_loss, mask_loss
from hippofed_model.networks.reader import Reading
from hippofed_model.plans.emad import Supervised
from hippofed_model.presets import Preset
from hippofed_model.recipes.base import Draw, Stage
from hippofed_model.recipes.emad.reporting import allowed_answers, assess, diagnosis_loss, true_masks
from hippofed_model.weights import Parameters


class InventedScan:
    """Noise of a random strength, from which the decoder learns that a report rests on the evidence's words."""

    annotated = ()

    def __init__(self, preset: Preset, random: np.random.Generator) -> None:
        side = preset.overview
        self._overview = torch.from_numpy(random.normal(0, random.uniform(0, 0.5), (side,) * 3)).float()

    def view(self, name: View) -> Tensor:
        return self._overview


class SupervisedStage(Stage):
    name = "sft"

    def __init__(self, model: Emad, settings: Supervised, parameters: Parameters) -> None:
        super().__init__(settings, parameters)
        self.model = model
        self.settings = settings
        self.scores = ("loss", *(name for name, weight in settings.weights if weight))

    def learning_rate(self, parameter: str) -> float:
        if parameter.startswith("diagnosis."):
            return self.settings.diagnosis_learning_rate
        if parameter.startswith("mask_decoder."):
            return self.settings.mask_learning_rate
        return self.settings.learning_rate

    def losses(self, batch: Sequence[Draw]) -> Iterator[Tensor]:
        # Noise would drown a decoder that starts from nothing, so it then learns from `public_loss` alone.
        prose = not self.model.statistics.private or bool(self.model.networks.decoder)
        yield torch.stack(list(self._terms(batch, training=True, prose=prose).values())).sum(0)

    def validate(self, batch: Sequence[Draw]) -> dict[str, Tensor]:
        terms = self._terms(batch, training=False, prose=True)
        return {"loss": torch.stack(list(terms.values())).sum(0), **terms}

    def clipping_groups(self) -> list[Parameters]:
        """The table's few weights decide most, so the larger networks' gradients must not crowd them out."""
        groups: dict[str, dict[str, nn.Parameter]] = {}
        for name, parameter in self.parameters.items():
            if name.startswith("diagnosis.table"):
                groups.setdefault("table", {})[name] = parameter
            elif self.model.networks.decoder or name.startswith(("diagnosis.", "mask_decoder.")):
                groups.setdefault("rest", {})[name] = parameter
        return list(groups.values())

    def public_loss(self, random: np.random.Generator) -> Tensor | None:
        """Report on invented records."""
        statistics = self.model.statistics
        examples = [
            Example("", rehearsal(statistics, random), InventedScan(self.model.preset, random) if scanned else None)
            for scanned in (random.random(self.schedule.batch_size) < 0.7 * statistics.scans)
        ]
        reading = self.model.read(examples)
        answers = random.integers(max(1, len(statistics.answers)), size=len(examples)).tolist()
        allowed_BA = torch.eye(max(1, len(statistics.answers)), dtype=torch.bool, device=self.model.device)[answers]
        allowed_BA[: len(examples) // 2] = True  # the others explain an answer that the findings may not favour
        terms = self._prose_terms(reading, allowed_BA, [Draw(example, random) for example in examples], training=True)
        return torch.stack(list(terms.values())).sum(0).mean() if terms else None

    def _terms(self, batch: Sequence[Draw], *, training: bool, prose: bool) -> dict[str, Tensor]:
        weights = self.settings.weights
        reading = self.model.read([draw.example for draw in batch])
        allowed_BA = allowed_answers(self.model, reading)
        terms = {"diagnosis": weights.diagnosis * diagnosis_loss(self.model, reading, allowed_BA, training)}
        if weights.masks:
            terms["masks"] = weights.masks * self._mask_loss(reading, batch)
        return terms | (self._prose_terms(reading, allowed_BA, batch, training=training) if prose else {})

    def _prose_terms(
        self, reading: Reading, allowed_BA: Tensor, batch: Sequence[Draw], *, training: bool
    ) -> dict[str, Tensor]:
        model, weights = self.model, self.settings.weights
        if not (weights.report or weights.links):
            return {}
        assessments = assess(model, reading, allowed_BA)
        if training:
            reading.evidence = [self._vary(e, draw) for e, draw in zip(reading.evidence, batch, strict=True)]
        reasoning = [
            write_sentences(items, assessment.diagnosis, draw.random)
            for items, assessment, draw in zip(reading.evidence, assessments, batch, strict=True)
        ]
        if training:
            reading.evidence = [
                [items[index] for index in draw.random.permutation(len(items))]
                for items, draw in zip(reading.evidence, batch, strict=True)
            ]
        encoded = model.encode_evidence(reading)

        terms = {"links": weights.links * self._link_loss(reading, encoded, reasoning)} if weights.links else {}
        if weights.report:
            tokeniser = model.decoder.tokeniser
            reports = [
                [*tokeniser.encode(lay_out([sentence.draft for sentence in sentences], assessment)), tokeniser.end]
                for sentences, assessment in zip(reasoning, assessments, strict=True)
            ]
            log_BT, _ = model.decoder.log_probabilities(model.prompts(reading, encoded, assessments), reports)
            terms["report"] = -weights.report * log_BT.sum(1)
        return terms

    def _vary(self, evidence: list[Evidence], draw: Draw) -> list[Evidence]:
        """Return a visit's evidence, or now and then a rehearsal's."""
        statistics, random = self.model.statistics, draw.random
        if random.random() >= self.settings.rehearsal_share:
            return evidence
        scan = [scan_evidence([None, False, True][random.integers(3)], statistics)] if draw.example.scan else []
        return describe(rehearsal(statistics, random), statistics) + scan or evidence

    def _link_loss(self, reading: Reading, evidence: Encoded, reasoning: Sequence[Sequence[Sentence]]) -> Tensor:
        rows = list(zip(reasoning, reading.evidence, strict=True))
        sentences = self.model.encode([[fill(sentence.draft, items) for sentence in row] for row, items in rows])
        real_BSE = sentences.real_BE[:, :, None] & evidence.real_BE[:, None]
        linked = np.zeros(real_BSE.shape, dtype=bool)
        for index, (row, items) in enumerate(rows):
            linked[index, : len(row), : len(items)] = [[item.field in s.fields for item in items] for s in row]
        linked_BSE = torch.from_numpy(linked).to(real_BSE.device)
        return link_loss(self.model.similarities(sentences, evidence), linked_BSE, real_BSE)

    def _mask_loss(self, reading: Reading, batch: Sequence[Draw]) -> Tensor:
        """Outline, on each annotated scan, one structure on both sides: every other time, the hippocampus."""
        wanted: list[tuple[int, str]] = []
        for row, (example, random) in enumerate(batch):
            if example.scan and (regions := example.scan.annotated):
                structure = regions[random.integers(len(regions)) if random.random() < 0.5 else 0].partition("_")[2]
                wanted += [(row, region) for region in regions if region.partition("_")[2] == structure]
        losses_B = reading.features_BF.new_zeros(len(batch))
        if not wanted:
            return losses_B
        masks_N = mask_loss(self.model.outline(reading, wanted), true_masks(self.model, reading, wanted))
        return losses_B.index_add(0, torch.tensor([row for row, _ in wanted], device=losses_B.device), masks_N / 2)
