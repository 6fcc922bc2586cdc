"""The parameters of the `tiny` decoder, under the names that transformers and PEFT would give them.

Importing those two takes seconds of every command, and `llama` does all the arithmetic anyway.
"""

from typing import Any

import torch
from torch import Tensor, nn

from hippofed_model.networks.pretrained import LORA_SCALE, adapted

WIDTH, INNER_WIDTH, LAYERS, HEADS = 128, 256, 3, 4
ROTARY_BASE = 1e6
SPREAD = 0.05
EPSILON = 1e-6


class ScratchLlama(nn.Module):
    def __init__(self, words: int, lora_rank: int) -> None:
        super().__init__()
        self._lora_rank = lora_rank
        embeddings, head = nn.Embedding(words, WIDTH), nn.Linear(WIDTH, words, bias=False)
        head.weight = embeddings.weight
        nn.init.normal_(embeddings.weight, std=SPREAD)
        rotary = nn.Module()
        frequencies = ROTARY_BASE ** -(torch.arange(0, WIDTH // HEADS, 2) / (WIDTH // HEADS))
        rotary.register_buffer("inv_freq", frequencies, persistent=False)
        layers = nn.ModuleList(_layer(lora_rank) for _ in range(LAYERS))
        body = _group(embed_tokens=embeddings, layers=layers, norm=_norm(), rotary_emb=rotary)
        self.base_model: Any = _group(model=_group(model=body, lm_head=head))

    def get_base_model(self) -> Any:
        return self.base_model.model

    def get_input_embeddings(self) -> Any:
        return self.base_model.model.model.embed_tokens

    def forward(self, **inputs: Any) -> Any:
        """Run a copy in transformers: slow, and for checking."""
        return self.as_peft()(**inputs)

    def as_peft(self) -> Any:
        """Return a copy, as a `PeftModel` of a `LlamaForCausalLM`."""
        from transformers import LlamaConfig, LlamaForCausalLM

        config = LlamaConfig(
            vocab_size=self.get_input_embeddings().num_embeddings,
            hidden_size=WIDTH,
            intermediate_size=INNER_WIDTH,
            num_hidden_layers=LAYERS,
            num_attention_heads=HEADS,
            rms_norm_eps=EPSILON,
            tie_word_embeddings=True,
            rope_parameters={"rope_type": "default", "rope_theta": ROTARY_BASE},
        )
        with torch.random.fork_rng(devices=[]):
            twin = adapted(LlamaForCausalLM(config), self._lora_rank)
        twin.load_state_dict(self.state_dict())
        return twin.to(self.get_input_embeddings().weight.device).eval()


def _group(**members: nn.Module | Tensor | float | dict[str, float]) -> nn.Module:
    group = nn.Module()
    for name, member in members.items():
        setattr(group, name, member)
    return group


def _layer(rank: int) -> nn.Module:
    def projection(inputs: int = WIDTH, outputs: int = WIDTH) -> nn.Module:
        base, down, up = (
            nn.Linear(*sizes, bias=False) for sizes in ((inputs, outputs), (inputs, rank), (rank, outputs))
        )
        nn.init.normal_(base.weight, std=SPREAD)
        nn.init.zeros_(up.weight)
        factors = {"lora_A": nn.ModuleDict({"default": down}), "lora_B": nn.ModuleDict({"default": up})}
        return _group(base_layer=base, **factors, scaling={"default": LORA_SCALE})

    return _group(
        self_attn=_group(**{f"{name}_proj": projection() for name in "qkvo"}, head_dim=WIDTH // HEADS),
        mlp=_group(
            gate_proj=projection(outputs=INNER_WIDTH),
            up_proj=projection(outputs=INNER_WIDTH),
            down_proj=projection(inputs=INNER_WIDTH),
        ),
        input_layernorm=_norm(),
        post_attention_layernorm=_norm(),
    )


def _norm() -> nn.Module:
    return _group(weight=nn.Parameter(torch.ones(WIDTH)), variance_epsilon=EPSILON)
