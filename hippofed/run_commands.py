"""What a researcher or coordinator asks of a plan or a finished run."""

import json
from pathlib import Path
from typing import Annotated

import typer

from hippofed import api
from hippofed_model.errors import HippofedError

Sites = Annotated[list[Path], typer.Option("--site", help="A site file. Repeat it for each.", metavar="SITE.yaml")]
OptionalPlan = Annotated[Path | None, typer.Argument(help="Without one, the default EMAD plan.", metavar="[PLAN]")]
Split = Annotated[int | None, typer.Option(help="Deal one site's people into N virtual sites.", metavar="N")]
Preset = Annotated[str | None, typer.Option(help="tiny (the default), small or paper.")]


def compare(
    sites: Sites,
    out: Annotated[Path, typer.Option(help="The comparison's folder. The same command resumes it.", metavar="DIR")],
    plan: OptionalPlan = None,
    split: Split = None,
    preset: Preset = None,
    seeds: Annotated[int, typer.Option(help="How many seeds, from the plan's on.", min=1, max=100)] = 3,
    only: Annotated[list[str] | None, typer.Option(help="pooled, local or leave-one-out; may be repeated.")] = None,
    against: Annotated[
        list[Path] | None, typer.Option(help="Compare with this plan instead; may be repeated.", metavar="PLAN")
    ] = None,
) -> None:
    """Train a plan federated, pooled, at each site alone and without each site, and test each model everywhere."""
    from hippofed.display import show_comparison

    others = {path.stem: path for path in against or ()}
    if len(others) < len(against or ()):
        raise HippofedError("The plans of --against go by their file names, and two share one. Rename one.")
    show_comparison(
        api.compare(plan, sites=sites, out=out, split=split, preset=preset, seeds=seeds, only=only, against=others)
    )
    print(f"All figures are in {out / 'report.html'} and {out / 'comparison.json'}")


def evaluate(
    run: Annotated[Path, typer.Argument(help="A finished run's folder, or an exported model's.")],
    sites: Sites,
    out: Annotated[Path | None, typer.Option(help="Default: RUN/evaluations/SITES.", metavar="DIR")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Score a finished model on a new cohort."""
    from hippofed.display import show_results

    results = api.evaluate(run, sites=sites, out=out)
    if as_json:
        print(json.dumps(results, indent=1))
    else:
        show_results(results)


def report(
    run: Annotated[Path | None, typer.Argument(help="A finished run's folder.", metavar="[RUN]")] = None,
    server: Annotated[Path | None, typer.Option(help="Take this server's latest run.", metavar="DIR")] = None,
) -> None:
    """Write a run's report.html again, with its figures as SVG and its tables as CSV."""
    from hippofed_server.deployment.orders import orders
    from hippofed_server.report.page import write_report
    from hippofed_server.report.run import Run
    from hippofed_server.store import RunStore

    if server:
        run = server / "runs" / run if run else next((order.folder(server) for order in orders(server)[::-1]), None)
    if run is None:
        raise HippofedError("Give a run's folder, or with --server the folder of a server that has had a run.")
    write_report(Run.of(RunStore.open(run)), run)
    print(f"Wrote {run / 'report.html'}")


def plan_check(
    path: Annotated[Path, typer.Argument(metavar="PLAN")],
    device: Annotated[str, typer.Option(help="auto, cpu, cuda:N or mps.")] = "auto",
) -> None:
    """Validate a plan, and estimate a site's time, memory and traffic on this machine."""
    from hippofed_model.plans import load_plan

    plan = load_plan(path)
    print(f"{path} is a valid {plan.recipe} plan.", flush=True)

    from hippofed.display import show_table
    from hippofed_model.devices import resolve_device
    from hippofed_server.report.parts import Cell, Table
    from hippofed_sim.estimate import estimate

    costs, memory = estimate(plan, where := resolve_device(device))
    rows: list[list[Cell]] = [
        [
            cost.name,
            cost.rounds,
            f"{cost.parameters:,}",
            f"{cost.seconds:.0f}",
            f"{8e-6 * cost.parameters * cost.rounds:.1f}",
        ]
        for cost in costs
    ]
    caption = f"For each site, on {where}, from one step on synthetic people. Memory peaked at {memory / 2**30:.1f} GiB"
    show_table(Table("", caption, ["Stage", "Rounds", "Trained parameters", "Seconds", "MB, both ways"], rows))
    print("Validation and tests come on top. RFT is timed on an untrained decoder, whose reports are the longest.")


def site_baseline(
    path: Annotated[Path, typer.Argument(metavar="SITE.yaml")],
    run: Annotated[str | None, typer.Option(help="A run's ID. Default: the latest that this site finished.")] = None,
) -> None:
    """Train a run's plan on this site alone, and show what joining gained. Nothing leaves this machine."""
    from hippofed.display import show_comparison
    from hippofed_client.site_file import load_site_file
    from hippofed_sim.local_baseline import local_baseline

    comparison, folder = local_baseline(load_site_file(path), run)
    show_comparison(comparison)
    print(f"The local model and all figures are in {folder}")
