"""A consortium of real processes on loopback, and an HTTP proxy that can throttle or cut a site's link."""

import base64
import json
import os
import select
import socket
import socketserver
import ssl
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import safetensors.numpy
import yaml

from hippofed_client.site_init import init_site
from hippofed_model.deployment.processes import LOOPBACK, free_port
from hippofed_model.spreadsheets import to_csv
from hippofed_server.deployment.control import Control, ServerDown

PASSWORD = "hospital:p@ss word"


def until(condition: Callable[[], object], seconds: float = 120, what: str = "", interval: float = 0.1) -> object:
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(what or condition)
        time.sleep(interval)
    return result


def table_site(folder: Path, seed: int, people: int = 45, **policy: object) -> Path:
    """Write a site of invented people who have no scans, and return its site file."""
    random, rows = np.random.default_rng(seed), [["ID", "Age", "DX", "MMSE"]]
    for number in range(people):
        mmse = int(np.clip(random.normal(28 - 4 * (number % 3), 2), 0, 30))
        label = ("CN", "MCI", "Dementia")[number % 3]
        rows.append([f"CANARY-{seed}-{number}", round(random.normal(72, 6), 1), label, mmse])
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "visits.csv").write_text(to_csv(rows))
    path = init_site(folder, "table", folder / "visits.csv", {})[0]
    set_policy(path, **policy)
    return path


def set_policy(path: Path, **policy: object) -> None:
    path.write_text(yaml.safe_dump({**yaml.safe_load(path.read_text()), "synthetic": True, "policy": policy}))


def weight_difference(first: Path, second: Path) -> float:
    """Return the largest difference between the weights of two finished models."""
    ours, theirs = (safetensors.numpy.load_file(folder / "model/weights.safetensors") for folder in (first, second))
    return max(float(abs(ours[name] - theirs[name]).max()) for name in ours.keys() | theirs.keys())


class Proxy(socketserver.ThreadingTCPServer):
    """Tunnels CONNECT to one loopback port, given the password. With `inspect`, it opens TLS and makes it anew."""

    daemon_threads = True

    def __init__(
        self, port: int, bytes_per_second: float = np.inf, inspect: tuple[ssl.SSLContext, ssl.SSLContext] | None = None
    ) -> None:
        super().__init__((LOOPBACK, 0), socketserver.BaseRequestHandler)
        self.port, self.rate, self.inspect = port, bytes_per_second, inspect
        self.url = f"http://hospital:p%40ss%20word@{LOOPBACK}:{self.server_address[1]}"
        self.carried = {"up": 0, "down": 0}
        self._free_at = {"up": 0.0, "down": 0.0}
        self._open: set[socket.socket] = set()
        self._cut_until = 0.0
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def cut(self, seconds: float) -> None:
        """Break every connection. New ones hang until the link is back, as when packets are dropped."""
        self._cut_until = time.monotonic() + seconds
        for end in list(self._open):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def finish_request(self, client: socket.socket, address: object) -> None:
        with suppress(OSError):
            head = client.recv(65536)
            time.sleep(max(0, self._cut_until - time.monotonic()))
            if base64.b64encode(PASSWORD.encode()) not in head:
                client.sendall(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n")
                return
            if not head.startswith(f"CONNECT {LOOPBACK}:{self.port} ".encode()):
                client.sendall(b"HTTP/1.1 403 Forbidden\r\n\r\n")
                return
            server = socket.create_connection((LOOPBACK, self.port))
            client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self.inspect:
                client = self.inspect[0].wrap_socket(client, server_side=True)
                server = self.inspect[1].wrap_socket(server, server_hostname=LOOPBACK)
            self._open |= {client, server}
            with client, server, suppress(OSError):
                self._tunnel({client: (server, "up"), server: (client, "down")})
            self._open -= {client, server}

    def _tunnel(self, routes: dict[socket.socket, tuple[socket.socket, str]]) -> None:
        for end in routes:
            end.settimeout(30)
        while True:
            for source in select.select(list(routes), [], [])[0]:
                target, direction = routes[source]
                source.setblocking(False)
                try:
                    data = source.recv(1 << 18)
                except ssl.SSLWantReadError:  # a record without data, such as a session ticket
                    continue
                finally:
                    source.settimeout(30)
                if not data:
                    return
                free_at = max(self._free_at[direction], time.monotonic() - 0.05) + len(data) / self.rate
                self._free_at[direction] = free_at
                time.sleep(max(0, free_at - time.monotonic()))
                target.sendall(data)
                self.carried[direction] += len(data)


class Consortium:
    """Runs `python -m MODULE ...` as the coordinator and the sites would."""

    def __init__(self, folder: Path, module: str = "hippofed") -> None:
        self.folder, self.server, self.port = folder, folder / "consortium", free_port()
        self.program = [sys.executable, "-m", module]
        self.environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
        self.environment["OMP_NUM_THREADS"] = "1"
        places = [str(Path(__file__).absolute().parents[1]), os.environ.get("PYTHONPATH")]
        self.environment["PYTHONPATH"] = os.pathsep.join(filter(None, places))
        self.processes: dict[str, subprocess.Popen[str]] = {}
        self.output: dict[str, list[str]] = {}
        self.proxies: dict[str, Proxy] = {}

    def __enter__(self) -> "Consortium":
        return self

    def __exit__(self, *_: object) -> None:
        for process in self.processes.values():
            process.kill()
            process.wait()
        for proxy in self.proxies.values():
            proxy.shutdown()

    def launch(self, party: str, *arguments: object, **environment: str) -> None:
        proxy = {"HTTPS_PROXY": self.proxies[party].url} if party in self.proxies else {}
        process = self.processes[party] = subprocess.Popen(
            [*self.program, *map(str, arguments), "--metrics", f"{LOOPBACK}:0"],
            env=self.environment | proxy | environment,
            cwd=self.folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        lines = self.output.setdefault(party, [])
        threading.Thread(target=lambda: [lines.append(line) for line in process.stdout], daemon=True).start()

    def start_server(self, *sites: str) -> None:
        invited = [word for site in sites for word in ("--site", site)]
        self.launch("server", "server", "start", self.server, "--bind", LOOPBACK, "--port", self.port, *invited)
        until(self.status, what="the server did not start")

    def site_file(self, site: str) -> Path:
        return self.folder / site / "site.yaml"

    def start_site(self, site: str, *options: object) -> None:
        invitation = self.server / "invitations" / f"{site}.json"
        self.launch(site, "site", "start", self.site_file(site), "--invite", invitation, *options)

    def await_sites(self, *sites: str) -> None:
        until(lambda: all(self.status()["sites"][site].startswith("connected") for site in sites), what=str(sites))

    def command(self, *arguments: object) -> None:
        subprocess.run([*self.program, *map(str, arguments)], env=self.environment, check=True, capture_output=True)

    def simulate(self, sites: Iterable[str]) -> Path:
        """Simulate plan.yaml with the services' one thread, since rounding depends on the count. Return the run."""
        files = [word for site in sites for word in ("--site", self.site_file(site))]
        self.command("simulate", self.folder / "plan.yaml", *files, "--out", self.folder / "simulated")
        return self.folder / "simulated"

    def status(self) -> dict:
        if (self.server / "consortium.json").exists():
            with suppress(ServerDown):
                return Control(self.server).call("status")
        return {}

    def events(self, party: str, event: str) -> list[dict]:
        """Return the entries of one kind in a party's structured log."""
        log = self.server / "logs/server.jsonl"
        if party != "server":
            log = self.folder / party / f"work/{party}.service/log.jsonl"
        entries = []
        for line in log.read_text().splitlines():
            with suppress(ValueError):
                entries.append(json.loads(line))
        return [entry for entry in entries if entry.get("event") == event]

    def family(self, party: str) -> list[psutil.Process]:
        """Return a party's service and its children."""
        service = psutil.Process(self.processes[party].pid)
        return [service, *service.children(recursive=True)]

    def kill(self, party: str, entry: str) -> None:
        """SIGKILL the child of a party whose entry point has this word in it."""

        def found() -> list[psutil.Process]:
            with suppress(psutil.Error):
                return [child for child in self.family(party)[1:] if entry in "".join(child.cmdline()[4:5])]
            return []

        until(found, what=f"{party} has no {entry}")[0].kill()
