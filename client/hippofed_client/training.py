"""A site's part of one round. It depends only on the weights, the plan, the site's people and the seed."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import numpy as np
import torch

from hippofed_client.gate import Declined
from hippofed_client.snapshot import People
from hippofed_model.example import Example
from hippofed_model.recipes.base import Draw, Stage
from hippofed_model.seeds import random_from
from hippofed_model.sums import Sums

T = TypeVar("T")

WARM_UP_STEPS = 3
EVALUATION_BATCH = 32


def train(stage: Stage, people: People, seed: int, site: str, round_number: int, deadline: float = math.inf) -> None:
    """Take the round's local steps, leaving the result in the model. `deadline` is on the monotonic clock."""
    schedule = stage.schedule
    optimiser = _optimiser(stage)
    peaks = [group["lr"] for group in optimiser.param_groups]
    decay = 0.05 + 0.95 * (1 + math.cos(math.pi * (round_number - 1) / schedule.rounds)) / 2
    order = random_from(seed, site, stage.name, round_number)
    waiting: list[int] = []
    with _training(stage):
        stage.begin_round()
        for step in range(schedule.local_steps):
            require_time(deadline)
            if len(waiting) < min(schedule.batch_size, len(people)):
                waiting = order.permutation(len(people)).tolist()
            chosen, waiting = waiting[: schedule.batch_size], waiting[schedule.batch_size :]
            batch = [_draw(people[index], seed, stage.name, round_number, step) for index in chosen]
            # Adam restarts each round, and its first steps rest on very few gradients.
            warmth = min(1, (step + 1) / WARM_UP_STEPS) if schedule.optimizer == "adamw" else 1
            for group, peak in zip(optimiser.param_groups, peaks, strict=True):
                group["lr"] = peak * decay * warmth
            for losses_B in stage.losses(batch):
                torch.autograd.backward(losses_B.mean())
                if schedule.max_grad_norm:
                    torch.nn.utils.clip_grad_norm_(stage.parameters.values(), schedule.max_grad_norm, foreach=True)
                optimiser.step()
                optimiser.zero_grad()


def require_time(deadline: float) -> None:
    """Drop work that the server will no longer count, since the next task waits behind it."""
    if time.monotonic() > deadline:
        raise Declined("overdue", "The round's deadline has passed.")


@torch.no_grad()
def validate(stage: Stage, people: People, seed: int) -> Sums:
    """Score one visit per person. The draws are the same in every round, so that rounds can be compared."""
    draws = [_draw(examples, seed, "validation", 0, 0) for examples in people]
    scored = [stage.validate(batch) for batch in in_batches(draws)]
    return {name: np.array([sum(float(s[name].sum()) for s in scored), len(draws)], float) for name in stage.scores}


def in_batches(items: Sequence[T]) -> list[Sequence[T]]:
    return [items[start : start + EVALUATION_BATCH] for start in range(0, len(items), EVALUATION_BATCH)]


def taken(stage: Stage, people: People) -> People:
    """Keep the examples that a stage takes, and the people who have any."""
    return [kept for examples in people if (kept := [example for example in examples if stage.takes(example)])]


def _draw(examples: Sequence[Example], seed: int, purpose: str, round_number: int, step: int) -> Draw:
    """Choose one of a person's visits. The site is no part of the seed: a person's loss is the same anywhere."""
    random = random_from(seed, purpose, round_number, step, examples[0].person)
    return Draw(examples[int(random.integers(len(examples)))], random)


def _optimiser(stage: Stage) -> torch.optim.Optimizer:
    by_rate: dict[float, list[torch.nn.Parameter]] = {}
    for name, parameter in stage.parameters.items():
        by_rate.setdefault(stage.learning_rate(name), []).append(parameter)
    groups = [{"params": parameters, "lr": rate} for rate, parameters in by_rate.items()]
    if stage.schedule.optimizer == "sgd":
        return torch.optim.SGD(groups)
    return torch.optim.AdamW(groups, betas=(0.8, 0.95), weight_decay=0.01, fused=True)


@contextmanager
def _training(stage: Stage) -> Iterator[None]:
    for parameter in stage.parameters.values():
        parameter.requires_grad_(True)
    try:
        yield
    finally:
        for parameter in stage.parameters.values():
            parameter.requires_grad_(False)
            parameter.grad = None
