"""The Flower ServerApp: a whole run, from statistics to results."""

from collections.abc import Callable

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from hippofed_model.progress import log
from hippofed_model.saved_model import save_model
from hippofed_server.agreement import agree, gather_statistics
from hippofed_server.evaluation import evaluate
from hippofed_server.federation import Federation
from hippofed_server.rounds import hand_out, run_stage
from hippofed_server.starting import first_recipe
from hippofed_server.store import RunStore


def conduct(federation: Federation, store: RunStore) -> None:
    """Do whatever the store does not hold yet."""
    if not store.started:
        gather_statistics(federation, store, agree(federation, store))
    recipe = first_recipe(store)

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
    store.write("results.json", {**evaluate(federation, store, recipe), "stages": stages})


def server_app(
    store: RunStore,
    federate: Callable[[Grid], Federation],
    work: Callable[[Federation, RunStore], None] = conduct,
) -> ServerApp:
    """`federate` reaches the run's sites through the Grid that the app is given."""
    app = ServerApp()

    @app.main()
    def main(grid: Grid, context: Context) -> None:
        work(federate(grid), store)

    return app
