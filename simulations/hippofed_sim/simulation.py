"""Runs a plan over virtual sites, with the same ServerApp and ClientApp that a deployment uses."""

from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import torch

from hippofed_client.app import client_app
from hippofed_client.identity import public_identity
from hippofed_client.model_slot import ModelSlot
from hippofed_client.site import Site, run_folder
from hippofed_client.site_file import SiteFile
from hippofed_model.devices import resolve_devices
from hippofed_model.errors import HippofedError
from hippofed_model.plan import Plan
from hippofed_model.progress import log
from hippofed_server.app import conduct, server_app
from hippofed_server.federation import Federation
from hippofed_server.link import Link, SiteFailure
from hippofed_server.report.page import write_report
from hippofed_server.report.run import Run
from hippofed_server.store import RunStore, exclusive
from hippofed_sim.grid import Dispatch, SimulatedGrid, when_pulled
from hippofed_sim.members import Member, members_of
from hippofed_sim.ray_engine import Joined, on_ray, require_ray

LISTED_SITES = 5
ENGINES = ("local", "ray")


def simulate(
    plan: Plan, files: Sequence[SiteFile], out: Path, split: int | None = None, engine: str = "local"
) -> dict[str, Any]:
    """Run a plan to its end, from wherever `out` left off, and return the results."""
    if engine not in ENGINES:
        raise HippofedError(f"There is no engine '{engine}'. Choose {' or '.join(ENGINES)}.")
    if engine == "ray":
        require_ray()
    members = members_of(files, split)
    trainers = len(members) - len(plan.external)
    if plan.secure_sum and (minimum := max(file.policy.min_contributors for file in files)) > trainers:
        log.warning(
            "A deployment would refuse this run: `policy.min_contributors` is %d, and it trains at %d site%s.",
            *(minimum, trainers, "s" * (trainers > 1)),
        )
    store = run_members(plan, members, out, engine=engine)
    run = Run.of(store)
    write_report(run, out)
    show_predictions(members, store.id)
    return run.results


def show_predictions(members: Sequence[Member], run: str) -> None:
    """They hold patient data, so they stay out of the run's folder, which is meant to be passed on."""
    paths = [run_folder(member.file, run) / "predictions.csv" for member in members]
    listed = "".join(f"\n  {path}" for path in paths[:LISTED_SITES])
    log.info("Each site keeps its own predictions:%s%s", listed, "\n  and so on" * (len(paths) > LISTED_SITES))


def run_members(
    plan: Plan,
    members: Sequence[Member],
    out: Path,
    work: Callable[[Federation, RunStore], None] = conduct,
    engine: str = "local",
) -> RunStore:
    """Have the server do `work` with the members, unless `out` already holds its results."""
    members = sorted(members, key=lambda member: member.file.name)  # rounding depends on the order of a sum
    slots = cache(ModelSlot)
    devices = [resolve_devices(member.file.device) for member in members]
    with exclusive(out):
        store = RunStore(out, plan, [member.file.name for member in members])
        sites = [
            Site(_accepting(member.file, plan, len(store.trainers)), slots(*device))
            for member, device in zip(members, devices, strict=True)
        ]
        for site, member in zip(sites, members, strict=True):
            if not store.started:
                member.read()  # a bad table should not wait behind another site's scans
            elif not site.has_joined(store.id):
                raise HippofedError(
                    f"{out} holds a run on other records: {site.folder(store.id)} does not exist. "
                    "Give the site files that the run began with, or choose another --out."
                )
        if (out / "results.json").exists():
            log.info("%s is already finished. It used the sites' records as they were at its start.", out)
            return store
        if store.started:
            log.info("Resuming %s, on the sites' records as they were at its start.", out)
        roster = {site.file.name: public_identity(site.identity) for site in sites}
        for site, member in zip(sites, members, strict=True):
            site.join(store.id, plan, roster, member.read, only_tests=member.only_tests)
        if engine == "ray":
            joined = [Joined(s.file, store.id, plan, roster, m.only_tests) for s, m in zip(sites, members, strict=True)]
            with on_ray(joined, torch.get_num_threads()) as dispatches:
                _serve(store, sites, dispatches, work)
        else:
            _serve(store, sites, [when_pulled(client_app(site)) for site in sites], work)
        return store


def _serve(
    store: RunStore, sites: Sequence[Site], dispatches: Sequence[Dispatch], work: Callable[[Federation, RunStore], None]
) -> None:
    grid = SimulatedGrid(dict(enumerate(dispatches, start=2)))
    names = {node: site.file.name for node, site in enumerate(sites, start=2)}
    try:
        grid.serve(server_app(store, lambda grid: Federation(Link(grid, names), store), work))
    except SiteFailure as failure:
        # The researcher is every site's admin too, so may read what the site kept to itself.
        site = next(site for site in sites if site.file.name == failure.site)
        cause = site.gate.last_error or f"The cause is in {site.gate.error_log}."
        raise HippofedError(f"{failure} {cause}") from None


def _accepting(file: SiteFile, plan: Plan, sites: int) -> SiteFile:
    """Whoever simulates wrote both the plan and the policy, so the policy gives way on models and on the sum."""
    minimum = min(sites, file.policy.min_contributors)
    changes = {"models": plan.pretrained_models, "secure_sum": plan.secure_sum, "min_contributors": minimum}
    return file.model_copy(update={"policy": file.policy.model_copy(update=changes)})
