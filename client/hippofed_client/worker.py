"""What one device computes for a stage. `crew` deals the same work among several."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from hippofed_client.privacy.gradients import PrivateGradient
from hippofed_model.privacy.accounting import Release
from hippofed_model.recipes.base import Draw, Stage

Scores = dict[str, list[float]]


class Worker:
    private: PrivateGradient

    def __init__(self, stage: Stage) -> None:
        self.stage = stage
        self.trained: list[torch.nn.Parameter] = []
        self._losses: Iterator[Tensor] = iter(())

    def begin_round(self, trained: Sequence[str], release: Release | None) -> None:
        self.trained = [self.stage.parameters[name] for name in trained]
        for parameter in self.trained:
            parameter.requires_grad_(True)
        self.stage.begin_round()
        if release:
            self.private = PrivateGradient(self.stage, release)

    def end_round(self) -> None:
        self._losses = iter(())
        for parameter in self.stage.parameters.values():
            parameter.requires_grad_(False)
            parameter.grad = None

    def take(self, batch: Sequence[Draw]) -> None:
        self._losses = self.stage.losses(batch) if batch else iter(())

    def backward(self) -> int:
        """Leave the gradient of the batch's next mean loss in the parameters. Return its people; 0 after the last."""
        losses_B = next(self._losses, None)
        if losses_B is None:
            return 0
        if losses_B.requires_grad:
            torch.autograd.backward(losses_B.mean())
        return len(losses_B)

    def clipped_sum(self, batch: Sequence[Draw]) -> list[Tensor]:
        return self.private.clipped_sum(batch)

    @torch.no_grad()
    def validate(self, batches: Sequence[Sequence[Draw]]) -> list[Scores]:
        return [{name: each.tolist() for name, each in self.stage.validate(batch).items()} for batch in batches]
