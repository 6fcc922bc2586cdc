"""SEA's supervised losses (EMAD equations 1, 7 and 8), which SFT, the teacher and the student share."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hippofed_model.clinical.anatomy import mirror_of, region_number, structure_of
from hippofed_model.clinical.evidence import Evidence
from hippofed_model.example import Example
from hippofed_model.networks.emad import Emad, box_groups
from hippofed_model.networks.grounding import link_loss, mask_loss
from hippofed_model.networks.reader import Reading
from hippofed_model.plans.emad import Grounded
from hippofed_model.recipes.base import Draw
from hippofed_model.seeds import seed_from

Links = dict[str, Sequence[str]]
"""Finished sentences, each with the fields that it rests on."""

MAX_SHIFT = 2
FIRST_GROUP_SHARE = 0.75
"""How often a step outlines the medial temporal lobes, rather than the ventricles."""


class Variation(NamedTuple):
    """A scan as another head or scanner might have given it."""

    shift: tuple[int, ...] = (0, 0, 0)
    mirrored: bool = False
    gain: float = 1.0
    offset: float = 0.0

    @classmethod
    def draw(cls, regions: Sequence[str], random: np.random.Generator) -> "Variation":
        """A crop, whose regions have no side, is never mirrored: a site may cut them all the same way round."""
        shift = tuple(random.integers(-MAX_SHIFT, MAX_SHIFT + 1, 3).tolist())
        mirrored = mirror_of(regions[0]) != regions[0] and bool(random.integers(2))
        return cls(shift, mirrored, random.uniform(0.9, 1.1), random.uniform(-0.1, 0.1))

    def moved(self, volume: Tensor) -> Tensor:
        """The window is centred on the midline, so a flip swaps the hemispheres."""
        return (volume.flip(-3) if self.mirrored else volume).roll(self.shift, (-3, -2, -1))

    def scan(self, window_XYZ: Tensor) -> Tensor:
        return self.moved(window_XYZ * self.gain + self.offset * (window_XYZ != 0))

    def names(self, regions: Sequence[str]) -> list[str]:
        return [mirror_of(region) if self.mirrored else region for region in regions]


def grounded_rate(settings: Grounded, parameter: str) -> float:
    """The layers that make a mask's weights move every voxel at once, so they take smaller steps than the path."""
    if not parameter.startswith("mask_decoder."):
        return settings.learning_rate
    return settings.mask_learning_rate / (1 if parameter.startswith("mask_decoder.path.") else 8)


def is_annotated(model: Emad, example: Example) -> bool:
    """Whether training may use a person's annotations. A smaller share's people are among a larger one's."""
    return seed_from("annotated", example.person) / 2**63 < model.grounding.annotated_share


def annotated_regions(model: Emad, example: Example) -> tuple[str, ...]:
    return example.scan.annotated if example.scan and is_annotated(model, example) else ()


def choose_group(regions: Sequence[str], random: np.random.Generator) -> list[str]:
    return box_groups(regions)[0 if random.random() < FIRST_GROUP_SHARE else -1]


def true_masks(labels_XYZ: Tensor, regions: Sequence[str]) -> Tensor:
    return (labels_XYZ == labels_XYZ.new_tensor(list(map(region_number, regions)))[:, None, None, None]).float()


def linked_pairs(links: Sequence[Links], evidence: Sequence[Sequence[Evidence]], real_BSE: Tensor) -> Tensor:
    linked = np.zeros(real_BSE.shape, dtype=bool)
    for row, (sentences, items) in enumerate(zip(links, evidence, strict=True)):
        for place, fields in enumerate(sentences.values()):
            linked[row, place, : len(items)] = [item.field in fields for item in items]
    return torch.from_numpy(linked).to(real_BSE.device)


def link_losses(model: Emad, links: Sequence[Links], evidence: Sequence[Sequence[Evidence]]) -> Tensor:
    similarity_BSE, real_BSE = model.similarities([list(sentences) for sentences in links], evidence)
    return link_loss(similarity_BSE, linked_pairs(links, evidence, real_BSE), real_BSE)


def mask_losses(model: Emad, reading: Reading, batch: Sequence[Draw], *, training: bool) -> Tensor:
    """Outline one group of regions on each annotated scan. The hippocampi weigh as much as the others together."""
    losses, texts = [], None
    for row, (example, random) in enumerate(batch):
        if not (annotated := annotated_regions(model, example)):
            losses.append(reading.features_BF.new_zeros(()))
            continue
        regions, texts = choose_group(annotated, random), texts or model.region_texts()
        varied = Variation.draw(regions, random) if training else Variation()
        window_XYZ, labels_XYZ = (model.views([example], name)[0] for name in ("window", "regions"))
        logits_NXYZ, box = model.outline(varied.scan(window_XYZ), reading.scan.trunk[row], texts, varied.names(regions))
        losses_N = mask_loss(logits_NXYZ, true_masks(varied.moved(labels_XYZ)[box], regions))
        weights_N = losses_N.new_tensor([3.0 if structure_of(region) == "hippocampus" else 1.0 for region in regions])
        losses.append(losses_N @ weights_N / weights_N.sum())
    return torch.stack(losses)
