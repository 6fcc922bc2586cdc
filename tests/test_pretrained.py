"""The presets that load pretrained models."""

import json
from dataclasses import replace

import pytest
import safetensors.numpy
from huggingface_hub import hf_hub_download

import hippofed
from hippofed_client.splits import split_of
from hippofed_model.export import export_model
from hippofed_model.plans import load_plan
from hippofed_model.presets import PRESETS
from tests.checkpoints import write_checkpoint
from tests.helpers import brief_plan, command, invented_rows, parse_csv, write_site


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
    plan = brief_plan(1, 1, 1, stages={"pt": {"local_steps": 1}, "rft": {"local_steps": 1, "max_tokens": 8}})
    results = hippofed.simulate(plan, sites=[site], preset="small", out=tmp_path / "run")

    before, after = (scores["report"] for scores in results["stages"]["sft"]["validation"])
    assert after < before
    stored = safetensors.numpy.load_file(tmp_path / "run/model/weights.safetensors")
    decoder = [name for name in stored if name.startswith("decoder.")]
    assert all("lora_" in name for name in decoder) and any(stored[name].any() for name in decoder if "lora_B" in name)
    case = hippofed.diagnose(tmp_path / "run", {"mmse": 21})
    assert "MMSE of 21" in json.dumps(case.as_json())


def test_paper_runs_every_stage_on_llama_and_longformer_checkpoints(demo, tmp_path, monkeypatch):
    """The checkpoints are small and random, and the 3D ViT is narrowed. All else is the preset's."""
    monkeypatch.setattr("hippofed_model.networks.decoder.MAX_TOKENS", 6)
    monkeypatch.setitem(PRESETS, "paper", replace(PRESETS["paper"], vision_width=64, vision_layers=3))
    monkeypatch.setenv("HIPPOFED_MODELS", str(tmp_path))
    for name, architecture in zip(load_plan(preset="paper").pretrained_models, ("llama", "longformer"), strict=True):
        write_checkpoint(tmp_path / name, architecture)
    visits = parse_csv(command("site", "visits", demo[0] / "sites/adni/site.yaml").stdout)
    annotated = [visit for visit in visits if visit["label_map"]]
    header = ["diagnosis", "mmse", "scan", "label_map"]
    subjects = [name for name in map(str, range(99)) if split_of(name, 0) == "train"][:4]
    chosen = [next(v for v in annotated if (v["diagnosis"] == "CN") == bool(n % 2)) for n in range(4)]
    rows = [[subject, *(visit[name] for name in header)] for subject, visit in zip(subjects, chosen, strict=True)]
    site = write_site(tmp_path / "a", rows, ["ID", *header], scans={"space": "mni152"}, policy={"min_people": 1})
    step = {"rounds": 1, "local_steps": 1, "batch_size": 2}
    stages = dict.fromkeys(load_plan(preset="paper").rounds, step)
    results = hippofed.simulate({"stages": stages}, sites=[site], preset="paper", out=tmp_path / "run")

    assert list(results["stages"]) == ["pt", "sft", "teacher", "distil", "rft"]
    stored = safetensors.numpy.load_file(tmp_path / "run/model/weights.safetensors")
    assert any(array.any() for name, array in stored.items() if "lora_B" in name)
    assert hippofed.diagnose(tmp_path / "run", {"mmse": 21}, chosen[0]["scan"], aligned=True).masks
    export_model(tmp_path / "run", tmp_path / "model")
    adapter = json.loads((tmp_path / "model/adapter/adapter_config.json").read_text())
    assert adapter["base_model_name_or_path"] == load_plan(preset="paper").networks.decoder


def test_a_model_that_cannot_be_loaded_is_named(tmp_path):
    plan = brief_plan(networks={"decoder": str(tmp_path)})
    with pytest.raises(hippofed.HippofedError, match="cannot be loaded"):
        hippofed.simulate(plan, sites=[write_site(tmp_path / "a", invented_rows(30))], out=tmp_path / "run")
