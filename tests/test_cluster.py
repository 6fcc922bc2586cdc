"""On a shared machine: Slurm's script, the allocated cores, SIGTERM, and the Ray engine."""

import json
import os
import shutil
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest
import yaml

import hippofed
from hippofed_model.files import bundled
from tests.helpers import COMMAND, invented_rows, quick_plan, write_site

PLAN = quick_plan(12)
ISOLATED = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
WATCHER = """
import os, sys

def watch(event, arguments):
    if event == "socket.getaddrinfo" or (event in ("socket.connect", "socket.bind") and type(arguments[1]) is tuple):
        with open(os.environ["WATCHED"], "a") as file:
            print(os.path.basename(sys.argv[0]), event, arguments[0] if "addr" in event else arguments[1][0], file=file)

sys.addaudithook(watch)
"""


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    """Returns the arguments of a run, and its weights when nothing disturbs it."""
    folder = tmp_path_factory.mktemp("cluster")
    sites = [write_site(folder / name, invented_rows(60, ord(name), name)) for name in "abc"]
    (folder / "plan.yaml").write_text(yaml.safe_dump(PLAN))
    hippofed.simulate(PLAN, sites=sites, out=folder / "run")
    return [folder / "plan.yaml", *(part for site in sites for part in ("--site", site))], weights(folder / "run")


def weights(run):
    return (run / "model/weights.safetensors").read_bytes()


def test_the_slurm_script_opens_no_port_and_resumes_after_sigterm(plain, tmp_path):
    arguments, expected = plain
    job = ["bash", bundled("cluster.sbatch"), *arguments, "--out", tmp_path]
    slurm = os.environ | {"SLURM_CPUS_PER_TASK": "1", "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    with subprocess.Popen(job, env=slurm, stderr=subprocess.PIPE, text=True) as process:
        while not list(tmp_path.glob("checkpoints/sft/round-*")) and process.poll() is None:
            time.sleep(0.01)
        assert psutil.Process(process.pid).net_connections() == []
        process.terminate()
        assert "Traceback" not in process.stderr.read() and process.wait() == 143
    assert not list(tmp_path.rglob(".partial-*")) and not (tmp_path / "results.json").exists()
    assert "resuming after round" in subprocess.run(job, env=slurm, capture_output=True, text=True, check=True).stderr
    assert weights(tmp_path) == expected


@pytest.mark.skipif(not shutil.which("taskset"), reason="taskset is not installed")
def test_only_the_allocated_cores_are_used():
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    bound = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0))), sys.executable]
    code = "import hippofed_model.devices, torch; print(torch.get_num_threads())"
    assert subprocess.check_output([*bound, "-c", code], env=environment, text=True) == "1\n"


def test_ray_gives_the_same_weights_and_asks_nothing_beyond_loopback(plain, tmp_path):
    if not find_spec("ray") or not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"]).returncode:
        pytest.skip("Ray is absent, or no network namespace can be made for it")
    arguments, expected = plain
    (tmp_path / "sitecustomize.py").write_text(WATCHER)
    paths = os.pathsep.join([str(tmp_path), *filter(None, [os.environ.get("PYTHONPATH")])])
    environment = os.environ | {"PYTHONPATH": paths, "WATCHED": str(tmp_path / "watched"), "TMPDIR": str(tmp_path)}
    command = [*ISOLATED, *COMMAND, "simulate", *arguments, "--engine", "ray", "--out", tmp_path / "run"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0 and "Ray runs 3 sites" in done.stderr, done.stderr
    assert weights(tmp_path / "run") == expected
    assert json.loads((tmp_path / "run/results.json").read_text())["test"]["all"]["three_way"]["auc"] > 0.8
    watched = [line.split() for line in (tmp_path / "watched").read_text().splitlines()]
    assert "dashboard.py" in {program for program, *_ in watched}  # the one that would probe
    assert {host for _, _, *hosts in watched for host in hosts} <= {"127.0.0.1", "localhost", "::1"}
