"""The encoders that are built from scratch: a 3D ViT and a small BERT. MONAI's and transformers' take 5 s to import."""

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional

from hippofed_model.networks.kernels import Linear, attend, real_rows

HEAD_WIDTH = 32
SPREAD = 0.02


class Block(nn.Module):
    def __init__(self, width: int, *, attention_bias: bool) -> None:
        super().__init__()
        self.to_heads = Linear(width, 3 * width, bias=attention_bias)
        self.from_heads = Linear(width, width)
        self.feed_forward = nn.Sequential(Linear(width, 2 * width), nn.GELU(), Linear(2 * width, width))
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)


def _heads(joined_BTD: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    queries, keys, values = joined_BTD.unflatten(2, (3, -1, HEAD_WIDTH)).permute(2, 0, 3, 1, 4)
    return queries, keys, values


class ScanBlock(Block):
    """Normalises before each part, as a ViT does."""

    def __init__(self, width: int) -> None:
        super().__init__(width, attention_bias=False)

    def forward(self, states_BTD: Tensor) -> Tensor:
        heads = _heads(self.to_heads(self.first_norm(states_BTD)))
        if heads[0].is_cpu and heads[0].dtype == torch.bfloat16:
            attended_BHTE = torch.stack([attend(*scan) for scan in zip(*heads, strict=True)])
        else:
            attended_BHTE = functional.scaled_dot_product_attention(*heads)
        states_BTD = states_BTD + self.from_heads(attended_BHTE.transpose(1, 2).flatten(2))
        updated_BTD: Tensor = states_BTD + self.feed_forward(self.second_norm(states_BTD))
        return updated_BTD


class Patches(nn.Module):
    def __init__(self, side: int, patch: int, width: int) -> None:
        super().__init__()
        self.patch = patch
        self.project = Linear(patch**3, width)
        self.positions = nn.Parameter(SPREAD * torch.randn(side**3, width))

    def forward(self, volume_BXYZ: Tensor) -> Tensor:
        size = self.patch
        patches_BTP = rearrange(volume_BXYZ, "b (x i) (y j) (z k) -> b (x y z) (i j k)", i=size, j=size, k=size)
        embedded_BTD: Tensor = self.project(patches_BTP) + self.positions
        return embedded_BTD


class TextBlock(Block):
    """Normalises after each part, as BERT does. It takes the N real tokens alone, and pads them only to attend."""

    def __init__(self, width: int) -> None:
        super().__init__(width, attention_bias=True)

    def forward(self, states_ND: Tensor, real_BT: Tensor) -> Tensor:
        heads = _heads(padded(self.to_heads(states_ND), real_BT))
        attended_BHTE = functional.scaled_dot_product_attention(*heads, attn_mask=real_BT[:, None, None])
        attended_ND = real_rows(attended_BHTE.transpose(1, 2).flatten(2), real_BT)
        states_ND = self.first_norm(states_ND + self.from_heads(attended_ND))
        updated_ND: Tensor = self.second_norm(states_ND + self.feed_forward(states_ND))
        return updated_ND


def padded(rows_ND: Tensor, real_BT: Tensor) -> Tensor:
    """Undo `real_rows`, with zeros at the padding."""
    blank_ND = rows_ND.new_zeros(real_BT.numel(), rows_ND.shape[1])
    return blank_ND.index_copy_(0, real_BT.flatten().nonzero()[:, 0], rows_ND).view(*real_BT.shape, -1)


class ScratchBert(nn.Module):
    width, depth, longest = 64, 2, 512

    def __init__(self, words: int) -> None:
        super().__init__()
        self.words, self.positions = nn.Embedding(words, self.width), nn.Embedding(self.longest, self.width)
        self.norm = nn.LayerNorm(self.width)
        self.layers = nn.ModuleList(TextBlock(self.width) for _ in range(self.depth))
        for module in self.modules():
            if isinstance(module, nn.Linear | nn.Embedding):
                nn.init.normal_(module.weight, std=SPREAD)
            if isinstance(module, nn.Linear):
                nn.init.zeros_(module.bias)

    def get_input_embeddings(self) -> nn.Embedding:
        return self.words

    def forward(self, tokens_BT: Tensor, real_BT: Tensor) -> tuple[Tensor, Tensor]:
        """Return the last layer's output and its input."""
        states_ND = self.norm(self.words(tokens_BT[real_BT]) + self.positions(real_BT.nonzero()[:, 1]))
        for layer in self.layers:
            trunk_ND, states_ND = states_ND, layer(states_ND, real_BT)
        return padded(states_ND, real_BT), padded(trunk_ND, real_BT)
