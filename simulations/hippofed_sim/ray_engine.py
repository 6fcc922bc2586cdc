"""Virtual sites on the actors of Flower's Ray runtime: one actor for each GPU, or else for a share of the cores.

Flower's own scheduler gives a message to whichever actor is idle. A site keeps its keys in memory, so here it stays
with one actor. The actors reopen the records that `Site.join` has stored, so a cluster must share its files.
"""

import os
import secrets
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from hippofed_client.app import client_app
from hippofed_client.model_slot import ModelSlot
from hippofed_client.records import Records
from hippofed_client.site import Site
from hippofed_client.site_file import SiteFile
from hippofed_model.devices import resolve_device
from hippofed_model.errors import HippofedError
from hippofed_model.plan import Plan
from hippofed_model.progress import log
from hippofed_model.secure_sum.participant import Roster
from hippofed_sim.grid import Dispatch, assume_identity


class Joined(NamedTuple):
    """All that an actor needs to reopen a site."""

    file: SiteFile
    run: str
    plan: Plan
    roster: Roster
    only_tests: bool


_apps: dict[tuple[str, str], ClientApp] = {}
_slots = cache(ModelSlot)


def require_ray() -> None:
    if not find_spec("ray"):
        raise HippofedError("--engine ray needs Ray. In hippofed's folder, run: pip install '.[ray]'")


@contextmanager
def on_ray(sites: Sequence[Joined], cores: int) -> Iterator[list[Dispatch]]:
    """Start Ray on `cores` of this machine, or join the cluster that RAY_ADDRESS names."""
    # Ray's sockets lie up to 85 bytes below TMPDIR, a socket's path may have 107, and a scheduler's is long.
    parent = None if len(os.fsencode(tempfile.gettempdir())) <= 20 else "/tmp"
    with tempfile.TemporaryDirectory(prefix="ray-", dir=parent) as folder, _started(Path(folder), cores) as ray:
        from flwr.simulation.ray_transport.ray_actor import BasicActorPool, ClientAppActor

        pool = BasicActorPool(ClientAppActor, _share([node["Resources"] for node in ray.nodes()], len(sites)), {})
        pool.add_actors_to_pool(min(len(sites), pool.actors_capacity))
        log.info("Ray runs %d sites on %d actors.", len(sites), pool.num_actors)

        def dispatch(actor: Any, site: Joined, message: Message, context: Context) -> Callable[[], Message]:
            future = actor.run.remote(partial(_app, site), message, site.file.name, context)
            return lambda: ray.get(future)[1]

        try:
            yield [partial(dispatch, pool.pool[place % pool.num_actors], site) for place, site in enumerate(sites)]
        except ray.exceptions.RayError as error:
            cause = str(error).strip().splitlines()[-1]
            raise HippofedError(f"A Ray actor failed: {cause}\nThe same command resumes the run.") from None


@contextmanager
def _started(folder: Path, cores: int) -> Iterator[Any]:
    """A Ray of our own listens on loopback alone, and only to the holder of a fresh token."""
    home, cluster = os.environ.get("HOME", ""), os.environ.get("RAY_ADDRESS")
    options: dict[str, Any] = {"log_to_driver": False, "logging_level": "ERROR"}
    if not cluster:
        os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=_token())
    import ray

    if not cluster:
        # Unless it finds this file in its home, Ray asks the cloud's metadata addresses where it is running.
        (folder / "ray_bootstrap_config.yaml").write_text("{}")
        options |= {"num_cpus": cores, "include_dashboard": False, "_temp_dir": str(folder)}
        options["runtime_env"] = {"env_vars": {"HOME": str(Path.home())}}
        os.environ["HOME"] = str(folder)
    try:
        try:
            ray.init(cluster or "local", **options)
        finally:
            os.environ["HOME"] = home
        yield ray
    except ConnectionError as error:
        raise HippofedError(f"Ray cannot be reached ({error}). Check RAY_ADDRESS.") from None
    finally:
        ray.shutdown()


@cache
def _token() -> str:
    """Ray reads it once for each process."""
    return secrets.token_hex(32)


def _share(nodes: Sequence[dict[str, float]], sites: int) -> dict[str, int | float]:
    if with_gpus := [node for node in nodes if node.get("GPU")]:
        return {"num_gpus": 1, "num_cpus": max(1, min(node.get("CPU", 0) // node["GPU"] for node in with_gpus))}
    cores = [node["CPU"] for node in nodes if node.get("CPU")]
    return {"num_cpus": max(1, min(sum(cores) // sites, *cores))}


def _app(joined: Joined) -> ClientApp:
    """Runs in an actor, whose sites share one model. Ray shows the actor only its own GPU."""
    file, key = joined.file, (joined.run, joined.file.name)

    def unshared() -> Records:
        raise HippofedError(f"{file.work_dir} must be on a disk that all of the cluster's machines share.")

    if key not in _apps:
        assume_identity()
        site = Site(file, _slots(resolve_device("cpu" if file.device == "cpu" else "auto")))
        site.join(joined.run, joined.plan, joined.roster, unshared, only_tests=joined.only_tests)
        _apps[key] = client_app(site)
    return _apps[key]
