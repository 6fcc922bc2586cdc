"""Results and cases, as a terminal shows them. Users' text is never read as markup."""

from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.table import Table

if TYPE_CHECKING:
    from hippofed_model.case import Case


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def show_results(results: dict[str, Any]) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    table = Table("Site", "Task", "Visits", "People", "Accuracy", "AUC", box=None)
    unscored: dict[str, list[str]] = {}
    for site, tasks in results["test"].items():
        for task, result in tasks.items():
            if result["reason"] is None:
                counts = (str(result["n"]), str(result["people"]))
                table.add_row(site, task, *counts, _figure(result["accuracy"]), _figure(result["auc"]))
            elif site == "all" or results["test"]["all"][task]["reason"] is None:
                unscored.setdefault(result["reason"], []).append(task if site == "all" else f"{task} at {site}")
    console.print(f"\nTest results. {results['notice']}", style="bold")
    if table.rows:
        console.print(table)
    for reason, tasks in unscored.items():
        console.print(f"No figure ({reason}): {', '.join(tasks[:10])}{', ...' * (len(tasks) > 10)}")
    for section in ("reports", "grounding"):
        figures = ", ".join(f"{name} {_figure(value)}" for name, value in results.get(section, {}).items())
        console.print(f"{section.capitalize()}: {figures}")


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
