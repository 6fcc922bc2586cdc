"""A site: the runs that it joins, and the way from a task to its answer."""

import math
import time
from collections.abc import Callable
from pathlib import Path

from hippofed_client.gate import Declined, Gate
from hippofed_client.identity import load_identity
from hippofed_client.model_slot import ModelSlot
from hippofed_client.mri.cache import ScanCache
from hippofed_client.participation import Participation
from hippofed_client.privacy.gradients import require_sound
from hippofed_client.records import Records, describe_left_out, left_out_csv
from hippofed_client.site_file import SiteFile
from hippofed_client.snapshot import Snapshot, load_snapshot, save_snapshot, take_snapshot
from hippofed_model.files import write_atomically
from hippofed_model.plan import Plan
from hippofed_model.progress import log
from hippofed_model.protocol import FINAL, ModelSpec, Parcel, Reply, Task
from hippofed_model.saved_model import save_model
from hippofed_model.secure_sum.participant import Participant, Roster
from hippofed_model.sums import Array, Sums


def run_folder(file: SiteFile, run: str) -> Path:
    return file.work_dir / "runs" / run / file.name


class Site:
    """One hospital, or one virtual site."""

    def __init__(self, file: SiteFile, slot: ModelSlot) -> None:
        self.file = file
        self._slot = slot
        self._cache = ScanCache(file.work_dir / "cache", file.scans, slot.device)
        file.work_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.gate = Gate(file.policy, file.work_dir, file.name)
        self.identity = load_identity(file.work_dir, file.name)
        self._run = ""

    def folder(self, run: str) -> Path:
        return run_folder(self.file, run)

    def has_joined(self, run: str) -> bool:
        return (self.folder(run) / "records.json").exists()

    def join(
        self, run: str, plan: Plan, roster: Roster, read: Callable[[], Records | Snapshot], *, only_tests: bool = False
    ) -> Snapshot:
        """Fix this site's records for a run, or reopen them. Scans are prepared here, outside any message.

        With `only_tests`, the model has seen none of this site's people, so all of them test it.
        """
        path = self.folder(run) / "records.json"
        if path.exists():
            snapshot = load_snapshot(path, self._cache.folder)
        else:
            found = read()
            snapshot = found if isinstance(found, Snapshot) else take_snapshot(found, plan, self._cache, self.file.name)
            write_atomically(path.with_name("left_out.csv"), left_out_csv(snapshot.left_out))
            save_snapshot(snapshot, path, self._cache.folder)
        self._run, self._part = run, Participation(self.file, run, snapshot, path.parent, only_tests=only_tests)
        # An external site adds to no sum, so it must not count as one that hides this site's part.
        members = {site: key for site, key in roster.items() if site not in snapshot.plan.external}
        minimum = self.file.policy.min_contributors
        self.gate.participant = Participant(self.file.name, self.identity, members, minimum, path.with_name("sums"))
        log.info(
            "%s: %d visits and %d scans of %s people (%s), on %s",
            self.file.name,
            len(snapshot.examples),
            sum(example.scan is not None for example in snapshot.examples),
            sum(map(len, self._part.people.values())),
            ", ".join(f"{len(people)} {split}" for split, people in self._part.people.items()),
            self._slot.device,
        )
        if snapshot.left_out:
            listed = path.with_name("left_out.csv")
            log.warning(
                "%s: %s\n  All are listed in %s", self.file.name, describe_left_out(snapshot.left_out, 5), listed
            )
        return snapshot

    def answer(self, header: str, payload: Array) -> tuple[str, Array]:
        """Answer one packed task. Whatever happens, the reply leaves through the gate."""
        return self.gate.release(header, payload, self._carry_out)

    def _carry_out(self, task: Task, arrays: Sums) -> Parcel[Reply]:
        if task.run != self._run:
            raise Declined("not_ready")
        if task.kind in ("keys", "unmask"):
            return Parcel(Reply())
        if task.kind == "terms":
            return Parcel(Reply(privacy=self.file.policy.run_budget))
        if task.masking.session and not (self.gate.participant and self.gate.participant.holds(task.masking.session)):
            raise Declined("no_keys")  # before the work, which could not be sent
        part, deadline = self._part, time.monotonic() + (task.allowance or math.inf)
        part.begin(task)
        if task.kind == "describe":
            return Parcel(Reply(inventory=part.inventory()))
        if task.kind == "statistics" and task.inventory:
            return Parcel(Reply(), part.statistics(task.stage, task.inventory.scale_keys, task.scales))
        if task.kind == "baselines" and task.statistics:
            return Parcel(Reply(), part.baselines(task.statistics))
        if task.kind == "load" and task.spec:
            self._load(task, task.spec, arrays)
            return Parcel(Reply())
        if task.kind == "release":
            return Parcel(part.results())

        recipe = self._slot.holding((task.run, task.stage, task.base))
        if recipe is None:
            raise Declined("not_loaded")
        part.harmonise(recipe.spec.statistics)
        if task.kind == "calibrate":
            return Parcel(Reply(), part.calibration(recipe))
        if task.kind == "test":
            return Parcel(Reply(), part.test(recipe, deadline))
        if task.kind == "resample":
            return Parcel(Reply(), part.resample(recipe, arrays))
        return Parcel(Reply(), part.round(recipe, task, arrays["weights"], deadline, self._slot.crew))

    def _load(self, task: Task, spec: ModelSpec, weights: Sums) -> None:
        if spec.plan != self._part.plan:
            raise Declined("refused", "The task's plan is not the one that this site joined.")
        if unlisted := set(spec.plan.pretrained_models) - set(self.file.policy.models):
            raise Declined("refused", f"`policy.models` does not list {', '.join(sorted(unlisted))}.")
        key = (task.run, task.stage, task.base)
        self._slot.load(key, spec, weights)
        recipe = self._slot.holding(key)
        if recipe and self._part.private and task.stage in recipe.stages:
            require_sound(recipe)
        if recipe and task.stage == FINAL:
            save_model(recipe, self.folder(task.run) / "model")
            log.info("The run's model is in %s", self.folder(task.run) / "model")
