"""The limits of the server's ports."""

import asyncio
import socket
import threading
from contextlib import suppress

from starlette.applications import Starlette

from benchmarks.consortium import until
from hippofed_server.deployment import web


def test_one_address_cannot_take_every_connection(monkeypatch):
    monkeypatch.setattr(web, "MAX_FROM_ONE_ADDRESS", 2)
    listener, server = web.listen("127.0.0.1", 0), web.web_server(Starlette())
    address = listener.getsockname()
    thread = threading.Thread(target=asyncio.run, args=(web.serve_all({server: listener}),), daemon=True)
    thread.start()

    def answered(source):
        with suppress(ConnectionError), socket.create_connection(address, 10, (source, 0)) as connection:
            connection.sendall(b"GET / HTTP/1.1\r\nHost: test\r\n\r\n")
            return connection.recv(12) == b"HTTP/1.1 404"
        return False

    with socket.create_connection(address), socket.create_connection(address):
        assert not answered("127.0.0.1") and answered("127.0.0.2")
    until(lambda: answered("127.0.0.1"), 10)
    server.should_exit = True
    thread.join()
