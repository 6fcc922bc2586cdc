"""Group-relative policy optimisation (EMAD equation 15), token by token as in Shao et al. 2024."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from hippofed_model.networks.decoder import Decoder, Prompts
from hippofed_model.plans.reinforcement import Reinforcement
from hippofed_model.recipes.base import Draw, Stage
from hippofed_model.weights import Parameters


def group_advantages(rewards_BG: Tensor) -> Tensor:
    """Standardise each group's rewards. A group of equal rewards teaches nothing."""
    return (rewards_BG - rewards_BG.mean(1, keepdim=True)) / (rewards_BG.std(1, keepdim=True) + 1e-4)


def policy_loss(
    current_NT: Tensor,
    sampled_NT: Tensor,
    reference_NT: Tensor,
    real_NT: Tensor,
    advantages_BG: Tensor,
    *,
    clip: float,
    kl: float,
) -> Tensor:
    """Return one loss per group, from the log-probabilities of N = B x G completions under three policies."""
    advantages_N1 = advantages_BG.reshape(-1, 1)
    ratio_NT = (current_NT - sampled_NT).exp()
    gain_NT = torch.minimum(ratio_NT * advantages_N1, ratio_NT.clamp(1 - clip, 1 + clip) * advantages_N1)
    drift_NT = reference_NT - current_NT
    divergence_NT = drift_NT.exp() - drift_NT - 1  # never negative, and unbiased
    losses_N = ((kl * divergence_NT - gain_NT) * real_NT).sum(1) / real_NT.sum(1)
    return losses_N.view_as(advantages_BG).mean(1)


class PolicyStage(Stage):
    """Samples a group of completions for each person, and favours those that earn more than their group."""

    name = "rft"
    needs_validation = True

    def __init__(self, decoder: Decoder, policy: Reinforcement, parameters: Parameters) -> None:
        super().__init__(policy, parameters)
        self.decoder = decoder
        self.policy = policy
        self.couples_people = policy.updates_per_sample > 1  # a later update would reuse a sample outside its clipping

    @abstractmethod
    def prompts(self, batch: Sequence[Draw]) -> Prompts:
        """Return each person's prompt under the weights that the model now has."""

    @abstractmethod
    def rewards(self, batch: Sequence[Draw], groups: Sequence[Sequence[list[int]]]) -> Tensor:
        """Return the reward of each person's completions, B x G."""

    def begin_stage(self) -> None:
        self.reference = self.companion()

    def losses(self, batch: Sequence[Draw]) -> Iterator[Tensor]:
        policy, size = self.policy, self.policy.group_size
        with torch.no_grad():
            completions = self.decoder.generate(self.prompts(batch), [draw.random for draw in batch], size)
            groups = [completions[start : start + size] for start in range(0, len(completions), size)]
            advantages_BG = group_advantages(self.rewards(batch, groups))
        with self.reference.worn():
            reference_NT, _ = self.decoder.log_probabilities(self.prompts(batch), completions)
        sampled_NT = None
        for _update in range(policy.updates_per_sample):
            current_NT, real_NT = self.decoder.log_probabilities(self.prompts(batch), completions)
            sampled_NT = current_NT.detach() if sampled_NT is None else sampled_NT
            yield policy_loss(
                current_NT, sampled_NT, reference_NT, real_NT, advantages_BG, clip=policy.clip, kl=policy.kl
            )
