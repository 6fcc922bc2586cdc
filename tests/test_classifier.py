"""The classifier recipe: its grid through the commands, and its explanations against their definitions."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from bs4 import BeautifulSoup

import hippofed
from benchmarks.explain_references import exact_shapley, plain_score_cam
from hippofed_client.case_page import render_case
from hippofed_client.mri.views import HeldScan
from hippofed_model.clinical.anatomy import region_number
from hippofed_model.errors import HippofedError
from hippofed_model.example import Example
from hippofed_model.networks.classifiers import STEM_LAG, Classifier
from hippofed_model.plans import load_plan
from hippofed_model.plans.classifier import Encoder
from hippofed_model.presets import PRESETS
from hippofed_model.recipes import build_recipe, specify
from hippofed_model.recipes.base import Draw
from hippofed_model.recipes.classifier import figures
from hippofed_model.recipes.classifier.attribution import attributions
from hippofed_model.recipes.classifier.maps import Question, grad_cam_pp, resized, score_cam
from hippofed_model.settings import overlay
from hippofed_model.visit import Visit
from hippofed_sim.synthetic.cohorts import write_patient, write_sites
from tests.helpers import HEADER, command, invented_rows, invented_visits, statistics_of, write_site

MODELS = ["concatenation", "cross_attention", "vision", "tabular"]
PAIRS = ["cn_vs_mci", "cn_vs_dementia", "mci_vs_dementia"]
SMALL = Encoder(blocks=[2, 2], init_features=8, growth_rate=4)


def plan_with(rounds=1, **changes):
    brief = {"rounds": rounds, "local_steps": 2, "batch_size": 4}
    return overlay({"recipe": "classifier", "stages": {"table": brief, "scan": brief}}, changes)


def recipe_for(visits, scans=False, regions=(), **changes):
    statistics = statistics_of(visits, scans=scans, regions=list(regions))
    return build_recipe(specify(load_plan(plan_with(**changes)), statistics), torch.device("cpu"))


def network_of(model, measures):
    torch.manual_seed(0)
    return Classifier(model, measures, 3, SMALL, block=1).eval().requires_grad_(False)


def noise_scan(seed=0, **views):
    return HeldScan({"overview": torch.randn(32, 32, 32, generator=torch.Generator().manual_seed(seed)), **views})


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    """The paper's grid, briefly, on two cohorts with a third external. Returns the folder and the results."""
    folder = tmp_path_factory.mktemp("grid")
    sites = write_sites(folder / "sites", 75, 0)
    for site in sites:
        site.write_text(site.read_text().replace("min_people: 10", "min_people: 1"))
    (folder / "plan.yaml").write_text(json.dumps(plan_with(inputs="shared", external=["oasis"])))
    command("simulate", folder / "plan.yaml", *(w for site in sites for w in ("--site", site)), "--out", folder / "run")
    return folder, json.loads((folder / "run/results.json").read_text())


def test_one_plan_scores_four_models_on_four_tasks_inside_and_outside(grid):
    _, results = grid
    assert results["networks"]["tabular"]["measures"] == ["age", "apoe4", "delayed_recall", "mmse", "sex"]
    assert results["networks"]["tabular-ablated"]["measures"] == ["age", "apoe4", "sex"]
    for task in ("three_way", *PAIRS):
        cells = [results["models"][m + f"-{task}" * (task in PAIRS)]["oasis"][task] for m in MODELS]
        assert len({cell["n"] for cell in cells}) == 1, "the models must meet the same visits"
        assert all({"accuracy", "micro_f1", "auc"} <= cell["intervals"].keys() for cell in cells)
    assert results["test"]["oasis"]["three_way"]["n"] > results["models"]["vision"]["oasis"]["three_way"]["n"]


def test_the_report_compares_explanations_and_shap_plots_stay_at_the_site(grid):
    folder, results = grid
    pair = results["explanations"]["concatenation"]["between_cohorts"][0]
    assert pair.pop("cohorts") == ["all", "oasis"] and len(pair) == 4 and all(-1 <= r <= 1 for r in pair.values())
    written = {path.name for path in (folder / "run/report").iterdir()}
    assert written >= {"grid-all.csv", "grid-oasis.csv", "ablation.csv", "agreement-cohorts.csv", "maps-vision.svg"}
    assert written >= {"attribution-tabular-ablated.svg", "attribution-regions.csv", "agreement-methods.csv"}
    assert list((folder / "sites/oasis/work").rglob("shap-cross_attention.png"))
    assert not list((folder / "run").rglob("shap*"))


def test_a_case_shows_the_models_side_by_side(grid):
    patient, scan = write_patient(grid[0] / "case")
    case = hippofed.diagnose(grid[0] / "run", patient, scan, aligned=True)
    answer = json.loads(json.dumps(case.as_json(), allow_nan=False))
    assert answer["model"] == "concatenation" and list(answer["explanations"]) == MODELS
    for name, model in answer["explanations"].items():
        reached = model["start"] + sum(by["shap"] for by in model["measures"].values())
        assert reached == pytest.approx(answer["networks"][name][case.diagnosis], abs=1e-5)
    page = BeautifulSoup(render_case(replace(case, measurements={**case.measurements, "mmse": "<b>"})), "html.parser")
    assert len(page.select("#maps img")) == 3 * 2 * 3 and len(page.select("#attributions .step")) == 5 * 3 * 2
    assert not page.select("b")


def test_the_model_that_has_its_inputs_answers(grid):
    run, (_, scan) = grid[0] / "run", write_patient(grid[0] / "case")
    assert hippofed.diagnose(run, {}, scan, aligned=True).details["model"] == "vision"
    by_table = hippofed.diagnose(run, {"mmse": 20})
    assert by_table.details["model"] == "tabular" and not by_table.maps and "MMSE 20" in render_case(by_table)
    declined = hippofed.diagnose(run, {"age": 70})
    assert declined.diagnosis == "Undetermined" and "No diagnosis" in render_case(declined)


def test_scans_alone_train_the_vision_model(grid, tmp_path):
    plan = plan_with(inputs=["scan"], pairwise=[], explanations={"maps": ["grad_cam_pp"]})
    results = hippofed.simulate(plan, sites=[grid[0] / "sites/adni/site.yaml"], out=tmp_path)
    assert list(results["networks"]) == ["vision"]
    assert list(results["explanations"]["vision"]["cohorts"]["all"]["maps"]) == ["grad_cam_pp"]


def test_a_two_class_table_learns_and_a_rare_measure_is_withheld(tmp_path):
    rows = invented_rows(240)
    for number, row in enumerate(rows):
        row[4] = "CN" if row[4] == "CN" else "Impaired"
        row[HEADER.index("Vitamin B12")] = "" if number % 11 else row[-1]
    site = write_site(tmp_path / "site", rows)
    results = hippofed.simulate({"recipe": "classifier"}, sites=[site], split=3, out=tmp_path / "run")
    assert list(results["networks"]) == ["tabular", "tabular-ablated"]
    assert results["test"]["all"]["cn_vs_impaired"]["auc"] > 0.95
    assert results["models"]["tabular-ablated"]["all"]["cn_vs_impaired"]["auc"] < 0.75
    released = results["explanations"]["tabular"]["cohorts"]["all"]["attribution"]
    assert "vitamin_b12" in results["networks"]["tabular"]["measures"] and "vitamin_b12" not in released
    assert min(released["mmse"]["shap"]["size"]) > 3 * max(released["age"]["shap"]["size"])


def test_a_fusion_model_trains_with_differential_privacy(grid, tmp_path):
    plan = plan_with(models=["cross_attention"], pairwise=[], inputs=["mmse", "scan"], privacy={"epsilon": 1000})
    results = hippofed.simulate(plan, sites=[grid[0] / "sites/adni/site.yaml"], out=tmp_path)
    assert 0 < results["privacy"]["epsilon"]["adni"] <= 1000
    assert list(results["stages"]) == ["cross_attention"]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"models": ["vision"]}, "Add tabular to `models`"),
        ({"ablation": {"without": ["b13"]}}, "Did you mean 'b12'"),
        ({"explanations": {"block": 2}}, "at most 1"),
        ({"encoder": {"norm": "batch"}}, "encoder.norm"),
        ({"rounds": 0}, "tested untrained"),
    ],
)
def test_a_plan_that_cannot_work_says_why(changes, words):
    with pytest.raises(HippofedError, match=words):
        recipe_for(invented_visits(), **changes)


def test_each_class_weighs_the_same_and_a_pair_takes_only_its_own():
    visits = [*invented_visits(), *(replace(v, subject=f"more{v.subject}", diagnosis="CN") for v in invented_visits())]
    stages = recipe_for(visits).grid
    for name, labels in (("tabular", {"CN", "MCI", "Dementia"}), ("tabular-cn_vs_mci", {"CN", "MCI"})):
        stage = stages[name]
        stage.network.head.weight.zero_(), stage.network.head.bias.zero_()
        taken = [e for e in (Example(v.subject, v) for v in visits) if stage.takes(e)]
        losses = stage.validate([Draw(e, None) for e in taken])["loss"]
        assert {e.visit.diagnosis for e in taken} == labels
        for label in labels:
            total = losses[[e.visit.diagnosis == label for e in taken]].sum()
            assert total == pytest.approx(len(taken) / len(labels) * np.log(len(labels)), rel=1e-5)
    impaired = Example("", replace(visits[0], diagnosis="Impaired"))
    assert [name for name, stage in stages.items() if stage.takes(impaired)] == ["tabular", "tabular-ablated"]


@pytest.mark.parametrize("model", MODELS)
def test_a_persons_loss_does_not_depend_on_the_batch(model):
    visits = invented_visits()
    stage = recipe_for(visits, scans=True, models=[model], pairwise=[]).grid[model]
    examples = [Example(v.subject, v, noise_scan(n) if n != 1 else None) for n, v in enumerate(visits[:3])]

    def losses(rows):
        return next(stage.losses([Draw(examples[row], np.random.default_rng(row)) for row in rows]))

    torch.testing.assert_close(losses(range(3)), torch.cat([losses([row]) for row in range(3)]))


@pytest.mark.parametrize("model", ["tabular", "concatenation", "cross_attention"])
def test_attributions_are_exact_and_complete(model):
    network = network_of(model, 7)
    scans, features = torch.randn(4, network.scan_width), 2 * torch.randn(4, 7)
    features[0, 3] = 0
    found = attributions(network, scans, features, coalitions=512)
    exact = np.stack([exact_shapley(network, *pair) for pair in zip(scans, features, strict=True)])
    np.testing.assert_allclose(found["shap"], exact, atol=1e-6)
    change = network(scans, features).softmax(1) - network(scans, 0 * features).softmax(1)
    np.testing.assert_allclose(found["integrated_gradients"].sum(1), change, rtol=0.01)
    assert not any(values[0, 3].any() for values in found.values())


def test_shap_of_many_measures_keeps_them_all_and_repeats():
    network = network_of("tabular", 30)
    inputs = torch.zeros(1, 0), torch.randn(1, 30)
    first, second = (attributions(network, *inputs, coalitions=512)["shap"] for _ in range(2))
    assert first.all() and (first == second).all()


def test_the_maps_follow_their_formulas():
    question = Question(network_of("concatenation", 2), noise_scan().view("overview"), torch.ones(2), answer=1)
    activations = question.encoder.activations(question.scan_XYZ[None])[0]
    torch.testing.assert_close(score_cam(question, activations, 1), plain_score_cam(question))

    leaf = activations[None].clone().requires_grad_()
    (gradient,) = torch.autograd.grad(question.score(leaf), leaf)[0].double()
    space = (1, 2, 3)
    alpha = gradient**2 / (2 * gradient**2 + (activations * gradient**3).sum(space, keepdim=True))
    expected = ((alpha.nan_to_num() * gradient.relu()).sum(space, keepdim=True) * activations).sum(0).relu()
    torch.testing.assert_close(
        grad_cam_pp(question, activations).double(), expected, rtol=0, atol=2e-3 * expected.max()
    )


def test_a_map_lies_over_the_voxels_that_caused_it():
    stem = network_of("vision", 0).scan.densenet.features
    stem.conv0.weight.fill_(1)
    scan = torch.zeros(1, 1, 32, 32, 32)
    scan[..., 12, 16, 20] = 1
    heat = resized(stem.pool0(stem.conv0(scan))[:, 0], 32, STEM_LAG)[0]
    centre = (torch.from_numpy(np.indices(heat.shape)) * heat).sum((1, 2, 3)) / heat.sum()
    assert centre.tolist() == pytest.approx([12, 16, 20], abs=0.01)


def test_a_regions_share_is_read_where_the_region_lies(monkeypatch):
    preset, regions = PRESETS["tiny"], ("left_hippocampus", "right_hippocampus")
    stage = recipe_for(invented_visits(), scans=True, regions=regions, models=["vision"], pairwise=[]).grid["vision"]
    labels = torch.zeros(128, 128, 128, dtype=torch.uint8)
    labels[44:48, 56:60, 48:52], labels[80:84, 56:60, 48:52] = map(region_number, regions)
    heat = torch.zeros(32, 32, 32)
    heat[11, 14, 12] = heat[0, 0, 0] = 1
    monkeypatch.setattr(figures, "heat_maps", lambda *_: {"grad_cam_pp": heat, "score_cam": heat})
    example = Example("", Visit(""), replace(noise_scan(regions=labels[preset.window]), annotated=regions))
    (found,) = figures.explain(stage, [example], *stage.inputs([example]))
    assert found["regions.vision.left_hippocampus"] == pytest.approx([32**-3, 0.5, 0.5])
    assert found["regions.vision.right_hippocampus"] == pytest.approx([32**-3, 0, 0])


def test_the_papers_preset_is_densenet_121():
    plan = load_plan({"recipe": "classifier"}, "paper")
    with torch.device("meta"):
        encoder = Classifier("vision", 0, 3, plan.encoder, plan.explanations.block).scan
        activations = encoder.activations(torch.zeros(1, 128, 128, 128))
        assert activations.shape == (1, 1024, 4, 4, 4) and encoder.embed(activations).shape == (1, 128)
