"""The process that runs the ServerApp for one order: preflight, the run itself, and the model's delivery."""

import sys
import time
from pathlib import Path

import torch

from hippofed_model.deployment.base_models import model_digest
from hippofed_model.deployment.enrolment import VERSION
from hippofed_model.errors import HippofedError
from hippofed_model.progress import log
from hippofed_model.protocol import FINAL, Offer, Status, Task
from hippofed_model.saved_model import load_model
from hippofed_server.app import server_app
from hippofed_server.deployment.control import Control, Running, ServerDown
from hippofed_server.deployment.grid import LINK_ERRORS, SuperLinkGrid, bundle, flower_run
from hippofed_server.deployment.live_link import LiveLink
from hippofed_server.deployment.orders import FAILED, Order
from hippofed_server.deployment.presence import Activity, Sighting
from hippofed_server.federation import Federation
from hippofed_server.report.page import write_report
from hippofed_server.report.run import Run
from hippofed_server.rounds import hand_out
from hippofed_server.store import RunStore, exclusive

DISK_PAUSE_SECONDS = 5
UNDECIDED = ("preparing", "awaiting_approval")


def main() -> None:
    """Exit with 0 when the run has finished, FAILED when it cannot, and anything else to be started again."""
    server = Path(sys.argv[1])
    order = Order.read(server / "runs" / sys.argv[2] / "order.json")
    running, control = Running.read(Running.path(server)), Control(server)

    def look(activity: Activity) -> dict[str, Sighting]:
        return {site: Sighting(**seen) for site, seen in control.call("look", **activity.model_dump()).items()}

    with flower_run(running.superlink, running.token.encode(), bundle()) as grid:
        link = LiveLink(grid, {site: order.roster[site] for site in order.sites}, order.deadline, look)
        while True:
            try:
                with exclusive(order.folder(server)):
                    return _carry_out(order, order.folder(server), grid, link)
            except OSError as error:
                log.warning("The run's folder cannot be written (%s). Free some space; the run will go on.", error)
                time.sleep(DISK_PAUSE_SECONDS)
            except (ServerDown, *LINK_ERRORS):
                raise
            except Exception as error:
                expected = isinstance(error, HippofedError)
                log.error("%s", error, exc_info=not expected, extra={"fields": {"event": "failed"}})
                sys.exit(FAILED)


def _carry_out(order: Order, folder: Path, grid: SuperLinkGrid, link: LiveLink) -> None:
    store = RunStore(folder, order.plan, order.sites, order.id)
    link.quorum = quorum = _preflight(order, store, link)
    federation = Federation(link, store, quorum)
    if not (folder / "results.json").exists():
        server_app(store, lambda _: federation)(grid, grid.context)
    write_report(Run.of(store), folder)
    hand_out(federation, store.id, load_model(folder, torch.device("cpu")), FINAL, link.sites)
    if missed := [site for site in link.sites if link.states.get(site)]:
        log.warning("The model did not reach %s. `hippofed resume` sends it again.", ", ".join(missed))


def _preflight(order: Order, store: RunStore, link: LiveLink) -> int:
    """Ask each site whether it can do the plan, and return the quorum. A run starts with all, and resumes with any."""
    models = {name: model_digest(name) for name in order.plan.pretrained_models}
    offer = Offer(
        version=VERSION, plan=order.plan.model_dump_json(), roster=order.roster, sites=order.sites, models=models
    )
    statuses: dict[str, Status] = {}
    agreed = store.read("preflight.json") if store.started else None
    unready, began = order.sites, time.monotonic()
    while True:
        for site, reply in link.exchange(dict.fromkeys(unready, Task(kind="preflight", run=order.id, offer=offer))):
            status = reply.header.status or Status(state="failed")
            if status != statuses.get(site):
                log.info("%s %s.", site, status.explain(order.plan))
            statuses[site], link.states[site] = status, "" if status.state == "ready" else status.explain(order.plan)
        unready = [site for site in unready if site not in statuses or statuses[site].state != "ready"]
        if agreed or not unready:
            break
        if refusing := [site for site in unready if site in statuses and statuses[site].state not in UNDECIDED]:
            reasons = [f"  {site} {statuses[site].explain(order.plan)}." for site in refusing]
            raise HippofedError("\n".join(["Not every site can do this plan:", *reasons]))
        link.announce_wait([site for site in unready if site not in statuses or statuses[site].state != "preparing"])
        time.sleep(min(15, 0.3 + (time.monotonic() - began) / 10))
    link.announce_wait([])

    if not agreed:
        agreed = {"min_contributors": max(status.min_contributors for status in statuses.values())}
        store.write("preflight.json", agreed)
    return _quorum(order, agreed["min_contributors"])


def _quorum(order: Order, min_contributors: int) -> int:
    sites = len(order.sites) - len(order.plan.external)
    # The secure sum can recover from dropouts only while more than half of the sites answer.
    least = max(min_contributors, sites // 2 + 1) if order.plan.secure_sum else 1
    quorum = order.quorum or max(least, sites // 2 + 1)
    if quorum < least:
        raise HippofedError(
            f"A secure sum over these sites needs {least} of them: more than half, and each site's "
            f"`policy.min_contributors`. Resume with --quorum {least}."
        )
    if quorum == sites:
        log.info("Each round needs all %d sites, so the run waits whenever one is away.", sites)
    else:
        log.info("Each round needs %d of the %d sites.", quorum, sites)
    return quorum
