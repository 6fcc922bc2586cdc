import json
import re
import shutil

import pytest
import safetensors.numpy

import hippofed
from hippofed_model.networks.decoder import Decoder
from tests.helpers import command, public


def test_every_sentence_points_to_the_record(demo):
    run, _ = demo
    case = run / "case"
    arguments = ["--clinical", case / "patient.yaml", "--scan", case / "scan.nii.gz", "--aligned", "--json"]
    report = json.loads(command("diagnose", run, *arguments).stdout)
    probabilities = report["probabilities"]
    assert sum(probabilities.values()) == pytest.approx(1)
    assert report["diagnosis"] == max(probabilities, key=probabilities.get) and report["synthetic"]
    assert all(sentence["evidence"] for sentence in report["sentences"])
    numbers = re.findall(r"(?<![\w.])\d+(?:\.\d+)?", " ".join(sentence["text"] for sentence in report["sentences"]))
    assert sorted(numbers) == sorted(re.findall(r": ([\d.]+)", (case / "patient.yaml").read_text()))
    (scan,) = (sentence for sentence in report["sentences"][:-1] if sentence["evidence"] == ["scan"])
    assert scan["regions"] == ["left_hippocampus", "right_hippocampus"]


def test_any_input_may_be_missing(demo):
    run, _ = demo
    assert "MMSE of 17" in hippofed.diagnose(run, {"MMSE": 17, "age": None}).report
    only_scan = hippofed.diagnose(run, {}, run / "case/scan.nii.gz", aligned=True)
    assert only_scan.masks["left_hippocampus"].shape == (128, 128, 128)
    assert "memory" in only_scan.measurements["not-measured"]


@pytest.mark.parametrize(("scan_weight", "declines"), [(0.0, True), (0.4, False)])
def test_too_little_evidence_is_declined(demo, tmp_path, scan_weight, declines):
    model = shutil.copytree(demo[0] / "model", tmp_path / "model")
    weights = safetensors.numpy.load_file(model / "weights.safetensors")
    weights["diagnosis.mix"][1] = scan_weight
    safetensors.numpy.save_file(weights, model / "weights.safetensors")
    background = {"age": 80, "sex": "F", "apoe4": 2}
    case = hippofed.diagnose(model, background)
    assert (case.diagnosis, case.probabilities) == ("Undetermined", {}) and "too little evidence" in case.notes[-1]
    scanned = hippofed.diagnose(model, background, demo[0] / "case/scan.nii.gz", aligned=True)
    assert (scanned.diagnosis == "Undetermined") == declines


def test_an_unsupported_sentence_is_flagged_and_kept_out_of_the_report(demo, monkeypatch):
    draft = "Reasoning: {mmse} is normal. {faq} is normal.\nDiagnosis: CN\nConfidence: High"
    monkeypatch.setattr(Decoder, "generate", lambda decoder, prompts: [decoder.tokeniser.encode(draft)])
    case = hippofed.diagnose(demo[0], {"mmse": 12, "faq": 1})
    assert case.as_json()["unsupported"] == ["MMSE of 12 is normal."] and "12 is normal" in case.appendix
    assert [(s.text, s.repaired) for s in case.sentences[:2]] == [
        ("MMSE of 12 indicates impairment.", True),
        ("FAQ of 1 is normal.", False),
    ]


def test_an_atlas_supplies_the_volumes_of_a_raw_head(demo):
    head, atlas = public("ixi_2mm/t1/IXI052-HH-1343_T1.nii.gz"), public("mni_cerebra/cerebra_dseg.nii.gz")
    case = hippofed.diagnose(demo[0], {"mmse": 28}, head, atlas=atlas)
    (sentence,) = (sentence for sentence in case.sentences if sentence.evidence == ["left_hippocampus"])
    assert sentence.regions == ["left_hippocampus"] and 2000 < int(re.search(r"\d+", sentence.text)[0]) < 6000


def test_a_value_that_cannot_count_is_noted(demo):
    case = hippofed.diagnose(demo[0], {"mmse": 28, "moca": 20, "abeta42": ">1700"})
    assert "of >1700" in case.report
    assert "moca" in case.notes[0] and "elecsys" in case.notes[1]


def test_a_bad_patient_names_every_problem(demo):
    with pytest.raises(hippofed.HippofedError) as raised:
        hippofed.diagnose(demo[0], {"mmes": 28, "age": 300, "sex": "x"})
    assert all(cause in str(raised.value) for cause in ("Did you mean 'mmse'", "outside 0 to 120", "not F or M"))


def test_an_unreadable_scan_or_a_folder_without_a_model_is_named(demo, tmp_path):
    (tmp_path / "scan.nii.gz").write_bytes((demo[0] / "case/scan.nii.gz").read_bytes()[:5000])
    with pytest.raises(hippofed.HippofedError, match="truncated"):
        hippofed.diagnose(demo[0], {"mmse": 28}, tmp_path / "scan.nii.gz")
    with pytest.raises(hippofed.HippofedError, match="no finished model"):
        hippofed.diagnose(tmp_path, {"mmse": 28})
