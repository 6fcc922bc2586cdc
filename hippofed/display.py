"""Results and cases, as a terminal shows them. Users' text is never read as markup."""

from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.table import Table

if TYPE_CHECKING:
    from hippofed_model.case import Case
    from hippofed_server.report import parts
    from hippofed_server.report.run import Comparison


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def show_results(results: dict[str, Any]) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    console.width = max(console.width, 120)
    baselines = [name for name in ("logistic", "mmse") if name in results["models"]]
    headings = ("Site", "Task", "Visits", "People", "Accuracy", "AUC", "95% interval")
    table = Table(*headings, *(f"AUC of {name}" for name in baselines), box=None, pad_edge=False)
    unscored: dict[str, list[str]] = {}
    for site, tasks in results["test"].items():
        for task, result in tasks.items():
            if result["reason"] is None:
                table.add_row(
                    site + " (external)" * (site in results["external"]),
                    *(task, str(result["n"]), str(result["people"])),
                    *(_figure(result["accuracy"]), _figure(result["auc"])),
                    "-".join(f"{end:.2f}" for end in result["intervals"].get("auc", ())),
                    *(_figure(results["models"][name][site][task]["auc"]) for name in baselines),
                )
            elif site == "all" or results["test"]["all"][task]["reason"] is None:
                unscored.setdefault(result["reason"], []).append(task if site == "all" else f"{task} at {site}")
    console.print(f"\nTest results. {results['notice']}", style="bold")
    if table.rows:
        console.print(table)
    for reason, tasks in unscored.items():
        console.print(f"No figure ({reason}): {', '.join(tasks[:10])}{', ...' * (len(tasks) > 10)}")
    sections: dict[str, list[str]] = {}
    for name, figure in results["figures"]["all"].items():
        section, _, name = name.partition(".")
        sections.setdefault(section, []).append(f"{name} {_figure(figure['mean'])}")
    for section, figures in sections.items():
        console.print(f"{section.capitalize()}: {', '.join(figures)}")
    if privacy := results["privacy"]:
        spent = ", ".join(f"{site} {_figure(epsilon)}" for site, epsilon in privacy["epsilon"].items())
        console.print(f"These figures are noised. Epsilon spent, at delta {privacy['budget']['delta']:g}: {spent}")


def show_table(table: "parts.Table") -> None:
    from hippofed_server.report.parts import shown

    console = Console(markup=False, highlight=False, emoji=False)
    console.width = max(console.width, 120)
    laid_out = Table(*table.headings, box=None, pad_edge=False)
    for row in table.rows:
        laid_out.add_row(*map(shown, row))
    console.print(f"\n{table.caption}", style="bold")
    console.print(laid_out)


def show_comparison(comparison: "Comparison") -> None:
    for table in comparison.tables(brief=True):
        show_table(table)
    print(f"\n{comparison.notice}")


def show_case(case: "Case") -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    centres = case.centres
    table = Table("Reasoning", "Evidence", "Anatomy (MNI mm)", box=None)
    for sentence in case.sentences:
        places = (f"{region} {tuple(centres[region])}" if region in centres else region for region in sentence.regions)
        table.add_row(sentence.text + " *" * sentence.repaired, ", ".join(sentence.evidence), "\n".join(places))
    console.print(table)
    console.print(f"\nDiagnosis: {case.diagnosis}\nConfidence: {case.confidence}", style="bold")
    if case.probabilities:
        console.print("Probabilities: " + ", ".join(f"{label} {p:.2f}" for label, p in case.probabilities.items()))
    if case.appendix:
        console.print(case.appendix)
    if any(sentence.repaired for sentence in case.sentences):
        console.print("* Written by rule, because the decoder left it out or got it wrong.")
    for note in case.notes:
        console.print(note)
    console.print("Trained on synthetic data. " * case.synthetic + "Research software, not a medical device.")
