"""The `small` preset, on its real weights."""

import json

import pytest
import safetensors.numpy
from huggingface_hub import hf_hub_download

import hippofed
from hippofed_model.plans import load_plan
from tests.helpers import brief_plan, invented_rows, write_site


def test_small_trains_adapters_and_last_layers_through_every_stage(demo, tmp_path, monkeypatch):
    try:
        for name in load_plan(preset="small").pretrained_models:
            hf_hub_download(name, "config.json")
    except OSError:
        pytest.skip("the preset's models cannot be downloaded")
    monkeypatch.setattr("hippofed_model.networks.decoder.MAX_TOKENS", 12)  # an untrained decoder never stops
    scans = sorted(demo[0].glob("sites/adni/download/ADNI/*/MPRAGE/*/*/*"))
    rows = [[*row[:6], scan] for row, scan in zip(invented_rows(16), scans, strict=False)]
    header = ["ID", "Date", "Age", "Sex", "DX", "MMSE", "scan"]
    site = write_site(tmp_path / "a", rows, header, scans={"space": "mni152"}, policy={"min_people": 1})
    results = hippofed.simulate(brief_plan(1, 1, 1), sites=[site], preset="small", out=tmp_path / "run")

    before, after = (scores["report"] for scores in results["stages"]["sft"]["validation"])
    assert after < before
    stored = safetensors.numpy.load_file(tmp_path / "run/model/weights.safetensors")
    decoder = [name for name in stored if name.startswith("decoder.")]
    assert all("lora_" in name for name in decoder) and any(stored[name].any() for name in decoder if "lora_B" in name)
    case = hippofed.diagnose(tmp_path / "run", {"mmse": 21})
    assert "MMSE of 21" in json.dumps(case.as_json())


def test_a_model_that_cannot_be_loaded_is_named(tmp_path):
    plan = brief_plan(networks={"decoder": str(tmp_path)})
    with pytest.raises(hippofed.HippofedError, match="cannot be loaded"):
        hippofed.simulate(plan, sites=[write_site(tmp_path / "a", invented_rows(30))], out=tmp_path / "run")
