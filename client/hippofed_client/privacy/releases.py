"""Everything but training that a site releases under differential privacy: clipped by person, noised and charged."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from hippofed_client.privacy.ledger import Ledger
from hippofed_client.privacy.noise import noised_sum
from hippofed_client.snapshot import People
from hippofed_model.clinical.anatomy import REGIONS
from hippofed_model.metrics.cohort import Split
from hippofed_model.metrics.scoring import Outcome, Scoring
from hippofed_model.plan import Budget, Plan, Schedule
from hippofed_model.privacy import statistics
from hippofed_model.privacy.accounting import Noise, Release, epsilon_of
from hippofed_model.scales import Scale, scale_key
from hippofed_model.statistics import Holdings
from hippofed_model.stored import Stored
from hippofed_model.sums import Array, Sums

LOSS_BOUND = 10.0


class Noised(Stored):
    values: list[float]


class PrivateRun:
    """One run at one site.

    Each release has a name and is made once. Asked again, the site repeats it, which tells nothing new.
    """

    def __init__(self, run: str, plan: Plan, budget: Budget, ledger: Ledger, folder: Path) -> None:
        self.budget = budget
        self._run, self._plan, self._ledger, self._folder = run, plan, ledger, folder
        self._noise = Noise(plan, budget)

    @property
    def spent(self) -> float:
        return epsilon_of([self._ledger.releases(self._run)], self.budget.delta)

    @property
    def people(self) -> int:
        """The noised count of training people, from `holdings`."""
        return max(1, round(Noised.read(self._folder / "people.json").values[0]))

    def require_room(self) -> None:
        """Refuse at the start a run that could not finish. One that has begun is checked release by release."""
        if not self._ledger.releases(self._run):
            self._ledger.require_room(self._run, [self._noise.whole])

    def charge_round(self, schedule: Schedule) -> Release:
        release = self._noise.round(schedule, self.people)
        self._ledger.charge(self._run, release, self.budget)
        return release

    def holdings(self, people: People, split: Split) -> Holdings:
        """Return what clearly many people have."""
        release, keys = self._noise.statistics(split), statistics.catalogue(self._plan)
        least = statistics.CLEAR_OF_NOISE * release.multiplier

        def unit(present: Sequence[bool]) -> Array:
            return np.where(present, max(1, sum(present)) ** -0.5, 0)

        def kinds() -> Iterable[Array]:
            for examples in people:
                scans = [example.scan for example in examples if example.scan]
                outlined = unit([any(region in scan.annotated for scan in scans) for region in REGIONS])
                yield np.append([1, bool(scans), any(example.visit.question for example in examples)], outlined)

        def measures() -> Iterable[Array]:
            for examples in people:
                own = {scale_key(name, example.visit) for example in examples for name in example.visit.values}
                yield unit([key in own for key in keys])

        _, scans, questions, *outlined = self._once("people", release, kinds(), (3 + len(REGIONS),), 2) > 2 * least
        measured = self._once("measures", release, measures(), (len(keys),), 1) > least
        return Holdings(
            scale_keys=sorted(key for key, present in zip(keys, measured, strict=True) if present),
            regions=[region for region, present in zip(REGIONS, outlined, strict=True) if present],
            scans=bool(scans),
            questions=bool(questions),
        )

    def statistics(self, step: str, people: People, keys: Sequence[str], windows: dict[str, Scale]) -> Sums:
        if step not in statistics.STEPS:
            raise ValueError("The statistics have no such step.")
        own = self.holdings(people, "train").scale_keys
        # A measure that the site has not named gets no part from it, and so needs no noise.
        held = np.array([True] if step == "labels" else [key in own for key in keys], dtype=bool)
        asked = [key if key in own else "" for key in keys]
        release, bound = self._noise.statistics("train"), statistics.clipping_bound(step, sum(held))
        parts = (statistics.person_part(step, [e.visit for e in one], asked, windows, self._plan) for one in people)
        shape = statistics.person_part(step, [], asked, windows, self._plan).shape
        total = self._once(step, release, parts, shape, bound)
        return {"total": np.ascontiguousarray((total.T * held).T), "variance": held * (bound * release.multiplier) ** 2}

    def validation(self, name: str, losses: Iterable[float]) -> Array:
        """Return the (sum, count) of the people's losses, each cut to `LOSS_BOUND`."""
        parts = (np.array([np.clip(loss / LOSS_BOUND, -1, 1), 1]) for loss in losses)
        return self._once(name, self._noise.validation, parts, (2,), math.sqrt(2)) * (LOSS_BOUND, 1)

    def calibration(self, rows: Iterable[Array], size: int) -> Array:
        return self._once("calibration", self._noise.validation, rows, (size,), 1)

    def test(self, scoring: Scoring, outcomes: Sequence[Outcome]) -> Sums:
        """Tally each person's last visit."""
        last = [_within_one(outcome) for outcome in {outcome.person: outcome for outcome in outcomes}.values()]
        sums: Sums = {}
        for name, tally, bound, prefixes in (
            ("tasks", scoring.tally_tasks, scoring.one_visit_adds, [cell.prefix for cell in scoring.cells]),
            ("figures", scoring.tally_figures, math.sqrt(3 * len(scoring.figures)), [""]),
        ):
            if blank := tally([]):
                ends = np.cumsum([array.size for array in blank.values()])
                parts = (np.concatenate([array.ravel() for array in tally([one]).values()]) for one in last)
                flat = np.split(self._once(name, self._noise.test, parts, (ends[-1],), bound), ends[:-1])
                sums |= {key: part.reshape(blank[key].shape) for key, part in zip(blank, flat, strict=True)}
                variance = np.array([(bound * self._noise.test.multiplier) ** 2])
                sums |= {f"{prefix}variance": variance for prefix in prefixes}
        return sums

    def _once(self, name: str, release: Release, parts: Iterable[Array], shape: Sequence[int], bound: float) -> Array:
        path = self._folder / f"{name}.json"
        if not path.exists():
            total = noised_sum(parts, shape, bound, release.multiplier)
            self._ledger.charge(self._run, release, self.budget)
            Noised(values=total.ravel().tolist()).write(path)
        return np.reshape(Noised.read(path).values, shape)


def _within_one(outcome: Outcome) -> Outcome:
    """Cut each figure to length 1, so that a large one does not shrink the person's others."""
    figures = {name: value / max(1, float(np.linalg.norm(value))) for name, value in outcome.finding.figures.items()}
    return replace(outcome, finding=replace(outcome.finding, figures=figures))
