"""What one test visit adds to its cohort's explanations. A site sums these, and only the sums can leave it.

Shapes: B visits, F measures, M methods, R regions, A answers, D embedding, XYZ voxels.
"""

from collections.abc import Sequence
from itertools import compress
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from hippofed_model import space
from hippofed_model.clinical.anatomy import REGIONS, region_number
from hippofed_model.clinical.measures import measure
from hippofed_model.example import Example, Scan
from hippofed_model.files import replacing
from hippofed_model.finding import Finding
from hippofed_model.presets import PRESETS, Preset
from hippofed_model.recipes.classifier.attribution import METHODS, attributions
from hippofed_model.recipes.classifier.maps import Question, heat_maps
from hippofed_model.recipes.classifier.stage import ClassifierStage
from hippofed_model.sums import Array

GRID = 8
"""The side of a cohort's mean map, whose cells are 24 mm wide."""
MEASURES_PLOTTED = 12


def name_of(stage: ClassifierStage, kind: str, part: str) -> str:
    return f"{kind}.{stage.name}.{part}"


def map_methods(stage: ClassifierStage) -> list[str]:
    return list(dict.fromkeys(stage.plan.explanations.maps)) if stage.cell.reads_scan and not stage.cell.ablated else []


def shapes(stage: ClassifierStage) -> dict[str, tuple[int, ...]]:
    """Each measure and each region is a figure of its own, so that the gate withholds one that few people have.

    A measure holds (size, value) by method and answer. The maps and each region hold their share of the brain, and
    then of each method's map.
    """
    found: dict[str, tuple[int, ...]] = {
        name_of(stage, "attribution", name): (2, len(METHODS), len(stage.answers)) for name in stage.measures
    }
    if methods := len(map_methods(stage)):
        found[name_of(stage, "maps", "shares")] = (1 + methods, GRID, GRID, GRID)
        found |= {name_of(stage, "regions", region): (1 + methods,) for region in stage.statistics.regions}
    if methods > 1:
        found[name_of(stage, "maps", "agreement")] = (1,)
    return found


def explain(
    stage: ClassifierStage, examples: Sequence[Example], scan_BD: Tensor, features_BF: Tensor
) -> list[dict[str, Array]]:
    """Return each visit's figures. A map is that of the diagnosis which the network gave."""
    figures: list[dict[str, Array]] = [{} for _ in examples]
    settings = stage.plan.explanations
    if rows := [row for row, example in enumerate(examples) if stage.has_measures(example)]:
        by_method = attributions(stage.network, scan_BD[rows], features_BF[rows], settings.coalitions)
        for row, values_FMA in zip(rows, np.stack(list(by_method.values()), axis=2), strict=True):
            for index in np.flatnonzero(~np.isnan(stage.z_scores(examples[row]))):
                name = name_of(stage, "attribution", stage.measures[index])
                figures[row][name] = np.stack([abs(values_FMA[index]), values_FMA[index]])
    answers = stage.network(scan_BD, features_BF).argmax(1).tolist()
    for row, example in enumerate(examples if map_methods(stage) else ()):
        if example.scan:
            scan_XYZ = example.scan.view("overview")
            question = Question(stage.network, scan_XYZ.to(stage.device), features_BF[row], answers[row])
            heats = [heat.cpu() for heat in heat_maps(question, settings).values()]
            figures[row] |= _map_figures(stage, example.scan, heats, scan_XYZ != 0)
    return figures


def correlation(first: Array, second: Array) -> float | None:
    """Pearson's, or None where it says nothing."""
    varied = len(first) > 2 and np.ptp(first) and np.ptp(second)
    return round(float(np.corrcoef(first, second)[0, 1]), 5) if varied else None


def _map_figures(stage: ClassifierStage, scan: Scan, heats: list[Tensor], brain_XYZ: Tensor) -> dict[str, Array]:
    # A blank map favours no place.
    layers_MXYZ = torch.stack([brain_XYZ, *(heat if heat.any() else brain_XYZ for heat in heats)]).float()
    shares_MXYZ = layers_MXYZ / layers_MXYZ.sum((1, 2, 3), keepdim=True).clamp(min=1)
    coarse_MXYZ = functional.avg_pool3d(shares_MXYZ, len(brain_XYZ) // GRID, divisor_override=1)
    figures = {name_of(stage, "maps", "shares"): coarse_MXYZ.numpy()}
    if regions := [region for region in scan.annotated if region in stage.statistics.regions]:
        by_number = _by_region(shares_MXYZ, scan.view("regions"), PRESETS[stage.plan.preset])
        figures |= {name_of(stage, "regions", region): by_number[region_number(region)] for region in regions}
    if len(heats) > 1 and (alike := correlation(*(heat[brain_XYZ].numpy() for heat in heats))) is not None:
        figures[name_of(stage, "maps", "agreement")] = np.array([alike])
    return figures


def _by_region(shares_MXYZ: Tensor, labels_XYZ: Tensor, preset: Preset) -> Array:
    """Add shares up over the person's own regions, which are drawn on a finer grid and only in the window."""
    step = space.SIZE // preset.overview
    x, y, z = ((labels_XYZ.nonzero() + torch.tensor(preset.window_start)) // step).T
    totals_RM = torch.zeros(len(REGIONS) + 1, len(shares_MXYZ))
    return totals_RM.index_add(0, labels_XYZ[labels_XYZ > 0].long(), shares_MXYZ[:, x, y, z].T / step**3).numpy()


def plot_shap(stage: ClassifierStage, examples: Sequence[Example], findings: Sequence[Finding], path: Path) -> None:
    """Draw SHAP's summary plot for each diagnosis. It has a dot for each visit, so it stays at the site."""
    z_scores_BF = np.array([stage.z_scores(example) for example in examples])
    had_F = ~np.isnan(z_scores_BF).all(0)
    if not had_F.any():
        return
    import shap
    from matplotlib.figure import Figure

    had = list(compress(stage.measures, had_F))
    missing = np.zeros((2, len(METHODS), len(stage.answers)))
    figures = [[finding.figures.get(name_of(stage, "attribution", n), missing) for n in had] for finding in findings]
    values_BFA, titles = np.array(figures)[:, :, 1, METHODS.index("shap")], [measure(name).title for name in had]
    height = 1.5 + 0.35 * min(len(titles), MEASURES_PLOTTED)
    figure = Figure((6.5 * len(stage.answers), height), layout="constrained")
    for index, (answer, axes) in enumerate(zip(stage.answers, figure.subplots(1, len(stage.answers)), strict=True)):
        dots = shap.Explanation(values_BFA[..., index], data=z_scores_BF[:, had_F], feature_names=titles)
        shap.plots.beeswarm(dots, MEASURES_PLOTTED, ax=axes, show=False, plot_size=None)
        axes.set_xlabel(f"Change in the probability of {answer}")
    figure.suptitle(f"SHAP values of {stage.name}{', trained on synthetic data' * stage.statistics.synthetic}")
    with replacing(path) as partial:
        figure.savefig(partial, dpi=80)
