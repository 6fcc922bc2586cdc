"""`hippofed server start`: the public port, the loopback control port, and the supervision of the rest."""

import asyncio
import secrets
import socket
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from prometheus_client import CollectorRegistry
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from hippofed_model.deployment.observing import log_to, serve_metrics
from hippofed_model.deployment.processes import LOOPBACK, free_port, stop_signal
from hippofed_model.errors import HippofedError
from hippofed_model.files import write_atomically
from hippofed_model.progress import log
from hippofed_model.stored import claim
from hippofed_server.deployment.consortium import DEFAULT_PORT, Consortium
from hippofed_server.deployment.control import Running
from hippofed_server.deployment.presence import Activity
from hippofed_server.deployment.public_port import PublicPort
from hippofed_server.deployment.runs import Runs
from hippofed_server.deployment.status import LiveStatus
from hippofed_server.deployment.web import listen, serve_all, web_server

DEFAULT_METRICS = "127.0.0.1:9464"
RENEWAL_CHECK_SECONDS = 3600


def serve(
    folder: Path, host: str | None, port: int | None, bind: str, sites: Sequence[str], metrics: str | None
) -> None:
    """Run until SIGTERM or Ctrl-C. A run that is going on then resumes at the next start."""
    stopping = stop_signal()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not (lock := claim(folder)):
        raise HippofedError(f"The server of {folder} is already running. See: hippofed status --server {folder}")
    with ExitStack() as stack:
        stack.callback(lock.release)
        consortium = _open(folder, host, port, bind)
        log_to(folder / "logs" / "server.jsonl")
        public_socket = listen(bind, consortium.register.port)
        for site in sites:
            member = consortium.register.members.get(site)
            if member is None or member.standing == "invitation expired":
                log.info("Send %s its invitation, by a private route: %s", site, consortium.invite(site))

        control_socket, superlink_port = listen(LOOPBACK, 0), free_port()
        running = Running(
            control=f"{LOOPBACK}:{control_socket.getsockname()[1]}",
            superlink=f"{LOOPBACK}:{superlink_port}",
            token=secrets.token_urlsafe(32),
        )
        write_atomically(folder / "superexec.secret", running.token)
        public = PublicPort(consortium, running.superlink)
        runs = Runs(consortium, superlink_port, public.nodes.clear)
        status, registry = LiveStatus(consortium, public, runs), CollectorRegistry()
        registry.register(status)
        serve_metrics(registry, metrics, DEFAULT_METRICS)

        tls = web_server(public.app, ssl_certfile=consortium.certificates.server)
        servers = {tls: public_socket, web_server(_control_app(running, public, runs, status)): control_socket}
        web = threading.Thread(target=asyncio.run, args=(serve_all(servers),), daemon=True)
        web.start()
        stack.callback(web.join, 5)
        stack.callback(runs.close)
        stack.callback(Running.path(folder).unlink, missing_ok=True)
        running.write(Running.path(folder))
        log.info("Sites reach this server at %s", consortium.register.address)

        checked = time.monotonic()
        while web.is_alive() and not stopping.wait(0.2):
            try:
                runs.tend()
                if time.monotonic() - checked > RENEWAL_CHECK_SECONDS:
                    checked = time.monotonic()
                    if consortium.certificates.renew(consortium.register.host) and tls.config.ssl:
                        tls.config.ssl.load_cert_chain(consortium.certificates.server)
            except OSError as error:
                log.warning("%s. Check the free space in %s.", error, folder)
                stopping.wait(5)
        public.closing = True
        for server in servers:
            server.should_exit = True
    if not stopping.is_set():
        raise HippofedError(f"The public port has failed. See {folder / 'logs'}, and start the server again.")


def _open(folder: Path, host: str | None, port: int | None, bind: str) -> Consortium:
    if not (folder / "consortium.json").exists():
        default_host = socket.gethostname() if bind in ("0.0.0.0", "::") else bind
        Consortium.create(folder, host or default_host, port or DEFAULT_PORT)
        log.info("Created a consortium in %s. Back it up: it holds the key that every site trusts.", folder)
    consortium = Consortium(folder)
    before = consortium.register
    if (host or before.host, port or before.port) != (before.host, before.port):
        consortium.move(host or before.host, port or before.port)
        if before.members:
            log.warning("The address was %s. Each site needs a new invitation: hippofed server renew", before.address)
    consortium.certificates.renew(consortium.register.host)
    return consortium


def _control_app(running: Running, public: PublicPort, runs: Runs, status: LiveStatus) -> Starlette:
    def look(**activity: Any) -> dict[str, Any]:
        runs.activity = Activity(**activity)
        if runs.activity.sent:
            public.announce_work()
        return {site: sighting.model_dump() for site, sighting in public.sightings().items()}

    actions: dict[str, Callable[..., Any]] = {
        "look": look,
        "status": status.report,
        "run": runs.begin,
        "resume": runs.resume,
        "stop": runs.stop,
    }

    async def act(request: Request) -> Response:
        if not secrets.compare_digest(request.headers.get("authorization", "").encode(), running.token.encode()):
            raise HTTPException(401)
        try:
            return JSONResponse(actions[request.url.path[1:]](**await request.json()))
        except (HippofedError, OSError) as error:
            raise HTTPException(409, str(error)) from None

    return Starlette(routes=[Route(f"/{action}", act, methods=["POST"]) for action in actions])
