"""External sites, aggregation, early stopping, later runs, comparisons and the run report."""

import json
import xml.etree.ElementTree as ElementTree

import numpy as np
import pytest
import safetensors.numpy
import torch
import yaml
from selenium.webdriver.common.by import By
from sklearn.metrics import roc_auc_score

import hippofed
from hippofed_client import training
from hippofed_model.example import Example
from hippofed_model.plans import load_plan
from hippofed_model.recipes.base import Stage
from hippofed_model.visit import Visit
from tests.helpers import command, invented_rows, parse_csv, quick_plan, write_site

AWKWARD = "=a<script>alert(1)<b>$x^$"


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sites")
    names = {"a": AWKWARD, "b": "b", "c": "c", "d": "d"}
    return [write_site(folder / key, invented_rows(240, ord(key), key), name=name) for key, name in names.items()]


@pytest.fixture(scope="module")
def run(sites, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    return folder, hippofed.simulate(quick_plan(external=["d"]), sites=sites, out=folder)


def weights(folder):
    return safetensors.numpy.load_file(folder / "model/weights.safetensors")


def predictions(site, folder):
    (path,) = site.parent.glob(f"work/runs/{json.loads((folder / 'run.json').read_text())['id']}/*/predictions.csv")
    return parse_csv(path.read_text())


def test_an_external_site_shapes_nothing_and_tests_everyone(sites, run, tmp_path):
    folder, results = run
    without = hippofed.simulate(quick_plan(), sites=sites[:3], out=tmp_path)
    assert all(np.array_equal(array, weights(folder)[name]) for name, array in weights(tmp_path).items())
    assert results["test"]["all"] == without["test"]["all"] and "d" not in results["covered"]
    assert results["test"]["d"]["three_way"]["people"] == 240
    audit = map(json.loads, (sites[3].parent / "work/d.audit.jsonl").read_text().splitlines())
    assert not any(entry["arrays"] for entry in audit)


def test_the_overall_figures_are_those_of_the_predictions_that_the_sites_keep(sites, run):
    folder, results = run
    rows = [row for site in sites[:3] for row in predictions(site, folder)]
    impaired = [row["diagnosis"] != "CN" for row in rows]
    for prefix, found in (("", results["test"]), ("mmse_", results["models"]["mmse"])):
        expected = roc_auc_score(impaired, [1 - float(row[f"{prefix}p_CN"]) for row in rows])
        low, high = found["all"]["cn_vs_impaired"]["intervals"]["auc"]
        assert found["all"]["cn_vs_impaired"]["auc"] == pytest.approx(expected, abs=0.002) and low < expected <= high


def test_evaluate_tests_everyone_new_and_only_the_test_people_of_a_site_that_trained(sites, run, tmp_path):
    folder, results = run
    before = (folder / "results.json").read_bytes()
    found = json.loads(command("evaluate", folder, "--site", sites[3], "--site", sites[1], "--json").stdout)
    for site in "bd":
        assert found["test"][site]["three_way"]["auc"] == pytest.approx(results["test"][site]["three_way"]["auc"])
        assert found["test"][site]["three_way"]["n"] == results["test"][site]["three_way"]["n"]
    assert (folder / "evaluations/d+b/report.html").exists() and (folder / "results.json").read_bytes() == before

    other = write_site(tmp_path / "e", [[n, "CN", n % 7] for n in range(30)], ["ID", "DX", "MoCA"])
    with pytest.raises(hippofed.HippofedError, match="none of the model's inputs"):
        hippofed.evaluate(folder, sites=[other])
    with pytest.raises(hippofed.HippofedError, match="results would be lost"):
        hippofed.evaluate(folder, sites=[sites[3]], out=folder)


def test_a_plan_goes_on_from_an_earlier_stage_and_stops_when_it_no_longer_improves(sites, run, tmp_path):
    folder, results = run
    start = {"run": str(folder), "stage": "sft"}
    harmful = {"sft": {"rounds": 9, "patience": 2, "diagnosis_learning_rate": 30, "max_grad_norm": None}}
    later = hippofed.simulate(quick_plan(start_from=start, stages=harmful), sites=sites[:3], out=tmp_path / "run")
    first = results["stages"]["sft"]
    assert later["stages"]["sft"]["validation"][0] == pytest.approx(first["validation"][first["best_round"]])
    assert len(later["stages"]["sft"]["validation"]) == later["stages"]["sft"]["best_round"] + 3 < 10
    assert load_plan({"start_from": start}).rounds == {"rft": load_plan().stages.rft.rounds}
    for change, cause in (({"seed": 1}, "would now test it"), ({"external": ["b"]}, "cannot be external")):
        with pytest.raises(hippofed.HippofedError, match=cause):
            hippofed.simulate(quick_plan(start_from=start, **change), sites=sites, out=tmp_path / "other")
    with pytest.raises(hippofed.HippofedError, match="'e', which is not among the sites"):
        hippofed.simulate(quick_plan(external=["e"]), sites=sites, out=tmp_path / "other")


def test_fedadam_resumes_with_its_moments(sites, tmp_path):
    plan = quick_plan(aggregation={"method": "fedadam", "server_learning_rate": 0.05})
    results = hippofed.simulate(plan, sites=sites[:3], out=tmp_path)
    assert results["test"]["all"]["cn_vs_impaired"]["auc"] > 0.9
    for done in (tmp_path / "results.json", max(tmp_path.glob("checkpoints/sft/*"))):
        done.unlink()
    assert hippofed.simulate(plan, sites=sites[:3], out=tmp_path) == results


class Pull(Stage):
    """Pulls two LoRA factors with a constant gradient of -1."""

    name = "sft"

    def __init__(self):
        settings = {"local_steps": 2, "optimizer": "sgd", "learning_rate": 0.1, "max_grad_norm": None, "rounds": 10**9}
        factors = {f"layer.lora_{factor}.weight": torch.nn.Parameter(torch.zeros(1)) for factor in "AB"}
        super().__init__(load_plan({"stages": {"sft": settings}}).stages.sft, factors)
        for parameter in factors.values():
            parameter.requires_grad_(False)

    def losses(self, batch):
        yield -sum(self.parameters.values())

    def validate(self, batch):
        return {}


@pytest.mark.parametrize(
    ("aggregation", "round_number", "expected"),
    [
        ({"lora": "both"}, 1, [0.2, 0.2]),
        ({"lora": "both", "method": "fedprox", "proximal": 2}, 1, [0.1 + 0.1 * (1 - 2 * 0.1)] * 2),
        ({"lora": "b_only"}, 2, [0, 0.2]),
        ({"lora": "alternating"}, 1, [0, 0.2]),
        ({"lora": "alternating"}, 2, [0.2, 0]),
    ],
)
def test_a_round_trains_the_scheduled_factors_and_fedprox_pulls_back(aggregation, round_number, expected):
    stage = Pull()
    training.train(stage, [[Example("", Visit(""))]], load_plan({"aggregation": aggregation}), "a", round_number)
    assert [parameter.item() for parameter in stage.parameters.values()] == pytest.approx(expected)


def test_compare_gives_the_matrix_and_a_site_can_measure_its_own_gain(sites, tmp_path):
    (tmp_path / "plan.yaml").write_text(yaml.safe_dump(quick_plan(2)))
    arguments = [part for site in sites[1:3] for part in ("--site", site)]
    done = command("compare", tmp_path / "plan.yaml", *arguments, "--seeds", 2, "--out", tmp_path / "out")
    matrix = {row["Model"]: row for row in parse_csv((tmp_path / "out/report/matrix_three_way_auc.csv").read_text())}
    others = ["only b", "only c", "without b", "without c", "logistic regression", "MMSE alone"]
    assert list(matrix) == ["federated", "pooled", *others] and "±" in matrix["pooled"]["c"] and "only b" in done.stdout
    assert list(matrix["only b"].values())[1:] == list(matrix["without c"].values())[1:]
    pooled = json.loads((tmp_path / "out/seed-0/pooled/statistics.json").read_text())["spec"]
    federated = json.loads((tmp_path / "out/seed-0/federated/statistics.json").read_text())["spec"]
    assert pooled["statistics"]["people"] == federated["statistics"]["people"]
    assert pooled["plan"]["stages"]["sft"]["local_steps"] == 2 * federated["plan"]["stages"]["sft"]["local_steps"]

    run = json.loads((tmp_path / "out/seed-0/federated/run.json").read_text())["id"]
    logged = (sites[1].parent / "work/b.audit.jsonl").read_bytes()
    gain = parse_csv((tmp_path / "out/report/gains.csv").read_text())[0]["AUC gain (95% interval)"]
    assert gain.lstrip("'").split()[0] in command("site", "baseline", sites[1], "--run", run).stdout
    assert (sites[1].parent / "work/b.audit.jsonl").read_bytes() == logged


def test_the_report_opens_offline_and_a_sites_name_stays_text(run, browser):
    folder, results = run
    (folder / "report.html").unlink()
    command("report", folder)
    browser.get((folder / "report.html").as_uri())
    headings = [heading.text for heading in browser.find_elements(By.TAG_NAME, "h2")]
    assert headings == ["Diagnosis", "Cohorts", "Training", "Privacy", "Methods"]
    assert f"{results['test']['all']['three_way']['auc']:.3f}" in browser.find_element(By.ID, "overall").text
    assert AWKWARD in browser.find_element(By.ID, "sites").text and "d (external)" in browser.page_source
    assert not browser.find_elements(By.TAG_NAME, "script") and "No differential privacy" in browser.page_source
    pictures = browser.find_elements(By.TAG_NAME, "img")
    assert len(pictures) == 5 and all(picture.get_property("naturalWidth") for picture in pictures)

    assert parse_csv((folder / "report/flow.csv").read_text())[0]["Site"] == f"'{AWKWARD}"
    assert AWKWARD in ElementTree.parse(folder / "report/auc_by_site.svg").getroot().itertext()
    table_one = {row[""]: row for row in parse_csv((folder / "report/cohorts.csv").read_text())}
    ages = [row[2] for row in invented_rows(240, ord("b"))]
    assert table_one["Age"]["b"] == f"{np.mean(ages):.4g} ({np.std(ages):.3g})" and table_one["People"]["b"] == "240"


def test_plan_check_validates_and_estimates(tmp_path):
    (tmp_path / "plan.yaml").write_text(yaml.safe_dump(quick_plan(exclude=["scan"])))
    assert "sft" in command("plan", "check", tmp_path / "plan.yaml").stdout.split("Trained parameters")[1]
    (tmp_path / "plan.yaml").write_text("aggregation: {method: fedsgd}")
    assert "aggregation.method" in command("plan", "check", tmp_path / "plan.yaml", fails=True).stderr
