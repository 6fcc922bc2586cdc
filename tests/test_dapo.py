"""DAPO's four parts, each against a slow and obvious version."""

import math

import numpy as np
import pytest
import torch

from hippofed_model.example import Example
from hippofed_model.networks.decoder import Decoder, Prompts
from hippofed_model.networks.tokens import vocabulary_of
from hippofed_model.plans.reinforcement import Reinforcement
from hippofed_model.recipes.base import Draw
from hippofed_model.recipes.policy_gradient import Earned, PolicyStage, overlong_penalties, policy_loss
from hippofed_model.visit import Visit


def settings(**changes):
    return Reinforcement(rounds=1, local_steps=1, batch_size=3, learning_rate=0.1, **changes)


def test_the_loss_is_the_mean_over_all_tokens_with_a_higher_upper_clip():
    torch.manual_seed(0)
    current, sampled, advantages = -torch.rand(8, 5), -torch.rand(8, 5), torch.randn(2, 4)
    lengths = [5, 3, 1, 4, 2, 5, 5, 3]
    gains = []
    for n, length in enumerate(lengths):
        for t in range(length):
            ratio, advantage = math.exp(current[n, t] - sampled[n, t]), float(advantages.flatten()[n])
            gains.append(min(ratio * advantage, min(max(ratio, 0.8), 1.28) * advantage))
    real = torch.arange(5) < torch.tensor(lengths)[:, None]
    found = policy_loss(
        current, sampled, sampled, real, advantages[..., None], clip=0.2, kl=0, clip_high=0.28, token_level=True
    )
    assert float(found.mean()) == pytest.approx(-np.mean(gains), abs=1e-5)


def test_the_overlong_penalty_grows_evenly_up_to_the_cut_off():
    lengths = torch.tensor([1.0, 80, 90, 100])
    assert overlong_penalties(lengths, settings(max_tokens=100, overlong_tokens=20)).tolist() == [0, 0, 0.5, 1]
    assert not overlong_penalties(lengths, settings(max_tokens=100)).any()


class Scripted(PolicyStage):
    """A person's rewards differ from the attempt that their name gives."""

    def __init__(self, policy):
        decoder = Decoder(None, vocabulary_of(["a b c"], []), 2).eval()
        super().__init__(decoder, policy, dict(decoder.named_parameters()))
        self.sampled = []
        self.begin_stage()

    def prompts(self, batch):
        return Prompts.of([self.decoder.embed(torch.tensor([2, 3])) for _ in batch])

    def rewards(self, batch, groups):
        people = [draw.example.person for draw in batch]
        self.sampled += people
        return [list(map(Earned, [float(self.sampled.count(p) >= int(p)), 0, 0, 0])) for p in people]

    def validate(self, batch):
        return {}


def draws(*people):
    return [Draw(Example(person, Visit(person)), np.random.default_rng(int(person))) for person in people]


def test_equal_groups_are_sampled_again_a_bounded_number_of_times_and_then_dropped():
    stage = Scripted(settings(resamples=2, max_tokens=4, kl=0))
    (losses,) = stage.losses(draws("9", "2", "1"))
    assert sorted(stage.sampled) == ["1", "2", "2", "9", "9", "9"]
    trained = [parameter for parameter in stage.parameters.values() if parameter.requires_grad]
    moves = [any(g.any() for g in torch.autograd.grad(loss, trained, retain_graph=True)) for loss in losses]
    assert moves == [False, True, True]
    assert list(stage.losses(draws("8"))) == []


def test_grpo_samples_once_and_keeps_every_group():
    stage = Scripted(settings(max_tokens=4))
    (losses,) = stage.losses(draws("9", "1"))
    assert (stage.sampled, losses.shape) == (["9", "1"], (2,))
