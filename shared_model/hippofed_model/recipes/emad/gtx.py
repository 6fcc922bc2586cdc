"""GTX-Distill (EMAD section 3.3): a teacher learns grounding from annotations, then guides a student on everyone.

Departures: the student starts as the teacher, so one set of heads serves both. It must match the frozen teacher from a
harder view, a sentence with fillers put in or a shifted and mirrored scan, and it keeps what annotations exist.
"""

from collections.abc import Iterator, Sequence
from itertools import compress

import numpy as np
import torch
from torch import Tensor

from hippofed_model.clinical.verifier import Verdict
from hippofed_model.example import Example
from hippofed_model.networks.emad import Emad
from hippofed_model.networks.grounding import link_distillation, mask_distillation
from hippofed_model.networks.reader import Reading
from hippofed_model.plans.emad import Distillation, Teaching
from hippofed_model.recipes.base import Draw, Stage, parameters_of
from hippofed_model.recipes.emad.annotations import (
    Variation,
    annotated_regions,
    choose_group,
    grounded_rate,
    is_annotated,
    link_losses,
    mask_losses,
)
from hippofed_model.recipes.emad.references import own_links, reference
from hippofed_model.recipes.emad.reporting import allowed_answers, assess, write_reports

FILLERS, FILLER_SHARE = ("indeed", "notably", "meanwhile", "however"), 0.3
"""Dropping words instead would sometimes drop the measure's name, and teach the student to guess."""
OUTSIDE_LOGIT = -20.0


class TeacherStage(Stage):
    """Equation 8. Only the grounding heads train, so the reports and the probabilities stay as they are."""

    name = "teacher"

    def __init__(self, model: Emad, settings: Teaching) -> None:
        self.model, self.settings = model, settings
        self.links = settings.weights.links * (model.grounding.links == "sea")
        self.masks = settings.weights.masks
        heads = compress((model.sentence_head, model.mask_decoder), (self.links, self.masks))
        super().__init__(settings, parameters_of(model, (p for head in heads for p in head.parameters())))
        self.scores = ("loss", *compress(("links", "masks"), (self.links, self.masks)))

    def learning_rate(self, parameter: str) -> float:
        return grounded_rate(self.settings, parameter)

    def takes(self, example: Example) -> bool:
        linked = is_annotated(self.model, example) and (not example.visit.report or own_links(example))
        return bool((self.links and linked) or (self.masks and annotated_regions(self.model, example)))

    def losses(self, batch: Sequence[Draw]) -> Iterator[Tensor]:
        yield self._scored(batch, training=True)["loss"]

    def validate(self, batch: Sequence[Draw]) -> dict[str, Tensor]:
        return self._scored(batch, training=False)

    def _scored(self, batch: Sequence[Draw], *, training: bool) -> dict[str, Tensor]:
        terms = self._terms(self.model.read([draw.example for draw in batch]), batch, training=training)
        return {"loss": torch.stack(list(terms.values())).sum(0), **terms}

    def _terms(self, reading: Reading, batch: Sequence[Draw], *, training: bool) -> dict[str, Tensor]:
        model, terms = self.model, {}
        if self.links:
            assessments = assess(model, reading, allowed_answers(model, reading))
            links = [
                reference(model, example, items, assessment.diagnosis, random).links
                for (example, random), items, assessment in zip(batch, reading.evidence, assessments, strict=True)
            ]
            if training:  # a site's next report will have words that these lack
                links = [{_padded(s, d.random): f for s, f in own.items()} for own, d in zip(links, batch, strict=True)]
            terms["links"] = self.links * link_losses(model, links, reading.evidence)
        if self.masks:
            terms["masks"] = self.masks * mask_losses(model, reading, batch, training=training)
        return terms


class DistilStage(TeacherStage):
    """Equations 9 and 10, on the decoder's own reports. A person needs no annotation to take part."""

    name = "distil"
    settings: Distillation

    def __init__(self, model: Emad, settings: Distillation) -> None:
        super().__init__(model, settings)
        self.scores = (*self.scores, "distillation")

    def takes(self, example: Example) -> bool:
        return True

    def begin_stage(self) -> None:
        self.teacher = self.companion()

    def _terms(self, reading: Reading, batch: Sequence[Draw], *, training: bool) -> dict[str, Tensor]:
        model, temperature = self.model, self.settings.temperature
        verdicts = write_reports(model, reading)
        sentences = [[statement.text for statement in verdict.report.statements] for verdict in verdicts]
        regions = [self._regions(verdict, draw) for verdict, draw in zip(verdicts, batch, strict=True)]
        texts = model.region_texts()
        windows = {row: model.views([batch[row].example], "window")[0] for row, group in enumerate(regions) if group}
        with self.teacher.worn():
            taught_BSE = model.similarities(sentences, reading.evidence)[0] if self.links else None
            taught = {row: model.outline(w, reading.scan.trunk[row], texts, regions[row]) for row, w in windows.items()}

        losses_B = reading.features_BF.new_zeros(len(batch))
        if taught_BSE is not None:
            padded = [[_padded(text, draw.random) for text in row] for row, draw in zip(sentences, batch, strict=True)]
            similarity_BSE, real_BSE = model.similarities(padded, reading.evidence)
            losses_B = self.links * link_distillation(similarity_BSE, taught_BSE, real_BSE, temperature)
        for row, (taught_NXYZ, taught_box) in taught.items():
            varied, window_XYZ = Variation.draw(regions[row], batch[row].random), windows[row]
            whole_NXYZ = window_XYZ.new_full((len(taught_NXYZ), *window_XYZ.shape), OUTSIDE_LOGIT)
            whole_NXYZ[:, *taught_box] = taught_NXYZ
            names = varied.names(regions[row])
            logits_NXYZ, box = model.outline(varied.scan(window_XYZ), reading.scan.trunk[row], texts, names)
            loss = mask_distillation(logits_NXYZ, varied.moved(whole_NXYZ)[:, *box], temperature).mean()
            losses_B = losses_B + self.masks * loss * (torch.arange(len(batch), device=loss.device) == row)
        return {**super()._terms(reading, batch, training=training), "distillation": self.settings.kl * losses_B}

    def _regions(self, verdict: Verdict, draw: Draw) -> list[str]:
        """Choose among the regions that a report's evidence points to, and that the teacher has learnt."""
        named = {field for statement in verdict.report.statements for field, _ in statement.cited}
        pointed = {region for item in verdict.evidence if item.field in named for region in item.regions}
        regions = [region for region in self.model.statistics.regions if region in pointed]
        return choose_group(regions, draw.random) if regions and self.masks and draw.example.scan else []


def _padded(sentence: str, random: np.random.Generator) -> str:
    return " ".join(word + f" {random.choice(FILLERS)}" * (random.random() < FILLER_SHARE) for word in sentence.split())
