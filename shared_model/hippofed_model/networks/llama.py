"""Scores completions with a Llama and its LoRA adapters, faster than transformers does.

No token is padding, a prompt is read once for all its completions, and the last layer and the head work only where a
token is predicted. Parameters are read afresh in each call, so a companion can swap them.

Dimensions: N tokens of the whole batch, D width, H key heads, R query heads to a key head, E width of a head.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from hippofed_model.networks.kernels import attend, linear, recomputed

HEAD_ROWS = 256


def is_plain_llama(config: Any) -> bool:
    """Whether a transformers configuration asks for nothing that this module leaves out."""
    return bool(
        config.model_type == "llama"
        and config.hidden_act == "silu"
        and not (config.attention_bias or config.mlp_bias)
        and config.rope_parameters["rope_type"] in ("default", "linear", "llama3")
    )


def merged(*projections: Any) -> Tensor:
    """Return the projections' weights, one above another, with their adapters added in."""
    weights = []
    for projection in projections:
        weight, (down, up) = projection.base_layer.weight, _factors(projection)
        weights.append(weight.addmm(up, down))
    return torch.cat(weights) if len(weights) > 1 else weights[0]


def _factors(projection: Any) -> tuple[Tensor, Tensor]:
    dtype = projection.base_layer.weight.dtype
    down, up = projection.lora_A["default"].weight, projection.lora_B["default"].weight
    return down.to(dtype), (up * projection.scaling["default"]).to(dtype)


def rotate(states: Tensor, cosines: Tensor, sines: Tensor) -> Tensor:
    """Rotary position embedding, with the `angles` of the states' positions."""
    return torch.addcmul(states * cosines, states.roll(states.shape[-1] // 2, -1), sines)


def normalise(states_ND: Tensor, norm: Any) -> Tensor:
    return functional.rms_norm(states_ND, norm.weight.shape, norm.weight, norm.variance_epsilon)


class Packing:
    """How a batch lies along N: each prompt but for its last token, then each completion, led by that last token."""

    def __init__(self, prompts: Sequence[int], completions: Sequence[int]) -> None:
        self.prompts, self.completions = list(prompts), list(completions)
        self.copies = len(completions) // len(prompts)
        self.first_scored = sum(prompts)
        self.spans = [(0, length) for length in prompts]
        self.spans += [(prompts[row // self.copies], length) for row, length in enumerate(completions)]

    def positions(self) -> Tensor:
        return torch.cat([torch.arange(start, start + length) for start, length in self.spans])


class Llama:
    """Works on the parameters of a `LlamaForCausalLM` that PEFT has adapted, or of anything with the same names.

    With `merging`, adapters are added to the weights first. That is quicker for a small decoder, but in bfloat16 it
    would round a young adapter away.
    """

    def __init__(self, network: Any, *, merging: bool, checkpointing: bool) -> None:
        self.body, self.head = network.model, network.lm_head
        self._merging = merging
        self._layer = recomputed(self._apply_layer) if checkpointing else self._apply_layer
        attention = self.body.layers[0].self_attn
        self.head_width: int = attention.head_dim
        self.key_heads = len(attention.k_proj.base_layer.weight) // self.head_width
        self.sharing = len(attention.q_proj.base_layer.weight) // self.head_width // self.key_heads

    def angles(self, positions_N: Tensor) -> tuple[Tensor, Tensor]:
        weight = self.head.weight
        angles_NE = positions_N.to(weight.device)[:, None] * self.body.rotary_emb.inv_freq.float()
        cosines_NE, sines_NE = angles_NE.cos().repeat(1, 2), torch.cat([-angles_NE.sin(), angles_NE.sin()], 1)
        return cosines_NE[:, None].to(weight.dtype), sines_NE[:, None].to(weight.dtype)

    def read(self, states_ND: Tensor, packing: Packing, kept: list[tuple[Tensor, Tensor]] | None = None) -> Tensor:
        """Return the completions' final states. Each layer's keys and values, H x N x E, are added to `kept`."""
        states_ND = states_ND.to(self.head.weight.dtype)
        angles = self.angles(packing.positions())
        longest = max(start + length for start, length in packing.spans)
        causal_QK = states_ND.new_full((longest, longest), -torch.inf).triu(1).repeat_interleave(self.sharing, 0)
        masks = [
            causal_QK[start * self.sharing : (start + length) * self.sharing, : start + length].contiguous()
            for start, length in packing.spans
        ]
        for layer in self.body.layers:
            states_ND = self._layer(layer, states_ND, packing, angles, masks, kept)
        return normalise(states_ND, self.body.norm)

    def score(self, states_ND: Tensor, tokens_N: Tensor, bias_V: Tensor) -> Tensor:
        """Return each token's log-probability."""
        weight_VD = self.head.weight
        if self._merging or weight_VD.requires_grad:
            return -functional.cross_entropy(linear(states_ND, weight_VD).float() + bias_V, tokens_N, reduction="none")
        bias_V = bias_V.to(weight_VD.dtype)
        scores_N: Tensor = _FrozenHead.apply(states_ND, weight_VD, bias_V, tokens_N)  # type: ignore[no-untyped-call]
        return scores_N

    def _apply_layer(
        self,
        layer: Any,
        states_ND: Tensor,
        packing: Packing,
        angles: tuple[Tensor, Tensor],
        masks: Sequence[Tensor],
        kept: list[tuple[Tensor, Tensor]] | None,
    ) -> Tensor:
        attention, mlp = layer.self_attn, layer.mlp
        first = packing.first_scored if layer is self.body.layers[-1] else 0
        normal_ND = normalise(states_ND, layer.input_layernorm)
        queries, keys, values = (
            part.unflatten(1, (-1, self.head_width))
            for part in self._project(normal_ND, attention.q_proj, attention.k_proj, attention.v_proj)
        )
        keys_HNE, values_HNE = rotate(keys, *angles).transpose(0, 1), values.transpose(0, 1)
        if kept is not None:
            kept.append((keys_HNE, values_HNE))
        if first:
            states_ND, queries, angles = states_ND[first:], queries[first:], (angles[0][first:], angles[1][first:])
        if not len(states_ND):
            return states_ND
        # Query heads that share a key head become extra rows, so that no key is copied for them.
        queries_HNRE = rotate(queries, *angles).unflatten(1, (self.key_heads, -1)).transpose(0, 1)
        attended_HNRE = _attend(queries_HNRE, keys_HNE, values_HNE, packing, masks, prompts_too=not first)
        states_ND = states_ND + self._project(attended_HNRE.transpose(0, 1).flatten(1), attention.o_proj)[0]
        gate, up = self._project(normalise(states_ND, layer.post_attention_layernorm), mlp.gate_proj, mlp.up_proj)
        return states_ND + self._project(functional.silu(gate) * up, mlp.down_proj)[0]

    def _project(self, inputs_NI: Tensor, *projections: Any) -> Sequence[Tensor]:
        if self._merging:
            outputs_NO = linear(inputs_NI, merged(*projections))
            sizes = [len(projection.base_layer.weight) for projection in projections]
            return outputs_NO.split(sizes, 1) if len(sizes) > 1 else [outputs_NO]
        downs, ups = zip(*map(_factors, projections), strict=True)
        narrow = functional.linear(inputs_NI, torch.cat(downs)).chunk(len(projections), 1)
        return [
            linear(inputs_NI, projection.base_layer.weight).addmm_(narrow_NR, up.T)
            for projection, narrow_NR, up in zip(projections, narrow, ups, strict=True)
        ]


def _attend(
    queries_HNRE: Tensor,
    keys_HNE: Tensor,
    values_HNE: Tensor,
    packing: Packing,
    masks: Sequence[Tensor],
    *,
    prompts_too: bool,
) -> Tensor:
    """A prompt attends to itself, and a completion to its prompt and itself."""
    lengths, prompts = packing.prompts + packing.completions, len(packing.prompts)
    keys, values = keys_HNE.split(lengths, 1), values_HNE.split(lengths, 1)
    first = 0 if prompts_too else prompts
    attended = []
    for span, queries in enumerate(queries_HNRE.split(lengths[first:], 1), first):
        seen = keys[span], values[span]
        if span >= prompts:
            prompt = (span - prompts) // packing.copies
            seen = torch.cat([keys[prompt], seen[0]], 1), torch.cat([values[prompt], seen[1]], 1)
        if lengths[span]:
            attended.append(attend(queries.flatten(1, 2), *seen, masks[span]))
    return torch.cat(attended, 1).view(queries_HNRE.shape)


class _FrozenHead(torch.autograd.Function):
    """Takes each token's gradient while its logits are at hand, so that tokens x vocabulary is never stored."""

    @staticmethod
    def forward(context: Any, states_ND: Tensor, weight_VD: Tensor, bias_V: Tensor, tokens_N: Tensor) -> Tensor:
        scores, slopes = [], []
        for states, tokens_N1 in zip(states_ND.split(HEAD_ROWS), tokens_N[:, None].split(HEAD_ROWS), strict=True):
            # The kernel sums in float32, and its result is rounded no worse than the logits already are.
            logs_NV = linear(states, weight_VD, bias_V).log_softmax(-1)
            scores.append(logs_NV.gather(1, tokens_N1))
            if context.needs_input_grad[0]:
                excess_NV = logs_NV.exp_().scatter_(1, tokens_N1, scores[-1].expm1())
                slopes.append(-(excess_NV @ weight_VD))
        context.save_for_backward(*slopes)
        return torch.cat(scores)[:, 0].float()

    @staticmethod
    def backward(context: Any, gradient_N: Tensor) -> tuple[Tensor, None, None, None]:
        return gradient_N[:, None] * torch.cat(context.saved_tensors), None, None, None
