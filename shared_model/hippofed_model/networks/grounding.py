"""Sentence-evidence grounding and the losses of SEA and GTX-Distill (EMAD sections 3.2 and 3.3).

Departures: equation 2 gains its missing minus sign, and masks are distilled too, as the paper's text says.
"""

from torch import Tensor, nn
from torch.nn import functional

TEMPERATURE = 0.07


class SentenceHead(nn.Module):
    """Places sentences and evidence descriptors in one space. It learns which words count, so wording matters less."""

    def __init__(self, text_width: int, width: int) -> None:
        super().__init__()
        self.read = nn.Sequential(nn.LayerNorm(text_width), nn.Linear(text_width, width), nn.GELU())
        self.weigh = nn.Linear(width, 1)
        self.project = nn.Linear(width, width)

    def forward(self, words_NTD: Tensor, real_NT: Tensor) -> Tensor:
        words_NTD = self.read(words_NTD)
        weights_NT1 = self.weigh(words_NTD).masked_fill(~real_NT[..., None], -1e4).softmax(1)
        return functional.normalize(self.project((weights_NT1 * words_NTD).sum(1)), dim=-1)


def link_loss(similarity_BSE: Tensor, linked_BSE: Tensor, real_BSE: Tensor) -> Tensor:
    """Symmetric multi-positive InfoNCE (equations 1 and 2) among each visit's own S sentences and E evidence items."""

    def one_way(logits_BIJ: Tensor, linked_BIJ: Tensor, real_BIJ: Tensor) -> Tensor:
        negatives_BI1 = logits_BIJ.masked_fill(linked_BIJ | ~real_BIJ, -1e4).logsumexp(-1, keepdim=True)
        positives_BI = linked_BIJ.sum(-1)
        anchors_BI = (functional.softplus(negatives_BI1 - logits_BIJ) * linked_BIJ).sum(-1) / positives_BI.clamp(min=1)
        return anchors_BI.sum(-1) / (positives_BI > 0).sum(-1).clamp(min=1)

    logits_BSE = similarity_BSE / TEMPERATURE
    return one_way(logits_BSE, linked_BSE, real_BSE) + one_way(logits_BSE.mT, linked_BSE.mT, real_BSE.mT)


def mask_loss(logits_NXYZ: Tensor, truth_NXYZ: Tensor) -> Tensor:
    """Dice plus binary cross-entropy (equation 7), for each mask."""
    found_NV, truth_NV = logits_NXYZ.sigmoid().flatten(1), truth_NXYZ.flatten(1)
    dice_N = (2 * (found_NV * truth_NV).sum(1) + 1) / (found_NV.sum(1) + truth_NV.sum(1) + 1)
    entropy = functional.binary_cross_entropy_with_logits(logits_NXYZ, truth_NXYZ, reduction="none")
    return 1 - dice_N + entropy.mean((1, 2, 3))


def link_distillation(student_BSE: Tensor, teacher_BSE: Tensor, real_BSE: Tensor, temperature: float) -> Tensor:
    """Equation 9, from cosines, as a mean over each visit's sentences."""
    student, teacher = (
        (cosines / TEMPERATURE / temperature).masked_fill(~real_BSE, -1e4).log_softmax(-1)
        for cosines in (student_BSE, teacher_BSE.detach())
    )
    divergence_BS = functional.kl_div(student, teacher, reduction="none", log_target=True).sum(-1)
    return temperature**2 * divergence_BS.sum(1) / real_BSE.any(-1).sum(1).clamp(min=1)


def mask_distillation(student_NXYZ: Tensor, teacher_NXYZ: Tensor, temperature: float) -> Tensor:
    """Equation 9 for each voxel's two outcomes, from logits. A mask's sum is divided by the teacher's size of it."""
    soft = (teacher_NXYZ.detach() / temperature).sigmoid()
    cross, own = (
        functional.binary_cross_entropy_with_logits(logits / temperature, soft, reduction="none").sum((1, 2, 3))
        for logits in (student_NXYZ, teacher_NXYZ.detach())
    )
    return temperature**2 * (cross - own) / soft.sum((1, 2, 3)).clamp(min=1)
