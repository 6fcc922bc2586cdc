"""Reads short texts with a pretrained BERT, RoBERTa or Longformer, with little padding and a remembered trunk.

transformers pads every text of a batch to the longest, and for a Longformer to a whole window of 512 tokens. Within
half a window, a Longformer's attention is BERT's.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from hippofed_model.networks.frozen import FrozenOutputs
from hippofed_model.networks.kernels import recomputed

LENGTH_STEP = 8
BLOCK_TOKENS = 256
REMEMBERED_BYTES = 1 << 28


def is_plain_bert(config: Any) -> bool:
    return config.model_type in ("bert", "roberta", "longformer") and not getattr(config, "is_decoder", False)


class Bert:
    def __init__(self, network: Any, *, checkpointing: bool) -> None:
        self._network = network
        self._layer = recomputed(self._apply_layer) if checkpointing else self._apply_layer
        config = network.config
        self.longest: int = (config.max_position_embeddings - 2) // LENGTH_STEP * LENGTH_STEP
        if config.model_type == "longformer":
            self.longest = min(self.longest, min(config.attention_window) // 2)
        self.remembered = FrozenOutputs([network.embeddings, *network.encoder.layer[:-1]], REMEMBERED_BYTES)

    def read(self, tokens_BT: Tensor, real_BT: Tensor) -> tuple[Tensor, Tensor]:
        """Return the last layer's output and its input. Texts of about one length go together."""
        length, remembering = tokens_BT.shape[1], self.remembered.usable()
        tokens_BT = functional.pad(tokens_BT.masked_fill(~real_BT, -1), (0, LENGTH_STEP), value=-1)
        sizes_B = (real_BT.sum(1) / LENGTH_STEP).ceil().long() * LENGTH_STEP
        groups = []
        for size in sizes_B.unique().tolist():
            texts_GT = tokens_BT[sizes_B == size, :size]
            trunk_GTD = self._remembered_trunk(texts_GT) if remembering else self._trunk(texts_GT)
            top_GTD = self._layer(self._network.encoder.layer[-1], trunk_GTD, texts_GT >= 0)
            groups.append(functional.pad(torch.stack([top_GTD, trunk_GTD]), (0, 0, 0, length - size)))
        top_BTD, trunk_BTD = torch.cat(groups, 1).index_select(1, sizes_B.argsort(stable=True).argsort())
        return top_BTD, trunk_BTD

    def _remembered_trunk(self, texts_GT: Tensor) -> Tensor:
        rows = max(1, BLOCK_TOKENS // texts_GT.shape[1])

        def compute(missing: list[int]) -> Iterator[Tensor]:
            """Every block is filled to one shape, so that a text is rounded alike whatever comes with it."""
            for start in range(0, len(missing), rows):
                block = missing[start : start + rows]
                yield from self._trunk(texts_GT[(block * rows)[:rows]])[: len(block)]

        return self.remembered.fetch(list(map(tuple, texts_GT.tolist())), compute)

    def _trunk(self, texts_GT: Tensor) -> Tensor:
        """Padding is -1."""
        states_GTD: Tensor = self._network.embeddings(input_ids=texts_GT.clamp(min=0))
        for layer in self._network.encoder.layer[:-1]:
            states_GTD = self._layer(layer, states_GTD, texts_GT >= 0)
        return states_GTD

    def _apply_layer(self, layer: Any, states_GTD: Tensor, real_GT: Tensor) -> Tensor:
        own, heads = layer.attention.self, self._network.config.num_attention_heads
        queries, keys, values = (
            project(states_GTD).unflatten(2, (heads, -1)).transpose(1, 2) for project in (own.query, own.key, own.value)
        )
        attended = functional.scaled_dot_product_attention(queries, keys, values, real_GT[:, None, None])
        states_GTD = layer.attention.output(attended.transpose(1, 2).flatten(2), states_GTD)
        updated_GTD: Tensor = layer.output(layer.intermediate(states_GTD), states_GTD)
        return updated_GTD
