"""Where in a scan a network found a diagnosis, by Grad-CAM++ and by Score-CAM.

The networks read a scan less the template, so hiding part of one puts the template in its place. A diagnosis's score
is its log-odds against the others. The table is held as it is.

Shapes: B masks, C channels, K groups, V cells of the activations, F measures, XYZ voxels.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from hippofed_model.networks.classifiers import STEM_LAG, Classifier, ScanEncoder
from hippofed_model.plans.classifier import Explanations

VOXELS_PER_BATCH = 1 << 19
GAIN = 1e4


@dataclass(frozen=True)
class Question:
    """Why a network gives `answer` its score for this scan."""

    network: Classifier
    scan_XYZ: Tensor
    features_F: Tensor
    answer: int

    @property
    def encoder(self) -> ScanEncoder:
        assert self.network.scan
        return self.network.scan

    def score(self, activations_BCXYZ: Tensor) -> Tensor:
        logits_BA: Tensor = self.network(self.encoder.embed(activations_BCXYZ), self.features_F[None])
        own = torch.arange(logits_BA.shape[1], device=logits_BA.device) == self.answer
        return logits_BA[:, self.answer] - logits_BA.masked_fill(own, -torch.inf).logsumexp(1)


@torch.no_grad()
def heat_maps(question: Question, settings: Explanations) -> dict[str, Tensor]:
    """Return each method's map on the scan's grid, from 0 to 1 in the brain and 0 outside it."""
    activations_CXYZ = question.encoder.activations(question.scan_XYZ[None])[0]
    brain_XYZ = question.scan_XYZ != 0
    maps: dict[str, Tensor] = {}
    for method in settings.maps:
        if method == "score_cam":
            coarse_XYZ = score_cam(question, activations_CXYZ, settings.channels_per_pass)
        else:
            coarse_XYZ = grad_cam_pp(question, activations_CXYZ)
        heat_XYZ = resized(coarse_XYZ[None], len(brain_XYZ), STEM_LAG)[0]
        maps[method] = torch.zeros_like(heat_XYZ).masked_scatter(brain_XYZ, _stretched(heat_XYZ[brain_XYZ]))
    return maps


class _Scorer(nn.Module):
    """The rest of a network, for MONAI to hook, so that the model itself is never changed.

    MONAI adds 1e-7 to a denominator of squared gradients, which are themselves that small, and multiplies by the
    score's exponential, which can overflow. Neither belongs in the map's shape, so gradients are raised by `GAIN`
    and the score's value is 0.
    """

    def __init__(self, score: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.tap, self._score = nn.Identity(), score

    def forward(self, lowered_BCXYZ: Tensor) -> Tensor:
        score_B = self._score(self.tap(lowered_BCXYZ) * GAIN)
        return (score_B - score_B.detach())[:, None]


def grad_cam_pp(question: Question, activations_CXYZ: Tensor) -> Tensor:
    from monai.visualize import GradCAMpp

    with torch.enable_grad():
        lowered = (activations_CXYZ[None] / GAIN).requires_grad_()
        heat: Tensor = GradCAMpp(_Scorer(question.score), "tap").compute_map(lowered, class_idx=0)
    return heat[0, 0].detach()


def score_cam(question: Question, activations_CXYZ: Tensor, channels_per_pass: int) -> Tensor:
    """Weigh each channel by the score of the scan seen through it. Channels that look alike share a forward pass."""
    masks_CV = _stretched(activations_CXYZ.flatten(1))
    passes = -(-len(masks_CV) // channels_per_pass)
    leaders_K, group_C = _grouped(masks_CV, activations_CXYZ.flatten(1).norm(dim=1), passes)
    masks_KV = masks_CV[leaders_K]
    scan_XYZ = question.scan_XYZ
    batches = masks_KV.view(-1, *activations_CXYZ.shape[1:]).split(max(1, VOXELS_PER_BATCH // scan_XYZ.numel()))
    masked = (scan_XYZ * resized(masks, len(scan_XYZ), STEM_LAG) for masks in batches)
    scores_K = torch.cat([question.score(question.encoder.activations(scans_BXYZ)) for scans_BXYZ in masked])
    return torch.einsum("c,cxyz->xyz", scores_K[group_C].softmax(0), activations_CXYZ)


def _grouped(masks_CV: Tensor, strengths_C: Tensor, groups: int) -> tuple[Tensor, Tensor]:
    """Return the channel that leads each group, and each channel's group.

    The next leader is the channel that adds most to the map while being least like any so far. So where only a few
    are active, each gets a pass of its own.
    """
    if groups == len(masks_CV):
        return (torch.arange(groups, device=masks_CV.device),) * 2
    # The first norm makes a network blind to a mask's scale, so only its direction counts.
    directions_CV = functional.normalize(masks_CV, dim=1)
    likeness_CC, nearest_C, leaders = directions_CV @ directions_CV.T, torch.zeros_like(strengths_C), []
    for _ in range(groups):
        leaders.append((strengths_C * (1 - nearest_C)).argmax())
        nearest_C = nearest_C.maximum(likeness_CC[leaders[-1]])
    leaders_K = torch.stack(leaders)
    return leaders_K, likeness_CC[:, leaders_K].argmax(1)


def resized(volumes_BXYZ: Tensor, side: int, lag: float = 0) -> Tensor:
    """Interpolate linearly, an axis at a time, which is several times quicker than torch's trilinear kernel.

    `lag` is how many of the new voxels each cell's centre lies before the middle of the voxels that it spans.
    """
    cells = volumes_BXYZ.shape[-1]
    places = ((torch.arange(side) + 0.5 + lag) * cells / side - 0.5).clamp(0, cells - 1)
    weights = (1 - (places - torch.arange(cells)[:, None]).abs()).clamp(min=0).to(volumes_BXYZ)
    for _ in range(3):
        volumes_BXYZ = volumes_BXYZ.movedim(1, -1) @ weights
    return volumes_BXYZ


def _stretched(values: Tensor) -> Tensor:
    """Scale the last axis to run from 0 to 1. A constant becomes 0."""
    lowest, highest = values.aminmax(dim=-1, keepdim=True)
    return (values - lowest) / (highest - lowest).clamp(min=1e-30)
