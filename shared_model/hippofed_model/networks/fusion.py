"""Projections and bidirectional cross-attention between the scan and the clinical evidence (EMAD section 3.1)."""

import torch
from torch import Tensor, nn


class Fusion(nn.Module):
    def __init__(self, scan_width: int, text_width: int, width: int, decoder_width: int) -> None:
        super().__init__()
        self.project_scan = nn.Linear(scan_width, width)
        self.project_text = nn.Linear(text_width, width)
        self.project_value = nn.Linear(1, width, bias=False)
        # Attention needs a key even when a whole modality is missing.
        self.no_scan = nn.Parameter(0.02 * torch.randn(width))
        self.no_text = nn.Parameter(0.02 * torch.randn(width))
        self.text_to_scan = nn.MultiheadAttention(width, width // 32, batch_first=True)
        self.scan_to_text = nn.MultiheadAttention(width, width // 32, batch_first=True)
        self.to_decoder = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, decoder_width))

    def forward(
        self, scan_BTD: Tensor, has_scan_B: Tensor, text_BED: Tensor, values_BE: Tensor, real_BE: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the scan's and the evidence's soft tokens, at the decoder's width."""
        scan_BTD = torch.where(has_scan_B[:, None, None], self.project_scan(scan_BTD), self.no_scan)
        text_BED = self.project_text(text_BED) + 0.1 * self.project_value(values_BE[..., None])
        keys_BED = torch.cat([self.no_text.expand(len(text_BED), 1, -1), text_BED], dim=1)
        absent_BE = nn.functional.pad(~real_BE, (1, 0))

        fused_text_BED = text_BED + self.text_to_scan(text_BED, scan_BTD, scan_BTD, need_weights=False)[0]
        fused_scan_BTD = scan_BTD + self.scan_to_text(scan_BTD, keys_BED, keys_BED, absent_BE, need_weights=False)[0]

        return self.to_decoder(octants(fused_scan_BTD)), self.to_decoder(fused_text_BED)


def octants(scan_BTD: Tensor) -> Tensor:
    """Summarise a cube of tokens as eight."""
    half = round(scan_BTD.shape[1] ** (1 / 3)) // 2
    return scan_BTD.reshape(len(scan_BTD), 2, half, 2, half, 2, half, -1).mean((2, 4, 6)).flatten(1, 3)
