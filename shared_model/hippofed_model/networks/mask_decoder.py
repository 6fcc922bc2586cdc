"""The evidence-conditioned 3D decoder (EMAD equations 3 to 6).

Departure: a convolutional path with skips feeds the four transformer layers, which alone hardly beat the mean mask.
"""

import math
from collections.abc import Sequence

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional

from hippofed_model import space
from hippofed_model.networks.kernels import Linear

WAVES = 8


class _Block(nn.Module):
    """A 3x3x3 convolution, norm and ReLU, with channels last.

    It runs as a 2D convolution of each three neighbouring slices: torch's CPU kernel for one small volume is 3x slower.
    """

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.convolution = nn.Conv2d(3 * inputs, outputs, 3, padding=1)
        self.norm = nn.GroupNorm(outputs, outputs)

    def forward(self, volume_XYZC: Tensor) -> Tensor:
        padded = functional.pad(volume_XYZC, (0, 0, 0, 0, 0, 0, 1, 1))
        slices_XCYZ = self.convolution(torch.cat([padded[:-2], padded[1:-1], padded[2:]], -1).permute(0, 3, 1, 2))
        return functional.relu(self.norm(slices_XCYZ.transpose(0, 1)[None]))[0].permute(1, 2, 3, 0)


class _Path(nn.Module):
    """A U-shaped path that takes each 2x2x2 cell's voxels as channels, so no convolution runs at full resolution.

    A wide one is also deeper at half resolution.
    """

    def __init__(self, fine: int, width: int) -> None:
        super().__init__()
        self.at_half = _Block(8, fine)
        self.down_quarter = Linear(8 * fine, 2 * fine)
        self.at_quarter = _Block(2 * fine, 2 * fine)
        self.down_eighth = Linear(16 * fine, width)
        self.at_eighth = _Block(width, width)
        self.up_quarter = Linear(width, 16 * fine)
        self.merge_quarter = _Block(2 * fine, 2 * fine)
        self.up_half = Linear(2 * fine, 8 * fine)
        self.merge_half = _Block(fine, fine)
        self.place_features = Linear(6 * WAVES, 2 * fine)
        self.before, self.after = (nn.ModuleList(_Block(fine, fine) for _ in range(fine // 32)) for _ in range(2))
        self.sharpen = nn.Sequential(Linear(2 * fine, 4 * fine), nn.GELU(), Linear(4 * fine, fine))

    def forward(self, box_XYZ: Tensor, start: Sequence[int]) -> tuple[Tensor, Tensor]:
        """Return features at a half and at an eighth of the resolution."""
        half = self.at_half(_fold(box_XYZ[..., None]))
        for block in self.before:
            half = half + block(half)
        quarter = self.down_quarter(_fold(half))
        quarter = self.at_quarter(quarter + self.place_features(_waves(quarter, start, 4)))
        eighth = self.at_eighth(self.down_eighth(_fold(quarter)))
        merged = self.merge_quarter(quarter + _unfold(self.up_quarter(eighth), quarter.shape))
        features = self.merge_half(half + _unfold(self.up_half(merged), half.shape))
        for block in self.after:
            features = features + block(features)
        return features + self.sharpen(torch.cat([features, half], -1)), eighth


class MaskDecoder(nn.Module):
    """Outlines the anatomy that an evidence text names, in a box of any size.

    The path reads the box once. For each text, four transformer layers then give a coarse map of where to look, and
    the weights that turn the path's features into a mask.
    """

    def __init__(self, fine: int, scan_width: int, text_width: int) -> None:
        super().__init__()
        width = 32 * (1 + math.ceil(fine / 16))
        self.path = _Path(fine, width)
        self.to_tokens = nn.Linear(8 * width, width)
        self.place_tokens = nn.Linear(6 * WAVES, width)
        self.from_scan = nn.Sequential(nn.LayerNorm(scan_width), nn.Linear(scan_width, width))
        self.from_text = nn.Sequential(nn.LayerNorm(text_width), nn.Linear(text_width, width))
        self.layers = nn.ModuleList(
            nn.TransformerDecoderLayer(width, width // 32, 2 * width, dropout=0, batch_first=True, norm_first=True)
            for _ in range(4)
        )
        self.norm = nn.LayerNorm(width)
        self.to_coarse = nn.Linear(width, 8)
        self.to_kernel = nn.Linear(width, fine)
        self.subvoxel = nn.Linear(width, 8 * fine)
        nn.init.constant_(self.to_coarse.bias, -3.0)  # almost every voxel is background
        nn.init.zeros_(self.subvoxel.weight)

    def forward(
        self, box_XYZ: Tensor, start: Sequence[int], scan_TD: Tensor, text_NTD: Tensor, real_NT: Tensor, *, attend: bool
    ) -> Tensor:
        """Return mask logits for N texts.

        Args:
            box_XYZ: Part of one prepared scan, whose first voxel on the template's grid is `start`.
            scan_TD: The scan encoder's view of the whole brain.
            attend: Without it the layers see no text, which then only selects an output head.
        """
        features, eighth = self.path(box_XYZ, start)
        grid = self.to_tokens(_fold(eighth))
        local_TD = (grid + self.place_tokens(_waves(grid, start, 16))).flatten(0, 2)
        text_NTD = self.from_text(text_NTD)
        named_N1D = (text_NTD * real_NT[..., None]).sum(1, keepdim=True) / real_NT.sum(1)[:, None, None]
        tokens_NTD = torch.cat([local_TD, self.from_scan(scan_TD)]) + attend * named_N1D
        for layer in self.layers:
            tokens_NTD = layer(tokens_NTD, attend * text_NTD, memory_key_padding_mask=~real_NT)
        tokens_NTD = self.norm(tokens_NTD[:, : len(local_TD)])
        if not attend:
            tokens_NTD = tokens_NTD * (1 + named_N1D)

        coarse = _unfold(self.to_coarse(tokens_NTD).unflatten(1, grid.shape[:3]), eighth.shape)
        coarse = functional.interpolate(coarse.movedim(-1, 1), scale_factor=4, mode="trilinear").movedim(1, -1)
        summary_ND = tokens_NTD.mean(1) + named_N1D[:, 0]
        kernel_NC8 = self.to_kernel(summary_ND)[..., None] + self.subvoxel(summary_ND).unflatten(1, (-1, 8))
        fine = (features.flatten(0, 2) @ kernel_NC8).unflatten(1, features.shape[:3])
        return _unfold(fine + _cut(coarse, features.shape), box_XYZ.shape)[..., 0]


def _waves(cells_XYZC: Tensor, start: Sequence[int], stride: int) -> Tensor:
    """Waves along each axis: scans are aligned, so place says much about anatomy, and all about left and right."""
    sides, device = zip(start, cells_XYZC.shape[:3], strict=True), cells_XYZC.device
    axes = [first + stride * (torch.arange(side, device=device) + 0.5) for first, side in sides]
    turns = torch.stack(torch.meshgrid(*axes, indexing="ij"), -1)[..., None] / space.SIZE
    angles = 2 * math.pi * turns * torch.arange(1, WAVES + 1, device=device)
    return torch.cat([angles.sin(), angles.cos()], -1).flatten(3)


def _fold(volume_XYZC: Tensor) -> Tensor:
    """Halve each side, turning the voxels of a 2x2x2 cell into channels."""
    padding = [amount for side in reversed(volume_XYZC.shape[:3]) for amount in (0, side % 2)]
    even = functional.pad(volume_XYZC, [0, 0, *padding])
    return rearrange(even, "(x i) (y j) (z k) c -> x y z (i j k c)", i=2, j=2, k=2)


def _unfold(cells: Tensor, shape: Sequence[int]) -> Tensor:
    return _cut(rearrange(cells, "... x y z (i j k c) -> ... (x i) (y j) (z k) c", i=2, j=2, k=2), shape)


def _cut(volume: Tensor, shape: Sequence[int]) -> Tensor:
    return volume[..., : shape[0], : shape[1], : shape[2], :]
