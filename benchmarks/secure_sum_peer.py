"""One round of ours and of Flower's SecAgg+ on the same in-process Grid: weights down, a masked update up, the mean."""

import logging
import time
from copy import deepcopy
from pathlib import Path
from statistics import median
from types import SimpleNamespace

import numpy as np
from flwr.clientapp import ClientApp

from hippofed_client.app import client_app
from hippofed_client.gate import Gate
from hippofed_client.identity import load_identity, public_identity
from hippofed_client.policy import Policy
from hippofed_model.plans import load_plan
from hippofed_model.protocol import Parcel, Reply, Task
from hippofed_model.secure_sum.participant import Participant
from hippofed_server.app import server_app
from hippofed_server.federation import Federation
from hippofed_server.link import Link
from hippofed_server.store import RunStore
from hippofed_sim.grid import SimulatedGrid, when_pulled

SITES = {2: "a", 3: "b", 4: "c"}
ROUNDS = 5


class CountingGrid(SimulatedGrid):
    def __init__(self, apps: dict[int, ClientApp]) -> None:
        super().__init__({node: when_pulled(app) for node, app in apps.items()})
        self.uploaded = 0

    def push_messages(self, messages) -> list[str]:
        # SecAgg+ gives all its messages one record, which its first client would consume. No array is copied.
        return super().push_messages(map(deepcopy, messages))

    def pull_messages(self, message_ids) -> list:
        replies = list(super().pull_messages(message_ids))
        for reply in replies:
            content = reply.content
            self.uploaded += sum(
                r.count_bytes() for r in (*content.array_records.values(), *content.config_records.values())
            )
        return replies


def ours(updates: dict[int, np.ndarray], folder: Path) -> tuple[float, float, np.ndarray]:
    """Return a round's median seconds, one site's upload in bytes, and the mean. Gates and audit logs are included."""
    keys = {name: load_identity(folder, name) for name in SITES.values()}
    roster = {name: public_identity(key) for name, key in keys.items()}

    def site(node: int, name: str) -> SimpleNamespace:
        gate = Gate(Policy(), folder, name)
        gate.participant = Participant(name, keys[name], roster, 3, folder / name)

        def work(task, arrays):
            share = np.array([1 / 3])
            return Parcel(Reply(), {"update": updates[node] / 3, "share": share} if task.kind == "train" else {})

        return SimpleNamespace(answer=lambda header, payload: gate.release(header, payload, work))

    seconds, means = [], []

    def rounds(federation: Federation, store: RunStore) -> None:
        for number in range(1, ROUNDS + 1):
            began = time.perf_counter()
            task = Task(kind="train", run=store.id, stage="sft", round=number)
            sums = federation.sum(task, {"weights": np.zeros_like(updates[2])})
            means[:] = [sums["update"] / sums["share"]]
            seconds.append(time.perf_counter() - began)

    grid = CountingGrid({node: client_app(site(node, name)) for node, name in SITES.items()})
    store = RunStore(folder / "run", load_plan(), list(SITES.values()))
    grid.serve(server_app(store, lambda grid: Federation(Link(grid, SITES), store), rounds))
    return median(seconds), grid.uploaded / ROUNDS / len(SITES), means[0]


def flowers(updates: dict[int, np.ndarray]) -> tuple[float, float, np.ndarray]:
    """The same, with three shares, a threshold of two and Flower's other defaults. Its logging is off."""
    from flwr.client import NumPyClient
    from flwr.client.mod import secaggplus_mod
    from flwr.clientapp import ClientApp
    from flwr.common import ndarrays_to_parameters
    from flwr.server import LegacyContext, ServerConfig
    from flwr.server.strategy import FedAvg
    from flwr.server.workflow import DefaultWorkflow, SecAggPlusWorkflow
    from flwr.serverapp import ServerApp

    logging.getLogger("flwr").setLevel(logging.ERROR)

    class Client(NumPyClient):
        def __init__(self, node: int) -> None:
            self.node = node

        def fit(self, parameters, config):
            return [updates[self.node]], 300, {}

    seconds, means, workflow, app = [], [], SecAggPlusWorkflow(num_shares=3, reconstruction_threshold=2), ServerApp()

    def timed(grid, context) -> None:
        began = time.perf_counter()
        workflow(grid, context)
        seconds.append(time.perf_counter() - began)
        means[:] = context.state.array_records["parameters"].to_numpy_ndarrays()

    @app.main()
    def main(grid, context) -> None:
        start = ndarrays_to_parameters([np.zeros_like(updates[2])])
        strategy = FedAvg(min_fit_clients=3, min_available_clients=3, fraction_evaluate=0, initial_parameters=start)
        DefaultWorkflow(fit_workflow=timed)(grid, LegacyContext(context, ServerConfig(num_rounds=ROUNDS), strategy))

    client = ClientApp(client_fn=lambda context: Client(context.node_id).to_client(), mods=[secaggplus_mod])
    grid = CountingGrid(dict.fromkeys(SITES, client))
    grid.serve(app)
    return median(seconds), grid.uploaded / ROUNDS / len(SITES), means[0]
