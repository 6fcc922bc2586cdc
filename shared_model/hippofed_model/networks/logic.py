"""The logic model: a slice encoder whose tokens are projected into the decoder, and aligned with its text."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from hippofed_model.networks.decoder import Decoder
from hippofed_model.networks.reader import Reader, Reading
from hippofed_model.networks.slices import SliceEncoder
from hippofed_model.plans.logic import LogicPlan
from hippofed_model.presets import PRESETS
from hippofed_model.protocol import ModelSpec

SIDE = 4
"""The decoder sees an image as this many tokens a side."""

TEMPERATURE = 0.1


class Logic(Reader):
    scan_encoder: SliceEncoder

    def __init__(self, spec: ModelSpec, plan: LogicPlan) -> None:
        networks, width = plan.networks, PRESETS[plan.preset].vision_width
        super().__init__(spec.statistics, SliceEncoder(networks.vision, networks.image_size, width, SIDE))
        self.plan = plan
        # Answers to questions may hold numbers. A patient's values reach a tree only through slots.
        self.decoder = Decoder(networks.decoder, spec.vocabulary, networks.lora_rank, digits=spec.statistics.questions)
        self.projection = nn.Linear(width, self.decoder.width, bias=False)
        self.text_head = nn.Sequential(nn.LayerNorm(self.decoder.width), nn.Linear(*(self.decoder.width,) * 2))

    def visual_tokens(self, reading: Reading) -> list[Tensor | None]:
        """Project each example's scan or images to T tokens of the decoder (equation 1)."""
        scans_BTD = reading.scan.top.unflatten(1, (-1, SIDE)).mean(2)
        stacks = {row: e.images.slices().to(self.device) for row, e in enumerate(reading.examples) if e.images}
        fused = {row: scans_BTD[row] for row, example in enumerate(reading.examples) if example.scan}
        fused |= dict(zip(stacks, self.scan_encoder.pictures(list(stacks.values())) if stacks else (), strict=True))
        rows = range(len(reading.examples))
        return [self.decoder.token_scale * self.projection(fused[row]) if row in fused else None for row in rows]

    def embed(self, tokens: Sequence[int]) -> Tensor:
        return self.decoder.embed(torch.tensor(tokens, dtype=torch.long, device=self.device))

    def similarities(self, images: Sequence[Tensor], texts: Sequence[str]) -> Tensor:
        """Return the cosine of each image's mean token with each text's.

        A text's tokens count once each, or the words that every syllogism repeats would drown the rest.
        """
        tokeniser = self.decoder.tokeniser
        distinct = (sorted({*tokeniser.encode(text), tokeniser.end}) for text in texts)
        texts_ND = torch.stack([self.embed(tokens).mean(0) for tokens in distinct])
        images_MD = torch.stack([tokens_TD.mean(0) for tokens_TD in images])
        return nn.functional.normalize(images_MD) @ nn.functional.normalize(self.text_head(texts_ND.detach())).T

    def alignment_losses(self, images: Sequence[Tensor], texts: Sequence[str]) -> Tensor:
        """InfoNCE (equation 2), for each image among the batch's texts."""
        return -(self.similarities(images, texts) / TEMPERATURE).log_softmax(1).diagonal()

    def grounding(self, images: Sequence[Tensor], texts: Sequence[str]) -> Tensor:
        """Return how well each image fits each text, from 0 to 1."""
        return (1 + self.similarities(images, texts)) / 2
