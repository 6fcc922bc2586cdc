"""The decoder's SFT step against TRL's SFTTrainer, and a multimodal epoch of EMAD against a plain loop.

The plain loop has the same model, loss and precision. It runs transformers' own decoder and text encoder on padded
batches, and recomputes the frozen layers of both encoders in every step.
"""

import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import torch

import hippofed
from benchmarks.common import print_table, run_parts
from benchmarks.decoder_work import side_by_side
from hippofed_client import training
from hippofed_client.site_file import load_site_file
from hippofed_client.snapshot import People
from hippofed_model.devices import keep_freed_memory
from hippofed_model.plans import load_plan
from hippofed_model.recipes import build_recipe, specify
from hippofed_model.recipes.base import Draw, Recipe
from hippofed_model.seeds import random_from
from hippofed_server.store import RunStore
from hippofed_sim.comparison import snapshot_of
from hippofed_sim.synthetic.cohorts import write_site
from hippofed_sim.synthetic.people import COHORTS

PEOPLE, BATCH, EPOCHS = 16, 8, 3
CPU = torch.device("cpu")


def scanned_people(folder: Path) -> tuple[People, RunStore]:
    """Have a run that trains nothing prepare a synthetic site, and agree on its statistics."""
    site = write_site(folder / "site", COHORTS[0], 60, 0)
    stages = {
        name: {"rounds": 0, "weights": {"report": 0}} if name == "sft" else {"rounds": 0}
        for name in ("pt", "sft", "rft")
    }
    hippofed.simulate({"stages": stages}, sites=[site], out=folder / "run", preset="small")
    store = RunStore.open(folder / "run")
    people = snapshot_of(load_site_file(site), store.id).people("train")
    return [examples[:1] for examples in people if examples[0].scan][:PEOPLE], store


def plain_epoch(recipe: Recipe, people: People) -> Callable[[int], None]:
    model, stage = recipe.model, recipe.stages["sft"]
    model.decoder.llama = model.text_encoder.bert = None
    model.scan_encoder.remembered.usable = lambda: False
    optimiser = torch.optim.AdamW([p.requires_grad_() for p in stage.parameters.values()], 1e-4, fused=True)

    def epoch(number: int) -> None:
        for start in range(0, len(people), BATCH):
            batch = [Draw(e, random_from(number, e.person)) for (e,) in people[start : start + BATCH]]
            next(stage.losses(batch)).mean().backward()
            torch.nn.utils.clip_grad_norm_(stage.parameters.values(), 1)
            optimiser.step()
            optimiser.zero_grad()

    return epoch


def epochs(folder: Path) -> tuple[float, float]:
    """Return the median seconds of an epoch after the first, taken in turns: ours, and the plain loop's."""
    keep_freed_memory()
    people, store = scanned_people(folder)
    plan = load_plan({"stages": {"sft": {"local_steps": PEOPLE // BATCH, "batch_size": BATCH}}}, "small")
    ours, plain = (build_recipe(specify(plan, store.spec.statistics), CPU) for _ in range(2))
    loops = [
        lambda number: training.train(ours.stages["sft"], people, plan, "site", number),
        plain_epoch(plain, people),
    ]
    seconds = [[], []]
    for number in range(1, EPOCHS + 1):
        for loop, taken in zip(loops, seconds, strict=True):
            began = time.perf_counter()
            loop(number)
            taken.append(time.perf_counter() - began)
    return median(seconds[0][1:]), median(seconds[1][1:])


def epoch(folder: Path) -> dict[str, float]:
    ours, theirs = epochs(folder)
    print_table(f"An epoch of `small` on {PEOPLE} scans", ("Seconds", "A plain loop's"), [(ours, theirs)])
    return {"epoch_ratio": theirs / ours}


def step(folder: Path) -> dict[str, float]:
    sides = side_by_side("sft")
    ours, theirs = (median(each["seconds"] for each in steps[1:]) for steps in sides)
    row = (ours, theirs, *(steps[-1]["peak_gib"] for steps in sides))
    print_table("The decoder's step", ("Seconds", "TRL's", "Peak GiB", "TRL's"), [row])
    return {"ratio": theirs / ours}


if __name__ == "__main__":
    run_parts(__doc__, {"step": step, "epoch": epoch})
