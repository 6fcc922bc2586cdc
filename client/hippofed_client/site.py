"""A site: its records for each run, and its answer to each kind of task."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from hippofed_client import training
from hippofed_client.gate import Declined, Gate
from hippofed_client.identity import load_identity
from hippofed_client.model_slot import ModelSlot
from hippofed_client.mri.cache import ScanCache
from hippofed_client.records import Records, describe_left_out, left_out_csv
from hippofed_client.site_file import SiteFile
from hippofed_client.snapshot import People, Snapshot, load_snapshot, save_snapshot, take_snapshot
from hippofed_client.splits import Split
from hippofed_model.clinical.norms import site_effects
from hippofed_model.files import write_atomically
from hippofed_model.finding import MAIN
from hippofed_model.metrics import diagnosis
from hippofed_model.plan import Plan
from hippofed_model.progress import log, track
from hippofed_model.protocol import FINAL, Parcel, Reply, Task
from hippofed_model.recipes.base import Recipe
from hippofed_model.saved_model import save_model
from hippofed_model.scales import scale_key
from hippofed_model.secure_sum.participant import Participant, Roster
from hippofed_model.statistics import PASSES, Inventory, Statistics
from hippofed_model.stored import Stored
from hippofed_model.sums import Array, Sums
from hippofed_model.weights import assign_flat, flatten


class Tested(Stored):
    """A site's own results, kept from the `test` task for the `release` task."""

    results: dict[str, diagnosis.TaskResult]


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
        self._people: dict[Split, People] = {}
        self._deadline = math.inf

    def folder(self, run: str) -> Path:
        return self.file.work_dir / "runs" / run / self.file.name

    def has_joined(self, run: str) -> bool:
        return (self.folder(run) / "records.json").exists()

    def join(self, run: str, plan: Plan, roster: Roster, read: Callable[[], Records]) -> Snapshot:
        """Fix this site's records for a run, or reopen them. Scans are prepared here, outside any message."""
        path = self.folder(run) / "records.json"
        if not path.exists():
            fresh = take_snapshot(read(), plan, self._cache, self.file.name)
            write_atomically(path.with_name("left_out.csv"), left_out_csv(fresh.left_out))
            save_snapshot(fresh, path, self._cache.folder)
        snapshot = load_snapshot(path, self._cache.folder)
        self._run, self._plan = run, snapshot.plan
        minimum = self.file.policy.min_contributors
        self.gate.participant = Participant(self.file.name, self.identity, roster, minimum, path.with_name("sums"))
        self._people = {split: snapshot.people(split) for split in ("train", "validation", "test")}
        log.info(
            "%s: %d visits and %d scans of %s people (%s), on %s",
            self.file.name,
            len(snapshot.examples),
            sum(example.scan is not None for example in snapshot.examples),
            sum(map(len, self._people.values())),
            ", ".join(f"{len(people)} {split}" for split, people in self._people.items()),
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
        if task.masking.session and not (self.gate.participant and self.gate.participant.holds(task.masking.session)):
            raise Declined("no_keys")  # before the work, which could not be sent
        self._deadline = time.monotonic() + (task.allowance or math.inf)
        key = (task.run, task.stage, task.base)
        if task.kind == "describe":
            return Parcel(Reply(inventory=self._inventory()))
        if task.kind == "statistics" and task.inventory:
            people = [[example.visit for example in examples] for examples in self._people["train"]]
            return Parcel(Reply(), PASSES[task.stage](people, task.inventory.scale_keys, task.scales))
        if task.kind == "load" and task.spec:
            if task.spec.plan != self._plan:
                raise Declined("refused", "The task's plan is not the one that this site joined.")
            if unlisted := set(self._plan.pretrained_models) - set(self.file.policy.models):
                raise Declined("refused", f"`policy.models` does not list {', '.join(sorted(unlisted))}.")
            self._slot.load(key, task.spec, arrays)
            self._harmonise(task.spec.statistics)
            if task.stage == FINAL and (finished := self._slot.holding(key)):
                save_model(finished, self.folder(task.run) / "model")
                log.info("The run's model is in %s", self.folder(task.run) / "model")
            return Parcel(Reply())
        if task.kind == "release":
            tested = Tested.find(self.folder(task.run) / "tested.json")
            return Parcel(Reply(results={name: tested.results[name] for name in task.release} if tested else {}))

        recipe = self._slot.holding(key)
        if recipe is None:
            raise Declined("not_loaded")
        if task.kind == "calibrate":
            with torch.no_grad():
                batches = training.in_batches([e for examples in self._people["validation"] for e in examples])
                terms = (recipe.calibration_terms(batch).sum(0) for batch in batches)
                sums = {"terms": sum(terms, np.zeros(recipe.calibration_size))}
        elif task.kind == "test":
            sums = self._test(recipe)
        else:
            sums = self._round(recipe, task, arrays["weights"])
        return Parcel(Reply(), sums)

    def _harmonise(self, statistics: Statistics) -> None:
        """Remove this site's scanner effect from its volumes. The effect is estimated here and stays here."""
        training_people = [[example.visit for example in examples] for examples in self._people["train"]]
        effects = site_effects(training_people, statistics.volume_norms, statistics.scales)
        for people in self._people.values():
            for examples in people:
                examples[:] = [replace(e, visit=replace(e.visit, site_effects=effects)) for e in examples]

    def _inventory(self) -> Inventory:
        examples = [example for examples in self._people["train"] for example in examples]
        return Inventory(
            scale_keys=sorted({scale_key(name, e.visit) for e in examples for name in e.visit.values}),
            regions=sorted({region for example in examples if example.scan for region in example.scan.annotated}),
            scans=any(example.scan for example in examples),
            synthetic=self.file.synthetic,
            min_people=self.file.policy.min_people,
        )

    def _round(self, recipe: Recipe, task: Task, weights: Array) -> Sums:
        """Validate the weights that came in and, for a `train` task, train on from them."""
        stage, seed = recipe.stages[task.stage], self._plan.seed
        people = training.taken(stage, self._people["train"])
        if not 1 <= task.round <= stage.schedule.rounds:
            raise Declined("refused", f"The plan has no round {task.round} of {task.stage}.")
        assign_flat(stage.parameters, weights)
        validation = training.validate(stage, training.taken(stage, self._people["validation"]), seed)
        sums = {f"validation.{name}": pair for name, pair in validation.items()}
        if task.kind == "train":
            if people:
                training.train(stage, people, seed, self.file.name, task.round, self._deadline)
            share = len(people) / recipe.spec.statistics.people
            sums["update"] = flatten(stage.parameters)
            sums["update"] -= weights
            sums["update"] *= share
            sums["share"] = np.array([share])
        return sums

    @torch.no_grad()
    def _test(self, recipe: Recipe) -> Sums:
        examples = [example for examples in self._people["test"] for example in examples]
        findings, results = [], {}
        for batch in track(training.in_batches(examples), f"{self.file.name}: test batches"):
            training.require_time(self._deadline)
            findings += recipe.test(batch)
        recipe.keep(examples, findings, self.folder(self._run))
        answers = recipe.spec.statistics.answers
        outcomes = [
            diagnosis.Outcome(example.person, example.visit.diagnosis, made.reported, made.probabilities)
            for example, finding in zip(examples, findings, strict=True)
            if (made := finding.predictions.get(MAIN))
        ]
        sums = diagnosis.tally(outcomes, answers)
        for name in (name for name, shape in recipe.figure_shapes().items() if not shape):
            values = [finding.figures[name] for finding in findings if name in finding.figures]
            sums[name] = np.array([sum(values), len(values)], dtype=float)
        for name in diagnosis.TASKS:
            results[name] = self.gate.screen(diagnosis.score(sums, name, answers, min_people=1))
            # From this the server learns, as a sum, how many people the unreleased sites would expose by subtraction.
            sums[f"{name}.unreleased"] = sums[f"{name}.people"] * (results[name].reason is not None)
        Tested(results=results).write(self.folder(self._run) / "tested.json")
        return {
            **sums,
            "people": np.array([float(len(self._people["test"]))]),
        }
