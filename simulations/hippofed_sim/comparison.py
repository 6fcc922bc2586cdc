"""`hippofed compare`: one plan trained federated, pooled, at each site alone and without each site."""

import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

from hippofed_client.site import run_folder
from hippofed_client.site_file import SiteFile
from hippofed_client.snapshot import Snapshot, load_snapshot
from hippofed_client.testing import load_outcomes
from hippofed_model.errors import HippofedError
from hippofed_model.plan import Plan
from hippofed_model.plans import as_plan
from hippofed_model.progress import log
from hippofed_server.report.page import write_report
from hippofed_server.report.run import OTHER_PLAN, Comparison, Run
from hippofed_server.store import RunStore
from hippofed_sim.matrix import FEDERATED, POOLED, Tested, alone, score_models, without
from hippofed_sim.members import Member, members_of
from hippofed_sim.simulation import run_members

KINDS = ("pooled", "local", "leave-one-out")
MAX_SITES = 30
"""Each site adds two runs to every seed."""


def compare(
    plan: Plan,
    files: Sequence[SiteFile],
    out: Path,
    *,
    split: int | None,
    seeds: int,
    kinds: Sequence[str],
    others: Mapping[str, Plan],
) -> Comparison:
    """Train every model that `out` does not hold yet, and score each on every site's test people."""
    members = members_of(files, split)
    if unknown := set(kinds) - set(KINDS):
        raise HippofedError(f"There is no comparison '{min(unknown)}'. Choose among: {', '.join(KINDS)}.")
    if kinds and not 2 <= len(members) - len(plan.external) <= MAX_SITES:
        raise HippofedError(f"A comparison needs from 2 to {MAX_SITES} sites that train. Add --site, or use --split N.")
    if limited := [file.name for file in files if file.policy.privacy]:
        raise HippofedError(f"A comparison pools records, which `policy.privacy` at {limited[0]} does not allow.")
    if any(each.start_from for each in (plan, *others.values())) and seeds > 1:
        raise HippofedError("`start_from` fixes the seed, and with it who is tested. Give --seeds 1.")
    for name, other in others.items():
        if (other.external, other.external_people) != (plan.external, plan.external_people):
            raise HippofedError(f"The plan {name} would test other people. Give both plans the same `external`.")
    if (out / "run.json").exists():
        raise HippofedError(f"{out} holds a run. Choose another --out.")

    runs, by_seed = [], {}
    for seed in range(plan.seed, plan.seed + seeds):
        log.info("Seed %d: %s", seed, FEDERATED)
        store = run_members(plan.model_copy(update={"seed": seed}), members, out / f"seed-{seed}" / FEDERATED)
        models = {FEDERATED: _tested(store, members)}
        for name, variant in _variants(store, members, kinds):
            models[name] = _tested(variant, members)
        for name, other in others.items():
            log.info("Seed %d: %s", seed, name)
            folder = store.folder.with_name(f"plan-{quote(name, safe='')}")
            rival = run_members(other.model_copy(update={"seed": seed}), members, folder)
            models[OTHER_PLAN + name] = _tested(rival, members)
        runs.append(Run.of(store))
        by_seed[seed] = score_models(models, runs[-1].results)
    comparison = Comparison(notice=runs[0].results["notice"], seeds=by_seed)
    comparison.write(out / "comparison.json")
    write_report(replace(runs[0], comparison=comparison), out)
    return comparison


def _variants(federated: RunStore, members: Sequence[Member], kinds: Sequence[str]) -> Iterator[tuple[str, RunStore]]:
    """Train the other models on the federated run's records. Sites that do not train still test the same people."""
    plan, trainers = federated.plan, sorted(federated.trainers)
    snapshots = {member.file.name: snapshot_of(member.file, federated.id) for member in members}

    def train(name: str, training: Sequence[str], plan: Plan = plan, *further: Member) -> tuple[str, RunStore]:
        log.info("Seed %d: %s", plan.seed, name)
        external = sorted(set(snapshots) - set(training))
        changed = plan.model_copy(update={"external": external, "external_people": "test"})
        wholly_tested = plan.external if plan.external_people == "all" else []
        sites = [
            Member(file, partial(replace, snapshots[file.name], plan=changed), file.name in wholly_tested)
            for file, _, _ in members
        ]
        pooled = [member._replace(read=partial(replace, member.read(), plan=changed)) for member in further]
        return name, run_members(
            changed, [*sites, *pooled], federated.folder.with_name(quote(name.replace(" ", "-"), safe=""))
        )

    if "pooled" in kinds:
        folder = federated.folder.with_name(POOLED)
        if (folder / "results.json").exists():
            yield POOLED, RunStore.open(folder)
        else:
            # The pooled records are never kept, so an unfinished run starts again.
            shutil.rmtree(folder, ignore_errors=True)
            with tempfile.TemporaryDirectory(prefix="hippofed-") as work:
                pool = _pool(members[0].file, {site: snapshots[site] for site in trainers}, Path(work))
                yield train(POOLED, [], as_plan(_with_more_steps(plan.model_dump(), len(trainers))), pool)
    for site in trainers if "local" in kinds else ():
        yield train(alone(site), [site])
    for site in trainers if "leave-one-out" in kinds else ():
        yield train(without(site), [other for other in trainers if other != site])


def snapshot_of(file: SiteFile, run: str) -> Snapshot:
    return load_snapshot(run_folder(file, run) / "records.json", file.work_dir / "cache")


def _pool(like: SiteFile, snapshots: dict[str, Snapshot], work_dir: Path) -> Member:
    """One site with everybody's training and validation people. Each cohort's volumes are still harmonised apart."""
    examples = [
        replace(example, cohort=site)
        for site, snapshot in snapshots.items()
        for person in (*snapshot.people("train"), *snapshot.people("validation"))
        for example in person
    ]
    file = like.model_copy(update={"name": "+".join(snapshots)[:64] + "+", "work_dir": work_dir})
    return Member(file, partial(replace, next(iter(snapshots.values())), examples=examples, left_out=[]))


def _with_more_steps(settings: Any, times: int) -> Any:
    """A pooled model sees as many examples as all the sites do together."""
    if not isinstance(settings, dict):
        return settings
    return {k: v * times if k == "local_steps" else _with_more_steps(v, times) for k, v in settings.items()}


def _tested(store: RunStore, members: Sequence[Member]) -> Tested:
    outcomes = {file.name: load_outcomes(run_folder(file, store.id)) for file, _, _ in members}
    return Tested(store.spec.statistics.answers, outcomes)
