"""Several models' scores on the same people, from the outcomes that the sites keep."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from hippofed_model.baselines import BASELINES
from hippofed_model.finding import MAIN, Finding
from hippofed_model.metrics.diagnosis import TaskResult
from hippofed_model.metrics.paired import mcnemar, paired_bootstrap
from hippofed_model.metrics.scoring import Outcome, Scoring
from hippofed_model.metrics.tasks import ALL, TASKS, answerable
from hippofed_server.report.run import Entry, Gap

FEDERATED, POOLED = "federated", "pooled"


class Tested(NamedTuple):
    """A model's answers, and its outcomes by site."""

    answers: list[str]
    outcomes: dict[str, list[Outcome]]


def alone(site: str) -> str:
    return f"only {site}"


def without(site: str) -> str:
    return f"without {site}"


def score_models(models: dict[str, Tested], results: dict[str, Any]) -> dict[str, dict[str, Entry]]:
    """Return entries by model, then by site, for just the figures that the federated run's `results` could release."""
    scopes = {ALL: results["covered"], **{site: [site] for site in models[FEDERATED].outcomes}}
    matrix: dict[str, dict[str, Entry]] = {}
    for scope, sites in scopes.items():
        tasks = [task for task, result in results["test"].get(scope, {}).items() if result["reason"] is None]
        for name, entry in side_by_side(models, sites, tasks, list(results["figures"][scope])).items():
            matrix.setdefault(name, {})[scope] = entry
    return matrix


def side_by_side(
    models: dict[str, Tested], sites: Sequence[str], tasks: Sequence[str], figures: Sequence[str]
) -> dict[str, Entry]:
    """Score each model, and the baselines, on the people of `sites`, each paired with the federated model."""
    keys = {name: MAIN if name == FEDERATED else f"other-{number}" for number, name in enumerate(models)}
    merged = []
    for site in sites:
        # Someone may have withdrawn between two runs.
        everywhere = set.intersection(*({o.person for o in model.outcomes[site]} for model in models.values()))
        columns = ([o for o in model.outcomes[site] if o.person in everywhere] for model in models.values())
        merged += [(site, row) for row in zip(*columns, strict=True)]

    def together(site: str, row: Sequence[Outcome]) -> Outcome:
        made = {
            key: o.finding.predictions[MAIN]
            for key, o in zip(keys.values(), row, strict=True)
            if o.finding.predictions.get(MAIN)
        }
        finding = Finding({**row[0].finding.predictions, **made})
        return replace(row[0], person=f"{site}/{row[0].person}", groups=(ALL,), finding=finding)

    outcomes = [together(site, row) for site, row in merged]
    predictors = {keys[n]: tuple(t for t in tasks if answerable(t, model.answers)) for n, model in models.items()}
    baselines = [name for name in BASELINES if any(name in outcome.finding.predictions for outcome in outcomes)]
    predictors |= dict.fromkeys(baselines, tuple(tasks))
    scores = Scoring(predictors, models[FEDERATED].answers, {}).score_alone(outcomes, min_people=1).models

    entries = {}
    for column, (name, key) in enumerate(keys.items()):
        each = {n: [float(f[n]) for _, row in merged if n in (f := row[column].finding.figures)] for n in figures}
        pairs = [(named.person, row[0], row[column]) for named, (_, row) in zip(outcomes, merged, strict=True)]
        gaps = {n: _gap(pairs, n) for n in figures} if column else {}
        entries[name] = Entry(
            tasks=_brief(scores[key]),
            figures={n: fmean(v) for n, v in each.items() if v},
            behind={n: gap for n, gap in gaps.items() if gap},
        )
    return entries | {BASELINES[name]: Entry(tasks=_brief(scores[name]), figures={}) for name in baselines}


def _gap(pairs: Sequence[tuple[str, Outcome, Outcome]], figure: str) -> Gap | None:
    """Compare two models' figure by person. McNemar's test needs a figure of 0 or 1, and takes each one's first."""
    found = ((person, a.finding.figures.get(figure), b.finding.figures.get(figure)) for person, a, b in pairs)
    rows = [(person, a, b) for person, a, b in found if a is not None and b is not None]
    if not rows:
        return None
    people, first_N, second_N = map(np.array, zip(*rows, strict=True))
    _, firsts, person_N = np.unique(people, return_index=True, return_inverse=True)
    mean, interval, p = paired_bootstrap(first_N, second_N, person_N)
    ahead = (first_N - second_N)[firsts]
    binary = np.isin([first_N, second_N], (0, 1)).all()
    mcnemar_p = mcnemar(int((ahead > 0).sum()), int((ahead < 0).sum())) if binary else None
    return Gap(mean=mean, interval=interval, p=p, mcnemar_p=mcnemar_p)


def _brief(results: dict[str, TaskResult]) -> dict[str, TaskResult]:
    return {task: results[task].as_whole() for task in TASKS if task in results and results[task].reason is None}
