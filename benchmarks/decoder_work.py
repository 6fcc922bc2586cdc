"""The work that hippofed and TRL are both timed on, and hippofed's side of it.

SmolLM2-135M in bfloat16, with rank-8 adapters on every linear layer, and prompts of 256 tokens. Each side runs in a
process of its own, so that its peak memory is its own.
"""

import json
import os
import resource
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from types import SimpleNamespace

import numpy as np
import torch

from benchmarks.common import peak_gib

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
RANK, PROMPT, COMPLETION = 8, 256, 128
SFT_BATCH, PROMPTS, GROUP, KL = 8, 2, 4, 0.1
LEARNING_RATE = 1e-5
SFT_STEPS, VARIED_STEPS, FIXED_STEPS = 4, 4, 2
"""The first step of each process warms up, and is not counted."""

WORDS = ["the", "patient", "has", "normal", "memory", "and", "low", "volume", "with", "mild", "decline", "in", "test"]
RETAIN_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 36)}


def text(tokens: int, seed: int) -> str:
    """Each word is one token."""
    return "".join(f" {word}" for word in np.random.default_rng(seed).choice(WORDS, tokens))


def lengths(step: int) -> list[int]:
    """Where each completion of a step is made to end: anywhere from 64 to 128 tokens, and in the last steps at 128."""
    shortest = COMPLETION // 2 if step < VARIED_STEPS else COMPLETION
    return np.random.default_rng(step).integers(shortest, COMPLETION + 1, PROMPTS * GROUP).tolist()


def measured(began: float, tokens: int) -> dict[str, float]:
    """Describe a step that has just ended."""
    return {"seconds": time.perf_counter() - began, "tokens": tokens, "peak_gib": peak_gib(resource.RUSAGE_SELF)}


def side_by_side(work: str) -> tuple[list[dict], list[dict]]:
    """Return each step's seconds, completion tokens and peak memory so far: ours, and TRL's."""
    if find_spec("trl") is None:
        print("Skipped: the peer is not installed. Run: pip install trl==1.21.0")
        sys.exit(0)

    def steps(module: str, environment: dict[str, str]) -> list[dict]:
        command = [sys.executable, "-m", f"benchmarks.{module}", work]
        done = subprocess.run(command, env=os.environ | environment, stdout=subprocess.PIPE, text=True, check=True)
        return json.loads(done.stdout.splitlines()[-1])

    ours, theirs = steps("decoder_work", {}), steps("trl_peer", RETAIN_MEMORY)
    assert [step["tokens"] for step in ours] == [step["tokens"] for step in theirs], (ours, theirs)
    return ours, theirs


class Ending:
    """A generator whose draw of 1, which picks token 0, ends each completion where `lengths` says."""

    def __init__(self, generator: np.random.Generator, ends: Sequence[int]) -> None:
        self.generator, self.ends = generator, ends

    def random(self, shape: tuple[int, int], dtype: type) -> np.ndarray:
        draws = self.generator.uniform(0, 0.99, shape).astype(dtype)
        draws[range(len(self.ends)), np.array(self.ends) - 1] = 1
        return draws


def our_steps(work: str) -> Iterator[dict]:
    """Each step is a whole round of the site's own loop, so it also pays for a fresh optimiser."""
    from hippofed_client import training
    from hippofed_model.devices import keep_freed_memory
    from hippofed_model.networks.decoder import Decoder, Prompts
    from hippofed_model.plans import load_plan
    from hippofed_model.plans.reinforcement import Reinforcement
    from hippofed_model.recipes.base import Draw
    from hippofed_model.recipes.policy_gradient import Earned, PolicyStage

    class Grpo(PolicyStage):
        step = tokens = 0

        def prompts(self, batch):
            rows = (torch.tensor(decoder.tokeniser.encode(draw.example.prompt)) for draw in batch)
            return Prompts.of([decoder.embed(row) for row in rows])

        def rewards(self, batch, groups):
            self.tokens = sum(len(tokens) for group in groups for tokens in group)
            return [list(map(Earned, row)) for row in torch.rand(len(batch), GROUP).tolist()]

        def losses(self, batch):
            ends = np.reshape(lengths(self.step), (PROMPTS, GROUP))
            return super().losses([Draw(e, Ending(r, own)) for (e, r), own in zip(batch, ends, strict=True)])

        def validate(self, batch):
            raise NotImplementedError

    class Sft(Grpo):
        def losses(self, batch):
            completions = [
                [*decoder.tokeniser.encode(draw.example.completion), decoder.tokeniser.end] for draw in batch
            ]
            scores_BT, real_BT = decoder.log_probabilities(self.prompts(batch), completions)
            self.tokens = int(real_BT.sum())
            yield -scores_BT.mean(1)

    keep_freed_memory()
    decoder = Decoder(MODEL, [], RANK, digits=True).eval().requires_grad_(False)
    decoder.tokeniser.end = 0
    kind, size, steps = (Sft, SFT_BATCH, SFT_STEPS) if work == "sft" else (Grpo, PROMPTS, VARIED_STEPS + FIXED_STEPS)
    schedule = Reinforcement(
        rounds=steps,
        local_steps=1,
        batch_size=size,
        learning_rate=LEARNING_RATE,
        group_size=GROUP,
        kl=KL,
        max_tokens=COMPLETION,
    )
    stage = kind(decoder, schedule, {name: p for name, p in decoder.named_parameters() if "lora_" in name})
    stage.begin_stage()
    plan = load_plan({"aggregation": {"lora": "both"}})
    for step in range(steps):
        seeds, stage.step = range(step * size, (step + 1) * size), step
        people = [
            [SimpleNamespace(person=s, prompt=text(PROMPT, s), completion=text(COMPLETION - 1, s))] for s in seeds
        ]
        began = time.perf_counter()
        training.train(stage, people, plan, "site", step + 1)
        yield measured(began, stage.tokens)


if __name__ == "__main__":
    print(json.dumps(list(our_steps(sys.argv[1]))))
