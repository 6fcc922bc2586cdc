"""`hippofed site start`: enrol if need be, then keep the SuperNode and the executor alive."""

import json
import logging
import secrets
import threading
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from hippofed_client.deployment.approval import Approvals
from hippofed_client.deployment.connection import Connection, Unreachable, enrol, read_authority, service_folder
from hippofed_client.deployment.preflight import free_bytes
from hippofed_client.site_file import SiteFile, load_site_file
from hippofed_model.deployment.observing import log_to, serve_metrics
from hippofed_model.deployment.processes import (
    LOOPBACK,
    RELAY_ENVIRONMENT,
    Child,
    Event,
    free_port,
    stop_signal,
    without_proxy_for_loopback,
)
from hippofed_model.errors import HippofedError
from hippofed_model.files import write_atomically
from hippofed_model.progress import log
from hippofed_model.secure_sum.participant import fingerprint
from hippofed_model.stored import claim

SUPERNODE = "flwr.supernode.cli:flower_supernode"
EXECUTOR = "hippofed_client.deployment.executor:main"
DEFAULT_METRICS = "127.0.0.1:9465"
RETRY_SECONDS = 3


class Meters:
    def __init__(self, site: SiteFile) -> None:
        self.registry = registry = CollectorRegistry()
        self._tasks = Counter("hippofed_tasks", "Tasks answered", ["kind", "outcome"], registry=registry)
        buckets = (0.1, 1, 10, 60, 300, 900, 3600)
        self._seconds = Histogram("hippofed_task_seconds", "Time spent on a task", buckets=buckets, registry=registry)
        awaiting = Gauge("hippofed_awaiting_approval", "Whether `site approve` is needed", registry=registry)
        awaiting.set_function(lambda: Approvals(site).pending() is not None)
        free = Gauge("hippofed_disk_free_bytes", "Free space in the work_dir", registry=registry)
        free.set_function(lambda: free_bytes(site.work_dir))

    def hear(self, event: Event) -> None:
        if event.get("event") == "task":
            self._tasks.labels(event["kind"], event["outcome"]).inc()
            self._seconds.observe(event["seconds"])


def start(path: Path, invitation: Path | None, proxy_ca: Path | None, metrics: str | None) -> None:
    """Run until SIGTERM or Ctrl-C."""
    stopping, site = stop_signal(), load_site_file(path)
    folder = service_folder(site)
    site.work_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.mkdir(mode=0o700, exist_ok=True)
    if not (lock := claim(folder)):
        raise HippofedError(f"{site.name} is already running. See: hippofed site status {path}")
    try:
        log_to(folder / "log.jsonl")
        meters = Meters(site)
        serve_metrics(meters.registry, metrics, DEFAULT_METRICS)
        if connection := _connect(site, invitation, proxy_ca, stopping):
            write_atomically(folder / "trusted.pem", connection.trusted)
            write_atomically(folder / "superexec.secret", secrets.token_urlsafe(32))
            _supervise(path.absolute(), site, connection, meters, stopping)
    finally:
        lock.release()


def _connect(
    site: SiteFile, invitation: Path | None, proxy_ca: Path | None, stopping: threading.Event
) -> Connection | None:
    connection = Connection.of(site)
    proxy_authority = read_authority(proxy_ca) if proxy_ca else connection.proxy_authority if connection else ""
    told = False
    while invitation and not stopping.is_set():
        try:
            connection = enrol(site, invitation, proxy_authority)
            break
        except HippofedError as error:
            if connection:
                log.warning("%s This site keeps its present enrolment.", error)
                break
            if not isinstance(error, Unreachable):
                raise
            if not told:
                log.warning("%s Still trying.", error)
            told = not stopping.wait(RETRY_SECONDS)
    if stopping.is_set():
        return None
    if connection is None:
        raise HippofedError(f"{site.name} has not enrolled. Add --invite FILE, with the coordinator's invitation.")
    if connection.proxy_authority != proxy_authority:
        connection = connection.model_copy(update={"proxy_authority": proxy_authority})
        connection.save(site)
    return connection


def _supervise(path: Path, site: SiteFile, connection: Connection, meters: Meters, stopping: threading.Event) -> None:
    folder, port = service_folder(site), free_port()
    supernode, executor = Child("SuperNode", SUPERNODE), Child("executor", EXECUTOR, meters.hear)
    told: list[str] = []
    try:
        while not stopping.wait(0.2):
            if executor.ended() is not None:
                log.warning("The executor ended, and is started again.")
                supernode.stop()  # it would wait a minute for the lost answer
            if executor.due:
                executor.start(path, f"{LOOPBACK}:{port}", environment=without_proxy_for_loopback())
            if supernode.ended() is not None:
                log.warning("The connection to the server ended, and is made again.")
            if not supernode.due:
                continue
            if problems := connection.problems(site):
                if problems != told:
                    log.warning("%s Still trying.", " ".join(problems))
                stopping.wait(RETRY_SECONDS)
            else:
                log.info("%s is connecting to %s", site.name, connection.address)
                supernode.start(
                    *("--superlink", connection.address, "--root-certificates", folder / "trusted.pem"),
                    *("--auth-supernode-private-key", connection.key_file(site), "--host", LOOPBACK, "--port", port),
                    *("--isolation", "process", "--superexec-auth-secret-file", folder / "superexec.secret"),
                    environment=RELAY_ENVIRONMENT,
                )
            told = problems
    finally:
        executor.stop()
        supernode.stop(grace=2)


def status(site: SiteFile) -> dict[str, Any]:
    """Return what `hippofed site status` shows."""
    folder, connection, approvals = service_folder(site), Connection.of(site), Approvals(site)
    if connection is None:
        raise HippofedError(f"{site.name} has not enrolled. Run: hippofed site start SITE.yaml --invite FILE")
    if lock := claim(folder):
        lock.release()
    recent: deque[str] = deque(maxlen=5)
    with (folder / "log.jsonl").open(encoding="utf-8") as lines:
        for line in deque(lines, maxlen=2000):
            with suppress(ValueError):  # a full disk can tear a line
                if (entry := json.loads(line))["level"] != logging.getLevelName(logging.DEBUG):
                    recent.append(f"{entry['time'][:19]} {entry['message']}")
    models = sorted(site.work_dir.glob("runs/*/*/model/model.json"), key=lambda path: path.stat().st_mtime)
    return {
        "site": site.name,
        "running": lock is None,
        "server": connection.address,
        "problems": connection.problems(site),
        "roster": fingerprint(approvals.roster) if approvals.roster else None,
        "awaiting_approval": approvals.pending() is not None,
        "models": [str(path.parent) for path in models if path.parents[1].name == site.name],
        "recent": list(recent),
    }
