"""Trains on all of a site's devices: the site's own process leads, and each further device has a helper process.

The leader alone draws people, adds noise and steps the optimiser. It deals each batch out, the gradients are added
with torch.distributed, and the new weights go back the same way. Orders travel on pipes, and no transfer starts until
every helper has answered, so one that fails or dies is an error and not a hang. Nothing listens beyond loopback.
"""

import os
import pickle
import socket
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from itertools import zip_longest
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, distributed

from hippofed_client.worker import Scores, Worker
from hippofed_model.errors import HippofedError
from hippofed_model.privacy.accounting import Release
from hippofed_model.recipes.base import Draw, Stage


class Transfers:
    """Moves tensors between the leader, of rank 0, and its helpers."""

    def __init__(self, meeting_place: str, rank: int, size: int, device: torch.device) -> None:
        loopback = socket.if_indextoname(1)
        os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
        store = distributed.FileStore(meeting_place, size)  # type: ignore[attr-defined]
        # A group of its own, since simulated sites in one process may have different crews.
        backend = getattr(distributed, "ProcessGroupNCCL" if device.type == "cuda" else "ProcessGroupGloo")
        self._group = backend(store, rank, size)
        self._group.set_timeout(timedelta(minutes=10))

    @torch.no_grad()
    def copy_from_leader(self, tensors: Sequence[Tensor]) -> None:
        flat = _joined(tensors)
        self._group.broadcast(flat, 0).wait()
        for tensor, part in zip(tensors, _parts(flat, tensors), strict=True):
            tensor.copy_(part)

    def sum_at_leader(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        flat = _joined(tensors)
        self._group.reduce(flat, 0).wait()
        return _parts(flat, tensors)


def _joined(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.flatten() for tensor in tensors])


def _parts(flat: Tensor, like: Sequence[Tensor]) -> list[Tensor]:
    parts = torch.split(flat, [tensor.numel() for tensor in like])
    return [part.view(tensor.shape) for part, tensor in zip(parts, like, strict=True)]


def weighted_gradients(worker: Worker, people: int) -> list[Tensor]:
    return [torch.zeros_like(p) if p.grad is None else people * p.grad for p in worker.trained]


class Crew:
    """The helpers start when there is work, and again after any failure."""

    transfers: Transfers

    def __init__(self, devices: Sequence[torch.device]) -> None:
        self.devices = devices
        self._pipes: list[Connection] = []
        self._processes: list[subprocess.Popen[bytes]] = []
        self._model: tuple[Any, ...] = ()
        self._loaded = False
        weakref.finalize(self, _end, self._processes)

    def load(self, *model: Any) -> None:
        """Note the arguments of `ModelSlot.load`, for the helpers."""
        self._model, self._loaded = model, False

    @contextmanager
    def at_work(self, stage: Stage) -> Iterator[Worker]:
        try:
            if not self._processes:
                self._start()
            if not self._loaded:
                self.order("load", *self._model)
                self.answers()
                self._loaded = True
            yield Team(stage, self)
        except BaseException:
            _end(self._processes)
            self._pipes, self._loaded = [], False
            raise

    def order(self, work: str, *arguments: Any) -> None:
        for pipe in self._pipes:
            self._send(pipe, work, *arguments)

    def deal(self, work: str, items: Sequence[Any]) -> Sequence[Any]:
        """Give each helper its share of the items, and return the leader's."""
        for rank, pipe in enumerate(self._pipes, 1):
            self._send(pipe, work, items[rank :: len(self.devices)])
        return items[:: len(self.devices)]

    def answers(self) -> list[Any]:
        answers = []
        for pipe in self._pipes:
            with self._watching(pipe):
                answers.append(pipe.recv())
            if isinstance(answers[-1], Exception):
                raise answers[-1]
        return answers

    def _send(self, pipe: Connection, *message: Any) -> None:
        with self._watching(pipe):
            pipe.send_bytes(pickle.dumps(message))  # `send` would put each tensor in shared memory

    @contextmanager
    def _watching(self, pipe: Connection) -> Iterator[None]:
        try:
            yield
        except (EOFError, OSError):
            device = self.devices[1 + self._pipes.index(pipe)]
            raise HippofedError(
                f"The process that trains on {device} has ended, perhaps for lack of memory. "
                "Try again, or name fewer devices in `device`."
            ) from None

    def _start(self) -> None:
        size = len(self.devices)
        environment = os.environ | {"OMP_NUM_THREADS": str(max(1, torch.get_num_threads() // size))}
        for _device in self.devices[1:]:
            ours, theirs = Pipe()
            with theirs:
                command = [sys.executable, "-Pm", "hippofed_client.crew_helper", str(theirs.fileno())]
                # In a session of its own, a helper is spared Ctrl-C. It ends when its pipe closes.
                self._processes.append(
                    subprocess.Popen(command, pass_fds=[theirs.fileno()], env=environment, start_new_session=True)
                )
            self._pipes.append(ours)
        for pipe, device in zip(self._pipes, self.devices[1:], strict=True):
            self._send(pipe, "use", device)
        self.answers()
        self._folder = tempfile.TemporaryDirectory(prefix="hippofed-crew-")
        meeting_place = str(Path(self._folder.name) / "store")
        for rank, pipe in enumerate(self._pipes, 1):
            self._send(pipe, "meet", meeting_place, rank, size)
        self.transfers = Transfers(meeting_place, 0, size, self.devices[0])
        self.answers()


def _end(processes: list[subprocess.Popen[bytes]]) -> None:
    while processes:
        process = processes.pop()
        process.kill()
        process.wait()


class Team(Worker):
    """Gives what one device would, except that a loss which compares people sees only its device's share."""

    def __init__(self, stage: Stage, crew: Crew) -> None:
        super().__init__(stage)
        self._crew = crew
        self._weights_changed = True

    def begin_round(self, trained: Sequence[str], release: Release | None) -> None:
        self._share_weights()
        self._crew.order("begin_round", trained, release)
        super().begin_round(trained, release)
        self._crew.answers()

    def end_round(self) -> None:
        super().end_round()
        self._crew.order("end_round")
        self._crew.answers()

    def take(self, batch: Sequence[Draw]) -> None:
        super().take(self._crew.deal("take", batch))
        self._crew.answers()

    def backward(self) -> int:
        self._share_weights()
        self._crew.order("backward")
        own = super().backward()
        counts, reached = zip((own, [p.grad is not None for p in self.trained]), *self._crew.answers(), strict=True)
        people: int = sum(counts)
        if people:
            totals = self._gather(weighted_gradients(self, own))
            for parameter, total, *anywhere in zip(self.trained, totals, *reached, strict=True):
                parameter.grad = total / people if any(anywhere) else None  # Adam leaves alone what no loss reached
        return people

    def clipped_sum(self, batch: Sequence[Draw]) -> list[Tensor]:
        self._share_weights()
        sums = super().clipped_sum(self._crew.deal("clipped_sum", batch))
        self._crew.answers()
        self._weights_changed = True  # even without sums, a public loss moves the weights
        return self._gather(sums) if sums else []

    def validate(self, batches: Sequence[Sequence[Draw]]) -> list[Scores]:
        self._share_weights()
        shares = [super().validate(self._crew.deal("validate", batches)), *self._crew.answers()]
        return [scores for turn in zip_longest(*shares) for scores in turn if scores is not None]

    def _gather(self, own: Sequence[Tensor]) -> list[Tensor]:
        self._crew.order("send_sums")
        totals = self._crew.transfers.sum_at_leader(own)
        self._crew.answers()
        self._weights_changed = True  # an optimiser step follows
        return totals

    def _share_weights(self) -> None:
        if self._weights_changed:
            self._crew.order("report")  # one may have died since the last round
            self._crew.answers()
            self._crew.order("receive_weights")
            self._crew.transfers.copy_from_leader(list(self.stage.parameters.values()))
            self._crew.answers()
            self._weights_changed = False
