"""How long a deployment's commands and `serve` take, with real processes on loopback, at two sizes.

Three sites train. The larger consortium has ten times their people, and ten times as many sites invited.
"""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import grpc

from benchmarks.commands import PLAN, SIZES, timed
from benchmarks.common import print_table, run_parts
from benchmarks.consortium import Consortium, table_site, until
from hippofed_client.deployment.approval import Approvals
from hippofed_client.service.server import MAX_REQUESTS, messages, services
from hippofed_client.site_file import load_site_file
from hippofed_model.files import write_atomically

SITES = ("north", "south", "west")
REQUESTS = 40
AT_REST = (
    "status --server consortium",
    "site status north/site.yaml",
    "site baseline north/site.yaml",
    "server add consortium east",
    "server renew consortium east",
    "server revoke consortium east",
    "server backup consortium backup.tar",
    "server restore backup.tar restored",
)


def seconds_of(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def deployment(folder: Path, people: int) -> dict[str, float]:
    for seed, site in enumerate(SITES):
        table_site(folder / site, seed, people // len(SITES))
    write_atomically(folder / "plan.yaml", json.dumps(PLAN))
    absent = [f"absent-{number}" for number in range(len(SITES) * (people // SIZES[0] - 1))]
    run = "run plan.yaml --server consortium --detach" + "".join(f" --site {site}" for site in SITES)
    with Consortium(folder) as consortium:

        def start_sites() -> None:
            for site in SITES:
                consortium.start_site(site)
            consortium.await_sites(*SITES)

        seconds = {"server start, until it answers": seconds_of(partial(consortium.start_server, *SITES, *absent))}
        seconds["site start, until three are connected"] = seconds_of(start_sites)
        seconds["run --detach"] = timed(run, folder)
        for site in SITES:
            until(Approvals(load_site_file(consortium.site_file(site))).pending)
            seconds["site approve"] = timed(f"site approve {site}/site.yaml --yes", folder)
        seconds["stop"] = timed("stop --server consortium", folder)
        seconds["resume, to the end of the run"] = timed("resume --server consortium", folder)
        seconds |= {command: timed(command, folder) for command in AT_REST}
    return seconds | serving(folder / "consortium/runs/run-1", REQUESTS * people // SIZES[0])


def serving(run: Path, requests: int) -> dict[str, float]:
    began, command = time.perf_counter(), [sys.executable, "-m", "hippofed", "serve", str(run), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            address = next(line for line in process.stderr if line.startswith("Serving")).split()[-1]
            seconds = {"serve, until it listens": time.perf_counter() - began}
            stub = services.DiagnosisStub(grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]))

            def ask(number: int) -> None:
                patient = messages.Patient(clinical={"age": str(60 + number % 29), "mmse": str(30 - number % 13)})
                stub.Diagnose(iter([messages.Request(patient=patient)]))

            for clients in (1, MAX_REQUESTS):
                with ThreadPoolExecutor(clients) as pool:
                    answered = pool.map(ask, range(requests))
                    seconds[f"serve, a request for each ten people, {clients} at once"] = seconds_of(
                        partial(list, answered)
                    )
            return seconds
        finally:
            process.terminate()


def sizes(folder: Path) -> dict[str, float]:
    small, large = (deployment(folder / str(people), people) for people in SIZES)
    rows = [(name, small[name], large[name]) for name in small]
    print_table("Seconds", ("Command", *(f"{people} people" for people in SIZES)), rows)
    return {"worst_growth": max(large[name] / small[name] for name in small)}


if __name__ == "__main__":
    run_parts(__doc__, {"sizes": sizes})
