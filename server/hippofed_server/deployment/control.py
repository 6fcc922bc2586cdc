"""How commands and the ServerApp reach the running server: a loopback port, and a token in its folder."""

from pathlib import Path
from typing import Any

import httpx

from hippofed_model.errors import HippofedError
from hippofed_model.stored import Stored
from hippofed_server.deployment.consortium import Consortium


class ServerDown(HippofedError):
    def __init__(self, folder: Path) -> None:
        super().__init__(f"The server of {folder} is not running. Start it with: hippofed server start {folder}")


class Running(Stored):
    """The loopback addresses of one start of the server."""

    control: str
    superlink: str
    token: str

    @staticmethod
    def path(folder: Path) -> Path:
        return folder / "running.json"


class Control:
    def __init__(self, folder: Path) -> None:
        self._folder = Consortium(folder).folder
        self._client = httpx.Client(trust_env=False, timeout=30)

    def call(self, action: str, **arguments: Any) -> Any:
        running = Running.find(Running.path(self._folder))
        if running is None:
            raise ServerDown(self._folder)
        try:
            answer = self._client.post(
                f"http://{running.control}/{action}", json=arguments, headers={"authorization": running.token}
            )
        except httpx.TransportError:
            raise ServerDown(self._folder) from None
        if answer.status_code == httpx.codes.CONFLICT:
            raise HippofedError(answer.text)
        if answer.is_error:
            raise ServerDown(self._folder)
        return answer.json()
