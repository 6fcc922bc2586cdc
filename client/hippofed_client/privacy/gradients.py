"""DP-SGD with the person as its unit.

Each person gets a backward pass of their own, so nothing of one can reach another's gradient, whatever the layers
and however many sequences or masks their loss has. Opacus then clips and adds the gradients.
"""

import math
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

from hippofed_client.gate import Declined
from hippofed_client.privacy.noise import gaussian, uniform
from hippofed_model.privacy.accounting import Release
from hippofed_model.recipes.base import Draw, Recipe, Stage


def require_sound(recipe: Recipe) -> None:
    """Refuse, before anything is spent on training, what would let one person change another's gradient."""
    if any(isinstance(module, nn.modules.batchnorm._BatchNorm) for module in recipe.model.modules()):
        raise Declined("not_private", "The model has BatchNorm, whose statistics mix people. Choose GroupNorm.")
    for stage in recipe.stages.values():
        if stage.schedule.rounds and stage.couples_people:
            raise Declined("not_private", f"Stage {stage.name} reuses or compares people. Set updates_per_sample to 1.")


def sample(people: int, rate: float) -> list[int]:
    """Take each person independently, as the accountant assumes."""
    return (uniform(people) < rate).nonzero()[:, 0].tolist()


class PrivateGradient:
    """Use it while the parameters to be trained require gradients."""

    def __init__(self, stage: Stage, release: Release) -> None:
        from opacus.optimizers import DPOptimizer

        self._stage = stage
        self.bound = stage.schedule.max_grad_norm or 1.0
        trained = ((share, [p for p in group.values() if p.requires_grad]) for share, group in stage.clipping_groups())
        groups = [(share, group) for share, group in trained if group]
        self.parameters = [parameter for _, group in groups for parameter in group]
        # The groups share the bound, so that a person's whole gradient stays within it.
        self._clippers = [
            DPOptimizer(
                torch.optim.SGD(group),
                noise_multiplier=release.multiplier,
                max_grad_norm=self.bound * math.sqrt(share / sum(each for each, _ in groups)),
                expected_batch_size=stage.schedule.batch_size,
            )
            for share, group in groups
        ]
        self._deviation = release.multiplier * self.bound

    def clipped_sum(self, batch: Iterable[Draw]) -> list[Tensor]:
        """Return the sum of the people's clipped gradients, for each of `parameters`."""
        for draw in batch:
            for loss_1 in self._stage.losses([draw]):
                if loss_1.requires_grad:
                    found = torch.autograd.grad(
                        loss_1.sum(), self.parameters, allow_unused=True, materialize_grads=True
                    )
                    for parameter, gradient in zip(self.parameters, found, strict=True):
                        vars(parameter)["grad_sample"] = gradient.float().nan_to_num(0, 0, 0)[None]
                    for clipper in self._clippers:
                        clipper.clip_and_accumulate()
        sums = [vars(parameter).get("summed_grad") for parameter in self.parameters]
        for parameter in self.parameters:
            vars(parameter).update(grad_sample=None, summed_grad=None)
        return [torch.zeros_like(p) if total is None else total for p, total in zip(self.parameters, sums, strict=True)]

    def add_noised(self, sums: Sequence[Tensor]) -> None:
        """Add the sums, with noise, to the parameters' gradients. The divisor does not depend on who was drawn."""
        for parameter, total in zip(self.parameters, sums, strict=True):
            noised = (total + self._deviation * gaussian(total.shape).to(total)) / self._stage.schedule.batch_size
            parameter.grad = noised.to(parameter) + (0 if parameter.grad is None else parameter.grad)
