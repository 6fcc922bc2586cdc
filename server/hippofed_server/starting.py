"""The weights and statistics of an earlier run, for a plan that goes on from one of its stages."""

from pathlib import Path

import safetensors.numpy
import torch

from hippofed_model.errors import HippofedError
from hippofed_model.files import FORMAT
from hippofed_model.plan import Start
from hippofed_model.recipes import build_recipe
from hippofed_model.recipes.base import Recipe
from hippofed_model.statistics import Statistics
from hippofed_model.weights import assign_arrays, assign_flat, to_arrays
from hippofed_server.store import RunStore, save_arrays

START = "start.safetensors"


def first_recipe(store: RunStore) -> Recipe:
    """Build a run's model as it was before its first stage."""
    recipe = build_recipe(store.spec, torch.device("cpu"))
    if store.plan.start_from:
        assign_arrays(recipe.carried(), safetensors.numpy.load_file(store.folder / START))
    return recipe


def take_over(store: RunStore, start: Start) -> Statistics:
    """Copy an earlier run's weights into this run's folder. Return the statistics that they were trained under."""
    earlier = RunStore.open(Path(start.run))
    for setting in ("recipe", "preset", "seed", "networks"):
        if (was := getattr(earlier.plan, setting, None)) != getattr(store.plan, setting, None):
            why = ", or people who trained it would now test it" * (setting == "seed")
            raise HippofedError(f"To start from {start.run}, the plan needs that run's `{setting}` ({was}){why}.")
    if store.plan.external_people == "all" and (trained := earlier.trainers & set(store.plan.external)):
        raise HippofedError(f"{min(trained)} trained in {start.run}, so it cannot be external. Take it off the list.")

    recipe = first_recipe(earlier)
    order = list(earlier.plan.schedules)
    for name in order[: order.index(start.stage) + 1]:
        if (stage := recipe.stages.get(name)) and stage.schedule.rounds:
            state = earlier.latest_checkpoint(name)
            if state is None or not state.finished:
                raise HippofedError(f"{start.run} has not finished {name}. Resume it, or start from an earlier stage.")
            assign_flat(stage.parameters, state.best)
    save_arrays(store.folder / START, to_arrays(recipe.carried()), {"format": str(FORMAT)})
    return recipe.spec.statistics
