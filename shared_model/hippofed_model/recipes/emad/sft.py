"""Stage 2: learn the diagnosis, the report and its grounding (EMAD equations 1, 7 and 13).

Departures: probabilities have heads of their own, and the decoder is prompted with the assessment that it must
explain. Networks without pretrained weights train whole. Evidence is shuffled, and some reports are rehearsed on
invented records, so that any mix of measures can be reported.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from hippofed_model.clinical.evidence import Evidence, describe, scan_evidence
from hippofed_model.clinical.rehearsal import rehearsal
from hippofed_model.clinical.remarks import remarks
from hippofed_model.clinical.writer import lay_out
from hippofed_model.example import Example, View
from hippofed_model.networks.emad import Emad
from hippofed_model.networks.reader import Reading
from hippofed_model.plans.emad import Supervised
from hippofed_model.presets import Preset
from hippofed_model.recipes.base import Draw, Stage
from hippofed_model.recipes.emad.annotations import grounded_rate, link_losses, mask_losses
from hippofed_model.recipes.emad.references import reference
from hippofed_model.recipes.emad.reporting import (
    allowed_answers,
    assess,
    diagnosis_apart,
    diagnosis_loss,
    diagnosis_rate,
)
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
            return diagnosis_rate(self.model, self.settings.diagnosis_learning_rate)
        return grounded_rate(self.settings, parameter)

    def losses(self, batch: Sequence[Draw]) -> Iterator[Tensor]:
        # Noise would drown a decoder that starts from nothing, so it then learns from `public_loss` alone.
        prose = not self.model.statistics.private or bool(self.model.networks.decoder)
        yield torch.stack(list(self._terms(batch, training=True, prose=prose).values())).sum(0)

    def validate(self, batch: Sequence[Draw]) -> dict[str, Tensor]:
        terms = self._terms(batch, training=False, prose=True)
        return {"loss": torch.stack(list(terms.values())).sum(0), **terms}

    def clipping_groups(self) -> list[tuple[float, Parameters]]:
        learnt = "" if self.model.networks.decoder else ("diagnosis.", "mask_decoder.")
        return diagnosis_apart({name: p for name, p in self.parameters.items() if name.startswith(learnt)})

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
            terms["masks"] = weights.masks * mask_losses(self.model, reading, batch, training=training)
        return terms | (self._prose_terms(reading, allowed_BA, batch, training=training) if prose else {})

    def _prose_terms(
        self, reading: Reading, allowed_BA: Tensor, batch: Sequence[Draw], *, training: bool
    ) -> dict[str, Tensor]:
        model, weights = self.model, self.settings.weights
        if not (weights.report or weights.links):
            return {}
        assessments = assess(model, reading, allowed_BA)
        examples = list(reading.examples)
        for row, (_, random) in enumerate(batch if training else ()):
            if random.random() < self.settings.rehearsal_share:
                examples[row], reading.evidence[row] = self._rehearse(examples[row], random)
        references = [
            reference(model, example, items, assessment.diagnosis, draw.random)
            for example, items, assessment, draw in zip(examples, reading.evidence, assessments, batch, strict=True)
        ]
        if training:
            reading.evidence = [
                [items[index] for index in draw.random.permutation(len(items))]
                for items, draw in zip(reading.evidence, batch, strict=True)
            ]

        terms = {}
        if weights.links:
            terms["links"] = weights.links * link_losses(model, [links for _, links in references], reading.evidence)
        if weights.report:
            tokeniser = model.decoder.tokeniser
            reports = [
                [*tokeniser.encode(lay_out(drafts, assessment)), tokeniser.end]
                for (drafts, _), assessment in zip(references, assessments, strict=True)
            ]
            prompts = model.prompts(reading, model.encode_evidence(reading), assessments)
            terms["report"] = -weights.report * model.decoder.log_probabilities(prompts, reports)[0].sum(1)
        return terms

    def _rehearse(self, example: Example, random: np.random.Generator) -> tuple[Example, list[Evidence]]:
        """Put an invented record in a visit's place, and return it with its evidence."""
        statistics = self.model.statistics
        visit = rehearsal(statistics, random)
        evidence = describe(visit, statistics)
        if example.scan:
            evidence.append(scan_evidence([None, False, True][random.integers(3)], statistics))
        return replace(example, visit=visit), evidence + remarks(visit, evidence, statistics)
