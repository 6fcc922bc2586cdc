"""The round loop, with a checkpoint after each round."""

import time
from collections.abc import Sequence
from dataclasses import replace

from hippofed_model.progress import log
from hippofed_model.protocol import Task
from hippofed_model.recipes.base import Recipe, Stage
from hippofed_model.sums import Sums, fraction
from hippofed_model.weights import assign_flat, digest, flatten, to_arrays
from hippofed_server.aggregation import aggregate
from hippofed_server.federation import Federation
from hippofed_server.store import Checkpoint, RoundRecord, RunStore


def hand_out(federation: Federation, run: str, recipe: Recipe, stage: str, sites: Sequence[str] | None = None) -> Task:
    """Have the members, or `sites`, load the recipe's present weights. Return a task that refers to them."""
    weights = to_arrays(recipe.carried())
    task = Task(kind="load", run=run, stage=stage, base=digest(weights))
    federation.ask(task.model_copy(update={"spec": recipe.spec}), weights, sites)
    return task


def run_stage(federation: Federation, store: RunStore, recipe: Recipe, stage: Stage) -> Checkpoint:
    """Train a stage, or finish it, and leave its best weights in the recipe's model."""
    start = flatten(stage.parameters)
    state = store.latest_checkpoint(stage.name) or Checkpoint(round=0, weights=start, best=start)
    if not state.finished:
        if state.round:
            log.info("%s: resuming after round %d", stage.name.upper(), state.round)
        loaded = hand_out(federation, store.id, recipe, stage.name)
        while not state.finished and state.round < stage.schedule.rounds:
            state = _round(federation, store, loaded, stage, state)
        if not state.finished:
            task = loaded.model_copy(update={"kind": "validate", "round": state.round})
            state = _validated(state, federation.sum(task, {"weights": state.weights}), stage, store.terms.min_people)
            store.save_checkpoint(stage.name, state)
        log.info("%s hands on round %d", stage.name.upper(), state.best_round)
    assign_flat(stage.parameters, state.best)
    return state


def _round(federation: Federation, store: RunStore, loaded: Task, stage: Stage, state: Checkpoint) -> Checkpoint:
    began, number, name = time.monotonic(), state.round + 1, stage.name.upper()
    place = {"stage": stage.name, "round": number}
    log.debug("%s round %d begins", name, number, extra={"fields": {"event": "round_began", **place}})
    sums = federation.sum(loaded.model_copy(update={"kind": "train", "round": number}), {"weights": state.weights})
    state = _validated(state, sums, stage, store.terms.min_people)
    patience = None if store.terms.privacy or state.best_loss is None else stage.schedule.patience
    if patience and state.round - state.best_round >= patience:
        log.info("%s stops early: %d rounds have not improved on round %d", name, patience, state.best_round)
        store.save_checkpoint(stage.name, state)
        return state

    weights, moments = state.weights, state.moments
    if (share := sums["share"][0]) > 0:  # the sites that answered may have nobody to train on
        sums["update"] /= share
        weights, moments = aggregate(weights, sums.pop("update"), moments, store.plan.aggregation)
    record = RoundRecord(federation.contributors, round(time.monotonic() - began, 3), weights.nbytes)
    state = replace(state, round=number, weights=weights, moments=moments, history=[*state.history, record])
    store.save_checkpoint(stage.name, state)
    loss, seconds = state.curve[-1]["loss"], time.monotonic() - began
    scored = "" if loss is None else f", validation loss before it {loss:.3f}"
    log.info(
        "%s round %d/%d: %.1f s%s",
        *(name, number, stage.schedule.rounds, seconds, scored),
        extra={"fields": {"event": "round", **place, "seconds": seconds, "loss": loss}},
    )
    return state


def _validated(state: Checkpoint, sums: Sums, stage: Stage, min_people: int) -> Checkpoint:
    """Record the scores of the state's weights, and keep those weights if they are the best yet.

    The scores of too few people still choose the round, but stay out of the curve, which is published.
    """
    pairs = {name: sums[f"validation.{name}"] for name in stage.scores if f"validation.{name}" in sums}
    scores = {"loss": None, **{name: fraction(pair) if pair[1] >= min_people else None for name, pair in pairs.items()}}
    loss = fraction(pairs["loss"]) if pairs else None
    if loss is None or state.best_loss is None:
        better = not stage.needs_validation or not state.round
    else:
        better = loss < state.best_loss
    state = replace(state, curve=[*state.curve, scores])
    return replace(state, best=state.weights, best_round=state.round, best_loss=loss) if better else state
