"""The logic recipe on visits and on questions."""

import json
from dataclasses import replace

import nibabel
import numpy as np
import pytest
import torch
import yaml
from PIL import Image
from selenium.webdriver.common.by import By

import hippofed
from hippofed_client import erasure
from hippofed_client.case_page import write_case
from hippofed_client.cohorts import read_cohort
from hippofed_client.cohorts.qa_images import HeldImages, read_images
from hippofed_client.site_file import load_site_file
from hippofed_client.site_init import init_site
from hippofed_model.example import Example
from hippofed_model.files import bundled
from hippofed_model.plans import load_plan
from hippofed_model.recipes.logic import problems
from hippofed_model.saved_model import load_model
from hippofed_model.settings import overlay
from tests.helpers import brief_plan, command, invented_rows, parse_csv, public, write_site

CPU = torch.device("cpu")
COLOURS = {"red": (200, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 200)}


def logic_plan(sft, steps, **changes):
    rft = {"rounds": 1, "local_steps": 1, "batch_size": 4}
    plan = {"recipe": "logic", "reasoning": {"rollouts": 2}}
    return overlay({**plan, "stages": {"sft": {"rounds": sft, "local_steps": steps}, "rft": rft}}, changes)


def qa_site(folder, data, **settings):
    return init_site(folder, "qa", data, settings)[0]


def visits_of(folder, data):
    return read_cohort(load_site_file(qa_site(folder, data))).visits


@pytest.fixture(scope="module")
def colours(tmp_path_factory):
    """Questions that only their picture answers. Returns the folder, the site and a comparison with a blind model."""
    folder, random, lines = tmp_path_factory.mktemp("colours"), np.random.default_rng(0), []
    for number, name in enumerate([*COLOURS] * 40):
        pixels = random.normal(COLOURS[name], 20, (32, 32, 3)).clip(0, 255).astype(np.uint8)
        Image.fromarray(pixels).save(folder / f"{number}.png")
        lines.append({"question": "Which?", "options": [*COLOURS], "answer": name, "images": [f"{number}.png"]})
    (folder / "own.jsonl").write_text("\n".join(map(json.dumps, lines)))
    plan = logic_plan(3, 12, stages={"rft": {"max_tokens": 16, "overlong_tokens": 4}})
    (folder / "full.yaml").write_text(yaml.safe_dump(plan))
    (folder / "blind.yaml").write_text(yaml.safe_dump({**plan, "exclude": ["scan"]}))
    site = qa_site(folder / "site", folder / "own.jsonl")
    arguments = ["--against", folder / "blind.yaml", "--site", site, "--seeds", 1, "--out", folder / "out"]
    return folder, site, command("compare", folder / "full.yaml", *arguments)


def test_pictures_answer_questions_and_the_ablation_is_tested_on_the_same_ones(colours):
    folder, _, done = colours
    results = json.loads((folder / "out/seed-0/federated/results.json").read_text())
    assert results["qa"]["accuracy"] > 0.9
    assert results["grounding"]["own_image"] > results["grounding"]["other_images"]
    differences = parse_csv((folder / "out/report/differences.csv").read_text())
    (row,) = (row for row in differences if row["Figure"] == "qa.accuracy")
    assert row["Against"] == "plan blind" and "plan blind" in done.stdout
    assert float(row["Ahead by (95% interval)"].split()[0]) > 0.3
    assert float(row["p, McNemar"]) < 0.01 and float(row["p, bootstrap"]) < 0.01


def test_grounding_falls_when_the_image_is_swapped_and_alignment_is_infonce(colours):
    folder, site, _ = colours
    model = load_model(folder / "out/seed-0/federated", CPU).model
    visits = read_cohort(load_site_file(site)).visits[:3]
    examples = [Example("", v, images=HeldImages(read_images([folder / f"{n}.png"]))) for n, v in enumerate(visits)]
    images, captions = model.visual_tokens(model.read(examples)), [f"Which? {name}" for name in COLOURS]
    fits = model.grounding(images, captions)
    assert fits.argmax(0).tolist() == [0, 1, 2]
    odds = ((2 * fits - 1) / 0.1).exp()
    expected = [-(odds[row, row] / odds[row].sum()).log().item() for row in range(3)]
    assert model.alignment_losses(images, captions).tolist() == pytest.approx(expected, abs=1e-4)


def test_diagnose_answers_a_question_and_other_recipes_refuse_a_site_of_questions(colours, tmp_path):
    folder, site, _ = colours
    run, question = folder / "out/seed-0/federated", {"question": "Which?", "options": [*COLOURS]}
    case = hippofed.diagnose(run, question, folder / "1.png")
    assert case.diagnosis == "green" and case.probabilities["green"] > 0.5
    with pytest.raises(hippofed.HippofedError, match="Did you mean 'options'"):
        hippofed.diagnose(run, {"question": "Which?", "option": "red"})
    for recipe in ("emad", "classifier"):
        with pytest.raises(hippofed.HippofedError, match="recipe: logic"):
            hippofed.simulate({"recipe": recipe}, sites=[site], out=tmp_path / recipe)


def test_no_answer_or_explanation_reaches_a_prompt(colours, tmp_path):
    model = load_model(colours[0] / "out/seed-0/federated", CPU).model
    visit = visits_of(tmp_path, public("qa/pubmedqa"))[0]
    other = replace(visit, question=replace(visit.question, answer="maybe", explanation="It is so."))
    first, second = (problems.assessed(model, [Example("", each)]) for each in (visit, other))
    for prompts in (problems.direct_prompts, problems.reasoning_prompts):
        assert torch.equal(prompts(model, first).embeddings, prompts(model, second).embeddings)
    assert visit.question.explanation and visit.question.explanation not in visit.question.context


@pytest.mark.parametrize(
    ("name", "questions", "pictured", "options"),
    [("vqa_rad", 201, 201, {0}), ("pubmedqa", 200, 0, {3}), ("pathvqa", 214, 0, {0}), ("medxpertqa", 40, 0, {5, 10})],
)
def test_each_public_sample_is_read(tmp_path, name, questions, pictured, options):
    asked = [visit.question for visit in visits_of(tmp_path, public(f"qa/{name}"))]
    assert (len(asked), sum(bool(question.images) for question in asked)) == (questions, pictured)
    assert {len(question.options) for question in asked} == options
    assert all(question.answer in (question.options or [question.answer]) and question.answer for question in asked)


def test_official_splits_are_kept_and_a_bad_record_costs_only_itself(tmp_path):
    def item(number, **changes):
        return {"image_name": f"{number % 4}.jpg", "question": f"How many, {number}?", "answer": number, **changes}

    (tmp_path / "trainset.json").write_text(json.dumps([*map(item, range(8)), item(8, answer=[]), "text"]))
    (tmp_path / "testset.json").write_text(json.dumps([item(9), item(10, image_name="../secret.jpg")]))
    records = read_cohort(load_site_file(qa_site(tmp_path / "site", tmp_path)))
    assert [visit.question.answer for visit in records.visits if visit.split == "test"] == ["9", "10"]
    assert len(records.visits) == 10 and not any(visit.question.images for visit in records.visits)
    assert [item.origin for item in records.left_out if item.what == "record"] == [
        "trainset.json, item 9",
        "trainset.json, item 10",
    ]
    assert any("test images in training too" in note for note in records.notes)


def test_a_ct_volume_is_windowed_and_joins_a_picture_in_one_stack(tmp_path):
    volume = np.full((40, 40, 32), -1000, np.int16)
    volume[20:, 10:30] = 40  # the patient's right
    nibabel.save(nibabel.Nifti1Image(volume, np.diag([5.0, 5, 5, 1])), tmp_path / "ct.nii.gz")
    Image.new("L", (50, 80), 255).save(tmp_path / "film.png")
    slices = read_images([tmp_path / "ct.nii.gz", tmp_path / "film.png"])
    assert slices.shape == (17, 3, 224, 224) and slices[-1].min() == 255
    assert slices[8, :, 112, 50].tolist() == pytest.approx([236, 128, 128], abs=1)
    assert slices[8, :, 112, 170].tolist() == pytest.approx([60, 0, 0], abs=1)


def test_a_visit_gets_a_tree_in_the_terminal_as_json_and_on_the_page(tmp_path, browser):
    site = write_site(tmp_path / "a", invented_rows(120))
    results = hippofed.simulate(logic_plan(4, 30), sites=[site], out=tmp_path / "run")
    assert results["trees"]["valid"] > 0.5 and results["test"]["all"]["three_way"]["auc"] > 0.85

    (tmp_path / "patient.yaml").write_text("mmse: 17\nfaq: 16")
    assert "[modus ponens, 1]" in command("diagnose", tmp_path / "run", "--clinical", tmp_path / "patient.yaml").stdout
    case = hippofed.diagnose(tmp_path / "run", tmp_path / "patient.yaml")
    tree = json.loads(json.dumps(case.as_json()))["tree"]
    assert tree["valid"] and tree["steps"][tree["root"]]["conclusion"] == "the diagnosis is Dementia"

    write_case(case, tmp_path / "case.html")
    browser.get((tmp_path / "case.html").as_uri())
    drawn = browser.find_element(By.ID, "tree")
    assert drawn.text.count("modus ponens") == len(tree["steps"])
    drawn.find_element(By.LINK_TEXT, "faq").click()
    assert "16" in browser.find_element(By.CSS_SELECTOR, "li:target").text


@pytest.mark.parametrize(
    "plan",
    [logic_plan(1, 2), brief_plan(1, 1, 1, networks={"scan_encoder": "slices"}, stages={"rft": {"resamples": 1}})],
    ids=["logic", "emad"],
)
def test_the_slice_encoder_trains_on_scans(demo, tmp_path, plan, monkeypatch):
    monkeypatch.setattr("hippofed_model.networks.decoder.MAX_TOKENS", 8)
    site, blank = demo[0] / "sites/aibl/site.yaml", {name: {"rounds": 0} for name in plan["stages"]}
    patches = []
    for name, each in {"trained": plan, "blank": overlay(plan, {"stages": blank})}.items():
        hippofed.simulate(each, sites=[site], out=tmp_path / name)
        patches.append(load_model(tmp_path / name, CPU).model.scan_encoder.vit.patches.weight.clone())
    assert not torch.equal(*patches)


def test_the_four_ablations_are_different_plans():
    plans = [load_plan({"recipe": "logic"}), *map(load_plan, bundled("plans/logic-ablations").iterdir())]
    assert len({plan.model_dump_json() for plan in plans}) == 5


def test_a_withdrawal_deletes_a_questions_prepared_image(colours, tmp_path):
    site = qa_site(tmp_path / "site", colours[0] / "own.jsonl")
    untrained = logic_plan(0, 1, stages={"rft": {"rounds": 0, "max_tokens": 2, "overlong_tokens": 0}})
    hippofed.simulate(untrained, sites=[site], out=tmp_path / "run")
    erasure.withdraw(load_site_file(site), "7.png")
    assert len(list(tmp_path.glob("site/work/cache/images/*.safetensors"))) == 119
