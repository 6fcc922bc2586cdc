"""What a site has spent of its people's privacy. It is charged, on disk, before anything leaves."""

from collections.abc import Iterable
from pathlib import Path

from filelock import FileLock

from hippofed_model.errors import HippofedError
from hippofed_model.plan import Budget
from hippofed_model.privacy.accounting import Release, epsilon_of
from hippofed_model.stored import Stored


class OverBudget(HippofedError):
    pass


class Charges(Stored):
    """Releases by run, then by site: virtual sites share a folder, and no person."""

    runs: dict[str, dict[str, list[Release]]] = {}  # noqa: RUF012


class Ledger:
    """One for a whole `work_dir`, so that a new name does not bring a site a new budget."""

    def __init__(self, work_dir: Path, site: str, limit: Budget | None) -> None:
        self.path = work_dir / "privacy-ledger.json"
        self._site = site
        self._limit = limit

    def releases(self, run: str) -> list[Release]:
        return self._read().runs.get(run, {}).get(self._site, [])

    def spent(self, delta: float, run: str = "", further: Iterable[Release] = ()) -> float:
        """Return the epsilon of all runs together, if `run` were also to release `further`."""
        runs = self._read().runs
        own = [*runs.get(run, {}).get(self._site, []), *further]
        others = (_costliest(sites, delta) for name, sites in runs.items() if name != run)
        return epsilon_of([own, *others], delta)

    def require_room(self, run: str, further: Iterable[Release]) -> None:
        if self._limit and (total := self.spent(self._limit.delta, run, further)) > self._limit.epsilon:
            raise OverBudget(
                f"This would bring the site's epsilon from {self.spent(self._limit.delta):.2f} to {total:.2f}, and "
                f"`policy.privacy` allows {self._limit.epsilon:g}. Give the plan a smaller `privacy.epsilon`."
            )

    def charge(self, run: str, release: Release, budget: Budget) -> None:
        """Record a release, or raise OverBudget if the site's limit or the run's `budget` has no room for it."""
        with FileLock(self.path.with_name(".privacy-ledger.lock")):
            self.require_room(run, [release])
            steps = {earlier[:-1]: earlier.steps for earlier in self.releases(run)}
            steps[release[:-1]] = steps.get(release[:-1], 0) + release.steps
            releases = [Release(*kind, count) for kind, count in steps.items()]
            if epsilon_of([releases], budget.delta) > budget.epsilon:
                raise OverBudget(f"Repeated rounds have used up this run's epsilon of {budget.epsilon:g}.")
            runs = self._read().runs
            Charges(runs={**runs, run: {**runs.get(run, {}), self._site: releases}}).write(self.path)

    def _read(self) -> Charges:
        return Charges.find(self.path) or Charges()


def _costliest(sites: dict[str, list[Release]], delta: float) -> list[Release]:
    """Whatever it is called now, a site may hold any of an earlier run's people."""
    return max(sites.values(), key=lambda r: epsilon_of([r], delta))
