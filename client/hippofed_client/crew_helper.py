"""`python -m` entry of a helper process, which does on one device what the leader of its `crew` orders."""

import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection

import torch
from torch import Tensor

from hippofed_client.crew import Transfers, weighted_gradients
from hippofed_client.model_slot import ModelSlot
from hippofed_client.worker import Scores, Worker
from hippofed_model.errors import HippofedError
from hippofed_model.privacy.accounting import Release
from hippofed_model.protocol import ModelSpec
from hippofed_model.recipes.base import Draw
from hippofed_model.sums import Sums


class Helper:
    _sums: list[Tensor]

    def use(self, device: torch.device) -> None:
        if device.type == "cuda":
            torch.cuda.set_device(device)
        self._slot = ModelSlot(device)

    def meet(self, meeting_place: str, rank: int, size: int) -> None:
        self._transfers = Transfers(meeting_place, rank, size, self._slot.device)

    def load(self, key: tuple[str, str, str], spec: ModelSpec, weights: Sums) -> None:
        self._slot.load(key, spec, weights)
        recipe = self._slot.holding(key)
        assert recipe
        self._worker = Worker(recipe.stages[key[1]])

    def report(self) -> None:
        """Answering is all."""

    def receive_weights(self) -> None:
        self._transfers.copy_from_leader(list(self._worker.stage.parameters.values()))

    def begin_round(self, trained: Sequence[str], release: Release | None) -> None:
        self._worker.begin_round(trained, release)

    def end_round(self) -> None:
        self._worker.end_round()

    def take(self, batch: Sequence[Draw]) -> None:
        self._worker.take(batch)

    def backward(self) -> tuple[int, list[bool]]:
        people = self._worker.backward()
        self._sums = weighted_gradients(self._worker, people)
        reached = [parameter.grad is not None for parameter in self._worker.trained]
        for parameter in self._worker.trained:
            parameter.grad = None
        return people, reached

    def clipped_sum(self, batch: Sequence[Draw]) -> None:
        self._sums = self._worker.clipped_sum(batch)

    def send_sums(self) -> None:
        self._transfers.sum_at_leader(self._sums)

    def validate(self, batches: Sequence[Sequence[Draw]]) -> list[Scores]:
        return self._worker.validate(batches)


def main() -> None:
    helper = Helper()
    with Connection(int(sys.argv[1])) as pipe, suppress(EOFError, ConnectionError):
        while True:
            work, *arguments = pipe.recv()
            try:
                answer = getattr(helper, work)(*arguments)
            except HippofedError as error:
                answer = HippofedError(str(error))
            except Exception:  # the leader logs it; the exception itself may not survive pickling
                answer = RuntimeError(traceback.format_exc())
            pipe.send(answer)


if __name__ == "__main__":
    main()
