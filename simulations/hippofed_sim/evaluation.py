"""`hippofed evaluate`: a finished model, tested on other sites."""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from hippofed_client.site_file import SiteFile
from hippofed_model.errors import HippofedError
from hippofed_model.progress import log
from hippofed_model.recipes import build_recipe
from hippofed_model.saved_model import load_model
from hippofed_model.weights import assign_arrays, to_arrays
from hippofed_server import evaluation
from hippofed_server.agreement import agree
from hippofed_server.federation import Federation
from hippofed_server.report.page import write_report
from hippofed_server.report.run import Run
from hippofed_server.store import RunStore
from hippofed_sim.members import members_of
from hippofed_sim.simulation import run_members, show_predictions

CPU = torch.device("cpu")


def evaluate(model: Path, files: Sequence[SiteFile], out: Path) -> dict[str, Any]:
    """Test afresh, and write results.json and report.html in `out`."""
    if (out / "run.json").exists():
        raise HippofedError(f"{out} holds a run, whose results would be lost. Choose another --out.")
    saved = load_model(model, CPU)
    trained = next((RunStore.open(f) for f in (model, model.parent) if (f / "statistics.json").exists()), None)
    plan = saved.spec.plan.model_copy(update={"external": [], "privacy": None, "secure_sum": True})
    spec = saved.spec.model_copy(update={"plan": plan})
    recipe = build_recipe(spec, CPU)
    assign_arrays(recipe.carried(), to_arrays(saved.carried()))
    members = [member._replace(only_tests=_is_new(member.file, trained)) for member in members_of(files)]

    def test(federation: Federation, store: RunStore) -> None:
        offers = agree(federation, store)
        statistics = spec.statistics
        for site, offer in offers.items():
            lacking = sorted(set(statistics.measures) - {key.partition("@")[0] for key in offer.scale_keys})
            if lacking == statistics.measures and not (statistics.scans and offer.scans) and not offer.questions:
                raise HippofedError(f"{site} has none of the model's inputs: {', '.join(lacking) or 'the scan'}.")
            if lacking:
                log.warning("%s lacks %d of the model's measures: %s", site, len(lacking), ", ".join(lacking[:20]))
        store.write("statistics.json", {"spec": spec.model_dump()})
        store.write("results.json", {**evaluation.evaluate(federation, store, recipe), "stages": {}})

    with tempfile.TemporaryDirectory(prefix="hippofed-") as folder:
        store = run_members(plan, members, Path(folder), test)
        run = Run.of(store)
        write_report(run, out)
        shutil.copy(store.folder / "results.json", out)
    show_predictions(members, store.id)
    log.info("The results are in %s", out / "report.html")
    return run.results


def _is_new(file: SiteFile, trained: RunStore | None) -> bool:
    if trained is None:
        log.warning("The model's folder does not say who trained it, so everyone at %s is taken to be new.", file.name)
        return True
    took_part = {file.name, *(folder.name for folder in (file.work_dir / "runs" / trained.id).glob("*"))}
    if took_part & trained.trainers:
        log.info("%s trained this model, so only its test people are scored.", file.name)
    return not took_part & trained.trainers
