"""A run's folder: its identity, statistics, checkpoints, model and results."""

import json
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.numpy
from filelock import FileLock, Timeout
from safetensors import SafetensorError, safe_open

from hippofed_model.errors import HippofedError
from hippofed_model.files import FORMAT, replacing, require_format, write_atomically
from hippofed_model.plan import Plan
from hippofed_model.plans import as_plan, differences
from hippofed_model.progress import log
from hippofed_model.sums import Array, Sums

Scores = dict[str, float | None]


@dataclass(frozen=True)
class Checkpoint:
    """A stage's state after some rounds.

    Attributes:
        weights: What the stage trains, flat.
        best: The same, from `best_round`: the round with the lowest validation loss so far.
        curve: Validation scores by round, from round 0. They ride on the next message, so the last comes at the end.
    """

    round: int
    weights: Array
    best: Array
    best_round: int
    curve: list[Scores]


class RunStore:
    def __init__(self, folder: Path, plan: Plan, sites: list[str], run_id: str | None = None) -> None:
        """Start a run in `folder`, or reopen the one that is there if it has the same plan and sites.

        A deployment gives `run_id`, because its sites have fixed their records under it.
        """
        self.folder = folder
        self.plan = plan
        stored = self.read("run.json")
        if stored is None and (taken := [n for n in ("results.json", "model", "checkpoints") if (folder / n).exists()]):
            raise HippofedError(f"{folder} is not a run, but already has {taken[0]}. Choose another --out.")
        if stored is None or not self.started:  # an attempt that ended before its first exchange has nothing to lose
            if stored and not run_id:
                shutil.rmtree(folder / "sums", ignore_errors=True)
            stored = {"id": run_id or secrets.token_hex(8), "sites": sorted(sites), "plan": plan.model_dump()}
            self.write("run.json", stored)
        changes = differences(as_plan(stored["plan"]).model_dump(), plan.model_dump())
        if stored["sites"] != sorted(sites):
            changes.append(f"the sites were {', '.join(stored['sites'])} and are now {', '.join(sorted(sites))}")
        if changes:
            raise HippofedError(
                f"{folder} holds a run of a different plan: {'; '.join(changes)}. "
                "Give the same plan and sites to resume it, or choose another --out."
            )
        self.id: str = stored["id"]

    @property
    def started(self) -> bool:
        return (self.folder / "statistics.json").exists()

    def read(self, name: str) -> dict[str, Any] | None:
        path = self.folder / name
        if not path.exists():
            return None
        try:
            stored: dict[str, Any] = json.loads(path.read_bytes())
        except ValueError:
            raise HippofedError(f"{path} is damaged. Restore it from a copy, or choose another --out.") from None
        require_format(stored.pop("format", None), path)
        return stored

    def write(self, name: str, content: dict[str, Any]) -> None:
        write_atomically(self.folder / name, json.dumps({"format": FORMAT, **content}, indent=1) + "\n")

    def save_checkpoint(self, stage: str, checkpoint: Checkpoint) -> None:
        """Store a round in one file, and keep the one before it in case the disk damages this one."""
        state = {
            "format": FORMAT,
            "round": checkpoint.round,
            "best_round": checkpoint.best_round,
            "curve": checkpoint.curve,
        }
        path = self.folder / "checkpoints" / stage / f"round-{checkpoint.round:06d}.safetensors"
        save_arrays(path, {"weights": checkpoint.weights, "best": checkpoint.best}, {"state": json.dumps(state)})
        for old in self._checkpoints(stage)[2:]:
            old.unlink()

    def latest_checkpoint(self, stage: str) -> Checkpoint | None:
        for path in self._checkpoints(stage):
            try:
                with safe_open(path, "np") as file:
                    state = json.loads(file.metadata()["state"])
                    require_format(state.pop("format"), path)
                    return Checkpoint(weights=file.get_tensor("weights"), best=file.get_tensor("best"), **state)
            except SafetensorError:
                log.warning("%s is damaged, so its round is done again.", path)
        return None

    def _checkpoints(self, stage: str) -> list[Path]:
        return sorted((self.folder / "checkpoints" / stage).glob("round-*.safetensors"), reverse=True)


def save_arrays(path: Path, arrays: Sums, metadata: dict[str, str]) -> None:
    with replacing(path) as partial:
        try:
            safetensors.numpy.save_file(arrays, partial, metadata)
        except SafetensorError as error:  # as it reports a full disk
            raise OSError(str(error)) from None
        partial.chmod(0o600)


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Hold a run's folder. The operating system frees it when the process dies."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise HippofedError(f"Another hippofed is working in {folder}. Wait for it, or choose another --out.") from None
    try:
        for leftover in (*folder.glob("checkpoints/*/.*"), *folder.glob("sums/.*")):  # of writes that were cut short
            leftover.unlink()
        yield
    finally:
        lock.release()
