"""A network's explanations by cohort, and how far methods and cohorts agree. It reads only means that were released."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

import numpy as np
from scipy.stats import rankdata

from hippofed_model.metrics.tasks import ALL
from hippofed_model.recipes.classifier.attribution import METHODS
from hippofed_model.recipes.classifier.figures import correlation, map_methods, name_of
from hippofed_model.recipes.classifier.stage import ClassifierStage
from hippofed_model.sums import Array

MOST_SITES_PAIRED = 8
"""With more, each is compared only with the whole."""

Profiles = dict[str, Array]
"""By method, what is compared: each measure's importance, or each cell's weight. NaN is not part of it."""


def summarise(stage: ClassifierStage, means: Mapping[str, Mapping[str, Array]]) -> dict[str, Any]:
    cohorts, profiles = {}, {}
    for scope, figures in means.items():
        summary, found = _cohort(stage, figures)
        if found:
            cohorts[scope], profiles[scope] = summary, found
    sites = [scope for scope in profiles if scope != ALL]
    few = len(sites) <= MOST_SITES_PAIRED
    pairs = [(ALL, site) for site in sites if ALL in profiles and (site in stage.plan.external or not few)]
    between = [
        {"cohorts": [first, second]}
        | {m: _alike(m, own, profiles[second][m]) for m, own in profiles[first].items() if m in profiles[second]}
        for first, second in (*pairs, *combinations(sites if few else (), 2))
    ]
    return {"cohorts": cohorts, "between_cohorts": between}


def _cohort(stage: ClassifierStage, figures: Mapping[str, Array]) -> tuple[dict[str, Any], Profiles]:
    def released(kind: str, parts: list[str]) -> dict[str, Array]:
        return {part: figures[name] for part in parts if (name := name_of(stage, kind, part)) in figures}

    attributions, regions = released("attribution", stage.measures), released("regions", stage.statistics.regions)
    importance = {
        method: np.array([attributions[n][0, index].mean() if n in attributions else np.nan for n in stage.measures])
        for index, method in enumerate(METHODS if attributions else ())
    }
    methods, maps = map_methods(stage), {}
    if (shares := figures.get(name_of(stage, "maps", "shares"))) is not None:
        maps = dict(zip(methods, _density(shares, least=shares[0].max() / 2), strict=True))
    by_visit = figures.get(name_of(stage, "maps", "agreement"))
    summary = {
        "attribution": {
            name: {m: {"size": _plain(size), "mean": _plain(mean)} for m, size, mean in zip(METHODS, *by, strict=True)}
            for name, by in attributions.items()
        },
        "maps": {method: _plain(heat) for method, heat in maps.items()},
        "regions": {
            region: {
                method: {"share": share, "density": density}
                for method, share, density in zip(methods, _plain(by[1:]), _plain(_density(by)), strict=True)
            }
            for region, by in regions.items()
        },
        "between_methods": {
            "measures": _alike("shap", *importance.values()) if importance else None,
            "mean_maps": _alike("maps", *maps.values()) if len(maps) == 2 else None,
            "visit_maps": None if by_visit is None else float(by_visit[0].clip(-1, 1)),
        },
    }
    return summary, importance | maps


def _alike(method: str, first: Array, second: Array) -> float | None:
    """Spearman's correlation for measures, and Pearson's for maps, over what both have."""
    both = ~np.isnan(first + second)
    first, second = first[both], second[both]
    return correlation(rankdata(first), rankdata(second)) if method in METHODS else correlation(first, second)


def _density(shares: Array, least: float = 0) -> Array:
    """Divide a place's share of each map by its share of the brain, if above `least`, so that 1 is no preference."""
    return shares[1:] / np.where(shares[0] > max(least, 0), shares[0], np.nan)


def _plain(values: Array) -> Any:
    return np.where(np.isnan(values), np.array(None), values.round(5)).tolist()
