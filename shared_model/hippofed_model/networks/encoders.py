"""The scan and text encoders.

Each returns its top layer's output, which feeds the report, and its trunk's, from below that layer. The diagnosis and
grounding heads read the trunk. RFT trains top layers only, so it cannot disturb those heads.

With `bfloat16`, products are taken in it where the device can; weights and outputs stay float32. With `checkpointing`,
each layer is recomputed in the backward pass.
"""

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from hippofed_model.devices import has_bfloat16
from hippofed_model.networks.bert import Bert, is_plain_bert
from hippofed_model.networks.frozen import FrozenOutputs
from hippofed_model.networks.kernels import recomputed
from hippofed_model.networks.pretrained import layers_of, load_pretrained, recompute_layers
from hippofed_model.networks.tokens import PretrainedTokeniser, Tokeniser, WordTokeniser, pad
from hippofed_model.networks.transformer import Patches, ScanBlock, ScratchBert
from hippofed_model.presets import Preset

REMEMBERED_BYTES = 1 << 30


class ScanTokens(NamedTuple):
    top: Tensor
    trunk: Tensor


class ScanEncoder(nn.Module):
    def __init__(self, preset: Preset, *, bfloat16: bool = False, checkpointing: bool = False) -> None:
        super().__init__()
        self.width = preset.vision_width
        self.side = preset.overview // preset.patch
        self.patches = Patches(self.side, preset.patch, self.width)
        self.blocks = nn.ModuleList(ScanBlock(self.width) for _ in range(preset.vision_layers))
        self.norm = nn.LayerNorm(self.width)
        self._bfloat16, self._checkpointing = bfloat16, checkpointing
        self.remembered = FrozenOutputs([self.patches, *self.blocks[:-1]], REMEMBERED_BYTES)

    def last_layer(self) -> list[nn.Module]:
        return [self.blocks[-1], self.norm]

    def forward(self, overview_BXYZ: Tensor) -> ScanTokens:
        with _precision(overview_BXYZ.device, self._bfloat16):
            # A trunk of one layer is quicker to recompute.
            if len(self.blocks) > 2 and self.remembered.usable() and not overview_BXYZ.requires_grad:
                keys = [hashlib.sha256(scan.contiguous().numpy().data).digest() for scan in overview_BXYZ]
                trunk_BTD = self.remembered.fetch(keys, lambda rows: (self._trunk(overview_BXYZ[[r]])[0] for r in rows))
            else:
                trunk_BTD = self._trunk(overview_BXYZ)
            return ScanTokens(self.norm(self._through(self.blocks[-1:], trunk_BTD)), trunk_BTD)

    def _trunk(self, overview_BXYZ: Tensor) -> Tensor:
        return self._through(self.blocks[:-1], self.patches(overview_BXYZ))

    def _through(self, blocks: nn.ModuleList, states_BTD: Tensor) -> Tensor:
        for block in blocks:
            states_BTD = (recomputed(block) if self._checkpointing else block)(states_BTD)
        return states_BTD


class TextTokens(NamedTuple):
    top: Tensor
    trunk: Tensor
    real: Tensor

    def mean(self, states_BTD: Tensor) -> Tensor:
        return (states_BTD * self.real[..., None]).sum(1) / self.real.sum(1, keepdim=True)


class TextEncoder(nn.Module):
    def __init__(
        self, name: str | None, vocabulary: Sequence[str], *, bfloat16: bool = False, checkpointing: bool = False
    ) -> None:
        super().__init__()
        self.tokeniser: Tokeniser
        self.network: Any
        self.bert: Bert | None = None
        if name:
            self.network, tokeniser = load_pretrained("AutoModel", name)
            self.tokeniser = PretrainedTokeniser(tokeniser, add_special_tokens=True)
            if is_plain_bert(self.network.config):
                self.bert = Bert(self.network, checkpointing=checkpointing)
            if checkpointing:
                recompute_layers(self.network)
        else:
            self.network = ScratchBert(len(vocabulary))
            self.tokeniser = WordTokeniser(vocabulary)
        self.width: int = self.network.config.hidden_size if name else ScratchBert.width
        self._longest = (self.network.config.max_position_embeddings if name else ScratchBert.longest) - 2
        self._pretrained, self._bfloat16 = bool(name), bfloat16

    def last_layer(self) -> list[nn.Module]:
        return [(layers_of(self.network) if self._pretrained else self.network.layers)[-1]]

    def tokenise(self, texts: Sequence[str]) -> tuple[Tensor, Tensor]:
        device = self.network.get_input_embeddings().weight.device
        return pad([self.tokeniser.encode(text)[: self._longest] for text in texts], device)

    def forward(self, tokens_BT: Tensor, real_BT: Tensor) -> TextTokens:
        if not self._pretrained:
            top_BTD, trunk_BTD = self.network(tokens_BT, real_BT)
            return TextTokens(top_BTD, trunk_BTD, real_BT)
        with _precision(tokens_BT.device, self._bfloat16):
            if self.bert and tokens_BT.shape[1] <= self.bert.longest:
                return TextTokens(*self.bert.read(tokens_BT, real_BT), real_BT)
            output = self.network(input_ids=tokens_BT, attention_mask=real_BT.long(), output_hidden_states=True)
        return TextTokens(output.last_hidden_state.float(), output.hidden_states[-2].float(), real_BT)

    def read(self, texts: Sequence[str]) -> TextTokens:
        encoded: TextTokens = self(*self.tokenise(texts))
        return encoded


def _precision(device: torch.device, bfloat16: bool) -> torch.autocast:
    """Casts are not cached, since a companion may swap the weights between two passes."""
    return torch.autocast(device.type, torch.bfloat16, enabled=bfloat16 and has_bfloat16(device), cache_enabled=False)
