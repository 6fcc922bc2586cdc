"""The report's account of training: curves, attendance, traffic, privacy and methods."""

import math
from importlib.metadata import version

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from hippofed_server.report.parts import Cell, Chart, Section, Table
from hippofed_server.report.run import Run

CURVES_ACROSS = 4
METHODS = {"fedavg": "FedAvg", "fedprox": "FedProx", "fedadam": "FedAdam"}


def training_section(run: Run) -> Section:
    if not any(run.history.values()):
        return Section("Training", [])
    rows: list[list[Cell]] = [
        [
            *(stage, len(rounds), run.results["stages"][stage]["best_round"]),
            f"{sum(record.seconds for record in rounds):.1f}",
            f"{rounds[0].size / 1e6:.2f}",
            f"{sum(2 * record.size * len(record.sites) for record in rounds) / 1e6:.1f}",
        ]
        for stage, rounds in run.history.items()
        if rounds
    ]
    headings = ["Stage", "Rounds", "Round handed on", "Seconds", "MB each way, a site and round", "MB in all"]
    traffic = Table("traffic", "Time and traffic of the training rounds", headings, rows)
    curves = {stage: [s["loss"] for s in found["validation"]] for stage, found in run.results["stages"].items()}
    curves = {stage: losses for stage, losses in curves.items() if any(loss is not None for loss in losses)}
    return Section("Training", [*([_curves(run, curves)] if curves else []), _attendance(run), traffic])


def _curves(run: Run, curves: dict[str, list[float | None]]) -> Chart:
    down = math.ceil(len(curves) / CURVES_ACROSS)

    def draw(figure: Figure) -> None:
        for place, (stage, losses) in enumerate(curves.items(), start=1):
            axes = figure.add_subplot(down, min(CURVES_ACROSS, len(curves)), place, title=stage, xlabel="Round")
            known = [(number, loss) for number, loss in enumerate(losses) if loss is not None]
            axes.plot(*zip(*known, strict=True), ".-")
            axes.axvline(run.results["stages"][stage]["best_round"], color="grey", linestyle=":")
            axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))

    caption = "The federation's validation loss by stage. The dotted line marks the round that was handed on"
    return Chart("learning_curves", caption, draw, (9, 2.3 * down))


def _attendance(run: Run) -> Table:
    rows: list[list[Cell]] = []
    for stage, rounds in run.history.items():
        first = 1
        for number, record in enumerate(rounds, start=1):
            if number == len(rounds) or rounds[number].sites != record.sites:
                absent = [site for site in run.sites if site not in (*record.sites, *run.plan.external)]
                span = f"{first} to {number}" if first < number else str(number)
                rows.append([stage, span, ", ".join(record.sites), ", ".join(absent) or "none"])
                first = number + 1
    return Table("attendance", "Who took part in each round", ["Stage", "Rounds", "Summed", "Absent"], rows)


def privacy_section(run: Run) -> Section:
    privacy = run.results["privacy"]
    summed = (
        "The server saw the sites' numbers only as secure sums."
        if run.plan.secure_sum
        else "The secure sum was off, so the server saw each site's sums."
    )
    gated = f"Figures about fewer than {run.results['min_people']} people are withheld."
    if not privacy:
        return Section("Privacy", [f"No differential privacy. {summed} {gated}"])
    rows = [
        [run.title(site), epsilon, f"{privacy['budget']['delta']:g}"] for site, epsilon in privacy["epsilon"].items()
    ]
    earlier = " The earlier run that this one began from is not included." * bool(run.plan.start_from)
    noised = "Test figures carry noise, count each person's last visit, and come from coarse histograms."
    caption = f"Privacy spent on each person by this run, of the epsilon {privacy['budget']['epsilon']:g} agreed"
    return Section(
        "Privacy", [f"{summed} {noised}{earlier}", Table("privacy", caption, ["Site", "Epsilon", "Delta"], rows)]
    )


def methods_section(run: Run) -> Section:
    plan, statistics = run.plan, run.statistics
    inputs = [
        f"{len(statistics.measures)} measures",
        *["the MRI"] * statistics.scans,
        *["questions"] * statistics.questions,
    ]
    schedules = plan.schedules
    stages = "; ".join(
        f"{name}, {len(rounds)} rounds of {schedules[name].local_steps} steps on {schedules[name].batch_size} people"
        for name, rounds in run.history.items()
    )
    trained = (
        f"People were split 70/10/20 into training, validation and test by a hash of their ID and seed {plan.seed}, "
        "unless a data set gave its own split. Scales and norms came from training people, and the choice of round "
        f"and the calibration from validation people. The stages were: {stages or 'none'}. Updates were combined by "
        f"{METHODS[plan.aggregation.method]}, weighted by training people."
        if run.results["stages"]
        else "It was tested as it stood, on all people of a site that had not trained it."
    )
    intervals = (
        "Intervals redraw the released counts with their sampling error and their noise."
        if run.results["privacy"]
        else "Intervals come from 1,000 Poisson bootstrap replicates of people within class. McNemar's exact test "
        "takes each person's first visit. The baselines are ridge logistic regressions, fitted by Newton's method."
    )
    libraries = ", ".join(f"{name} {version(name)}" for name in ("hippofed", "flwr", "torch", "transformers", "monai"))
    text = (
        f"The {plan.recipe} model, preset {plan.preset}, read {' and '.join(inputs)} of {statistics.people} training "
        f"people. {trained} AUC is the macro average, from summed histograms of the probabilities. {intervals} "
        f"This report was written with {libraries}. To repeat the run, give the plan below to `hippofed simulate`."
    )
    return Section("Methods", [text, f"Measures: {', '.join(statistics.measures) or 'none'}."])
