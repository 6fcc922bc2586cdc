"""Brima et al.'s four classifiers: the scan alone, the table alone, and two ways to fuse them.

Departures: GroupNorm stands in for BatchNorm; the table's layers are smooth (GELU), so that Integrated Gradients
converge in few steps; and there is no dropout, since a round may draw only from its seed.

Shapes: B batch, F measures, A answers, C channels, D embedding, XYZ voxels.
"""

import math

import torch
from torch import Tensor, nn

from hippofed_model.networks import kernels
from hippofed_model.plans.classifier import Encoder, ModelName

SCAN_WIDTH = 128
TABLE_HIDDEN, TABLE_WIDTH = 128, 64
HEADS = 4
GROUPS = 8
STEM_LAG = 1.5
"""The stem's two strides centre a cell on the first of its four voxels. Plain upsampling would move a map this far."""


class ScanEncoder(nn.Module):
    """A 3D DenseNet, cut in two after the block that the maps weigh."""

    def __init__(self, settings: Encoder, block: int) -> None:
        super().__init__()
        from monai.networks.nets import DenseNet  # seconds of imports, which a table does not need

        norm = ("group", {"num_groups": 1}) if settings.norm == "group" else ("instance", {"affine": True})
        self.densenet = DenseNet(
            spatial_dims=3,
            in_channels=1,
            out_channels=SCAN_WIDTH,
            init_features=settings.init_features,
            growth_rate=settings.growth_rate,
            block_config=settings.blocks,
            act="relu",
            norm=norm,
        )
        for layer in self.densenet.modules():
            if isinstance(layer, nn.GroupNorm):  # MONAI takes one count for all widths, which it might not divide
                layer.num_groups = math.gcd(layer.num_channels, GROUPS)
            elif isinstance(layer, nn.Conv3d):  # quicker on one scan at a time, as privacy and explanations take them
                layer.__class__ = kernels.Conv3d
        if settings.pool == "max":
            self.densenet.class_layers.pool = nn.AdaptiveMaxPool3d(1)
        steps = [
            step
            for name, part in (*self.densenet.features.named_children(), ("last", self.densenet.class_layers))
            for step in (part if name.startswith(("transition", "last")) else [part])
        ]
        # After the stem's, each of these ReLUs closes a dense block.
        cut = [index for index, step in enumerate(steps) if isinstance(step, nn.ReLU)][block] + 1
        self._halves = nn.Sequential(*steps[:cut]), nn.Sequential(*steps[cut:])

    @property
    def thresholds(self) -> Tensor:
        """The biases that decide how much of each channel passes the ReLU at the cut."""
        return self._halves[0][-2].get_parameter("bias")

    def activations(self, scans_BXYZ: Tensor) -> Tensor:
        activations_BCXYZ: Tensor = self._halves[0](scans_BXYZ[:, None])
        return activations_BCXYZ

    def embed(self, activations_BCXYZ: Tensor) -> Tensor:
        embedding_BD: Tensor = self._halves[1](activations_BCXYZ)
        return embedding_BD


class Concatenation(nn.Module):
    """The table's embedding, after the scan's if there is one."""

    def __init__(self, measures: int) -> None:
        super().__init__()
        self.table = nn.Sequential(
            nn.Linear(measures, TABLE_HIDDEN), nn.GELU(), nn.Linear(TABLE_HIDDEN, TABLE_WIDTH), nn.GELU()
        )

    def forward(self, scan_BD: Tensor, features_BF: Tensor) -> Tensor:
        return torch.cat([scan_BD, self.table(features_BF)], dim=1)


class CrossAttention(nn.Module):
    """The scan's embedding asks, and one token for each measure answers."""

    def __init__(self, measures: int) -> None:
        super().__init__()
        self.slopes_FD = nn.Parameter(torch.randn(measures, SCAN_WIDTH))
        self.names_FD = nn.Parameter(torch.randn(measures, SCAN_WIDTH) / 4)
        self.attention = nn.MultiheadAttention(SCAN_WIDTH, HEADS, batch_first=True)
        self.norm = nn.LayerNorm(SCAN_WIDTH)

    def forward(self, scan_BD: Tensor, features_BF: Tensor) -> Tensor:
        tokens_BFD = features_BF[..., None] * self.slopes_FD + self.names_FD
        answer_B1D, _ = self.attention(scan_BD[:, None], tokens_BFD, tokens_BFD)
        fused_BD: Tensor = self.norm(scan_BD + answer_B1D[:, 0])
        return fused_BD


class Classifier(nn.Module):
    """One of the four models. A missing measure is 0, the training mean, and a missing scan embeds as 0."""

    def __init__(self, model: ModelName, measures: int, answers: int, encoder: Encoder, block: int) -> None:
        super().__init__()
        self.scan = None if model == "tabular" else ScanEncoder(encoder, block)
        self.scan_width = width = SCAN_WIDTH if self.scan else 0
        self.fusion: nn.Module | None = None
        if model == "cross_attention":
            self.fusion = CrossAttention(measures)
        elif model != "vision":
            self.fusion, width = Concatenation(measures), width + TABLE_WIDTH
        self.head = nn.Linear(width, answers)

    def forward(self, scan_BD: Tensor, features_BF: Tensor) -> Tensor:
        """Return logits. An explanation varies one input, so the other may have a single row."""
        rows = max(len(scan_BD), len(features_BF))
        scan_BD, features_BF = scan_BD.expand(rows, -1), features_BF.expand(rows, -1)
        logits_BA: Tensor = self.head(self.fusion(scan_BD, features_BF) if self.fusion else scan_BD)
        return logits_BA
