"""A causal decoder with LoRA adapters, prompted with embeddings. Unless allowed, it cannot write a digit."""

import inspect
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from peft import LoraConfig, get_peft_model
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, LlamaConfig, LlamaForCausalLM
from transformers.pytorch_utils import Conv1D

from hippofed_model.networks.pretrained import load_pretrained
from hippofed_model.networks.tokens import PretrainedTokeniser, Tokeniser, WordTokeniser, pad

MAX_TOKENS = 400


class Prompts(NamedTuple):
    """Embedded prompts, padded on the left."""

    embeddings: Tensor
    real: Tensor

    @classmethod
    def of(cls, rows: Sequence[Tensor]) -> "Prompts":
        real = [row.new_ones(len(row), dtype=torch.bool) for row in rows]
        return cls(*(nn.utils.rnn.pad_sequence(list(r), batch_first=True, padding_side="left") for r in (rows, real)))

    def repeated(self, times: int) -> "Prompts":
        return Prompts(self.embeddings.repeat_interleave(times, 0), self.real.repeat_interleave(times, 0))


class Decoder(nn.Module):
    forbidden_V: Tensor

    def __init__(self, name: str | None, vocabulary: Sequence[str], lora_rank: int, *, digits: bool = False) -> None:
        super().__init__()
        self.tokeniser: Tokeniser
        if name:
            base, tokeniser = load_pretrained(AutoModelForCausalLM, name)
            self.tokeniser = PretrainedTokeniser(tokeniser, add_special_tokens=False)
        else:
            config = LlamaConfig(
                vocab_size=len(vocabulary),
                hidden_size=128,
                intermediate_size=256,
                num_hidden_layers=3,
                num_attention_heads=4,
                initializer_range=0.05,
                tie_word_embeddings=True,
                rope_parameters={"rope_type": "default", "rope_theta": 1e6},
            )
            base = LlamaForCausalLM(config)
            self.tokeniser = WordTokeniser(vocabulary, phrases=True)
        embeddings_VD = base.get_input_embeddings().weight
        self.width: int = embeddings_VD.shape[1]
        self.token_scale = float(embeddings_VD.detach().std())
        adapters = LoraConfig(
            r=lora_rank,
            lora_alpha=2 * lora_rank,
            target_modules="all-linear",
            fan_in_fan_out=any(isinstance(module, Conv1D) for module in base.modules()),
        )
        # transformers renamed this argument within the range of versions that we accept.
        self._cache_name = "cache" if "cache" in inspect.signature(base.forward).parameters else "past_key_values"
        self.network = get_peft_model(base, adapters)
        forbidden_V = torch.zeros(base.get_output_embeddings().weight.shape[0])
        forbidden_V[[] if digits else self.tokeniser.with_digits()] = -1e9
        self.register_buffer("forbidden_V", forbidden_V, persistent=False)

    def embed(self, tokens: Tensor) -> Tensor:
        embedded: Tensor = self.network.get_input_embeddings()(tokens)
        return embedded

    def log_probabilities(self, prompts: Prompts, completions: Sequence[Sequence[int]]) -> tuple[Tensor, Tensor]:
        """Return the log-probability of each completion token, 0 at padding, and which tokens are real.

        Each prompt may have several completions in a row, as `generate` gives them.
        """
        prompts = prompts.repeated(len(completions) // len(prompts.real))
        tokens_BT, real_BT = pad(completions, prompts.real.device)
        length = tokens_BT.shape[1]
        visible_BT = torch.cat([prompts.real, real_BT[:, :-1]], dim=1).long()
        logits_BTV = self.network(
            inputs_embeds=torch.cat([prompts.embeddings, self.embed(tokens_BT[:, :-1])], dim=1),
            attention_mask=visible_BT,
            position_ids=_positions(visible_BT),
            use_cache=False,
            logits_to_keep=length,
        ).logits[:, -length:]
        surprise = nn.functional.cross_entropy(
            (logits_BTV + self.forbidden_V).flatten(0, 1), tokens_BT.flatten(), reduction="none"
        )
        return torch.where(real_BT, -surprise.view_as(tokens_BT), 0), real_BT

    @torch.no_grad()
    def generate(
        self,
        prompts: Prompts,
        randoms: Sequence[np.random.Generator] | None = None,
        copies: int = 1,
        limit: int | None = None,
    ) -> list[list[int]]:
        """Write `copies` completions of each prompt: sampled with that prompt's generator, or greedy without one.

        Each prompt is read once for all its copies, and finished sequences leave the batch.
        """
        device, limit = prompts.real.device, limit or MAX_TOKENS
        visible_BT = prompts.real.long()
        output = self.network(
            inputs_embeds=prompts.embeddings,
            attention_mask=visible_BT,
            position_ids=_positions(visible_BT),
            use_cache=True,
            logits_to_keep=1,
        )
        cache = output[self._cache_name]
        cache.batch_repeat_interleave(copies)
        visible_BT = visible_BT.repeat_interleave(copies, 0)
        logits_BV = output.logits[:, -1].repeat_interleave(copies, 0)
        completions: list[list[int]] = [[] for _ in visible_BT]
        active_B = torch.arange(len(completions), device=device)
        if randoms:
            draws = np.concatenate([random.random((copies, limit), dtype=np.float32) for random in randoms])
            draws_BT = torch.from_numpy(draws).to(device)

        for step in range(limit):
            logits_BV = logits_BV + self.forbidden_V
            tokens_B = _sample(logits_BV, draws_BT[active_B, step]) if randoms else logits_BV.argmax(-1)
            for row, token in zip(active_B.tolist(), tokens_B.tolist(), strict=True):
                completions[row].append(token)
            going = (tokens_B != self.tokeniser.end).nonzero()[:, 0]
            if not len(going):
                break
            if len(going) < len(active_B):
                cache.batch_select_indices(going)
                active_B, tokens_B, visible_BT = active_B[going], tokens_B[going], visible_BT[going]
            visible_BT = nn.functional.pad(visible_BT, (0, 1), value=1)
            logits_BV = self.network(
                input_ids=tokens_B[:, None],
                attention_mask=visible_BT,
                position_ids=visible_BT.sum(1, keepdim=True) - 1,
                use_cache=True,
                **{self._cache_name: cache},
            ).logits[:, -1]
        return completions


def _positions(visible_BT: Tensor) -> Tensor:
    return (visible_BT.cumsum(1) - 1).clamp(min=0)


def _sample(logits_BV: Tensor, draws_B: Tensor) -> Tensor:
    """Invert the distribution function. The target lies in (0, total], so a token of probability 0 is never hit."""
    cumulative_BV = logits_BV.softmax(-1).cumsum(-1)
    return torch.searchsorted(cumulative_BV, (1 - draws_B[:, None]) * cumulative_BV[:, -1:])[:, 0]
