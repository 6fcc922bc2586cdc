"""A run's folder: its identity, statistics, checkpoints, model and results."""

import json
import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
from filelock import FileLock, Timeout
from safetensors import SafetensorError, safe_open

from hippofed_model.errors import HippofedError, suggest
from hippofed_model.files import FORMAT, replacing, require_format, write_atomically
from hippofed_model.plan import Budget, Plan
from hippofed_model.plans import as_plan, differences
from hippofed_model.progress import log
from hippofed_model.protocol import ModelSpec
from hippofed_model.stored import Stored
from hippofed_model.sums import Array, Sums

Scores = dict[str, float | None]


class RoundRecord(NamedTuple):
    """Who was summed in a round, how long it took, and the bytes of weights that went to and from each."""

    sites: list[str]
    seconds: float
    size: int


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    """A stage's state after some rounds.

    Attributes:
        weights: What the stage trains, flat.
        best: The same, from `best_round`: the round with the lowest validation loss so far.
        moments: FedAdam's.
        curve: Validation scores by round, from round 0. They ride on the next message, so the last comes at the end.
    """

    round: int
    weights: Array
    best: Array
    moments: Array | None = None
    best_round: int = 0
    best_loss: float | None = None
    curve: list[Scores] = field(default_factory=list)
    history: list[RoundRecord] = field(default_factory=list)

    @property
    def finished(self) -> bool:
        return len(self.curve) > self.round


class Terms(Stored):
    """What the sites' policies and the plan ask of the whole run."""

    privacy: Budget | None
    min_people: int
    synthetic: bool


class RunStore:
    def __init__(self, folder: Path, plan: Plan, sites: list[str], run_id: str | None = None) -> None:
        """Start a run in `folder`, or reopen the one that is there if it has the same plan and sites.

        A deployment gives `run_id`, because its sites have fixed their records under it.
        """
        self.folder = folder
        self.plan = plan
        self.sites = sorted(sites)
        self.terms_path = folder / "terms.json"
        require_external_sites(plan, sites)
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

    @classmethod
    def open(cls, folder: Path) -> "RunStore":
        """Reopen a run that has started, as it is."""
        stored = _read(folder / "run.json")
        if stored is None or not (folder / "statistics.json").exists():
            raise HippofedError(f"{folder} holds no run that has started. Give the folder that --out named.")
        return cls(folder, as_plan(stored["plan"]), stored["sites"])

    @property
    def terms(self) -> Terms:
        return Terms.read(self.terms_path)

    @property
    def spec(self) -> ModelSpec:
        return ModelSpec.model_validate((self.read("statistics.json") or {})["spec"])

    @property
    def trainers(self) -> set[str]:
        return set(self.sites) - set(self.plan.external)

    @property
    def started(self) -> bool:
        return (self.folder / "statistics.json").exists()

    def read(self, name: str) -> dict[str, Any] | None:
        return _read(self.folder / name)

    def write(self, name: str, content: dict[str, Any]) -> None:
        write_atomically(self.folder / name, json.dumps({"format": FORMAT, **content}, indent=1) + "\n")

    def save_checkpoint(self, stage: str, checkpoint: Checkpoint) -> None:
        """Store a round in one file, and keep the one before it in case the disk damages this one."""
        arrays = {name: value for name, value in vars(checkpoint).items() if isinstance(value, np.ndarray)}
        state = {name: value for name, value in vars(checkpoint).items() if name not in arrays}
        path = self.folder / "checkpoints" / stage / f"round-{checkpoint.round:06d}.safetensors"
        save_arrays(path, arrays, {"state": json.dumps({"format": FORMAT, **state})})
        for old in self._checkpoints(stage)[2:]:
            old.unlink()

    def latest_checkpoint(self, stage: str) -> Checkpoint | None:
        for path in self._checkpoints(stage):
            try:
                with safe_open(path, "np") as file:
                    state = json.loads(file.metadata()["state"])
                    require_format(state.pop("format"), path)
                    state["history"] = [RoundRecord(*record) for record in state["history"]]
                    return Checkpoint(**{**state, **{name: file.get_tensor(name) for name in file.offset_keys()}})
            except SafetensorError:
                log.warning("%s is damaged, so its round is done again.", path)
        return None

    def _checkpoints(self, stage: str) -> list[Path]:
        return sorted((self.folder / "checkpoints" / stage).glob("round-*.safetensors"), reverse=True)


def require_external_sites(plan: Plan, sites: Sequence[str]) -> None:
    for name in plan.external:
        if name not in sites:
            raise HippofedError(
                f"The plan's `external` lists '{name}', which is not among the sites.{suggest(name, sites)}"
            )
    if len(set(plan.external)) < len(plan.external) or set(sites) <= set(plan.external):
        raise HippofedError("The plan's `external` must list each site once, and leave at least one to train.")


def _read(path: Path) -> dict[str, Any] | None:
    if not path.exists():
        return None
    try:
        stored: dict[str, Any] = json.loads(path.read_bytes())
    except ValueError:
        raise HippofedError(f"{path} is damaged. Restore it from a copy, or choose another --out.") from None
    require_format(stored.pop("format", None), path)
    return stored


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
