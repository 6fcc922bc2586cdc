"""What a hospital's site agrees to join."""

import time
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from benchmarks.consortium import table_site, until
from hippofed_client import training
from hippofed_client.deployment.approval import Approvals
from hippofed_client.deployment.hospital import Hospital
from hippofed_client.gate import Declined
from hippofed_client.identity import public_identity
from hippofed_client.model_slot import ModelSlot
from hippofed_client.site_file import load_site_file
from hippofed_model.deployment.base_models import model_digest
from hippofed_model.deployment.enrolment import VERSION
from hippofed_model.example import Example
from hippofed_model.plans import load_plan
from hippofed_model.protocol import Offer, Parcel, Reply, Task, unpack
from hippofed_model.visit import Visit

PEERS = {"b": "b" * 64, "c": "c" * 64}


def hospital(folder, **policy):
    path = table_site(folder / "a", 0, **{"approve_plans": False, **policy})
    return Hospital(load_site_file(path), ModelSlot(torch.device("cpu")))


def ask(site, **task):
    return unpack(Reply, *site.answer(*Parcel(Task(**task)).pack())).header


def offer(site, run="one", plan=None, peers=PEERS, **changes):
    roster = {"a": public_identity(site.identity), **peers}
    terms = {"version": VERSION, "plan": load_plan(plan).model_dump_json(), "roster": roster, "sites": list(roster)}
    made = Offer(**{**terms, "models": {}, **changes})
    return until(lambda: (s := ask(site, kind="preflight", run=run, offer=made).status).state != "preparing" and s)


@pytest.mark.parametrize(
    ("policy", "plan", "named"),
    [
        ({"recipes": []}, {}, "emad in `policy.recipes`"),
        ({"stages": ["pt", "sft"]}, {}, "`policy.stages`"),
        ({"models": ["one"]}, {"networks": {"decoder": "one", "text_encoder": "two"}}, "two in `policy.models`"),
        ({}, {"secure_sum": False}, "`policy.secure_sum`"),
        ({"min_contributors": 4}, {}, "4 or more sites"),
    ],
)
def test_a_plan_against_the_policy_is_refused_by_name(tmp_path, policy, plan, named):
    site = hospital(tmp_path, **policy)
    assert named in offer(site, plan=plan).explain(load_plan(plan))
    assert ask(site, kind="describe", run="one").error == "not_ready"


def test_another_version_or_base_model_is_found_before_training(tmp_path):
    model = tmp_path / "decoder"
    model.mkdir()
    (model / "model.safetensors").write_bytes(b"the server's")
    terms = {"plan": {"networks": {"decoder": str(model)}}, "models": {str(model): model_digest(str(model))}}
    site = hospital(tmp_path, models=[str(model)])
    assert f"runs hippofed {VERSION}" in offer(site, version="99.0.0").explain(load_plan())
    (model / "model.safetensors").write_bytes(b"another revision")
    assert f"lacks {model}" in offer(site, **terms).explain(load_plan(terms["plan"]))
    (model / "model.safetensors").write_bytes(b"the server's")
    assert offer(site, **terms).state == "ready"


def test_each_new_plan_needs_approval_once(tmp_path):
    site = hospital(tmp_path, approve_plans=True)
    approvals = Approvals(site.file)
    assert offer(site).state == "awaiting_approval" and not site.has_joined("one")
    approvals.approve(approvals.pending())
    assert offer(site).state == offer(site, "two").state == "ready"
    assert offer(site, "three", {"seed": 1}).state == "awaiting_approval"


def test_a_changed_roster_needs_approval_even_when_plans_do_not(tmp_path):
    site = hospital(tmp_path)
    approvals, grown = Approvals(site.file), {**PEERS, "d": "d" * 64}
    assert offer(site).state == "ready" and approvals.pending() is None
    assert offer(site, "two", peers=grown).state == "awaiting_approval"
    assert offer(site, "three", peers=grown, sites=["a", "b", "c"]).state == "ready"
    assert "d is new" in approvals.summary(approvals.pending())
    approvals.approve(approvals.pending())
    assert offer(site, "two", peers=grown).state == "ready"
    assert offer(site, "four", peers={**grown, "b": "e" * 64}).state == "awaiting_approval"
    assert "b has a NEW KEY" in approvals.summary(approvals.pending())


def test_a_restarted_site_rejoins_unless_its_policy_has_changed(tmp_path):
    offer(hospital(tmp_path))
    for stages, error in ((["pt", "sft", "rft"], None), (["sft"], "refused")):
        (tmp_path / "a/site.yaml").unlink()
        assert ask(hospital(tmp_path, stages=stages), kind="describe", run="one").error == error


def test_a_run_cannot_name_a_folder_outside_the_work_dir(tmp_path):
    header, _ = hospital(tmp_path).answer('{"kind": "describe", "run": "../.."}', Parcel(Reply()).pack()[1])
    assert Reply.model_validate_json(header).error == "failed"


def test_overdue_training_is_dropped():
    weight = torch.nn.Parameter(torch.zeros(1))
    stage = SimpleNamespace(
        name="sft",
        schedule=load_plan().stages.sft,
        parameters={"weight": weight},
        learning_rate=lambda name: 1.0,
        begin_round=lambda: None,
        losses=lambda batch: iter([weight + 1]),
    )
    with pytest.raises(Declined, match="deadline"):
        training.train(stage, [[Example("", Visit(""))]], load_plan(), "a", 1, deadline=time.monotonic() - 1)
    assert weight.item() == 0
    training.train(stage, [[Example("", Visit(""))]], load_plan(), "a", 1, deadline=np.inf)
    assert weight.item() < 0
