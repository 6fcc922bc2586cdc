"""Each test example's figures: of its report's words, of its links and of its masks."""

from collections.abc import Sequence
from functools import cached_property

import torch

from hippofed_model.clinical.anatomy import MEDIAL_TEMPORAL, PARTS, structure_of
from hippofed_model.clinical.criteria import ENTAILED
from hippofed_model.clinical.evidence import Evidence, fill
from hippofed_model.clinical.verifier import Verdict
from hippofed_model.clinical.writer import write_sentences
from hippofed_model.example import Example
from hippofed_model.metrics.ranking import ranking_scores
from hippofed_model.networks.emad import Emad
from hippofed_model.networks.judges import BertScore, Entailment
from hippofed_model.networks.reader import Reading
from hippofed_model.plans.emad import Judges
from hippofed_model.recipes.emad.annotations import Links, linked_pairs, true_masks
from hippofed_model.seeds import random_from

Figures = dict[str, float]


class Panel:
    """The plan's judges. Each is loaded on first use, so that `diagnose` needs none."""

    def __init__(self, settings: Judges, model: Emad) -> None:
        self._settings, self._model = settings, model

    @cached_property
    def entailment(self) -> Entailment | None:
        return Entailment(self._settings.nli, self._model.device) if self._settings.nli else None

    @cached_property
    def _bert_score(self) -> BertScore | None:
        name, layer = self._settings.bertscore, self._settings.bertscore_layer
        return BertScore(name, layer, self._model.device) if name else None

    @property
    def names(self) -> list[str]:
        optional = {"text.bertscore": self._settings.bertscore, "reports.nli_entailed": self._settings.nli}
        always = ("bleu", "meteor", "rouge_l", "own_references", "model_written_references")
        return [*(f"text.{name}" for name in always), *(name for name, model in optional.items() if model)]

    def figures(self, example: Example, verdict: Verdict) -> Figures:
        """Compare a report with the site's own, or else with one written by rule for the true label."""
        from hippofed_model.metrics.overlap import overlap_scores

        visit, evidence = example.visit, verdict.evidence
        figures = (
            {"reports.nli_entailed": float(self.entailment(verdict.report) == ENTAILED)} if self.entailment else {}
        )
        if visit.report:
            reference = " ".join(visit.report)
        elif visit.diagnosis:
            by_rule = write_sentences(evidence, visit.diagnosis, random_from("reference", example.person))
            reference = fill(" ".join(sentence.draft for sentence in by_rule), evidence)
        else:
            return figures
        scores = overlap_scores(verdict.report.reasoning, reference, synonyms=self._settings.wordnet)
        scores |= {"own_references": bool(visit.report), "model_written_references": bool(visit.report_model)}
        if self._bert_score:
            scores["bertscore"] = self._bert_score(verdict.report.reasoning, reference)
        return figures | {f"text.{name}": float(score) for name, score in scores.items()}


def link_figures(
    model: Emad, links: Sequence[Links], evidence: Sequence[Sequence[Evidence]], name: str
) -> list[Figures]:
    """Rank each visit's evidence from a finished sentence's text alone. `links` only says which answers are right."""
    if not any(links):
        return [{} for _ in links]
    similarity_BSE, real_BSE = model.similarities([list(sentences) for sentences in links], evidence)
    linked_BSE = linked_pairs(links, evidence, real_BSE).cpu().numpy()
    rows = zip(similarity_BSE.float().masked_fill(~real_BSE, -2).cpu().numpy(), linked_BSE, strict=True)
    return [{name.format(key): score for key, score in ranking_scores(*row).items()} for row in rows]


def dice_groups(regions: Sequence[str]) -> dict[str, list[list[str]]]:
    """Name each Dice figure, with its masks: one for each side, and each the union of some regions."""
    groups: dict[str, list[list[str]]] = {}
    for region in regions:
        groups.setdefault(structure_of(region), []).append([region])
    if set(regions) >= PARTS.keys():
        groups["hippocampus"] = [list(PARTS)]
    if set(regions) >= set(MEDIAL_TEMPORAL):
        groups["medial_temporal_lobe"] = [list(MEDIAL_TEMPORAL[0::2]), list(MEDIAL_TEMPORAL[1::2])]
    return {f"grounding.dice_{name}": masks for name, masks in groups.items()}


def dice_scores(masks_NXYZ: torch.Tensor, labels_XYZ: torch.Tensor, regions: Sequence[str]) -> Figures:
    """Score each region's probabilities. A structure's two sides count together, but are not confused."""
    truth_NXYZ, figures = true_masks(labels_XYZ, regions), {}
    for name, sides in dice_groups(regions).items():
        rows = [[regions.index(region) for region in side] for side in sides]
        found, truth = (torch.stack([masks[side].sum(0) > 0.5 for side in rows]) for masks in (masks_NXYZ, truth_NXYZ))
        figures[name] = float(2 * (found & truth).sum() / (found.sum() + truth.sum()).clamp(min=1))
    return figures


def mask_figures(model: Emad, reading: Reading, row: int) -> Figures:
    example = reading.examples[row]
    regions = [region for region in model.statistics.regions if example.scan and region in example.scan.annotated]
    if not regions:
        return {}
    return dice_scores(model.masks(reading, row, regions), model.views([example], "regions")[0], regions)
