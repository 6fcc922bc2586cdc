"""A Flower Grid over virtual sites, with no SuperLink between. It uses some of Flower's private names."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import count

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.common.constant import SUPERLINK_NODE_ID
from flwr.serverapp import Grid, ServerApp
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

RUN_ID = 1


Dispatch = Callable[[Message, Context], Callable[[], Message]]
"""Hands a node its message, and returns what waits for the reply."""


def when_pulled(app: ClientApp) -> Dispatch:
    """The site works when its reply is pulled, so only one reply is in memory at a time."""
    return lambda message, context: partial(app, message, context)


def assume_identity() -> None:
    """Flower makes no message without one."""
    TaskIdentity.task_id, TaskIdentity.run_id, TaskIdentity.node_id = 1, RUN_ID, SUPERLINK_NODE_ID


class SimulatedGrid(Grid):
    def __init__(self, nodes: Mapping[int, Dispatch]) -> None:
        self._nodes = nodes
        self._run = Run.create_empty(RUN_ID)
        self._contexts = {node: _context(node) for node in nodes}
        self._waiting: dict[str, Callable[[], Message]] = {}
        self._numbers = count(1)

    def serve(self, app: ServerApp) -> None:
        """Run a ServerApp to its end."""
        assume_identity()
        app(self, _context(SUPERLINK_NODE_ID))

    def set_run(self, run: Run) -> None:
        self._run = run

    @property
    def run(self) -> Run:
        return self._run

    def create_message(
        self, content: RecordDict, message_type: str, dst_node_id: int, group_id: str, ttl: float | None = None
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def get_node_ids(self) -> list[int]:
        return list(self._nodes)

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        pushed = {str(next(self._numbers)): message for message in messages}
        for identity, message in pushed.items():
            message.metadata.__dict__["_message_id"] = identity  # as the SuperLink would
            node = message.metadata.dst_node_id
            self._waiting[identity] = self._nodes[node](message, self._contexts[node])
        return list(pushed)

    def pull_messages(self, message_ids: Iterable[str]) -> Iterator[Message]:
        return (self._waiting.pop(identity)() for identity in message_ids)

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> Iterator[Message]:
        return self.pull_messages(self.push_messages(messages))


def _context(node: int) -> Context:
    return Context(run_id=RUN_ID, node_id=node, node_config={}, state=RecordDict(), run_config={})
