"""The `hippofed` command. Results go to standard output; progress and problems to standard error."""

import logging
import shlex
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from hippofed import api, case_commands, deployment_commands
from hippofed.audit_commands import audit
from hippofed.mri_commands import mri
from hippofed.run_commands import (
    OptionalPlan,
    Preset,
    Sites,
    Split,
    compare,
    evaluate,
    plan_check,
    report,
    site_baseline,
)
from hippofed.service_commands import bundle, serve
from hippofed.site_commands import site
from hippofed_model.errors import HippofedError

app = typer.Typer(
    help="Federated training of evidence-grounded Alzheimer's report models. Research software, not a medical device.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
plan = typer.Typer(help="Write or check a training plan.", no_args_is_help=True)
app.add_typer(site, name="site")
app.add_typer(plan, name="plan")

Out = Annotated[Path, typer.Option(help="The run's folder. The same command again resumes it.", metavar="RUN")]
People = Annotated[int, typer.Option(help="Synthetic people, over all three sites.", min=30, max=100_000)]


@app.command()
def demo(
    out: Out = Path("runs/demo"),
    people: People = 900,
    plan: Annotated[Path | None, typer.Option(help="A plan to use instead of the default.")] = None,
) -> None:
    """Train on three synthetic sites, test the model, and report on one case."""
    from hippofed.display import show_case, show_results
    from hippofed_model.plans import load_plan
    from hippofed_sim.demo import run_demo

    done = run_demo(load_plan(plan), out, people)
    show_results(done.results)
    print("\nA synthetic patient whom the model has not seen:\n")
    show_case(done.case)
    program = "hippofed" if sys.argv[0].endswith(".py") else sys.argv[0]
    command = [program, "diagnose", str(out), "--clinical", str(done.patient), "--scan", str(done.scan), "--aligned"]
    command += ["--html", str(out / "case.html")]
    print(f"\nThe run's report: {out / 'report.html'}")
    print(f"Next, for a page on which each sentence shows its evidence and anatomy:\n  {shlex.join(command)}")


@app.command()
def synthesise(folder: Annotated[Path, typer.Argument(metavar="DIR")], people: People = 900) -> None:
    """Write the demo's three synthetic sites, to try a deployment on."""
    from hippofed_sim.synthetic.cohorts import write_sites

    print("Wrote synthetic sites:", *write_sites(folder, people, 0), sep="\n  ")


@app.command()
def simulate(
    sites: Sites,
    out: Out,
    plan: OptionalPlan = None,
    split: Split = None,
    preset: Preset = None,
    engine: Annotated[str, typer.Option(help="local, or ray to run the sites side by side on many GPUs.")] = "local",
) -> None:
    """Train a plan over virtual sites on this machine."""
    from hippofed.display import show_results

    show_results(api.simulate(plan, sites=sites, out=out, split=split, preset=preset, engine=engine))
    print(f"All figures are in {out / 'report.html'} and {out / 'results.json'}")


case_commands.register(app, site)


@plan.command("init")
def plan_init(
    path: Annotated[Path, typer.Argument(metavar="PLAN")],
    recipe: Annotated[str, typer.Option(help="emad, classifier or logic.")] = "emad",
    preset: Annotated[str, typer.Option(help="tiny, small or paper.")] = "tiny",
) -> None:
    """Write a commented plan."""
    from hippofed_model.plans import write_plan

    write_plan(path, recipe, preset)
    print(f"Wrote {path}. Run it with: hippofed simulate {shlex.quote(str(path))} --site SITE.yaml --out RUN")


for command in (compare, evaluate, report, mri, serve, bundle):
    app.command()(command)
site.command()(audit)
site.command("baseline")(site_baseline)
plan.command("check")(plan_check)
deployment_commands.register(app, site)


def main() -> None:
    log = logging.getLogger("hippofed")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    # A scheduler's signal unwinds as Ctrl-C does, so that no temporary copy of a record is left behind.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        app(prog_name="hippofed")
    except HippofedError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(f"Error: {error}. Check the path, its permissions and the free space.")
