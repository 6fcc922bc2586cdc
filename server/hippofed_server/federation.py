"""What the round loop asks of the sites: answers in the clear, and sums. Below the quorum, it waits."""

from collections.abc import Callable, Collection, Sequence
from typing import TypeVar

from hippofed_model.protocol import UNANIMOUS, Reply, Task
from hippofed_model.sums import Sums
from hippofed_server.link import Link, TooFewSites
from hippofed_server.secure_sum import SecureSum
from hippofed_server.store import RunStore
from hippofed_server.tally import tally

T = TypeVar("T")


class Federation:
    """The sites of a run.

    Attributes:
        members: The sites that are not external. Only they add to sums.
        contributors: The members whose parts are in the latest sum.
    """

    def __init__(self, link: Link, store: RunStore, quorum: int | None = None) -> None:
        self.sites = link.sites
        self.members = [site for site in link.sites if site not in store.plan.external]
        self.contributors: list[str] = []
        self._link = link
        self._quorum = quorum or len(self.members)
        secure = store.plan.secure_sum
        self._secure = SecureSum(link, store.folder / "sums", self._quorum, self.members) if secure else None

    def ask(self, task: Task, arrays: Sums | None = None, sites: Sequence[str] | None = None) -> dict[str, Reply]:
        """Send one task to the members, or to `sites`. Return the replies of all but as many as a quorum can spare."""
        asked = self.members if sites is None else sites
        replies: dict[str, Reply] = {}

        def ask_the_rest(task: Task) -> dict[str, Reply]:
            tasks = {site: task for site in asked if site not in replies}
            replies.update(
                (site, reply.header) for site, reply in (self._link.exchange(tasks, arrays) if tasks else ())
            )
            self._require_quorum(task, asked, replies)
            return dict(sorted(replies.items()))

        return self._persist(task, ask_the_rest)

    def sum(self, task: Task, arrays: Sums | None = None, among: Sequence[str] | None = None) -> Sums:
        """Return the sum of the members' arrays: the only way in which the server reads them.

        A sum that goes with an earlier one is taken `among` just that one's contributors.
        """

        def add_up(task: Task) -> Sums:
            if self._secure:
                sums = self._secure.sum(task, arrays, among)
                self.contributors = self._secure.contributors(task.update) or []
                return sums
            replies = self._link.exchange(dict.fromkeys(among or self.members, task), arrays)
            self.contributors, sums = tally(((site, r.arrays) for site, r in replies), task, arrays, masked=False)
            self._require_quorum(task, among or self.members, self.contributors)
            return sums

        return self._persist(task, add_up)

    def _require_quorum(self, task: Task, asked: Collection[str], heard: Collection[str]) -> None:
        missing = set(asked) - set(heard)
        if len(missing) > (0 if task.kind in UNANIMOUS else len(self.members) - self._quorum):
            raise TooFewSites(missing)

    def _persist(self, task: Task, attempt: Callable[[Task], T]) -> T:
        while True:
            try:
                return attempt(task)
            except TooFewSites as shortfall:
                self._link.wait(shortfall, task.attempt)
            task = task.model_copy(update={"attempt": task.attempt + 1})
