"""No container engine is assumed: the files are validated, and their commands run as processes on loopback."""

import json
import os
import re
import shutil
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import pytest
import yaml

from benchmarks.consortium import until
from hippofed_model.deployment.processes import free_port
from tests.helpers import COMMAND, brief_plan, command

COMPOSE = Path(__file__).parents[1] / "compose"
SETTINGS = {
    "HIPPOFED_HOST": "127.0.0.1",
    "HIPPOFED_PEOPLE": "150",  # enough to validate on for the loss to be released
    "HIPPOFED_SITE_DATA": "/data",
    "HIPPOFED_INVITATION": "/invitation.json",
    "GRAFANA_PASSWORD": "password",
}
SITES = ("adni", "aibl", "oasis")


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def services(name):
    config = [program("docker-compose"), "-f", COMPOSE / name, "config", "--format", "json"]
    return json.loads(subprocess.run(config, env={**os.environ, **SETTINGS}, capture_output=True, check=True).stdout)[
        "services"
    ]


def test_only_the_public_port_is_published_and_a_sites_data_is_read_only():
    coordinator, (site,) = services("coordinator.yaml"), services("site.yaml").values()
    ports = [port for service in (*coordinator.values(), site) for port in service.get("ports", ())]
    assert [port["target"] for port in ports if port.get("host_ip") != "127.0.0.1"] == [8443]
    assert all(volume.get("read_only") for volume in site["volumes"] if volume["type"] == "bind")


def test_the_alert_rules():
    for arguments in (("check", "config", "prometheus.yml"), ("test", "rules", "alerts_test.yml")):
        done = subprocess.run(
            [program("promtool"), *arguments], cwd=COMPOSE / "prometheus", capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr


def test_the_containers_commands_finish_a_run_that_prometheus_follows(tmp_path):
    """The coordinator's file serves the trial's sites, one of which is started as the site's file would."""
    prometheus, trial = program("prometheus"), services("trial.yaml")
    ports = {name: free_port() for name in ("public", "server", "site", "prometheus")}
    places = {
        "/invitation.json": "/state/server/invitations/adni.json",
        "/state/site/": "/state/sites/adni/",
        "/state": str(tmp_path),
        "0.0.0.0:9464": f"127.0.0.1:{ports['server']}",
        "0.0.0.0:9465": f"127.0.0.1:{ports['site']}",
    }

    def here(service):
        arguments = service["command"]
        for inside, outside in places.items():
            arguments = [argument.replace(inside, outside) for argument in arguments]
        return arguments

    def query(expression):
        url = f"http://127.0.0.1:{ports['prometheus']}/api/v1/query"
        with suppress(httpx.HTTPError, json.JSONDecodeError):  # Prometheus is still starting
            return httpx.get(url, params={"query": expression}, trust_env=False).json()["data"]["result"]
        return []

    config = yaml.safe_load((COMPOSE / "prometheus/prometheus.yml").read_text())
    config["global"]["scrape_interval"], config["rule_files"] = "500ms", [str(COMPOSE / "prometheus/alerts.yml")]
    config["scrape_configs"][0]["static_configs"] = [{"targets": [f"127.0.0.1:{ports[n]}" for n in ("server", "site")]}]
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config))
    (tmp_path / "plan.yaml").write_text(yaml.safe_dump(brief_plan(0, 2, 0, exclude=["scan"])))

    with ExitStack() as stack:

        def start(*arguments):
            process = stack.enter_context(subprocess.Popen(list(map(str, arguments)), cwd=tmp_path))
            stack.callback(process.terminate)
            return process

        command(*here(trial["cohorts"]))
        invitations = trial["server"]["command"][-2 * len(SITES) :]
        loopback = ("--bind", "127.0.0.1", "--port", ports["public"])
        start(*COMMAND, *here(services("coordinator.yaml")["server"]), *invitations, *loopback)
        start(
            prometheus,
            "--config.file=prometheus.yml",
            f"--web.listen-address=127.0.0.1:{ports['prometheus']}",
            "--storage.tsdb.path=tsdb",
        )
        until((tmp_path / "server/running.json").exists)
        for service in (services("site.yaml")["site"], trial["aibl"], trial["oasis"]):
            start(*COMMAND, *here(service))
        until(lambda: len(query("hippofed_site_connected == 1")) == len(SITES))

        run = start(*COMMAND, "run", "plan.yaml", "--server", "server")
        for name in SITES:
            site = tmp_path / "sites" / name / "site.yaml"
            until(lambda site=site: any(site.parent.glob("work/*.service/request.json")))
            command("site", "approve", site, "--yes")
        assert run.wait(600) == 0

        watched = (COMPOSE / "grafana/dashboard.json").read_text() + (COMPOSE / "prometheus/alerts.yml").read_text()
        for metric in set(re.findall(r"hippofed_\w+", watched)):
            assert until(lambda metric=metric: query(f"last_over_time({metric}[1h])"), 20)
