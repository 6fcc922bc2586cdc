"""Differential privacy: what one person can change, what the ledger says, and when a site declines."""

import json
import re
from dataclasses import replace

import dp_accounting
import numpy as np
import pytest
import torch
import yaml
from scipy import stats

import hippofed
from hippofed_client import training
from hippofed_client.gate import Declined
from hippofed_client.privacy import gradients, noise
from hippofed_client.privacy.ledger import Ledger, OverBudget
from hippofed_client.privacy.releases import PrivateRun
from hippofed_client.site_file import load_site_file
from hippofed_model.example import Example
from hippofed_model.plan import Budget
from hippofed_model.plans import load_plan
from hippofed_model.privacy.accounting import Noise, Release
from hippofed_model.privacy.statistics import STEPS, clipping_bound
from hippofed_model.recipes import build_recipe, specify
from hippofed_model.recipes.policy_gradient import Earned
from hippofed_model.saved_model import load_model
from hippofed_model.scales import Scale
from hippofed_model.visit import Visit
from hippofed_sim.comparison import snapshot_of
from tests.helpers import brief_plan, command, invented_rows, quick_plan, write_site

CPU = torch.device("cpu")


def independent_epsilon(runs, accountant):
    """dp-accounting's epsilon for a person who is in the same split in every run."""
    spent = []
    for split in ("train", "validation", "test"):
        fresh = accountant()
        for _, multiplier, rate, steps in (release for run in runs for release in run if release[0] == split):
            event = dp_accounting.GaussianDpEvent(multiplier)
            fresh.compose(dp_accounting.PoissonSampledDpEvent(rate, event) if rate < 1 else event, steps)
        spent.append(fresh.get_epsilon(1e-5))
    return max(spent)


@pytest.fixture(scope="module")
def private(tmp_path_factory):
    """Every stage, under a budget that only one site's policy asks for."""
    folder = tmp_path_factory.mktemp("private")
    policies = {"a": {"privacy": {"epsilon": 8}}, "b": {}, "c": {}}
    sites = [write_site(folder / n, invented_rows(200, ord(n), n), policy=policy) for n, policy in policies.items()]
    plan = brief_plan(stages={"sft": {"weights": {"report": 0}}, "rft": {"rounds": 0}})
    return sites, folder / "run", hippofed.simulate(plan, sites=sites, out=folder / "run")


def test_one_sites_policy_makes_the_run_private_and_the_ledger_agrees_with_dp_accounting(private):
    sites, run, results = private
    assert results["privacy"]["budget"] == {"epsilon": 8, "delta": 1e-5}
    assert not results["cohorts"] and not results["models"]
    for site, epsilon in zip(sites, results["privacy"]["epsilon"].values(), strict=True):
        ((releases,),) = (
            r.values() for r in json.loads((site.parent / "work/privacy-ledger.json").read_text())["runs"].values()
        )
        assert {split for split, *_ in releases} == {"train", "validation", "test"}
        assert sum(steps for *_, rate, steps in releases if rate < 1) == 6
        assert 7.4 < epsilon <= 7.6
        assert epsilon == pytest.approx(independent_epsilon([releases], dp_accounting.rdp.RdpAccountant), rel=0.01)
    assert str(epsilon) in (run / "report/privacy.csv").read_text()
    scale = json.loads((run / "model/model.json").read_text())["statistics"]["scales"]["age"]
    assert scale[:2] == pytest.approx((72, 6), abs=3.5) and scale[0] != pytest.approx(72, abs=1e-6)


def test_at_its_limit_a_site_declines_whatever_the_plan_asks(private, tmp_path):
    sites, _, results = private
    ledger = (sites[0].parent / "work/privacy-ledger.json").read_bytes()
    for number, privacy in enumerate((None, {"epsilon": 100}, {"epsilon": 4})):
        with pytest.raises(hippofed.HippofedError, match="Site a has too little of its privacy budget left"):
            hippofed.simulate(quick_plan(privacy=privacy), sites=sites, out=tmp_path / str(number))
    assert (sites[0].parent / "work/privacy-ledger.json").read_bytes() == ledger

    (tmp_path / "plan.yaml").write_text(yaml.safe_dump({"privacy": {"epsilon": 4}}))
    done = command(
        "site", "check", sites[0], "--plan", tmp_path / "plan.yaml", "--html", tmp_path / "s.html", fails=True
    )
    spent, cost = (re.search(f"{words} ([\\d.]+)", done.stdout)[1] for words in ("noised: epsilon", "cost epsilon"))
    assert float(spent) == pytest.approx(results["privacy"]["epsilon"]["a"], abs=0.01) and 3.7 < float(cost) <= 3.8
    assert "beyond the 8 of `policy.privacy`" in done.stdout
    sheet = (tmp_path / "s.html").read_text()
    assert f"epsilon {cost}" in sheet and "Vitamin B12" in sheet and "Signature" in sheet and "a0001" not in sheet


def test_the_ledger_adds_up_runs_and_retries_and_survives_a_restart(tmp_path):
    plan, limit, budget = load_plan(), Budget(epsilon=6), Budget(epsilon=4)
    planned = Noise(plan, budget).planned(700)
    for run in ("one", "two"):
        for release in planned:
            Ledger(tmp_path, "a", limit).charge(run, release, budget)
    renamed = Ledger(tmp_path, "b", limit)
    assert independent_epsilon([planned] * 2, dp_accounting.rdp.RdpAccountant) - 0.02 <= renamed.spent(1e-5) <= 6
    with pytest.raises(OverBudget, match="allows 6"):
        renamed.require_room("three", planned)

    retried, retries = Ledger(tmp_path, "a", None), 0
    with pytest.raises(OverBudget, match="Repeated rounds"):
        for retries in range(100):  # noqa: B007
            retried.charge("two", planned[2]._replace(steps=10), budget)
    assert 2 <= retries < 99


def test_noise_is_gaussian_and_no_seed_determines_it():
    def draw():
        torch.manual_seed(0)
        np.random.seed(0)
        return noise.gaussian((20_000,)), gradients.sample(20_000, 0.1)

    (first, people), (second, others) = draw(), draw()
    assert not torch.equal(first, second) and people != others
    assert stats.kstest(first.numpy(), "norm").pvalue > 1e-9 and 1700 < len(people) < 2300


def private_stages(demo, recipe):
    run, _ = demo
    statistics = load_model(run, CPU).spec.statistics.model_copy(update={"private": True})
    snapshot = snapshot_of(
        load_site_file(run / "sites/adni/site.yaml"), json.loads((run / "run.json").read_text())["id"]
    )
    people = [person for person in snapshot.people("train") if person[0].scan and person[0].scan.annotated][:3]
    return build_recipe(specify(load_plan({"recipe": recipe}), statistics), CPU), people


@pytest.mark.parametrize("recipe", ["emad", "classifier", "logic"])
def test_a_person_with_50_visits_moves_the_summed_gradient_by_at_most_the_bound_in_every_stage(
    demo, recipe, monkeypatch
):
    monkeypatch.setattr("hippofed_model.networks.decoder.MAX_TOKENS", 8)
    built, (*people, (example, *_)) = private_stages(demo, recipe)
    absurd = replace(
        example.visit, values={name: 50 * value for name, value in example.visit.values.items() if name != "sex"}
    )
    monkeypatch.setattr(gradients, "gaussian", lambda shape: torch.zeros(shape))
    monkeypatch.setattr(training, "sample", lambda count, rate: list(range(count)))

    for stage in built.stages.values():
        stage.schedule = stage.schedule.model_copy(update={"rounds": 1, "max_grad_norm": 1e-4, "optimizer": "sgd"})
        monkeypatch.setattr(stage, "public_loss", lambda random: None)
        label = getattr(stage, "answers", ["MCI"])[0]  # one that a classifier of two diagnoses takes
        added = [replace(example, visit=replace(absurd, date=f"20{n:02d}-01-01", diagnosis=label)) for n in range(50)]
        if hasattr(stage, "rewards"):  # an untrained decoder earns nothing, which would leave no gradient
            monkeypatch.setattr(
                stage, "rewards", lambda _, groups: [[Earned(float(sum(c))) for c in g] for g in groups]
            )
        stage.begin_stage()
        summed = []

        def step(optimiser, stage=stage, summed=summed):
            found = [torch.zeros_like(p) if p.grad is None else p.grad for p in stage.parameters.values()]
            summed.append(torch.cat([g.flatten() for g in found]).double() * stage.schedule.batch_size)

        monkeypatch.setattr(torch.optim.SGD, "step", step)
        for present in (people, [*people, added]):
            training.train(stage, present, built.spec.plan, "a", 1, release=Release("train", 1.0, 0.5, 1))
        assert 0 < (summed[1] - summed[0]).norm() <= 1.001e-4, stage.name


def test_a_person_moves_each_statistic_by_at_most_its_bound(tmp_path, monkeypatch):
    monkeypatch.setattr(noise, "gaussian", lambda shape: torch.zeros(shape, dtype=torch.float64))
    keys, plan = ["age", "mmse"], load_plan()
    windows = {"age": Scale(70, 5, 0), "mmse": Scale(25, 3, 0)}
    people = [[Example(str(n), Visit(str(n), diagnosis="CN", values={"age": 70.0, "mmse": 28.0}))] for n in range(100)]
    added = [Example("x", Visit("x", diagnosis="CN", values={"age": 1e9, "mmse": -1e9, "moca": 3.0}))] * 50

    def released(name, people):
        run = PrivateRun(name, plan, Budget(epsilon=8), Ledger(tmp_path, "a", None), tmp_path / name)
        assert run.holdings(people, "train").scale_keys == keys
        return [run.statistics(step, people, keys, windows)["total"] for step in STEPS]

    for step, before, after in zip(STEPS, released("one", people), released("two", [*people, added]), strict=True):
        assert 0 < np.linalg.norm(after - before) <= clipping_bound(step, 2) + 1e-9


def test_batch_norm_and_reused_samples_are_refused(demo):
    recipe, _ = private_stages(demo, "emad")
    gradients.require_sound(recipe)
    reusing = load_plan({"stages": {"rft": {"updates_per_sample": 2}}})
    with pytest.raises(Declined, match="updates_per_sample"):
        gradients.require_sound(build_recipe(specify(reusing, recipe.spec.statistics), CPU))
    recipe.model.add_module("frozen", torch.nn.BatchNorm1d(2).requires_grad_(False).eval())
    with pytest.raises(Declined, match="BatchNorm"):
        gradients.require_sound(recipe)
