"""The virtual sites of a simulation."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import NamedTuple

from hippofed_client.cohorts import read_cohort
from hippofed_client.records import Records
from hippofed_client.site_file import SiteFile
from hippofed_client.snapshot import Snapshot
from hippofed_client.splits import deal
from hippofed_model.errors import HippofedError

MAX_SITES = 1000


class Member(NamedTuple):
    """With `only_tests`, the model has seen none of the site's people, so all of them test it."""

    file: SiteFile
    read: Callable[[], Records | Snapshot]
    only_tests: bool = False


def members_of(files: Sequence[SiteFile], split: int | None = None) -> list[Member]:
    """Return a member for each site file or, with `split`, for each hand into which the one site is dealt."""
    if not files:
        raise HippofedError("Give at least one site, with --site SITE.yaml.")
    if repeated := [name for name, count in Counter(file.name for file in files).items() if count > 1]:
        raise HippofedError(f"Two sites are called '{repeated[0]}'. Give each its own `name` in its site file.")
    return _split(files, split) if split is not None else [Member(f, cache(partial(read_cohort, f))) for f in files]


def _split(files: Sequence[SiteFile], hands: int) -> list[Member]:
    if len(files) != 1 or not 1 <= hands <= MAX_SITES:
        raise HippofedError(f"--split takes exactly one --site, and a number from 1 to {MAX_SITES}.")
    (file,) = files

    @cache
    def dealt() -> list[Records]:
        records = read_cohort(file)
        people = deal((visit.subject for visit in records.visits), hands)
        if not people[-1]:
            raise HippofedError(f"{file.name} has too few people for {hands} sites. Lower --split.")
        hand_of = {person: hand for hand, group in enumerate(people) for person in group}
        parts = [Records() for _ in people]
        for visit in records.visits:
            parts[hand_of[visit.subject]].visits.append(visit)
        for item in records.left_out:
            parts[hand_of.get(item.subject, 0)].left_out.append(item)
        return parts

    def read(hand: int) -> Records:
        return dealt()[hand]

    return [Member(file.model_copy(update={"name": f"{file.name}-{n + 1}"}), partial(read, n)) for n in range(hands)]
