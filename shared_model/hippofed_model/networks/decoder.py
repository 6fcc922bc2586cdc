"""A causal decoder with LoRA adapters, prompted with embeddings. Unless allowed, it cannot write a digit.

Llamas, which all presets use, take the fast path of `llama` and `sampling`. Any other decoder runs in transformers.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from hippofed_model.devices import has_bfloat16
from hippofed_model.networks.kernels import real_rows
from hippofed_model.networks.llama import Llama, Packing, is_plain_llama
from hippofed_model.networks.pretrained import adapted, load_pretrained, recompute_layers
from hippofed_model.networks.sampling import LlamaWriter, PlainWriter, Writer, positions_of
from hippofed_model.networks.scratch_llama import ScratchLlama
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

    def rows(self) -> Sequence[Tensor]:
        return torch.split(real_rows(self.embeddings, self.real), self.real.sum(1).tolist())


class Decoder(nn.Module):
    """A pretrained decoder by its name or folder, or without one a small decoder from scratch.

    Args:
        bfloat16: Keep pretrained weights in bfloat16, and compute in it where the device can. Adapters stay float32.
        checkpointing: Recompute each layer in the backward pass, which takes far less memory and half as long again.

    Attributes:
        llama: The fast path, or None if transformers does the work.
    """

    forbidden_V: Tensor

    def __init__(
        self,
        name: str | None,
        vocabulary: Sequence[str],
        lora_rank: int,
        *,
        digits: bool = False,
        bfloat16: bool = True,
        checkpointing: bool = False,
    ) -> None:
        super().__init__()
        self.tokeniser: Tokeniser
        self.network: Any
        if name:
            base, tokeniser = load_pretrained("AutoModelForCausalLM", name, bfloat16=bfloat16)
            self.network = adapted(base, lora_rank)
            self.tokeniser = PretrainedTokeniser(tokeniser, add_special_tokens=False)
        else:
            self.network = ScratchLlama(len(vocabulary), lora_rank)
            self.tokeniser = WordTokeniser(vocabulary, phrases=True)
        self.llama = None
        if not name or is_plain_llama(base.config):
            self.llama = Llama(self.network.get_base_model(), merging=not name, checkpointing=checkpointing)
        elif checkpointing:
            recompute_layers(base)
        embeddings_VD = self.network.get_input_embeddings().weight
        self.width: int = embeddings_VD.shape[1]
        self.token_scale = float(embeddings_VD.detach().float().std())
        forbidden_V = torch.zeros(len(base.get_output_embeddings().weight) if name else len(vocabulary))
        forbidden_V[[] if digits else self.tokeniser.with_digits()] = -1e9
        self.register_buffer("forbidden_V", forbidden_V, persistent=False)

    def as_peft(self) -> Any:
        """Return the decoder as a `PeftModel`. One built from scratch is copied into it."""
        return self.network.as_peft() if isinstance(self.network, ScratchLlama) else self.network

    def embed(self, tokens: Tensor) -> Tensor:
        embedded: Tensor = self.network.get_input_embeddings()(tokens)
        return embedded.float()

    def log_probabilities(self, prompts: Prompts, completions: Sequence[Sequence[int]]) -> tuple[Tensor, Tensor]:
        """Return the log-probability of each completion token, 0 at padding, and which tokens are real.

        Each prompt may have several completions in a row, as `generate` gives them.
        """
        tokens_BT, real_BT = pad(completions, prompts.real.device)
        copies, dtype = len(completions) // len(prompts.real), self._settle_precision()
        if self.llama:
            scores_N = self._packed_scores(self.llama, prompts, tokens_BT, real_BT)
        else:
            prompts = prompts.repeated(copies)
            visible_BT = torch.cat([prompts.real, real_BT[:, :-1]], dim=1).long()
            logits_BTV = self.network(
                inputs_embeds=torch.cat([prompts.embeddings, self.embed(tokens_BT[:, :-1])], dim=1).to(dtype),
                attention_mask=visible_BT,
                position_ids=positions_of(visible_BT),
                use_cache=False,
                logits_to_keep=tokens_BT.shape[1],
            ).logits[:, -tokens_BT.shape[1] :]
            logits_NV = logits_BTV[real_BT] + self.forbidden_V
            scores_N = -nn.functional.cross_entropy(logits_NV, tokens_BT[real_BT], reduction="none")
        return scores_N.new_zeros(real_BT.shape).masked_scatter(real_BT, scores_N), real_BT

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
        device, limit, dtype = prompts.real.device, limit or MAX_TOKENS, self._settle_precision()
        writer: Writer
        if self.llama:
            writer = LlamaWriter(self.llama, prompts.rows(), copies, limit)
        else:
            writer = PlainWriter(self.network, prompts.embeddings.to(dtype), prompts.real, copies)
        completions: list[list[int]] = [[] for _ in writer.logits_BV]
        active = list(range(len(completions)))
        if randoms:
            draws_BT = np.concatenate([random.random((copies, limit), dtype=np.float32) for random in randoms])

        for step in range(limit):
            logits_BV = writer.logits_BV + self.forbidden_V
            if randoms:
                tokens_B = _sample(logits_BV, torch.from_numpy(draws_BT[active, step]).to(device))
            else:
                tokens_B = logits_BV.argmax(-1)
            for row, token in zip(active, tokens_B.tolist(), strict=True):
                completions[row].append(token)
            going = _closed_up([completions[row][-1] != self.tokeniser.end for row in active])
            if not going or step == limit - 1:
                break
            if len(going) < len(active):
                writer.keep(torch.tensor(going, device=device))
                active, tokens_B = [active[place] for place in going], tokens_B[going]
            writer.add(tokens_B)
        return completions

    def _settle_precision(self) -> torch.dtype:
        """Widen the weights if the device, which is known only now, would have to emulate bfloat16."""
        weight: Tensor = self.network.get_input_embeddings().weight
        if weight.dtype == torch.bfloat16 and not has_bfloat16(weight.device):
            self.network.float()
        return weight.dtype

    def _packed_scores(self, llama: Llama, prompts: Prompts, tokens_BT: Tensor, real_BT: Tensor) -> Tensor:
        packing = Packing((prompts.real.sum(1) - 1).tolist(), real_BT.sum(1).tolist())
        leaders_B1D = prompts.embeddings[:, -1:].repeat_interleave(packing.copies, 0)
        completions_BTD = torch.cat([leaders_B1D, self.embed(tokens_BT[:, :-1])], dim=1)
        states_ND = torch.cat(
            [real_rows(prompts.embeddings[:, :-1], prompts.real[:, :-1]), real_rows(completions_BTD, real_BT)]
        )
        return llama.score(llama.read(states_ND, packing), tokens_BT[real_BT], self.forbidden_V)


def _closed_up(going: Sequence[bool]) -> list[int]:
    """Return the places that go on. The last ones fill the gaps, so that few move in the cache."""
    count = sum(going)
    spare = (place for place in range(count, len(going)) if going[place])
    return [place if going[place] else next(spare) for place in range(count)]


def _sample(logits_BV: Tensor, draws_B: Tensor) -> Tensor:
    """Invert the distribution function. The target lies in (0, total], so a token of probability 0 is never hit."""
    cumulative_BV = logits_BV.softmax(-1).cumsum(-1)
    return torch.searchsorted(cumulative_BV, (1 - draws_B[:, None]) * cumulative_BV[:, -1:])[:, 0]
