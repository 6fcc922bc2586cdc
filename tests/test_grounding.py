"""SEA and GTX-Distill: their mathematics, a site's own annotations, and a run on them."""

import json
import math

import nibabel
import numpy as np
import pytest
import torch
from sklearn.metrics import average_precision_score

import hippofed
from hippofed_client.cohorts import read_cohort
from hippofed_client.mri.cache import ScanCache
from hippofed_client.mri.errors import ScanError
from hippofed_client.mri.settings import ScanSettings
from hippofed_client.site_file import load_site_file
from hippofed_model.clinical.anatomy import HIPPOCAMPI, PARTS, region_number
from hippofed_model.files import bundled
from hippofed_model.metrics.ranking import ranking_scores
from hippofed_model.networks.grounding import link_distillation, mask_distillation
from hippofed_model.plans import load_plan
from hippofed_model.presets import PRESETS
from hippofed_model.recipes.emad.annotations import Variation, true_masks
from hippofed_model.recipes.emad.scoring import dice_scores
from hippofed_model.spreadsheets import to_csv
from tests.helpers import HEADER, brief_plan, invented_rows, write_site

CPU, TINY = torch.device("cpu"), PRESETS["tiny"]
CROPS = {"space": "crop", "regions": dict(zip(PARTS, (1, 2), strict=True))}


def test_link_distillation_is_equation_9():
    torch.manual_seed(0)
    student, teacher = torch.rand(2, 1, 4, 5)
    real = torch.ones(1, 4, 5, dtype=torch.bool)
    real[:, 3], real[:, :, 4] = False, False
    expected = 0
    for ours, theirs in zip(student[0, :3, :4].tolist(), teacher[0, :3, :4].tolist(), strict=True):
        p, q = (
            [math.exp(c / 0.07 / 2) / sum(math.exp(c / 0.07 / 2) for c in row) for c in row] for row in (ours, theirs)
        )
        expected += 4 * sum(b * math.log(b / a) for a, b in zip(p, q, strict=True)) / 3
    assert float(link_distillation(student, teacher, real, 2)) == pytest.approx(expected, rel=1e-4)


def test_mask_distillation_is_each_voxels_divergence_and_leaves_the_teacher_alone():
    torch.manual_seed(0)
    student, teacher = (torch.randn(1, 3, 3, 3, requires_grad=True) for _ in range(2))
    p, q = ((logits.detach() / 2).sigmoid() for logits in (student, teacher))
    loss = mask_distillation(student, teacher, 2)
    assert loss.item() == pytest.approx(
        float(4 * (q * (q / p).log() + (1 - q) * ((1 - q) / (1 - p)).log()).sum() / q.sum()), 1e-4
    )
    loss.backward()
    assert teacher.grad is None and student.grad.any()


def test_ranking_scores_match_scikit_learn():
    random = np.random.default_rng(0)
    similarity, linked = random.random((40, 8)), random.random((40, 8)) < 0.2
    rows = [(scores, links) for scores, links in zip(similarity, linked, strict=True) if links.any()]
    assert ranking_scores(similarity, linked) == pytest.approx(
        {
            "recall_at_1": np.mean([links[scores.argmax()] for scores, links in rows]),
            "recall_at_3": np.mean([(scores > scores[links].max()).sum() < 3 for scores, links in rows]),
            "map": np.mean([average_precision_score(links, scores) for scores, links in rows]),
        }
    )


def test_sides_are_not_confused_by_dice_or_by_a_mirror():
    labels = torch.zeros(TINY.window_shape, dtype=torch.uint8)
    labels[10:20, 5:9, 5:9], labels[44:54, 5:9, 5:9] = map(region_number, HIPPOCAMPI)
    masks, mirror = true_masks(labels, HIPPOCAMPI), Variation(mirrored=True)
    assert dice_scores(masks, labels, HIPPOCAMPI) == {"grounding.dice_hippocampus": 1}
    assert dice_scores(masks.flip(0), labels, HIPPOCAMPI) == {"grounding.dice_hippocampus": 0}
    assert torch.equal(mirror.moved(masks), true_masks(labels, mirror.names(HIPPOCAMPI)))


def write_crop(folder, number):
    """A bright bar at a random place, whose two halves are the two parts."""
    random = np.random.default_rng(number)
    labels, (x, z) = np.zeros((16, 20, 16), np.uint8), random.integers(2, 8, 2)
    labels[x : x + 6, 10:17, z : z + 6], labels[x : x + 6, 3:10, z : z + 6] = 1, 2
    paths = folder / f"{number}.nii", folder / f"{number}-labels.nii"
    for path, voxels in zip(paths, ((labels > 0) + random.normal(0, 0.2, labels.shape), labels), strict=True):
        nibabel.Nifti1Image(voxels, np.eye(4)).to_filename(path)
    return paths


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    """One site with links and masks of its own, and one whose reports and scans have no annotation."""
    folder, files = tmp_path_factory.mktemp("grounding"), []
    for name, annotated in (("annotated", True), ("plain", False)):
        rows = [[*row, *write_crop(folder, n)] for n, row in enumerate(invented_rows(40, prefix=name))]
        reports = [
            [row[0], sentence, field * annotated]
            for row in rows
            for field, sentence in (("mmse", f"Mini-Mental score was {row[5]}."), ("faq", "FAQ is noted."))
        ]
        (folder / f"{name}.csv").write_text(to_csv([["subject", "sentence", "evidence"], *reports]))
        header = [*HEADER, "scan", "label_map"][: 9 + annotated]
        path = write_site(folder / name, [row[: len(header)] for row in rows], header)
        site = load_site_file(path).model_dump(mode="json")
        site |= {"reports": f"../{name}.csv", "scans": CROPS, "policy": {"min_people": 1, "min_contributors": 1}}
        path.write_text(json.dumps(site))
        files.append(path)
    return files


def test_the_teacher_learns_a_sites_annotations_and_every_site_distils(sites, tmp_path, monkeypatch):
    monkeypatch.setattr("hippofed_model.networks.decoder.MAX_TOKENS", 12)  # an untrained decoder never stops
    stages = {"teacher": {"rounds": 3, "local_steps": 25, "batch_size": 1}, "distil": {"rounds": 1, "local_steps": 2}}
    results = hippofed.simulate(brief_plan(0, 0, 0, stages=stages), sites=sites, out=tmp_path / "run")
    grounding = results["grounding"]
    assert grounding["own_recall_at_1"] > 0.9 and results["text"]["own_references"] == 1
    assert all(grounding[f"dice_{region}"] > 0.7 for region in (*PARTS, "hippocampus"))
    assert results["stages"]["distil"]["validation"][0]["distillation"] > 0


def test_an_unannotated_site_moves_the_student_but_not_the_teacher(sites, tmp_path, monkeypatch):
    monkeypatch.setattr("hippofed_model.networks.decoder.MAX_TOKENS", 12)
    stages = {name: {"rounds": 1, "local_steps": 3, "batch_size": 4} for name in ("teacher", "distil")}
    plan = brief_plan(0, 4, 0, stages=stages, grounding={"annotated_share": 0})
    curves = hippofed.simulate(plan, sites=sites, out=tmp_path / "run")["stages"]
    assert [scores["loss"] for scores in curves["teacher"]["validation"]] == [None, None]
    before, after = curves["distil"]["validation"]
    assert before["links"] == before["masks"] == 0 and before["distillation"] != after["distillation"]


def test_a_row_of_a_report_that_fits_no_visit_is_listed(tmp_path):
    rows = invented_rows(3)
    rows.append([rows[0][0], "2021-05-01", *rows[0][2:]])
    site = load_site_file(write_site(tmp_path, rows)).model_copy(update={"reports": tmp_path / "reports.csv"})
    site.reports.write_text(
        "Subject;Date;Sentence;Evidence\n"
        "p0000;01.05.2021;Memory is poor. She lives alone.;\n"
        "P0001;;Both scores are low.;MMSE, faq\n"
        "P0000;;Which visit?;\nP0009;;Who?;\nP0002;;A typo.;mmes\n"
    )
    records = read_cohort(site)
    assert {(v.subject, v.date): v.report for v in records.visits if v.report} == {
        ("P0000", "2021-05-01"): {"Memory is poor.": None, "She lives alone.": None},
        ("P0001", "2019-03-27"): {"Both scores are low.": ["mmse", "faq"]},
    }
    assert [item.origin for item in records.left_out] == [f"reports.csv, row {row}" for row in (4, 5, 6)]
    assert "Did you mean 'mmse'" in records.left_out[-1].reason


def test_a_head_is_no_crop_and_a_crops_labels_must_lie_on_it(demo, tmp_path):
    cache, (scan, labels) = ScanCache(tmp_path, ScanSettings(**CROPS), CPU), write_crop(tmp_path, 0)
    with pytest.raises(ScanError, match="For whole heads"):
        cache.get(demo[0] / "case/scan.nii.gz", None, TINY)
    nibabel.Nifti1Image(nibabel.load(labels).get_fdata(), np.diag([2, 2, 2, 1])).to_filename(tmp_path / "other.nii")
    assert "not on the grid" in cache.get(scan, tmp_path / "other.nii", TINY).label_problem


def test_a_site_may_number_its_own_masks(demo, tmp_path):
    visit = next(v for v in read_cohort(load_site_file(demo[0] / "sites/adni")).visits if v.label_map)
    image, scan = nibabel.load(visit.label_map), tmp_path.joinpath(visit.scan)
    own = np.select([image.get_fdata() == number for number in (17, 53)], [7, 3]).astype(np.uint8)
    nibabel.Nifti1Image(own, image.affine).to_filename(tmp_path / "own.nii")
    settings = ScanSettings(space="mni152", regions=dict(zip(HIPPOCAMPI, (7, 3), strict=True)))
    ours = ScanCache(tmp_path, settings, CPU).get(scan, tmp_path / "own.nii", TINY)
    usual = ScanCache(tmp_path, ScanSettings(space="mni152"), CPU).get(scan, tmp_path.joinpath(visit.label_map), TINY)
    assert ours.scan.annotated == HIPPOCAMPI and ours.volumes.items() < usual.volumes.items()


@pytest.mark.parametrize("preset", ["tiny", "paper"])
def test_each_ablation_is_a_different_valid_plan(preset):
    plans = {path.stem: load_plan(path, preset) for path in bundled("plans/emad-ablations").glob("*.yaml")}
    assert not plans["untrained"].rounds and plans["annotated-25"].rounds.keys() >= {"teacher", "distil"}
    del plans["table4-evidence"]  # it is table 3's SEA
    assert len({plan.model_dump_json() for plan in (*plans.values(), load_plan(None, preset))}) == len(plans) + 1
