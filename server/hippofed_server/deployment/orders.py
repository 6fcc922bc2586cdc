"""A run as the coordinator ordered it. The order outlives terminals and restarts."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import PositiveFloat, PositiveInt, StringConstraints

from hippofed_model.plans import AnyPlan
from hippofed_model.stored import Stored

DEADLINE_SECONDS = 3600.0
FAILED = 3
"""The exit status of a ServerApp that restarting would not help."""

RunName = Annotated[str, StringConstraints(pattern=r"^\w[\w.-]{0,63}$")]


class Order(Stored):
    """`roster` is the consortium's when the run began. Without a `quorum`, the sites' policies set it."""

    name: RunName
    id: str
    ordered_at: float
    plan: AnyPlan
    roster: dict[str, str]
    sites: list[str]
    quorum: PositiveInt | None
    deadline: PositiveFloat
    state: Literal["running", "stopped", "failed", "finished"] = "running"
    problem: str = ""

    def folder(self, server: Path) -> Path:
        return server / "runs" / self.name

    def save(self, server: Path) -> None:
        self.write(self.folder(server) / "order.json")


def orders(server: Path) -> list[Order]:
    """Return every order, the latest last."""
    return sorted(map(Order.read, server.glob("runs/*/order.json")), key=lambda order: order.ordered_at)
