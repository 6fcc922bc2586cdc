"""Two processes at a site, against one."""

import os
import signal

import numpy as np
import psutil
import pytest
import torch

from hippofed_client import training
from hippofed_client.model_slot import ModelSlot
from hippofed_model.devices import resolve_devices
from hippofed_model.errors import HippofedError
from hippofed_model.example import Example
from hippofed_model.plans import load_plan
from hippofed_model.privacy.accounting import Release
from hippofed_model.recipes import build_recipe, specify
from hippofed_model.weights import assign_flat, flatten, to_arrays
from tests.helpers import invented_visits, statistics_of

VISITS = invented_visits(40)
PEOPLE = [[Example(visit.subject, visit, None)] for visit in VISITS]
STEPS = {"rounds": 2, "local_steps": 2, "batch_size": 5, "optimizer": "sgd", "learning_rate": 0.05}
PLAN = load_plan({"stages": {"sft": STEPS, "rft": STEPS | {"updates_per_sample": 2, "max_tokens": 12}}})


@pytest.fixture(scope="module")
def slots():
    return ModelSlot(*resolve_devices("cpu")), ModelSlot(*resolve_devices("cpu,cpu"))


def loaded(slot, stage, *, private=False):
    spec = specify(PLAN, statistics_of(VISITS).model_copy(update={"private": private}))
    key = ("run", stage, str(private))
    weights = to_arrays(build_recipe(spec, slot.device).carried())
    slot.load(key, spec, weights)
    stage = slot.holding(key).stages[stage]
    # As in a later round, the weights are not those that the stage began with.
    start = np.concatenate([weights[name].ravel() for name in stage.parameters])
    assign_flat(stage.parameters, start + np.random.default_rng(0).normal(0, 0.01, start.shape).astype(np.float32))
    return stage


def update(slot, name, people=PEOPLE, release=None):
    stage = loaded(slot, name, private=bool(release))
    before = flatten(stage.parameters)
    training.train(stage, people, PLAN, "site", 1, release=release, crew=slot.crew)
    assert not any(parameter.requires_grad for parameter in stage.parameters.values())
    return flatten(stage.parameters) - before


def assert_alike(one, two):
    assert np.linalg.norm(one - two) < 2e-3 * np.linalg.norm(one)


@pytest.mark.parametrize("stage,people", [("sft", PEOPLE), ("sft", PEOPLE[:1]), ("rft", PEOPLE)])
def test_two_processes_make_the_update_of_one(slots, stage, people):
    assert_alike(*(update(slot, stage, people) for slot in slots))


def test_two_processes_validate_as_one(slots):
    one, two = (training.validate(loaded(slot, "sft"), PEOPLE, 0, slot.crew) for slot in slots)
    assert len(one["loss"]) == len(PEOPLE) and two["loss"] == pytest.approx(one["loss"], rel=1e-4)


def test_two_processes_clip_each_person_and_add_the_noise_once(slots, monkeypatch):
    monkeypatch.setattr("hippofed_client.training.sample", lambda people, rate: [3, 8, 9, 20, 31])
    monkeypatch.setattr("hippofed_client.privacy.gradients.gaussian", torch.ones)
    release = Release("train", multiplier=0.01, rate=0.1, steps=2)
    assert_alike(*(update(slot, "sft", release=release) for slot in slots))


def test_a_helper_that_dies_is_reported_and_replaced(slots):
    expected = update(slots[1], "sft")
    (helper,) = [child for child in psutil.Process().children() if "hippofed_client.crew_helper" in child.cmdline()]
    assert {link.laddr.ip for link in helper.net_connections()} == {"127.0.0.1"}
    os.kill(helper.pid, signal.SIGKILL)
    with pytest.raises(HippofedError, match="trains on cpu has ended"):
        update(slots[1], "sft")
    assert np.array_equal(update(slots[1], "sft"), expected)


def test_devices_that_cannot_train_together_are_refused(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert (
        resolve_devices("auto") == resolve_devices("cuda:0, cuda:1") == tuple(map(torch.device, ["cuda:0", "cuda:1"]))
    )
    for names in ("cuda:0,cuda:0", "cpu,cuda:1", "cuda:0,cuda:2", "cpu,"):
        with pytest.raises(HippofedError, match="device"):
            resolve_devices(names)
