"""The server's listening sockets, and the limits on their connections."""

import asyncio
import socket
from collections import Counter
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from hippofed_model.errors import HippofedError

MAX_CONNECTIONS = 2000
MAX_FROM_ONE_ADDRESS = 1000
"""Behind a container's port forwarding, all sites share an address."""


def listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise HippofedError(
            f"Cannot listen on {host}, port {port}: {error}. Choose another --bind or --port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def web_server(app: Starlette, ssl_certfile: Path | None = None) -> uvicorn.Server:
    held: Counter[str] = Counter()

    class Limited(HttpToolsProtocol):
        """Leaves no one address able to take every connection."""

        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            self._address = self.client[0] if self.client else ""
            held[self._address] += 1
            if held[self._address] > MAX_FROM_ONE_ADDRESS:
                transport.abort()

        def connection_lost(self, exc: Exception | None) -> None:
            held[self._address] -= 1
            if not held[self._address]:
                del held[self._address]
            super().connection_lost(exc)

    config = uvicorn.Config(
        app,
        http=Limited,
        ssl_certfile=ssl_certfile,
        log_level="critical",
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        limit_concurrency=MAX_CONNECTIONS,
        timeout_keep_alive=30,
        timeout_graceful_shutdown=2,
    )
    return uvicorn.Server(config)


async def serve_all(servers: dict[uvicorn.Server, socket.socket]) -> None:
    await asyncio.gather(*(server.serve([listener]) for server, listener in servers.items()))
