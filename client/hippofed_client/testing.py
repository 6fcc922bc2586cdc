"""A site's test of the finished model: what it keeps of it, and what it adds to the federation's sums."""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import torch

from hippofed_client import training
from hippofed_client.policy import Policy
from hippofed_model.baselines import predict_baselines
from hippofed_model.example import Example
from hippofed_model.files import FORMAT, require_format, write_atomically
from hippofed_model.finding import MAIN, Finding, Prediction
from hippofed_model.metrics import disclosure
from hippofed_model.metrics.disclosure import Clearance
from hippofed_model.metrics.scoring import Outcome, Scoring
from hippofed_model.metrics.tasks import TASKS, groups_of
from hippofed_model.progress import track
from hippofed_model.recipes.base import Recipe
from hippofed_model.seeds import seed_from
from hippofed_model.spreadsheets import as_text, to_csv
from hippofed_model.sums import Sums

KEPT = "kept"
"""The folder of whatever else a recipe keeps of a site's test."""


@torch.no_grad()
def examine(recipe: Recipe, examples: Sequence[Example], folder: Path, deadline: float) -> list[Outcome]:
    """Test every example, and keep the outcomes in the site's folder for the run."""
    findings: list[Finding] = []
    for batch in track(training.in_batches(examples), f"{folder.name}: test batches"):
        training.require_time(deadline)
        findings += recipe.test(batch)
    if examples:
        recipe.keep(examples, findings, folder / KEPT)
    baselines = predict_baselines([example.visit for example in examples], recipe.spec.statistics)
    outcomes = [
        Outcome(
            example.person,
            example.visit.date,
            example.visit.diagnosis,
            groups_of(example.visit),
            replace(finding, predictions={**finding.predictions, **plain}),
        )
        for example, finding, plain in zip(examples, findings, baselines, strict=True)
    ]
    save_outcomes(outcomes, folder)
    return outcomes


def save_outcomes(outcomes: Sequence[Outcome], folder: Path) -> None:
    """Write them to be read back, without their arrays, and as a table for people."""
    kept = [
        replace(
            o, finding=replace(o.finding, figures={n: float(v) for n, v in o.finding.figures.items() if not np.ndim(v)})
        )
        for o in outcomes
    ]
    write_atomically(folder / "outcomes.json", json.dumps({"format": FORMAT, "outcomes": list(map(asdict, kept))}))
    rows = [_row(outcome) for outcome in kept]
    header = list(dict.fromkeys(["subject", "date", "diagnosis", *(name for row in rows for name in row)]))
    write_atomically(folder / "predictions.csv", to_csv([header, *([r.get(n, "") for n in header] for r in rows)]))


def load_outcomes(folder: Path) -> list[Outcome]:
    stored = json.loads((folder / "outcomes.json").read_bytes())
    require_format(stored["format"], folder / "outcomes.json")
    outcomes = []
    for entry in stored["outcomes"]:
        predictions = {name: Prediction(**made) for name, made in entry["finding"]["predictions"].items()}
        finding = Finding(**{**entry["finding"], "predictions": predictions})
        outcomes.append(Outcome(**{**entry, "groups": tuple(entry["groups"]), "finding": finding}))
    return outcomes


def _row(outcome: Outcome) -> dict[str, str]:
    row = {"subject": as_text(outcome.person), "date": outcome.date or "", "diagnosis": outcome.label or ""}
    for name, made in outcome.finding.predictions.items():
        prefix = "" if name == MAIN else f"{name}_"
        row[f"{prefix}reported"] = made.reported or ""
        row |= {f"{prefix}p_{label}": f"{probability:.8g}" for label, probability in made.probabilities.items()}
    figures = {name: f"{value:.6g}" for name, value in outcome.finding.figures.items()}
    return {**row, **figures, "text": as_text(outcome.finding.text)}


def secret_seed(examples: Sequence[Example]) -> int:
    """A seed that is the same each time, and that nobody without the records could guess."""
    return seed_from(repr([(e.person, e.visit.date, e.visit.values, e.visit.question) for e in examples]))


def clearance_of(scoring: Scoring, outcomes: Sequence[Outcome], sums: Sums, policy: Policy) -> tuple[Clearance, Sums]:
    """Return what is safe for this site to release, and the sums from which the server finds what is safe for all.

    The total less the released sites describes the silent ones, so they add their counts. The others add objections.
    """
    census, figures = disclosure.census(outcomes), list(scoring.figures)
    people = np.array([sums[name][1] for name in figures], dtype=float)
    own = Clearance.of(census, dict(zip(figures, people, strict=True)), policy.min_people)
    silent = (
        not policy.release_results
        or len({outcome.person for outcome in outcomes}) < policy.min_people
        or own.levels[0][list(TASKS).index("cn_vs_impaired")] == disclosure.WITHHELD
    )
    counts = {
        "census": census,
        "silent census": census * silent,
        "silent people": people * silent,
        "objections": own.objections(figures) * (not silent),
    }
    return Clearance(levels=np.zeros_like(own.levels).tolist(), figures=[]) if silent else own, counts
