"""Stage 1: align the encoders, and have each reconstruct its input (EMAD section 3.5).

Departures: text is reconstructed where it was masked, since copying it would teach nothing. The momentum encoders and
their queue restart each round, so that a round depends on its checkpoint alone. The contrastive loss compares people,
so under differential privacy the encoders only reconstruct.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from einops import rearrange
from torch import Tensor
from torch.nn import functional

from hippofed_model.clinical.evidence import describe
from hippofed_model.networks.emad import NO_EVIDENCE, Emad
from hippofed_model.networks.grounding import TEMPERATURE
from hippofed_model.plans.emad import Pretraining
from hippofed_model.recipes.base import Draw, Stage, parameters_of

MASKED_SHARE = 0.15
SOFT_TARGET_SHARE = 0.4
QUEUE = 256


def contrastive_loss(live_BD: Tensor, momentum_BD: Tensor, others_QD: Tensor) -> Tensor:
    """One direction of BLIP's loss. The first B of `others` are the true partners; momentum softens the targets."""
    partners_BQ = torch.eye(len(live_BD), len(others_QD), device=live_BD.device)
    soft_BQ = (momentum_BD @ others_QD.T / TEMPERATURE).softmax(-1)
    targets_BQ = partners_BQ.lerp(soft_BQ, SOFT_TARGET_SHARE)
    return functional.cross_entropy(live_BD @ others_QD.T / TEMPERATURE, targets_BQ, reduction="none")


class PretrainingStage(Stage):
    name = "pt"

    def __init__(self, model: Emad, settings: Pretraining) -> None:
        parts = (model.scan_encoder, model.text_encoder, model.pretraining)
        super().__init__(settings, parameters_of(model, (p for part in parts for p in part.parameters())))
        self.model = model
        self.settings = settings
        self.couples_people = not model.statistics.private

    def begin_round(self) -> None:
        self.momentum = self.companion()
        self.queue_2QD = torch.zeros(2, 0, self.model.preset.width, device=self.model.device)

    def losses(self, batch: Sequence[Draw]) -> Iterator[Tensor]:
        yield self._losses(batch, training=True)
        if self.couples_people:
            self.momentum.follow(self.settings.momentum)

    def validate(self, batch: Sequence[Draw]) -> dict[str, Tensor]:
        return {"loss": self._losses(batch, training=False)}

    def _losses(self, batch: Sequence[Draw], *, training: bool) -> Tensor:
        losses_B = self._text_reconstruction(batch)
        scanned = [draw for draw in batch if draw.example.scan]
        if not scanned:
            return losses_B
        if training and self.couples_people:
            with self.momentum.worn():
                momentum_2BD, _ = self._embed(scanned)
            self.queue_2QD = torch.cat([momentum_2BD, self.queue_2QD[:, :QUEUE]], dim=1)
        live_2BD, of_scans_B = self._embed(scanned)
        if self.couples_people:
            targets = (momentum_2BD, self.queue_2QD) if training else (live_2BD, live_2BD)
            of_scans_B = of_scans_B + self._alignment(live_2BD, *targets)
        rows = torch.tensor([row for row, draw in enumerate(batch) if draw.example.scan], device=losses_B.device)
        return losses_B.index_add(0, rows, of_scans_B)

    def _alignment(self, live_2BD: Tensor, momentum_2BD: Tensor, queue_2QD: Tensor) -> Tensor:
        scan_to_text = contrastive_loss(live_2BD[0], momentum_2BD[0], queue_2QD[1])
        return (scan_to_text + contrastive_loss(live_2BD[1], momentum_2BD[1], queue_2QD[0])) / 2

    def _embed(self, scanned: Sequence[Draw]) -> tuple[Tensor, Tensor]:
        """Return the stacked scan and text embeddings, and each scan's weighted reconstruction error."""
        model, heads, side = self.model, self.model.pretraining, self.model.preset.patch
        overview_BXYZ = model.views([draw.example for draw in scanned], "overview")
        scan_BTD = model.scan_encoder(overview_BXYZ).top
        patches_BTP = rearrange(overview_BXYZ, "b (x i) (y j) (z k) -> b (x y z) (i j k)", i=side, j=side, k=side)
        error_B = (heads.image_decoder(scan_BTD) - patches_BTP).square().mean((1, 2))
        text = model.text_encoder.read(self._profiles(scanned))
        embedded_2BD = torch.stack(
            [
                heads.scan_embedding((scan_BTD * heads.patch_weights_TD).mean(1)),
                heads.text_embedding(text.mean(text.top)),
            ]
        )
        return functional.normalize(embedded_2BD, dim=-1), self.settings.reconstruction_weight * error_B

    def _text_reconstruction(self, batch: Sequence[Draw]) -> Tensor:
        encoder = self.model.text_encoder
        tokens_BT, real_BT = encoder.tokenise(self._profiles(batch))
        chosen = np.zeros(tokens_BT.shape, dtype=bool)
        for row, (draw, length) in enumerate(zip(batch, real_BT.sum(1).tolist(), strict=True)):
            chosen[row, draw.random.choice(length, max(1, round(MASKED_SHARE * length)), replace=False)] = True
        masked_BT = torch.from_numpy(chosen).to(tokens_BT.device)
        states_ND = encoder(tokens_BT.masked_fill(masked_BT, 0), real_BT).top[masked_BT]
        logits_NV = self.model.pretraining.text_decoder(states_ND) @ encoder.network.get_input_embeddings().weight.T
        errors_N = functional.cross_entropy(logits_NV, tokens_BT[masked_BT], reduction="none")
        errors_B = errors_N.new_zeros(len(batch)).index_add(0, masked_BT.nonzero()[:, 0], errors_N)
        return self.settings.reconstruction_weight * errors_B / masked_BT.sum(1)

    def _profiles(self, batch: Sequence[Draw]) -> list[str]:
        described = (describe(draw.example.visit, self.model.statistics) for draw in batch)
        return ["; ".join(item.descriptor for item in items) or NO_EVIDENCE for items in described]
