"""Rounds over sites that are slow, dead, restarted or wrong, on a scripted network with its own clock."""

from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, RecordDict

from hippofed_model.plans import load_plan
from hippofed_model.protocol import Parcel, Reply, Task
from hippofed_server.deployment import live_link
from hippofed_server.deployment.presence import Sighting
from hippofed_server.federation import Federation
from hippofed_server.store import RunStore
from hippofed_sim.grid import SimulatedGrid

SITES = "abcd"
WEIGHTS = {"weights": np.zeros(3, np.float32)}
DEADLINE = 100


def update(value, size=3):
    return Parcel(Reply(), {"update": np.full(size, value, np.float32), "share": np.ones(1)})


class Network:
    """The Grid, the public port and the clock. `script[site](task)` gives a delay and a reply; None loses the task."""

    def __init__(self):
        self.now, self.numbers, self.due, self.tasks, self.waited_for = 0.0, count(), {}, [], set()
        self.script = {site: lambda task, value=10.0**n: (1, update(value)) for n, site in enumerate(SITES)}
        self.offline = dict.fromkeys(SITES, (0, 0))
        self.idle_at = dict.fromkeys(SITES, 0.0)

    def sleep(self, seconds):
        self.now += seconds
        assert self.now < 10_000

    def look(self, activity):
        self.waited_for.update(activity.waiting_for)
        return {
            site: Sighting(node=node, identity=site, idle_at=self.idle_at[site] * (self.idle_at[site] <= self.now))
            for node, site in enumerate(SITES, 2)
            if not self.offline[site][0] <= self.now < self.offline[site][1]
        }

    def push_messages(self, messages):
        identities = []
        for message in messages:
            site = SITES[message.metadata.dst_node_id - 2]
            task = Task.model_validate_json(message.content["header"]["json"])
            self.tasks.append((site, task.kind))
            identities.append(str(next(self.numbers)))
            delay, reply = self.script[site](task)
            if reply is None:
                self.idle_at[site] = self.now + delay
                continue
            header, payload = reply.pack() if isinstance(reply, Parcel) else reply
            packed = Array("uint8", payload.shape, "safetensors", payload.tobytes())
            content = {"header": ConfigRecord({"json": header}), "payload": ArrayRecord({"bytes": packed})}
            self.due[identities[-1]] = (self.now + delay, Message(RecordDict(content), reply_to=message))
        return identities

    def pull_replies(self, _):
        """Every reply ever made arrives again at each pull, wanted or not."""
        return [(asked, reply) for asked, (due, reply) in self.due.items() if due <= self.now]

    def abandon(self, _):
        pass


@pytest.fixture
def network(monkeypatch, tmp_path):
    SimulatedGrid({}).serve(lambda *_: None)  # Flower's messages need a run
    net = Network()
    clock = SimpleNamespace(time=lambda: net.now, monotonic=lambda: net.now, sleep=net.sleep)
    monkeypatch.setattr(live_link, "time", clock)
    net.link = live_link.LiveLink(net, {site: site for site in SITES}, DEADLINE, net.look)
    net.federation = Federation(net.link, RunStore(tmp_path, load_plan({"secure_sum": False}), list(SITES)), quorum=3)
    net.round = lambda number=1: net.federation.sum(Task(kind="train", run="r", round=number), WEIGHTS)["update"][0]
    return net


def test_a_slow_site_has_until_the_deadline_and_its_late_reply_is_never_counted(network):
    network.script["d"] = lambda task: ({1: 90, 2: 130, 3: 50}[task.round], update(1000 * task.round))
    assert network.round(1) == 1111
    began = network.now
    assert network.round(2) == 111 and network.now - began == pytest.approx(DEADLINE, abs=2)
    assert "too slow" in network.link.states["d"]
    assert network.round(3) == 3111


def test_a_dead_site_is_not_waited_for_and_rejoins(network):
    network.script["d"], network.offline["d"] = lambda task: (30 * (task.round == 1), update(1000)), (10, 12)
    assert network.round(1) == 111 and network.now < 12
    assert network.link.states["d"] == "is offline"
    network.sleep(5)
    assert network.round(2) == 1111


def test_below_the_quorum_the_run_waits_and_says_for_whom(network):
    network.offline |= {"c": (0, 500), "d": (0, 9000)}
    assert network.round() == 111 and 500 < network.now < 505
    assert network.waited_for == {"c", "d"}


def test_the_statistics_wait_for_every_site(network):
    network.offline["d"] = (0, 50)
    assert network.federation.sum(Task(kind="statistics", run="r"))["update"][0] == 1111


def test_a_restarted_site_gets_its_lost_task_and_the_model_again(network):
    network.federation.ask(Task(kind="load", run="r"), WEIGHTS)
    replies = iter([None, Parcel(Reply(error="not_loaded")), Parcel(Reply()), update(1000)])
    network.script["d"] = lambda task: (2, next(replies))
    assert network.round() == 1111 and network.now < 20
    assert [kind for site, kind in network.tasks if site == "d"] == ["load", "train", "train", "load", "train"]


@pytest.mark.parametrize(
    "reply",
    [
        update(1, size=4),
        update(np.nan),
        update(np.inf),
        Parcel(Reply(), {**update(1).arrays, "extra": np.ones(1)}),
        Parcel(Reply()),
        Parcel(Reply(error="failed"), update(1).arrays),
        ("{not json", update(1).pack()[1]),
        ("{}", np.ones(9, np.uint8)),
    ],
)
def test_a_bad_reply_is_not_counted_even_if_it_comes_first(network, reply):
    network.script["a"] = lambda task: (0, reply)
    assert network.round() == 1110
