"""Runs a plan over virtual sites, with the same ServerApp and ClientApp that a deployment uses."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

from hippofed_client.app import client_app
from hippofed_client.cohorts import read_cohort
from hippofed_client.identity import public_identity
from hippofed_client.model_slot import ModelSlot
from hippofed_client.records import Records
from hippofed_client.site import Site
from hippofed_client.site_file import SiteFile
from hippofed_client.splits import deal
from hippofed_model.devices import resolve_device
from hippofed_model.errors import HippofedError
from hippofed_model.plan import Plan
from hippofed_model.progress import log
from hippofed_server.app import server_app
from hippofed_server.federation import Federation
from hippofed_server.link import Link, SiteFailure
from hippofed_server.store import RunStore, exclusive
from hippofed_sim.grid import InProcessGrid

MAX_SITES = 1000
Member = tuple[SiteFile, Callable[[], Records]]


def simulate(plan: Plan, files: Sequence[SiteFile], out: Path, split: int | None = None) -> dict[str, Any]:
    """Run a plan to its end, from wherever `out` left off, and return the results."""
    members: list[Member] = (
        _split(files, split) if split is not None else [(file, cache(partial(read_cohort, file))) for file in files]
    )
    names = [file.name for file, _ in members]
    if not names:
        raise HippofedError("Give at least one site, with --site SITE.yaml.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise HippofedError(f"Two sites are called '{repeated[0]}'. Give each its own `name` in its site file.")
    members.sort(key=lambda member: member[0].name)  # rounding depends on the order of a sum
    members_count = len(names) - len(plan.external)
    if plan.secure_sum and (minimum := max(file.policy.min_contributors for file in files)) > members_count:
        log.warning(
            "A deployment would refuse this run: `policy.min_contributors` is %d, and it has %d site%s.",
            *(minimum, members_count, "s" * (members_count > 1)),
        )
    slots = cache(ModelSlot)
    devices = [resolve_device(file.device) for file, _ in members]

    with exclusive(out):
        store = RunStore(out, plan, names)
        sites = [
            Site(_accepting(file, plan, members_count), slots(device))
            for (file, _), device in zip(members, devices, strict=True)
        ]
        for site, (_, read) in zip(sites, members, strict=True):
            if not store.started:
                read()  # a bad table should not wait behind another site's scans
            elif not site.has_joined(store.id):
                raise HippofedError(
                    f"{out} holds a run on other records: {site.folder(store.id)} does not exist. "
                    "Give the site files that the run began with, or choose another --out."
                )
        if (out / "results.json").exists():
            log.info("%s is already finished. It used the sites' records as they were at its start.", out)
        else:
            roster = {site.file.name: public_identity(site.identity) for site in sites}
            if store.started:
                log.info("Resuming %s, on the sites' records as they were at its start.", out)
            for site, (_, read) in zip(sites, members, strict=True):
                site.join(store.id, plan, roster, read)
            _run(store, sites)
        return store.read("results.json") or {}


def _run(store: RunStore, sites: Sequence[Site]) -> None:
    nodes = dict(enumerate(sites, start=2))
    grid = InProcessGrid({node: client_app(site) for node, site in nodes.items()})
    names = {node: site.file.name for node, site in nodes.items()}
    try:
        grid.serve(server_app(store, lambda grid: Federation(Link(grid, names), store)))
    except SiteFailure as failure:
        # The researcher is every site's admin too, so may read what the site kept to itself.
        site = next(site for site in sites if site.file.name == failure.site)
        raise HippofedError(f"{failure} {site.gate.last_error}".strip()) from None


def _accepting(file: SiteFile, plan: Plan, sites: int) -> SiteFile:
    """Whoever simulates wrote both the plan and the policy, so the policy gives way on models and on the sum."""
    minimum = min(sites, file.policy.min_contributors)
    changes = {"models": plan.pretrained_models, "secure_sum": plan.secure_sum, "min_contributors": minimum}
    return file.model_copy(update={"policy": file.policy.model_copy(update=changes)})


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

    return [(file.model_copy(update={"name": f"{file.name}-{n + 1}"}), partial(read, n)) for n in range(hands)]
