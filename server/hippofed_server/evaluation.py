"""Test results: overall from sums, and per site only where no one is exposed."""

from typing import Any

import numpy as np

from hippofed_model.finding import MAIN
from hippofed_model.metrics.disclosure import Clearance, screen, withheld
from hippofed_model.metrics.scoring import Scores, Scoring
from hippofed_model.metrics.tasks import ALL
from hippofed_model.protocol import Task
from hippofed_model.recipes.base import Recipe
from hippofed_model.sums import Sums
from hippofed_server.federation import Federation
from hippofed_server.rounds import hand_out
from hippofed_server.store import RunStore

NOTICE = "Research software, not a medical device."


def evaluate(federation: Federation, store: RunStore, recipe: Recipe) -> dict[str, Any]:
    """Test the recipe's model at every site. External sites stay out of the overall figures."""
    terms, external = store.terms, store.plan.external
    scoring = recipe.scoring(private=bool(terms.privacy))
    test = hand_out(federation, store.id, recipe, "test", federation.sites).model_copy(update={"kind": "test"})
    sums, covered = federation.sum(test), federation.contributors
    if not terms.privacy:
        sums |= federation.sum(test.model_copy(update={"kind": "resample"}), scoring.placements(sums), among=covered)
    federation.ask(test, sites=external)

    overall, by_site = _clearances(scoring, sums, terms.min_people)
    scores = {ALL: screen(scoring.score(sums, terms.min_people), overall, terms.min_people, curves=True)}
    release = Task(kind="release", run=store.id, clearance=by_site)
    replies = federation.ask(release, sites=covered)
    replies |= federation.ask(release.model_copy(update={"clearance": Clearance.full(scoring.figures)}), sites=external)
    for site in federation.sites:
        released = replies[site].scores if site in replies else None
        scores[site] = released or withheld(scores[ALL], "the site did not answer")

    synthetic = terms.synthetic or recipe.spec.statistics.synthetic
    spent = {site: replies[site].epsilon if site in replies else None for site in federation.sites}
    return {
        "notice": f"Figures from synthetic data. {NOTICE}" if synthetic else NOTICE,
        "synthetic": synthetic,
        "min_people": terms.min_people,
        "covered": covered,
        "external": external,
        "privacy": terms.privacy and {"budget": terms.privacy.model_dump(), "epsilon": spent},
        "cohorts": {site: reply.cohort.model_dump() for site, reply in sorted(replies.items()) if reply.cohort},
        **as_results(scores, scoring, recipe),
    }


def _clearances(scoring: Scoring, sums: Sums, min_people: int) -> tuple[Clearance, Clearance]:
    """Return what may be published of the total, and of each site in it. Noised figures are safe to subtract."""
    figures = list(scoring.figures)
    if scoring.private:
        return Clearance.full(figures), Clearance.full(figures)
    overall = Clearance.of(sums["census"], {name: sums[name][1] for name in figures}, min_people)
    silent = Clearance.of(sums["silent census"], dict(zip(figures, sums["silent people"], strict=True)), min_people)
    return overall, silent & Clearance.unopposed(sums["objections"], figures)


def as_results(scores: dict[str, Scores], scoring: Scoring, recipe: Recipe) -> dict[str, Any]:
    """Lay out each scope's scores as results.json has them."""
    dumped = {scope: found.model_dump(mode="json") for scope, found in scores.items()}
    models = {name: {scope: d["models"][name] for scope, d in dumped.items()} for name in scoring.predictors}
    numbers = [name for name, shape in scoring.figures.items() if not shape]
    results: dict[str, Any] = {
        "test": models.pop(MAIN, {}),
        "models": models,
        "groups": {scope: d["groups"] for scope, d in dumped.items()},
        "figures": {scope: {n: d["figures"][n] for n in numbers if n in d["figures"]} for scope, d in dumped.items()},
    }
    for name in numbers:
        section, _, figure = name.partition(".")
        results.setdefault(section, {})[figure] = results["figures"][ALL].get(name, {}).get("mean")
    means = {
        scope: {name: np.reshape(found.mean, scoring.figures[name]) for name, found in released.figures.items()}
        for scope, released in scores.items()
    }
    for section, summary in recipe.summarise(means).items():
        results.setdefault(section, {}).update(summary)
    return results
