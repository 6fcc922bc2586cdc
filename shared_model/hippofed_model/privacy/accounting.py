"""How much noise a run's budget calls for, and what releases cost, in Rényi differential privacy through Opacus.

A person is in one split for a whole run, so the run costs them what their split's releases cost. Runs add up.
"""

import math
import warnings
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import product
from typing import NamedTuple, get_args

import numpy as np

from hippofed_model.metrics.cohort import Split
from hippofed_model.plan import Budget, Plan, Schedule
from hippofed_model.sums import Array

ORDERS = [1.1, 1.25, 1.5, 1.75, *np.arange(2, 6, 0.25).tolist(), *range(6, 20), 22, 26, 32, 40, 52, 64, 96, 128, 256]

PLANNED_SHARE = 0.95
"""The share of epsilon that a run plans to spend. The rest pays for rounds that must be repeated."""
STATISTICS_SHARE = 0.25
STATISTICS_RELEASES = 9
TEST_RELEASES = 2
EXACT_RUNS = 6


class Release(NamedTuple):
    """`steps` sums over a split's people, each sampled at `rate`, with noise of `multiplier` times the clipping."""

    split: Split
    multiplier: float
    rate: float = 1.0
    steps: int = 1


def strictest(budgets: Iterable[Budget | None]) -> Budget | None:
    given = [budget for budget in budgets if budget]
    return Budget(epsilon=min(b.epsilon for b in given), delta=min(b.delta for b in given)) if given else None


def epsilon_of(runs: Sequence[Sequence[Release]], delta: float) -> float:
    """Return the cost to a person who is in the worst split of each run.

    Beyond `EXACT_RUNS`, a run is taken to cost at each order the most that any of its splits does.
    """
    if not any(runs):
        return 0.0
    from opacus.accountants.analysis.rdp import get_privacy_spent

    by_run = [_by_split(releases) for releases in runs if releases]
    rest = sum(np.max(divergences, axis=0) for divergences in by_run[EXACT_RUNS:])
    totals = (np.sum(chosen, axis=0) + rest for chosen in product(*by_run[:EXACT_RUNS]))
    with warnings.catch_warnings(action="ignore"):  # that the best order is the first or last; the bound still holds
        spent = [get_privacy_spent(orders=ORDERS, rdp=total, delta=delta)[0] for total in totals if total.any()]
    return float(max([0, *spent]))


def _by_split(releases: Iterable[Release]) -> list[Array]:
    divergences: dict[Split, Array] = {split: np.zeros(len(ORDERS)) for split in get_args(Split)}
    for split, multiplier, rate, steps in releases:
        divergences[split] += steps * _divergences(multiplier, rate)
    return list(divergences.values())


class Noise:
    """The releases of one run at one site."""

    def __init__(self, plan: Plan, budget: Budget) -> None:
        self._plan, self._budget = plan, budget
        self._whole = self._least_noise(lambda multiplier: [Release("test", multiplier)])
        self._training: dict[int, float] = {}

    @property
    def whole(self) -> Release:
        """One release that costs as much as the run."""
        return Release("test", self._whole)

    def statistics(self, split: Split) -> Release:
        return Release(split, self._whole * math.sqrt(STATISTICS_RELEASES / STATISTICS_SHARE))

    @property
    def validation(self) -> Release:
        """Each stage is validated before and after, and the model is calibrated once."""
        return Release("validation", self._whole * math.sqrt(2 * len(self._plan.rounds) + 1))

    @property
    def test(self) -> Release:
        """An external site also describes its test people, which the statistics' share covers."""
        return Release("test", self._whole * math.sqrt(TEST_RELEASES / (1 - STATISTICS_SHARE)))

    def round(self, schedule: Schedule, people: int) -> Release:
        """`people` is the site's noised count of training people."""
        if people not in self._training:
            self._training[people] = self._least_noise(lambda multiplier: self._on_training_people(multiplier, people))
        return _round(schedule, self._training[people], people)

    def planned(self, people: int) -> list[Release]:
        """Return all that the run releases if nothing is repeated."""
        stages = [schedule for schedule in self._plan.schedules.values() if schedule.rounds]
        return [
            self.statistics("train")._replace(steps=STATISTICS_RELEASES),
            *(self.round(s, people)._replace(steps=s.rounds * s.local_steps) for s in stages),
            self.validation._replace(steps=2 * len(stages) + 1),
            self.test._replace(steps=TEST_RELEASES),
        ]

    def _on_training_people(self, multiplier: float, people: int) -> list[Release]:
        rounds = (_round(s, multiplier, people, s.rounds) for s in self._plan.schedules.values() if s.rounds)
        return [self.statistics("train")._replace(steps=STATISTICS_RELEASES), *rounds]

    def _least_noise(self, releases: Callable[[float], list[Release]]) -> float:
        low, high = 0.02, 1e5
        while high > 1.004 * low:
            middle = math.sqrt(low * high)
            fits = epsilon_of([releases(middle)], self._budget.delta) <= PLANNED_SHARE * self._budget.epsilon
            low, high = (low, middle) if fits else (middle, high)
        return high


def _round(schedule: Schedule, multiplier: float, people: int, rounds: int = 1) -> Release:
    return Release("train", multiplier, min(1.0, schedule.batch_size / max(1, people)), rounds * schedule.local_steps)


@cache
def _divergences(multiplier: float, rate: float) -> Array:
    from opacus.accountants.analysis.rdp import compute_rdp

    return np.asarray(compute_rdp(q=rate, noise_multiplier=multiplier, steps=1, orders=ORDERS))
