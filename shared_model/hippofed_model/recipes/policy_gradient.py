"""Group-relative policy optimisation (EMAD equation 15), token by token as in Shao et al. 2024, and DAPO.

DAPO (Yu et al. 2025) replaces a group that teaches nothing with another prompt's. Here the same person is sampled
again, a bounded number of times, and tokens are averaged within the batch given. So a step reads only the people who
were drawn for it, as differential privacy requires.

Departure: Shao et al.'s process supervision credits a token with all later steps. Here a step answers only for itself.
"""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hippofed_model.networks.decoder import Decoder, Prompts
from hippofed_model.plans.reinforcement import Reinforcement
from hippofed_model.recipes.base import Draw, Stage
from hippofed_model.weights import Parameters

EQUAL_REWARDS = 1e-5


class Step(NamedTuple):
    """A part of a completion that is judged by itself. It ends before the token at `end`."""

    end: int
    right: bool


class Earned(NamedTuple):
    reward: float
    steps: Sequence[Step] = ()


class Group(NamedTuple):
    completions: list[list[int]]
    rewards_G: Tensor
    steps: list[Sequence[Step]]


def group_advantages(rewards_BG: Tensor) -> Tensor:
    """Standardise each group's rewards. A group of equal rewards teaches nothing."""
    return (rewards_BG - rewards_BG.mean(1, keepdim=True)) / (rewards_BG.std(1, keepdim=True) + 1e-4)


def step_advantages(steps: Sequence[Sequence[Step]], tokens: int) -> Tensor:
    """Standardise all the steps of one group's completions, and give each token its own step's score."""
    right = np.array([step.right for own in steps for step in own] or [True])
    mean, deviation = right.mean(), right.std() + 1e-4
    advantages_GT = np.zeros((len(steps), tokens), dtype=np.float32)
    for advantages_T, own in zip(advantages_GT, steps, strict=True):
        for step in reversed(own):
            advantages_T[: step.end] = (step.right - mean) / deviation
    return torch.from_numpy(advantages_GT)


def overlong_penalties(lengths: Tensor, policy: Reinforcement) -> Tensor:
    """Return 0 for a completion that ends in good time, rising evenly to the full penalty at the cut-off."""
    excess = (lengths - (policy.max_tokens - policy.overlong_tokens)).clamp(min=0)
    return policy.overlong_penalty * excess / max(1, policy.overlong_tokens)


def policy_loss(
    current_NT: Tensor,
    sampled_NT: Tensor,
    reference_NT: Tensor,
    real_NT: Tensor,
    advantages_BGT: Tensor,
    *,
    clip: float,
    kl: float,
    clip_high: float | None = None,
    token_level: bool = False,
) -> Tensor:
    """Return one loss per group, from the log-probabilities of N = B x G completions under three policies."""
    advantages_NT = advantages_BGT.flatten(0, 1)
    ratio_NT = (current_NT - sampled_NT).exp()
    clipped_NT = ratio_NT.clamp(1 - clip, 1 + (clip_high or clip))
    gain_NT = torch.minimum(ratio_NT * advantages_NT, clipped_NT * advantages_NT)
    drift_NT = reference_NT - current_NT
    divergence_NT = drift_NT.exp() - drift_NT - 1  # never negative, and unbiased
    lengths_N = real_NT.sum(1).float()
    losses_N = ((kl * divergence_NT - gain_NT) * real_NT).sum(1) / (lengths_N.mean() if token_level else lengths_N)
    return losses_N.view(advantages_BGT.shape[:2]).mean(1)


class PolicyStage(Stage):
    """Samples a group of completions for each person, and favours those that earn more than their group.

    Attributes:
        step_weight: How much a step's advantage counts, beside its whole completion's.
    """

    name = "rft"
    needs_validation = True
    step_weight = 0.0

    def __init__(self, decoder: Decoder, policy: Reinforcement, parameters: Parameters) -> None:
        super().__init__(policy, parameters)
        self.decoder = decoder
        self.policy = policy
        self.couples_people = policy.updates_per_sample > 1  # a later update would reuse a sample outside its clipping

    @abstractmethod
    def prompts(self, batch: Sequence[Draw]) -> Prompts:
        """Return each person's prompt under the weights that the model now has."""

    @abstractmethod
    def rewards(self, batch: Sequence[Draw], groups: Sequence[Sequence[list[int]]]) -> list[list[Earned]]:
        """Return what each of each person's completions has earned."""

    def begin_stage(self) -> None:
        self.reference = self.companion()

    def losses(self, batch: Sequence[Draw]) -> Iterator[Tensor]:
        policy = self.policy
        groups = self._groups(batch)
        if not groups:
            return
        kept = [batch[row] for row in groups]
        completions = [tokens for group in groups.values() for tokens in group.completions]
        outcomes_BG = group_advantages(torch.stack([group.rewards_G for group in groups.values()]))
        steps_BGT = torch.stack([step_advantages(group.steps, max(map(len, completions))) for group in groups.values()])
        advantages_BGT = (outcomes_BG[..., None] + self.step_weight * steps_BGT).to(self.decoder.forbidden_V.device)
        rows_B = torch.tensor(list(groups), device=advantages_BGT.device)
        sampled_NT = reference_NT = None
        if policy.kl:
            with self.reference.worn():
                reference_NT, _ = self.decoder.log_probabilities(self.prompts(kept), completions)
        for _update in range(policy.updates_per_sample):
            current_NT, real_NT = self.decoder.log_probabilities(self.prompts(kept), completions)
            sampled_NT = current_NT.detach() if sampled_NT is None else sampled_NT
            losses_B = policy_loss(
                current_NT,
                sampled_NT,
                sampled_NT if reference_NT is None else reference_NT,
                real_NT,
                advantages_BGT,
                clip=policy.clip,
                kl=policy.kl,
                clip_high=policy.clip_high,
                token_level=policy.token_level,
            )
            # Dropped people have no loss, and do not dilute the others' mean.
            yield losses_B.new_zeros(len(batch)).index_copy(0, rows_B, losses_B * len(batch) / len(kept))

    @torch.no_grad()
    def _groups(self, batch: Sequence[Draw]) -> dict[int, Group]:
        """Sample the groups to learn from, by row of the batch."""
        groups: dict[int, Group] = {}
        for _attempt in range(1 + self.policy.resamples):
            if rows := [row for row in range(len(batch)) if row not in groups]:
                for row, group in zip(rows, self._sample([batch[row] for row in rows]), strict=True):
                    if not self.policy.resamples or group.rewards_G.std() > EQUAL_REWARDS:
                        groups[row] = group
        return groups

    def _sample(self, batch: Sequence[Draw]) -> list[Group]:
        size, limit = self.policy.group_size, self.policy.max_tokens
        completions = self.decoder.generate(self.prompts(batch), [draw.random for draw in batch], size, limit)
        groups = [completions[start : start + size] for start in range(0, len(completions), size)]
        earned = self.rewards(batch, groups)
        rewards_BG = torch.tensor([[each.reward for each in own] for own in earned])
        lengths_BG = rewards_BG.new_tensor([[len(tokens) for tokens in group] for group in groups])
        steps = [[each.steps for each in own] for own in earned]
        return list(map(Group, groups, rewards_BG - overlong_penalties(lengths_BG, self.policy), steps))
