import hashlib
import http.server
import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest
from huggingface_hub import hf_hub_download

from hippofed_model.deployment.base_models import locate, model_digest
from hippofed_model.errors import HippofedError
from hippofed_model.files import write_atomically
from tests.helpers import command

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


def test_a_bundled_model_loads_with_no_network_and_no_cache(tmp_path, monkeypatch):
    try:
        hf_hub_download(ENCODER, "config.json")
    except OSError:
        pytest.skip("the model cannot be downloaded")
    (tmp_path / "plan.yaml").write_text(f"networks:\n  text_encoder: {ENCODER}\n")
    (tmp_path / "cerebra.nii.gz").write_bytes(b"stands in for the atlas")
    out = tmp_path / "bundle"
    command("bundle", tmp_path / "plan.yaml", "--out", out, "--no-wheels", "--atlas", tmp_path / "cerebra.nii.gz")

    listed = {name: digest for digest, name in map(str.split, (out / "SHA256SUMS").read_text().splitlines())}
    assert {"atlas/cerebra.nii.gz", f"models/{ENCODER}/model.safetensors"} <= listed.keys()
    assert all(hashlib.sha256((out / name).read_bytes()).hexdigest() == digest for name, digest in listed.items())
    for name, value in {
        "HF_HUB_OFFLINE": "1",
        "HF_HOME": tmp_path / "empty",
        "HIPPOFED_MODELS": out / "models",
    }.items():
        monkeypatch.setenv(name, str(value))
    load = f"from hippofed_model.networks.encoders import TextEncoder; print(TextEncoder({ENCODER!r}, []).width)"
    assert subprocess.run([sys.executable, "-c", load], capture_output=True, text=True).stdout == "384\n"
    digest = f"from hippofed_model.deployment.base_models import model_digest; print(model_digest({ENCODER!r}))"
    bundled = subprocess.run([sys.executable, "-c", digest], capture_output=True, text=True).stdout
    assert bundled == model_digest(str(out / "models" / ENCODER)) + "\n"


def test_a_gated_model_names_the_licence_step(tmp_path, monkeypatch):
    class GatedHub(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(403)
            self.send_header("X-Error-Code", "GatedRepo")
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), GatedHub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{hub.server_port}")
        (tmp_path / "plan.yaml").write_text("networks:\n  decoder: example/gated\n")
        done = command("bundle", tmp_path / "plan.yaml", "--out", tmp_path / "bundle", "--no-wheels", fails=True)
        hub.shutdown()
    assert "accept its licence" in done.stderr and not (tmp_path / "bundle/SHA256SUMS").exists()


def test_a_model_without_safetensors_comes_from_the_hubs_own_conversion_or_is_refused(tmp_path, monkeypatch):
    for revision, weights in {"None": "pytorch_model.bin", "1": "model.safetensors", "2": "model.safetensors"}.items():
        write_atomically(tmp_path / revision / weights, revision)
    offers = [SimpleNamespace(author="a stranger", git_reference="1")]
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda _, revision, **__: tmp_path / str(revision))
    monkeypatch.setattr("huggingface_hub.get_repo_discussions", lambda *_, **__: offers)
    with pytest.raises(HippofedError, match="has no safetensors"):
        locate("example/old")
    offers.append(SimpleNamespace(author="SFconvertbot", git_reference="2"))
    assert locate("example/old") == tmp_path / "2"
