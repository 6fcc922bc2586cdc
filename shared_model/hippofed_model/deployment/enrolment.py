"""How a site becomes a member: the invitation, and what it sends in return."""

from importlib.metadata import version
from typing import Annotated

from pydantic import AwareDatetime, StringConstraints

from hippofed_model.settings import Settings
from hippofed_model.stored import Stored

PATH = "/v1/enrolment"
KEY_HEADER = "flwr-public-key"
VERSION = version("hippofed")

SiteName = Annotated[str, StringConstraints(pattern=r"^\w[\w.-]{0,63}$")]
Identity = Annotated[str, StringConstraints(pattern="^[0-9a-f]{64}$")]


def compatible(other: str) -> bool:
    """Releases that differ only in their third number train together."""
    return other.split(".")[:2] == VERSION.split(".")[:2]


class Invitation(Stored):
    """`address` is the public port, and `authority` the certificate of the consortium's CA."""

    site: SiteName
    address: str
    authority: str
    token: str
    expires: AwareDatetime


class Application(Settings):
    """`key` is the public key that the site connects with, as Flower sends it. `identity` signs its round keys."""

    token: str
    key: str
    identity: Identity


class Greeting(Settings):
    """The server's answer to a site that checks its connection."""

    version: str
    time: float
    enrolled: bool
