"""Writers, which give a batch's next logits token by token: one for any Hugging Face decoder, and one for Llamas.

Dimensions: B sequences still being written, L cached positions; the others are those of `llama`.
"""

import inspect
from collections.abc import Sequence
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn import functional

from hippofed_model.networks.kernels import fixed_product
from hippofed_model.networks.llama import Llama, Packing, merged, normalise, rotate


class Writer(Protocol):
    logits_BV: Tensor

    def keep(self, rows_B: Tensor) -> None:
        """Go on with these sequences alone, in this order."""

    def add(self, tokens_B: Tensor) -> None:
        """Append a token to each sequence, and renew the logits."""


def positions_of(visible_BT: Tensor) -> Tensor:
    return (visible_BT.cumsum(1) - 1).clamp(min=0)


class PlainWriter:
    def __init__(self, network: Any, embeddings_BTD: Tensor, real_BT: Tensor, copies: int) -> None:
        self._network = network
        # transformers renamed this argument within the range of versions that we accept.
        takes = inspect.signature(network.get_base_model().forward).parameters
        self._cache_name = "cache" if "cache" in takes else "past_key_values"
        output = network(
            inputs_embeds=embeddings_BTD,
            attention_mask=real_BT.long(),
            position_ids=positions_of(real_BT),
            use_cache=True,
            logits_to_keep=1,
        )
        self._cache = output[self._cache_name]
        self._cache.batch_repeat_interleave(copies)
        self._visible_BT = real_BT.long().repeat_interleave(copies, 0)
        self.logits_BV = output.logits[:, -1].repeat_interleave(copies, 0)

    def keep(self, rows_B: Tensor) -> None:
        self._cache.batch_select_indices(rows_B)
        self._visible_BT = self._visible_BT[rows_B]

    def add(self, tokens_B: Tensor) -> None:
        self._visible_BT = functional.pad(self._visible_BT, (0, 1), value=1)
        self.logits_BV = self._network(
            input_ids=tokens_B[:, None],
            attention_mask=self._visible_BT,
            position_ids=self._visible_BT.sum(1, keepdim=True) - 1,
            use_cache=True,
            **{self._cache_name: self._cache},
        ).logits[:, -1]


class LlamaWriter:
    """Merges the adapters, joins the projections, and fills a cache made once. All of it lasts for one batch."""

    def __init__(self, llama: Llama, prompts: Sequence[Tensor], copies: int, limit: int) -> None:
        self._llama = llama
        lengths = [len(prompt) - 1 for prompt in prompts]
        rows, self._filled = len(prompts) * copies, max(lengths)
        weight_VD = llama.head.weight
        shape = len(llama.body.layers), 2, rows, llama.key_heads, self._filled + limit, llama.head_width
        self._cache = weight_VD.new_empty(shape)
        self._cache[..., : self._filled, :] = 0
        self._positions_B = torch.tensor(lengths, device=weight_VD.device).repeat_interleave(copies)
        unused_BL = torch.arange(shape[4], device=weight_VD.device) < self._filled - self._positions_B[:, None]
        self._mask_B11L = weight_VD.new_zeros(unused_BL.shape).masked_fill(unused_BL, -torch.inf)[:, None, None]
        self._angles = llama.angles(torch.arange(shape[4]))
        if self._filled:
            self._prefill(prompts, lengths, copies)
        self._products = [
            [
                fixed_product(merged(*projections), rows)
                for projections in (
                    (layer.self_attn.q_proj, layer.self_attn.k_proj, layer.self_attn.v_proj),
                    (layer.self_attn.o_proj,),
                    (layer.mlp.gate_proj, layer.mlp.up_proj),
                    (layer.mlp.down_proj,),
                )
            ]
            for layer in llama.body.layers
        ]
        self._norms = [(layer.input_layernorm, layer.post_attention_layernorm) for layer in llama.body.layers]
        self._head = fixed_product(weight_VD, rows)
        self._step(torch.stack([prompt[-1] for prompt in prompts]).repeat_interleave(copies, 0).to(weight_VD.dtype))

    def keep(self, rows_B: Tensor) -> None:
        moved = (rows_B != torch.arange(len(rows_B), device=rows_B.device)).nonzero()[:, 0]
        used = self._cache[..., : self._filled, :]
        used[:, :, moved] = used[:, :, rows_B[moved]]
        self._cache = self._cache[:, :, : len(rows_B)]
        self._positions_B, self._mask_B11L = self._positions_B[rows_B], self._mask_B11L[rows_B]

    def add(self, tokens_B: Tensor) -> None:
        self._step(self._llama.body.embed_tokens(tokens_B))

    def _prefill(self, prompts: Sequence[Tensor], lengths: Sequence[int], copies: int) -> None:
        kept: list[tuple[Tensor, Tensor]] = []
        self._llama.read(torch.cat([prompt[:-1] for prompt in prompts]), Packing(lengths, []), kept)
        for cache_2BHLE, pair in zip(self._cache, kept, strict=True):
            for group, part_2HNE in zip(cache_2BHLE.split(copies, 1), torch.stack(pair).split(lengths, 2), strict=True):
                group[..., self._filled - part_2HNE.shape[2] : self._filled, :] = part_2HNE[:, None]

    def _step(self, states_BD: Tensor) -> None:
        llama, rows, at = self._llama, len(states_BD), self._filled
        query_heads = llama.key_heads * llama.sharing
        cosines, sines = (table[self._positions_B] for table in self._angles)
        mask_B11L = self._mask_B11L[..., : at + 1]
        layers = zip(self._norms, self._products, self._cache[..., : at + 1, :], strict=True)
        for (first_norm, second_norm), (to_heads, from_heads, widen, narrow), (keys_BHLE, values_BHLE) in layers:
            heads = to_heads(normalise(states_BD, first_norm)).view(rows, -1, llama.head_width)
            rotated = rotate(heads[:, : -llama.key_heads], cosines, sines)
            keys_BHLE[:, :, at], values_BHLE[:, :, at] = rotated[:, query_heads:], heads[:, -llama.key_heads :]
            queries_BHRE = rotated[:, :query_heads].unflatten(1, (llama.key_heads, -1))
            attended = functional.scaled_dot_product_attention(queries_BHRE, keys_BHLE, values_BHLE, mask_B11L)
            states_BD = states_BD + from_heads(attended.flatten(1))
            gate, up = widen(normalise(states_BD, second_norm)).chunk(2, 1)
            states_BD = states_BD + narrow(functional.silu(gate) * up)
        self.logits_BV = self._head(normalise(states_BD, llama.body.norm))
        self._filled += 1
        self._positions_B = self._positions_B + 1
