"""`hippofed plan check`: a plan's time, memory and traffic, from one step of each stage on synthetic people."""

import resource
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import torch

from hippofed_client import training
from hippofed_client.cohorts import read_cohort
from hippofed_client.mri.cache import ScanCache
from hippofed_client.site_file import load_site_file
from hippofed_client.snapshot import take_snapshot
from hippofed_model.plan import Plan
from hippofed_model.recipes import build_recipe, specify
from hippofed_model.scales import scale_key
from hippofed_model.statistics import PASSES, SCAN, Inventory, gather, is_input
from hippofed_sim.synthetic.cohorts import write_sites

PEOPLE = 60


class StageCost(NamedTuple):
    name: str
    rounds: int
    parameters: int
    seconds: float


def estimate(plan: Plan, device: torch.device) -> tuple[list[StageCost], int]:
    """Return what each stage costs one site, without validation, and the peak of memory in bytes."""
    with tempfile.TemporaryDirectory(prefix="hippofed-") as folder:
        file = load_site_file(write_sites(Path(folder), PEOPLE, plan.seed)[0])
        snapshot = take_snapshot(read_cohort(file), plan, ScanCache(file.work_dir, file.scans, device), file.name)
        people = [[example] for example in snapshot.examples]
        visits = [[example.visit] for example in snapshot.examples]
        keys = sorted({scale_key(name, visit) for (visit,) in visits for name in visit.values if is_input(name, plan)})
        regions = sorted({region for e in snapshot.examples if e.scan for region in e.scan.annotated})
        scans = is_input(SCAN, plan)
        inventory = Inventory(scale_keys=keys or ["age"], regions=regions, scans=scans, synthetic=True, min_people=2)
        statistics = gather(inventory, lambda step, scales: PASSES[step](visits, inventory.scale_keys, scales))
        costs = []
        for stage in build_recipe(specify(plan, statistics), device).stages.values():
            if rounds := stage.schedule.rounds:
                steps, stage.schedule = stage.schedule.local_steps, stage.schedule.model_copy(update={"local_steps": 1})
                stage.begin_stage()
                times = []
                for _ in range(2):  # the first warms up
                    began = time.perf_counter()
                    training.train(stage, training.taken(stage, people) or people, plan, file.name, 1)
                    times.append(time.perf_counter() - began)
                parameters = sum(parameter.numel() for parameter in stage.parameters.values())
                costs.append(StageCost(stage.name, rounds, parameters, min(times) * steps * rounds))
    if device.type == "cuda":
        return costs, torch.cuda.max_memory_allocated(device)
    return costs, 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
