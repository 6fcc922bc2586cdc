"""A site's part of one round. It depends only on the weights, the plan, the site's people and the seed.

Under differential privacy, who is drawn and the noise come from the operating system instead.
"""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import TypeVar

import torch
from torch import nn

from hippofed_client.crew import Crew
from hippofed_client.gate import Declined
from hippofed_client.privacy.gradients import sample
from hippofed_client.snapshot import People
from hippofed_client.worker import Worker
from hippofed_model.example import Example
from hippofed_model.plan import Plan
from hippofed_model.privacy.accounting import Release
from hippofed_model.recipes.base import Draw, Stage
from hippofed_model.seeds import random_from
from hippofed_model.weights import Parameters

T = TypeVar("T")

WARM_UP_STEPS = 3
EVALUATION_BATCH = 32


def train(
    stage: Stage,
    people: People,
    plan: Plan,
    site: str,
    round_number: int,
    deadline: float = math.inf,
    release: Release | None = None,
    crew: Crew | None = None,
) -> None:
    """Take the round's local steps, leaving the result in the model.

    `deadline` is on the monotonic clock. `release` is what the ledger was charged, if the round is private.
    """
    schedule, trained = stage.schedule, _trained(stage, plan, round_number)
    optimiser = _optimiser(stage, trained)
    peaks = [group["lr"] for group in optimiser.param_groups]
    decay = 0.05 + 0.95 * (1 + math.cos(math.pi * (round_number - 1) / schedule.rounds)) / 2
    anchors = [(p, p.detach().clone()) for p in trained.values() if plan.aggregation.method == "fedprox"]
    with _worker(stage, crew) as worker:
        worker.begin_round(list(trained), release)
        if release:
            gradients = _private_gradients(worker, people, plan.seed, site, round_number, release)
        else:
            gradients = _gradients(worker, people, plan.seed, site, round_number)
        require_time(deadline)
        for step in gradients:
            # Adam restarts each round, and its first steps rest on very few gradients.
            warmth = min(1, (step + 1) / WARM_UP_STEPS) if schedule.optimizer == "adamw" else 1
            for group, peak in zip(optimiser.param_groups, peaks, strict=True):
                group["lr"] = peak * decay * warmth
            for parameter, anchor in anchors:
                if parameter.grad is not None:
                    parameter.grad.add_(parameter.detach() - anchor, alpha=plan.aggregation.proximal)
            optimiser.step()
            optimiser.zero_grad()
            require_time(deadline)
        worker.end_round()


def _gradients(worker: Worker, people: People, seed: int, site: str, round_number: int) -> Iterator[int]:
    """Leave each update's gradient in the parameters, and yield its step. People take turns in a shuffled order."""
    stage = worker.stage
    size, order = stage.schedule.batch_size, random_from(seed, site, stage.name, round_number)
    waiting: list[int] = []
    for step in range(stage.schedule.local_steps):
        if len(waiting) < min(size, len(people)):
            waiting = order.permutation(len(people)).tolist()
        chosen, waiting = waiting[:size], waiting[size:]
        worker.take([_draw(people[index], seed, stage.name, round_number, step) for index in chosen])
        while worker.backward():
            _clip(stage)
            yield step


def _private_gradients(
    worker: Worker, people: People, seed: int, site: str, round_number: int, release: Release
) -> Iterator[int]:
    """As `_gradients`, with one noised update for each step that the ledger was charged."""
    stage = worker.stage
    for step in range(release.steps):
        drawn = taken(stage, [people[index] for index in sample(len(people), release.rate)])
        sums = worker.clipped_sum([_draw(examples, seed, stage.name, round_number, step) for examples in drawn])
        public = stage.public_loss(random_from(seed, site, stage.name, round_number, step))
        if public is not None and public.requires_grad:
            torch.autograd.backward(public)
            _clip(stage)
        worker.private.add_noised(sums)
        yield step


def _clip(stage: Stage) -> None:
    if stage.schedule.max_grad_norm:
        torch.nn.utils.clip_grad_norm_(stage.parameters.values(), stage.schedule.max_grad_norm, foreach=True)


def require_time(deadline: float) -> None:
    """Drop work that the server will no longer count, since the next task waits behind it."""
    if time.monotonic() > deadline:
        raise Declined("overdue", "The round's deadline has passed.")


def validate(stage: Stage, people: People, seed: int, crew: Crew | None = None) -> dict[str, list[float]]:
    """Score one visit per person. The draws are the same in every round, so that rounds can be compared."""
    draws = [_draw(examples, seed, "validation", 0, 0) for examples in people]
    with _worker(stage, crew) as worker:
        scored = worker.validate(in_batches(draws))
    return {name: [value for scores in scored for value in scores[name]] for name in stage.scores}


def in_batches(items: Sequence[T]) -> list[Sequence[T]]:
    return [items[start : start + EVALUATION_BATCH] for start in range(0, len(items), EVALUATION_BATCH)]


def taken(stage: Stage, people: People) -> People:
    """Keep the examples that a stage takes, and the people who have any."""
    return [kept for examples in people if (kept := [example for example in examples if stage.takes(example)])]


def _draw(examples: Sequence[Example], seed: int, purpose: str, round_number: int, step: int) -> Draw:
    """Choose one of a person's visits. The site is no part of the seed: a person's loss is the same anywhere."""
    random = random_from(seed, purpose, round_number, step, examples[0].person)
    return Draw(examples[int(random.integers(len(examples)))], random)


def _trained(stage: Stage, plan: Plan, round_number: int) -> Parameters:
    """Leave out the LoRA factor that stands still. B starts at zero, where A has no gradient, so B goes first."""
    still = {"both": None, "b_only": "lora_A", "alternating": "lora_A" if round_number % 2 else "lora_B"}
    return {name: p for name, p in stage.parameters.items() if still[plan.aggregation.lora] not in name.split(".")}


def _optimiser(stage: Stage, trained: Parameters) -> torch.optim.Optimizer:
    by_rate: dict[float, list[nn.Parameter]] = {}
    for name, parameter in trained.items():
        by_rate.setdefault(stage.learning_rate(name), []).append(parameter)
    groups = [{"params": parameters, "lr": rate} for rate, parameters in by_rate.items()]
    if stage.schedule.optimizer == "sgd":
        return torch.optim.SGD(groups)
    return torch.optim.AdamW(groups, betas=(0.8, 0.95), weight_decay=0.01, fused=True)


@contextmanager
def _worker(stage: Stage, crew: Crew | None) -> Iterator[Worker]:
    """However the work ends, the model is left frozen."""
    try:
        with crew.at_work(stage) if crew else nullcontext(Worker(stage)) as worker:
            yield worker
    finally:
        Worker(stage).end_round()
