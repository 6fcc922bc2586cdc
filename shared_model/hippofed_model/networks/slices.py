"""A 2D ViT that reads each slice, and a transformer that fuses the slices of a volume, or several pictures.

Dimensions: B examples, S slices, T tokens, D width, H and W pixels.
"""

import math
from collections.abc import Sequence
from functools import partial

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional

from hippofed_model.errors import HippofedError
from hippofed_model.networks.encoders import ScanTokens
from hippofed_model.networks.pretrained import load_network

MAX_SLICES = 128
SLICES_PER_TOKEN = 2
"""A scan is cut into this many slices for each token of its height."""

PICTURE_MEAN, PICTURE_DEVIATION = 0.45, 0.225


def _layers(width: int, count: int) -> nn.Sequential:
    layer = partial(nn.TransformerEncoderLayer, dropout=0, activation="gelu", batch_first=True, norm_first=True)
    return nn.Sequential(*(layer(width, width // 32, 2 * width) for _ in range(count)))


class ScratchViT(nn.Module):
    def __init__(self, size: int, width: int, side: int) -> None:
        super().__init__()
        self.width = width
        self.patches = nn.Conv2d(3, width, size // side, size // side)
        self.places_TD = nn.Parameter(0.02 * torch.randn(side * side, width))
        self.layers = _layers(width, 1)

    def forward(self, slices_S3HW: Tensor) -> Tensor:
        tokens_STD: Tensor = self.layers(self.patches(slices_S3HW).flatten(2).mT + self.places_TD)
        return tokens_STD


class PretrainedViT(nn.Module):
    def __init__(self, name: str, size: int) -> None:
        super().__init__()
        self.network = load_network("AutoModel", name)
        self.network = getattr(self.network, "vision_model", self.network)  # of CLIP and its like
        config = self.network.config
        if not isinstance(getattr(config, "patch_size", None), int) or size < config.patch_size:
            raise HippofedError(f"`networks.vision` must be a ViT with patches of {size} pixels or less, not '{name}'.")
        self.width: int = config.hidden_size
        self._patches = (size // config.patch_size) ** 2

    def forward(self, slices_S3HW: Tensor) -> Tensor:
        """Return the patches' tokens, without the class and register tokens before them."""
        output = self.network(pixel_values=slices_S3HW, interpolate_pos_encoding=True)
        tokens_STD: Tensor = output.last_hidden_state[:, -self._patches :]
        return tokens_STD


class SliceEncoder(nn.Module):
    """Each slice becomes `side` x `side` tokens, which then attend to those of all slices.

    Args:
        name: A pretrained ViT; None builds a small one.
        size: The side, in pixels, at which the ViT reads a slice.
    """

    def __init__(self, name: str | None, size: int, width: int, side: int) -> None:
        super().__init__()
        self.size, self.width, self.side = size, width, side
        self.vit = PretrainedViT(name, size) if name else ScratchViT(size, width, side)
        self.narrow = nn.Linear(self.vit.width, width) if name else nn.Identity()
        self.order_SD = nn.Parameter(0.02 * torch.randn(MAX_SLICES, width))
        self.fusion = _layers(width, 2)
        self.norm = nn.LayerNorm(width)

    def last_layer(self) -> list[nn.Module]:
        return [self.fusion[-1], self.norm]

    def forward(self, overview_BXYZ: Tensor) -> ScanTokens:
        """Read scans as axial slices, and return a cube of tokens for each, in the order of its voxels.

        A slice's three colours are three slabs, one above another: one thick slab would blur a hippocampus away.
        """
        slabs = functional.adaptive_avg_pool1d(overview_BXYZ.flatten(0, 1), 3 * SLICES_PER_TOKEN * self.side)
        slices_N3HW = rearrange(slabs, "(b x) y (s c) -> (b s) c y x", b=len(overview_BXYZ), c=3).flip(2)
        fused = self._fuse(self._read(slices_N3HW).unflatten(0, (len(overview_BXYZ), -1)))
        cubes = (part.unflatten(1, (self.side, -1)).mean(2).unflatten(2, (self.side, -1)) for part in fused)
        return ScanTokens(*(cube_BZHWD.flip(2).transpose(1, 3).flatten(1, 3) for cube_BZHWD in cubes))

    def pictures(self, stacks: Sequence[Tensor]) -> list[Tensor]:
        """Return T x D fused tokens for each S x 3 x H x W stack of intensities from 0 to 1."""
        tokens_NTD = self._read((torch.cat(list(stacks)) - PICTURE_MEAN) / PICTURE_DEVIATION)
        return [self._fuse(part[None]).top[0].mean(0) for part in tokens_NTD.split([len(stack) for stack in stacks])]

    def _read(self, slices_N3HW: Tensor) -> Tensor:
        if slices_N3HW.shape[-1] != self.size:
            slices_N3HW = functional.interpolate(slices_N3HW, (self.size,) * 2, mode="bilinear", antialias=True)
        tokens_NTD = self.vit(slices_N3HW)
        grid_NDHW = tokens_NTD.mT.unflatten(2, (math.isqrt(tokens_NTD.shape[1]), -1))
        pooled_NTD: Tensor = self.narrow(functional.adaptive_avg_pool2d(grid_NDHW, self.side).flatten(2).mT)
        return pooled_NTD

    def _fuse(self, tokens_BSTD: Tensor) -> ScanTokens:
        trunk = self.fusion[0]((tokens_BSTD + self.order_SD[: tokens_BSTD.shape[1], None]).flatten(1, 2))
        return ScanTokens(self.norm(self.fusion[1](trunk)).view_as(tokens_BSTD), trunk.view_as(tokens_BSTD))
