"""The Flower ServerApp: a whole run, from statistics to results."""

from collections.abc import Callable

import torch
from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from hippofed_model.progress import log
from hippofed_model.protocol import ModelSpec, Task
from hippofed_model.recipes import build_recipe, specify
from hippofed_model.saved_model import save_model
from hippofed_model.scales import Scale
from hippofed_model.statistics import Inventory, gather
from hippofed_model.sums import Sums
from hippofed_server.evaluation import evaluate
from hippofed_server.federation import Federation
from hippofed_server.rounds import hand_out, run_stage
from hippofed_server.store import RunStore

NOTICE = "Research software, not a medical device."


def server_app(store: RunStore, federate: Callable[[Grid], Federation]) -> ServerApp:
    """`federate` reaches the run's sites through the Grid that the app is given."""
    app = ServerApp()

    @app.main()
    def main(grid: Grid, context: Context) -> None:
        conduct(federate(grid), store)

    return app


def conduct(federation: Federation, store: RunStore) -> None:
    """Do whatever the store does not hold yet."""
    if not store.started:
        _gather_statistics(federation, store)
    agreed = store.read("statistics.json") or {}
    spec = ModelSpec.model_validate(agreed["spec"])
    recipe = build_recipe(spec, torch.device("cpu"))

    stages = {}
    for stage in recipe.stages.values():
        if stage.schedule.rounds:
            state = run_stage(federation, store, recipe, stage)
            stages[stage.name] = {"best_round": state.best_round, "validation": state.curve}

    log.info("Calibrating on validation people, then testing")
    if recipe.calibration_size:
        calibration = hand_out(federation, store.id, recipe, "calibration").model_copy(update={"kind": "calibrate"})
        recipe.calibrate(federation.sum(calibration)["terms"])
    save_model(recipe, store.folder / "model")
    loaded = hand_out(federation, store.id, recipe, "test")
    results = evaluate(federation, loaded, spec.statistics.answers, agreed["min_people"])
    synthetic = spec.statistics.synthetic
    notice = f"Figures from synthetic data. {NOTICE}" if synthetic else NOTICE
    store.write(
        "results.json",
        {"notice": notice, "synthetic": synthetic, "min_people": agreed["min_people"], **results, "stages": stages},
    )


def _gather_statistics(federation: Federation, store: RunStore) -> None:
    offers = [reply.inventory for reply in federation.ask(Task(kind="describe", run=store.id)).values()]
    inventory = Inventory.union([offer for offer in offers if offer]).for_plan(store.plan)

    def summed(step: str, scales: dict[str, Scale]) -> Sums:
        return federation.sum(Task(kind="statistics", run=store.id, stage=step, inventory=inventory, scales=scales))

    statistics = gather(inventory, summed)
    log.info(
        "Inputs: %d measures%s. Diagnoses: %s.",
        len(statistics.measures),
        " and the scan" if statistics.scans else "",
        ", ".join(statistics.answers) or "none, since the training people have fewer than two among them",
    )
    if dropped := sorted(set(inventory.scale_keys) - set(statistics.scales)):
        log.warning(
            "Not used, being constant or known for under %d people: %s", inventory.min_people, ", ".join(dropped)
        )
    store.write(
        "statistics.json", {"min_people": inventory.min_people, "spec": specify(store.plan, statistics).model_dump()}
    )
