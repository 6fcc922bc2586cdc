"""A site's part in one run: its people, and what it computes on them, exactly or under differential privacy."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from hippofed_client import testing, training
from hippofed_client.crew import Crew
from hippofed_client.gate import Declined
from hippofed_client.privacy.ledger import Ledger
from hippofed_client.privacy.releases import PrivateRun
from hippofed_client.site_file import SiteFile
from hippofed_client.snapshot import People, Snapshot
from hippofed_client.withdrawal import Withdrawn
from hippofed_model.baselines import TrainingRows
from hippofed_model.clinical.norms import site_effects
from hippofed_model.example import Example
from hippofed_model.metrics.cohort import Split, describe_cohort
from hippofed_model.metrics.disclosure import Clearance
from hippofed_model.plan import Budget
from hippofed_model.privacy.accounting import strictest
from hippofed_model.protocol import SUMMED, Reply, Task
from hippofed_model.recipes.base import Recipe, Stage
from hippofed_model.scales import Scale, scale_key
from hippofed_model.statistics import PASSES, Holdings, Inventory, Statistics, unmasked_pass
from hippofed_model.stored import Stored
from hippofed_model.sums import Array, Sums
from hippofed_model.visit import Visit
from hippofed_model.weights import assign_flat, flatten


class Terms(Stored):
    """The budget that the run agreed on. It never changes."""

    privacy: Budget | None


class Tested(Stored):
    """A site's own results in full, kept from the `test` task for the `release` task."""

    reply: Reply


class Participation:
    def __init__(self, file: SiteFile, run: str, snapshot: Snapshot, folder: Path, *, only_tests: bool) -> None:
        self.plan = plan = snapshot.plan
        self.private: PrivateRun | None = None
        self._file, self._run, self._folder = file, run, folder
        self._external = file.name in plan.external
        self._withdrawn = Withdrawn()
        self._harmonised: Statistics | None = None
        self._rows: TrainingRows | None = None
        self._in_the_clear = False
        self.people: dict[Split, People] = {split: snapshot.people(split) for split in ("train", "validation", "test")}
        self._only_tests = only_tests or (self._external and plan.external_people == "all")
        if self._only_tests:
            self.people = {"train": [], "validation": [], "test": [p for group in self.people.values() for p in group]}

    def begin(self, task: Task) -> None:
        """Bring withdrawals and the policy to bear on a task, however long ago the run began."""
        if (withdrawn := Withdrawn.at(self._file.work_dir)) != self._withdrawn:
            self._withdrawn, self._harmonised = withdrawn, None
            self.people = {s: [p for p in group if p[0].person not in withdrawn] for s, group in self.people.items()}
        if self._external and task.kind in SUMMED - {"test"}:
            raise Declined("refused", "This site is external: it only tests.")
        self._in_the_clear = not task.masking.session and not self._external

        stored = Terms.find(self._folder / "terms.json")
        if stored is None and task.kind != "describe":
            raise Declined("not_ready")
        terms = stored or Terms(privacy=task.privacy)
        if strictest([terms.privacy, self.plan.privacy, self._file.policy.run_budget]) != terms.privacy:
            raise Declined("refused", "The run's privacy budget is looser than the plan's, or than `policy.privacy`.")
        if terms.privacy and not self.private:
            ledger = Ledger(self._file.work_dir, self._file.name, self._file.policy.privacy)
            private = PrivateRun(self._run, self.plan, terms.privacy, ledger, self._folder / "noised")
            private.require_room()
            self.private = private
        if stored is None:
            terms.write(self._folder / "terms.json")

    def inventory(self) -> Inventory:
        split: Split = "test" if self._external or self._only_tests else "train"
        if self.private:
            holdings = self.private.holdings(self.people[split], split)
        else:
            examples = _examples(self.people[split])
            holdings = Holdings(
                scale_keys=sorted({scale_key(name, e.visit) for e in examples for name in e.visit.values}),
                regions=sorted({region for example in examples if example.scan for region in example.scan.annotated}),
                scans=any(example.scan for example in examples),
                questions=any(example.visit.question for example in examples),
            )
        return Inventory(**dict(holdings), synthetic=self._file.synthetic, min_people=self._file.policy.min_people)

    def statistics(self, step: str, keys: list[str], scales: dict[str, Scale]) -> Sums:
        if self.private:
            return self.private.statistics(step, self.people["train"], keys, scales)
        if self._in_the_clear:
            return unmasked_pass(step, _visits(self.people["train"]), keys, scales, self._file.policy.min_people)
        return PASSES[step](_visits(self.people["train"]), keys, scales)

    def baselines(self, statistics: Statistics) -> Sums:
        if self.private:
            raise Declined("refused", "A private run fits no baselines.")
        self.harmonise(statistics)
        self._rows = self._rows or TrainingRows(_visits(self._enough(self.people["train"])), statistics)
        return self._rows.newton_sums(statistics)

    def harmonise(self, statistics: Statistics) -> None:
        """Remove this site's scanner effect from its volumes. The effect is estimated here and stays here.

        It makes each person's inputs depend on the others', which differential privacy cannot allow.
        """
        statistics = statistics.model_copy(update={"baselines": {}})
        if self.private or statistics == self._harmonised:
            return
        self._harmonised, self._rows = statistics, None
        cohorts: dict[str, People] = {}
        for examples in self.people["train"]:
            cohorts.setdefault(examples[0].cohort, []).append(examples)
        effects = {c: site_effects(_visits(p), statistics.volume_norms, statistics.scales) for c, p in cohorts.items()}
        for examples in (examples for people in self.people.values() for examples in people):
            examples[:] = [replace(e, visit=replace(e.visit, site_effects=effects.get(e.cohort, {}))) for e in examples]

    def round(self, recipe: Recipe, task: Task, weights: Array, deadline: float, crew: Crew | None) -> Sums:
        """Validate the weights that came in and, for a `train` task, train on from them."""
        stage = recipe.stages[task.stage]
        if not 1 <= task.round <= stage.schedule.rounds:
            raise Declined("refused", f"The plan has no round {task.round} of {task.stage}.")
        assign_flat(stage.parameters, weights)
        sums = self._validation(stage, task, crew)
        if task.kind == "train":
            if self.private:
                people, count = self.people["train"], self.private.people
                release = self.private.charge_round(stage.schedule)
            else:
                people, release = self._enough(training.taken(stage, self.people["train"])), None
                count = len(people)
            if count:
                training.train(stage, people, self.plan, self._file.name, task.round, deadline, release, crew)
            share = min(1, count / recipe.spec.statistics.people)
            sums["update"] = flatten(stage.parameters)
            sums["update"] -= weights
            sums["update"] *= share
            sums["share"] = np.array([share], dtype=float)
        return sums

    def _validation(self, stage: Stage, task: Task, crew: Crew | None) -> Sums:
        """Noised scores are too rough to choose among rounds, so a private stage is scored only before and after."""
        if self.private and task.kind == "train" and task.round > 1:
            return {}
        people = training.taken(stage, self.people["validation"])
        scores = training.validate(stage, people if self.private else self._enough(people), self.plan.seed, crew)
        if self.private:
            return {"validation.loss": self.private.validation(f"{task.kind}-{stage.name}", scores["loss"])}
        return {f"validation.{name}": np.array([sum(each), len(each)], dtype=float) for name, each in scores.items()}

    @torch.no_grad()
    def calibration(self, recipe: Recipe) -> Sums:
        people = self.people["validation"]
        examples = [examples[-1] for examples in people] if self.private else _examples(self._enough(people))
        rows = (row for batch in training.in_batches(examples) for row in recipe.calibration_terms(batch))
        if self.private:
            return {"terms": self.private.calibration(rows, recipe.calibration_size)}
        return {"terms": sum(rows, np.zeros(recipe.calibration_size))}

    def test(self, recipe: Recipe, deadline: float) -> Sums:
        policy, scoring = self._file.policy, recipe.scoring(private=bool(self.private))
        examples = _examples(self.people["test"])
        outcomes = testing.examine(recipe, examples, self._folder, deadline)
        if self.private:
            sums = self.private.test(scoring, outcomes)
            reply = Reply(
                scores=scoring.score(sums, policy.min_people),
                clearance=Clearance.full(scoring.figures),
                epsilon=self.private.spent,
            )
        else:
            scores = scoring.score_alone(outcomes, policy.min_people, testing.secret_seed(examples))
            outcomes = outcomes if self._enough(self.people["test"]) else []
            sums = scoring.tally_tasks(outcomes) | scoring.tally_figures(outcomes)
            clearance, counts = testing.clearance_of(scoring, outcomes, sums, policy)
            visits = {split: _visits(people) for split, people in self.people.items()}
            cohort = describe_cohort(visits, recipe.spec.statistics.measures, policy.min_people)
            reply, sums = Reply(scores=scores, clearance=clearance, cohort=cohort), sums | counts
        Tested(reply=reply).write(self._folder / "tested.json")
        return {} if self._external else sums

    def resample(self, recipe: Recipe, placements: Sums) -> Sums:
        if self.private:
            raise Declined("refused", "A private run has no bootstrap.")
        outcomes = testing.load_outcomes(self._folder) if self._enough(self.people["test"]) else []
        seed = testing.secret_seed(_examples(self.people["test"]))
        return recipe.scoring(private=False).resample(outcomes, placements, seed)

    def results(self) -> Reply:
        """Return all of this site's results, for the gate to screen."""
        tested = Tested.find(self._folder / "tested.json")
        return tested.reply if tested else Reply()

    def _enough(self, people: People) -> People:
        """Without masks, a sum is a figure of this site alone, and too few people stay out of it."""
        return [] if self._in_the_clear and len(people) < self._file.policy.min_people else people


def _examples(people: People) -> list[Example]:
    return [example for examples in people for example in examples]


def _visits(people: People) -> list[list[Visit]]:
    return [[example.visit for example in examples] for examples in people]
