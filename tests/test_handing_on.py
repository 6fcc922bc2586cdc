"""An exported model, and a whole table of patients."""

import json
import shutil

import peft
import pytest
import torch
import transformers

import hippofed
from hippofed_model.networks.decoder import Prompts
from hippofed_model.saved_model import load_model
from tests.helpers import command, parse_csv

PATIENT = {"age": 76, "sex": "F", "mmse": 21, "faq": 14}


@pytest.fixture(scope="module")
def exported(demo, tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    shutil.copytree(demo[0], folder / "run", ignore=shutil.ignore_patterns("sites"))
    command("export", folder / "run", "--out", folder / "model")
    shutil.rmtree(folder / "run")
    return folder / "model"


def test_an_export_diagnoses_alone_and_says_what_it_is(demo, exported):
    assert hippofed.diagnose(exported, PATIENT).as_json() == hippofed.diagnose(demo[0], PATIENT).as_json()
    card = (exported / "README.md").read_text()
    assert all(words in card for words in ("not a medical device", "synthetic data", "no differential privacy"))
    assert {path.suffix for path in exported.rglob("*.*")} == {".json", ".safetensors", ".md"}
    assert "already exists" in command("export", demo[0], "--out", exported, fails=True).stderr


def test_peft_loads_the_adapter_and_gives_the_decoders_probabilities(exported):
    base = transformers.AutoModelForCausalLM.from_pretrained(exported / "base")
    theirs, ours = peft.PeftModel.from_pretrained(base, exported / "adapter"), load_model(exported, torch.device("cpu"))
    decoder = ours.model.decoder
    tokens = torch.tensor(decoder.tokeniser.encode("Reasoning: {mmse} is normal. {faq} is normal."))
    logs = (theirs(input_ids=tokens[None]).logits[0, 1:-1] + decoder.forbidden_V).log_softmax(-1)
    found, _ = decoder.log_probabilities(Prompts.of([decoder.embed(tokens[:2])]), [tokens[2:].tolist()])
    assert torch.allclose(found[0], logs.gather(1, tokens[2:, None])[:, 0], atol=1e-4)


def test_a_table_gives_each_patients_own_case_and_a_bad_row_costs_only_itself(exported, tmp_path):
    rows = [
        "Memory clinic, March",
        "",
        "ID;Age;Sex;MMSE;FAQ;Scan",
        "=007;76,0;f;21;14;",
        "8;70;M;29;0;gone.nii",
        "9;;;77;;",
    ]
    (tmp_path / "patients.csv").write_text("\n".join(rows))
    done = command("diagnose", exported, "--clinical", tmp_path / "patients.csv", "--html", tmp_path / "pages")
    found = {row["subject"]: row for row in parse_csv(done.stdout)}
    alone = hippofed.diagnose(exported, PATIENT)
    assert found["'=007"]["diagnosis"] == alone.diagnosis
    assert float(found["'=007"]["p_CN"]) == pytest.approx(alone.probabilities["CN"], abs=1e-4)
    assert found["8"]["diagnosis"] and "gone.nii" in found["8"]["problem"]
    assert not found["9"]["diagnosis"] and found["9"]["problem"]
    assert len(list((tmp_path / "pages").iterdir())) == 2
    as_json = json.loads(command("diagnose", exported, "--clinical", tmp_path / "patients.csv", "--json").stdout)
    assert alone.as_json()["sentences"] in [patient.get("sentences") for patient in as_json]
