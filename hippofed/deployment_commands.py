"""The commands of a deployment: the coordinator's, and a site admin's."""

import json
import shlex
import sys
import time
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any

import typer

from hippofed_model.errors import HippofedError

ENROLMENT_SECONDS = 30

server = typer.Typer(help="Run a consortium's server, and manage its sites.", no_args_is_help=True)

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The server's folder.")]
Server = Annotated[Path, typer.Option("--server", metavar="DIR", help="The server's folder.")]
Name = Annotated[str, typer.Argument(metavar="NAME", help="The site's name.")]
SitePath = Annotated[Path, typer.Argument(metavar="SITE.yaml")]
Days = Annotated[float, typer.Option(help="How long the invitation lasts.", min=0, max=90)]
Metrics = Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Where Prometheus scrapes. Default: loopback.")]
Quorum = Annotated[int | None, typer.Option(help="Sites that a round needs. Default: the fewest that is safe.", min=1)]
Deadline = Annotated[
    float | None, typer.Option(metavar="SECONDS", help="A site's time for a task. Default: 3600.", min=1, max=604_800)
]
Detach = Annotated[bool, typer.Option("--detach", help="Return at once, instead of showing progress.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def register(app: typer.Typer, site: typer.Typer) -> None:
    """Add them to the `hippofed` and `hippofed site` commands."""
    app.add_typer(server, name="server")
    for command in (run, status, stop, resume):
        app.command()(command)
    site.command("start")(site_start)
    site.command("approve")(site_approve)
    site.command("status")(site_status)


@server.command()
def start(
    folder: Folder,
    host: Annotated[str | None, typer.Option(help="The name that sites dial. Default: this machine's.")] = None,
    port: Annotated[int | None, typer.Option(help="The public port. Default: 8443.", min=1, max=65535)] = None,
    bind: Annotated[str, typer.Option(help="The address to listen on.")] = "0.0.0.0",
    site: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Invite a site. Repeat it for each.")] = None,
    metrics: Metrics = None,
) -> None:
    """Serve a consortium, in the foreground. The first start creates it; later ones keep its host and port."""
    from hippofed_server.deployment.server import serve

    serve(folder, host, port, bind, site or [], metrics)


@server.command()
def add(folder: Folder, name: Name, days: Days = 7) -> None:
    """Invite a new site."""
    from hippofed_server.deployment.consortium import Consortium

    consortium = Consortium(folder)
    if name in consortium.register.roster:
        raise HippofedError(f"{name} is already enrolled. To replace its key, use `hippofed server renew`.")
    print(f"Send {name} its invitation, by a private route: {consortium.invite(name, days)}")


@server.command()
def renew(folder: Folder, name: Name, days: Days = 7) -> None:
    """Invite a site again, so that it makes a new key. Its old key works until then."""
    from hippofed_server.deployment.consortium import Consortium

    consortium = Consortium(folder)
    consortium.require(name)
    print(f"Send {name} its new invitation, by a private route: {consortium.invite(name, days)}")


@server.command()
def revoke(folder: Folder, name: Name) -> None:
    """Shut a site out at once, and cancel its invitation."""
    from hippofed_server.deployment.consortium import Consortium

    Consortium(folder).revoke(name)
    print(f"{name} is revoked.")


@server.command()
def backup(folder: Folder, archive: Annotated[Path, typer.Argument(metavar="FILE.tar")]) -> None:
    """Copy the consortium's keys, sites and runs into one file. The server may be running."""
    from hippofed_server.deployment.backup import back_up

    back_up(folder, archive)
    print(f"Wrote {archive}. It holds the consortium's private key, so keep it secret.")


@server.command()
def restore(archive: Annotated[Path, typer.Argument(metavar="FILE.tar")], folder: Folder) -> None:
    """Unpack a backup into a new folder."""
    from hippofed_server.deployment import backup

    backup.restore(archive, folder)
    print(f"Restored. Start it with: hippofed server start {shlex.quote(str(folder))}")
    print("Sites that were revoked after the backup must be revoked again.")


def run(
    plan: Annotated[Path, typer.Argument(metavar="PLAN")],
    folder: Server,
    site: Annotated[list[str] | None, typer.Option(metavar="NAME", help="A site to train with. Default: all.")] = None,
    name: Annotated[str | None, typer.Option(help="The run's folder in DIR/runs. Default: run-N.")] = None,
    quorum: Quorum = None,
    deadline: Deadline = None,
    detach: Detach = False,
) -> None:
    """Train a plan across the consortium. The run goes on if this command ends."""
    from hippofed_model.plans import load_plan

    order = {"plan": load_plan(plan).model_dump(), "name": name, "sites": site or []}
    _await_enrolment(folder, site)
    _launch(folder, "run", detach, **order, quorum=quorum, deadline=deadline)


def resume(
    folder: Server,
    name: Annotated[str | None, typer.Argument(metavar="[RUN]", help="Default: the latest.")] = None,
    quorum: Quorum = None,
    deadline: Deadline = None,
    detach: Detach = False,
) -> None:
    """Go on with a stopped or failed run, follow one that is going on, or send a finished model again."""
    _launch(folder, "resume", detach, name=name, quorum=quorum, deadline=deadline)


def stop(folder: Server) -> None:
    """Stop the run that is going on. It keeps its finished rounds."""
    from hippofed_server.deployment.control import Control

    name = Control(folder).call("stop")
    print(f"Stopped {name}. Go on with: hippofed resume --server {shlex.quote(str(folder))}")


def status(folder: Server, as_json: Json = False) -> None:
    """Show the run's stage, round and time left, and each site's state."""
    from hippofed_server.deployment.consortium import Consortium
    from hippofed_server.deployment.control import Control, ServerDown
    from hippofed_server.deployment.status import stored_status

    try:
        state = Control(folder).call("status")
        del state["lines"]
    except ServerDown:
        state = stored_status(Consortium(folder))
    if as_json:
        print(json.dumps(state, indent=1))
        return
    rows = {"Server": f"{state['server']} at {state['address']}", "Roster": state["roster"]}
    if latest := state["run"]:
        rounds = (f"{stage.upper()} {latest['done'][stage]}/{count}" for stage, count in latest["rounds"].items())
        left, deadline = latest["seconds_left"], latest["deadline_in"]
        rows |= {
            "Run": f"{latest['name']}, {latest['state']}, in {latest['folder']}",
            "Problem": latest["problem"],
            "Rounds": ", ".join(rounds),
            "Time left": left and f"about {timedelta(seconds=left)} of training, at the latest rounds' pace",
            "Deadline": deadline and f"in {timedelta(seconds=max(0, deadline))}",
            "Quorum": latest["quorum"] and f"{latest['quorum']} of {', '.join(latest['sites'])}",
            "Waiting for": ", ".join(latest["waiting_for"]),
            "Latest": latest["latest"],
        }
    _show(rows | {f"Site {site}": text for site, text in state["sites"].items()})


def site_start(
    path: SitePath,
    invite: Annotated[Path | None, typer.Option(metavar="FILE", help="The coordinator's invitation.")] = None,
    proxy_ca: Annotated[Path | None, typer.Option(metavar="FILE", help="The CA of a proxy that inspects TLS.")] = None,
    metrics: Metrics = None,
) -> None:
    """Take part in the consortium, in the foreground. The site only dials out."""
    from hippofed_client.deployment import service

    service.start(path, invite, proxy_ca, metrics)


def site_approve(path: SitePath, yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False) -> None:
    """Read the plan or the change of roster that is waiting, and approve it."""
    from hippofed_client.deployment.approval import Approvals
    from hippofed_client.site_file import load_site_file

    approvals = Approvals(load_site_file(path))
    if (request := approvals.pending()) is None:
        print("Nothing awaits approval.")
        return
    print(approvals.summary(request))
    if not yes:
        typer.confirm("Approve?", abort=True)
    approvals.approve(request)
    print("Approved.")


def site_status(path: SitePath, as_json: Json = False) -> None:
    """Show whether the site is running and connected, what awaits approval, and what it last did."""
    from hippofed_client.deployment import service
    from hippofed_client.site_file import load_site_file

    state = service.status(load_site_file(path))
    if as_json:
        print(json.dumps(state, indent=1))
        return
    _show(
        {
            "Site": f"{state['site']}, {'running' if state['running'] else 'not running'}",
            "Server": " ".join(state["problems"]) or f"{state['server']}, reachable",
            "Roster": state["roster"],
            "Waiting": state["awaiting_approval"] and f"for you: hippofed site approve {shlex.quote(str(path))}",
            "Model": state["models"] and state["models"][-1],
            "Lately": "\n".join(state["recent"]),
        }
    )


def _show(rows: dict[str, Any]) -> None:
    width = max(map(len, rows)) + 2
    for name, text in rows.items():
        if text:
            print(name.ljust(width) + text.replace("\n", "\n" + " " * width))


def _await_enrolment(folder: Path, sites: list[str] | None) -> None:
    """Sites that were started a moment ago need a few seconds."""
    from hippofed_server.deployment.control import Control

    control = Control(folder)
    for second in range(ENROLMENT_SECONDS):
        states = control.call("status")["sites"]
        invited = [site for site in sites or states if states.get(site) == "invited"]
        if not invited:
            return
        if not second:
            print(f"Waiting up to {ENROLMENT_SECONDS} s for {', '.join(invited)} to enrol.", file=sys.stderr)
        time.sleep(1)


def _launch(folder: Path, action: str, detach: bool, **arguments: Any) -> None:
    from hippofed_server.deployment.control import Control

    name = Control(folder).call(action, **arguments)
    where = f"--server {shlex.quote(str(folder))}"
    print(f"{name} is going on, and needs no terminal. See it with: hippofed status {where}", file=sys.stderr)
    if detach:
        return
    outcome = _follow(folder)
    if outcome["state"] != "finished":
        raise HippofedError(f"{name} has {outcome['state']}. {outcome['problem']}\nTo go on: hippofed resume {where}")
    from hippofed.display import show_results

    results = Path(outcome["folder"], "results.json")
    show_results(json.loads(results.read_bytes()))
    print(f"All figures are in {results.with_name('report.html')} and {results}")


def _follow(folder: Path) -> dict[str, Any]:
    """Print the run's progress until it ends, through any restart of the server."""
    from hippofed_server.deployment.control import Control, ServerDown

    control, after, down = Control(folder), 0, False
    while True:
        try:
            state, down = control.call("status", after=after), False
        except ServerDown as error:
            if not down:
                print(f"{error}\nThe run then resumes by itself.", file=sys.stderr)
            down = True
        else:
            for number, line in state["lines"]:
                print(line, file=sys.stderr)
                after = number
            if state["run"]["state"] != "running":
                return dict(state["run"])
        time.sleep(0.5)
