"""`hippofed site baseline`: what a site gained by joining a run. Nothing of this leaves the site."""

import shutil
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

from hippofed_client.site import run_folder
from hippofed_client.site_file import SiteFile
from hippofed_client.testing import load_outcomes
from hippofed_model.errors import HippofedError
from hippofed_model.metrics.tasks import TASKS
from hippofed_model.visit import CLASSES
from hippofed_server.report.run import Comparison
from hippofed_sim.comparison import snapshot_of
from hippofed_sim.matrix import FEDERATED, Tested, alone, side_by_side
from hippofed_sim.members import Member
from hippofed_sim.simulation import run_members


def local_baseline(file: SiteFile, run: str | None) -> tuple[Comparison, Path]:
    """Train a run's plan on this site's records alone. Return the comparison, and the folder that keeps it."""
    tested = {
        path.parents[1].name: path
        for path in file.work_dir.glob("runs/*/*/outcomes.json")
        if path.parent.name == file.name
    }
    run = run or max(tested, key=lambda name: tested[name].stat().st_mtime, default="")
    if run not in tested:
        raise HippofedError(f"{file.name} has not finished that run. It has finished: {', '.join(tested) or 'none'}.")
    snapshot, kept = snapshot_of(file, run), run_folder(file, run) / "local"
    if snapshot.plan.start_from or file.name in snapshot.plan.external:
        raise HippofedError(
            f"Run {run} began from another run, or this site did not train in it. Choose another --run."
        )
    plan = snapshot.plan.model_copy(update={"external": [], "privacy": None, "secure_sum": True})
    policy = file.policy.model_copy(update={"privacy": None, "min_people": 1})

    with tempfile.TemporaryDirectory(dir=file.work_dir) as folder:
        apart = file.model_copy(update={"work_dir": Path(folder), "policy": policy})
        store = run_members(plan, [Member(apart, partial(replace, snapshot, plan=plan))], Path(folder) / "run")
        local = Tested(store.spec.statistics.answers, {file.name: load_outcomes(run_folder(apart, store.id))})
        shutil.copytree(store.folder / "model", kept / "model", dirs_exist_ok=True)
        notice = (store.read("results.json") or {})["notice"]

    outcomes = load_outcomes(run_folder(file, run))
    given = {
        label for outcome in outcomes for made in outcome.finding.predictions.values() for label in made.probabilities
    }
    models = {FEDERATED: Tested([c for c in CLASSES if c in given], {file.name: outcomes}), alone(file.name): local}
    figures = sorted({name for outcome in outcomes for name in outcome.finding.figures})
    entries = side_by_side(models, [file.name], list(TASKS), figures)
    comparison = Comparison(notice=notice, seeds={plan.seed: {name: {file.name: e} for name, e in entries.items()}})
    comparison.write(kept / "comparison.json")
    return comparison, kept
