"""One patient's diagnosis, and each model's explanation of that diagnosis. None of it leaves the machine."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from hippofed_model import space
from hippofed_model.case import Case, GroundedSentence
from hippofed_model.clinical.evidence import DIGITS
from hippofed_model.clinical.measures import measure
from hippofed_model.clinical.writer import Assessment
from hippofed_model.example import Example
from hippofed_model.plans.classifier import TITLES
from hippofed_model.recipes.classifier.attribution import attributions
from hippofed_model.recipes.classifier.maps import Question, heat_maps, resized
from hippofed_model.recipes.classifier.stage import ClassifierStage
from hippofed_model.statistics import SCAN, Statistics
from hippofed_model.sums import Array
from hippofed_model.visit import UNDETERMINED

MEASURES_NAMED = 6
NO_DIAGNOSIS = "No diagnosis: give a scan or a measurement that the model was trained on."
BALANCED = "Probabilities take the diagnoses to be equally common, since training weighed them alike."


@torch.no_grad()
def deliver(
    example: Example, chosen: ClassifierStage | None, able: Sequence[ClassifierStage], statistics: Statistics
) -> Case:
    """`chosen` gives the diagnosis, and `able` are all the networks that can read the patient."""
    given = [name for name in statistics.measures if name in example.visit.values]
    undetermined = Case(
        recipe="classifier",
        diagnosis=UNDETERMINED,
        confidence=Assessment.of(UNDETERMINED, 0).confidence,
        probabilities={},
        sentences=[],
        measurements={name: f"{measure(name).title} {example.visit.written(name, DIGITS)}" for name in given},
        notes=[NO_DIAGNOSIS],
        synthetic=statistics.synthetic,
    )
    if chosen is None:
        return undetermined
    predictions = {stage.name: stage.predict(*stage.inputs([example]))[0] for stage in able}
    diagnosis, probabilities = predictions[chosen.name].reported, predictions[chosen.name].probabilities
    assert diagnosis
    models = {}
    maps: dict[str, Array] = {}
    for stage in (stage for stage in able if not stage.cell.pair and not stage.cell.ablated):
        explanation, heats = _explain(stage, example, stage.answers.index(diagnosis))
        maps |= {f"{stage.name}.{method}": heat for method, heat in heats.items()}
        models[stage.name] = {"title": TITLES[stage.name], **explanation}
    measurements = undetermined.measurements | ({SCAN: measure(SCAN).title} if chosen.has_scan(example) else {})
    details = {
        "model": chosen.name,
        "networks": {name: prediction.probabilities for name, prediction in predictions.items()},
        "explanations": models,
    }
    return replace(
        undetermined,
        diagnosis=diagnosis,
        confidence=Assessment.of(diagnosis, probabilities[diagnosis]).confidence,
        probabilities=probabilities,
        sentences=list(_sentences(models[chosen.name], diagnosis, probabilities[diagnosis], measurements)),
        measurements=measurements,
        notes=[BALANCED],
        details=details,
        appendix="\n".join(_appendix(details, diagnosis)),
        maps=maps,
    )


def _explain(stage: ClassifierStage, example: Example, answer: int) -> tuple[dict[str, Any], dict[str, Array]]:
    """Return a model's attributions, the largest by SHAP first, and its maps on the template's grid."""
    settings = stage.plan.explanations
    scan_BD, features_BF = stage.inputs([example])
    start = stage.predict(scan_BD, torch.zeros_like(features_BF))[0].probabilities[stage.answers[answer]]
    by_measure = {}
    if stage.has_measures(example):
        found = attributions(stage.network, scan_BD, features_BF, settings.coalitions)
        given_F = ~np.isnan(stage.z_scores(example))
        for index in (index for index in np.argsort(-abs(found["shap"][0, :, answer])) if given_F[index]):
            by_measure[stage.measures[index]] = {m: float(values[0, index, answer]) for m, values in found.items()}
    maps = {}
    if (scan_XYZ := stage.scan_of(example)) is not None:
        heats = heat_maps(Question(stage.network, scan_XYZ.to(stage.device), features_BF[0], answer), settings)
        maps = {method: resized(heat[None], space.SIZE)[0].cpu().numpy() for method, heat in heats.items()}
    peaks = {method: {"title": TITLES[method], "peak_mm": _peak_mm(heat)} for method, heat in maps.items()}
    return {"start": start, "measures": by_measure, "maps": peaks}, maps


def _peak_mm(heat_XYZ: Array) -> list[int] | None:
    voxel = np.unravel_index(heat_XYZ.argmax(), heat_XYZ.shape)
    return [round(mm) for mm in (space.AFFINE @ [*voxel, 1])[:3]] if heat_XYZ.any() else None


def _sentences(
    model: dict[str, Any], diagnosis: str, probability: float, measurements: dict[str, str]
) -> Iterator[GroundedSentence]:
    """Tell the way from the average person to this one, in steps that add up."""
    scan = [SCAN] * (SCAN in measurements)
    if model["measures"]:
        person = "someone with this scan and average measurements" if scan else "the average training person"
        yield GroundedSentence(f"For {person}, {diagnosis} has a probability of {model['start']:.0%}.", scan, [])
    steps = [(measurements[name], [name], by["shap"]) for name, by in model["measures"].items()]
    if rest := steps[MEASURES_NAMED:]:
        fields = [name for _, (name,), _ in rest]
        steps[MEASURES_NAMED:] = [("Everything else", fields, sum(change for *_, change in rest))]
    for subject, fields, change in steps:
        effect = f"{'raises' if change > 0 else 'lowers'} it by {abs(100 * change):.1f} points"
        yield GroundedSentence(f"{subject[0].upper()}{subject[1:]} {effect}.", fields, [])
    conclusion = f"The {model['title'].lower()} model gives {diagnosis} a probability of {probability:.0%}."
    yield GroundedSentence(conclusion, [*model["measures"], *scan], [])


def _appendix(details: dict[str, Any], diagnosis: str) -> Iterator[str]:
    for name, model in details["explanations"].items():
        yield f"\n{model['title']}: " + ", ".join(f"{label} {p:.2f}" for label, p in details["networks"][name].items())
        moves = [
            f"{field} {100 * by['shap']:+.1f} ({100 * by['integrated_gradients']:+.1f})"
            for field, by in model["measures"].items()
        ]
        if moves:
            yield f"  Points for {diagnosis} by SHAP (Integrated Gradients): {', '.join(moves[:MEASURES_NAMED])}"
        for about in (about for about in model["maps"].values() if about["peak_mm"]):
            yield f"  {about['title']} for {diagnosis} peaks at MNI {tuple(about['peak_mm'])} mm"
    yield ""
