"""The federation's statistics under differential privacy.

A measure's declared bounds are far wider than its values, and noise grows with the range that is clipped to. So a
histogram first finds the order of magnitude, and each further pass clips to a window around what the last one found.
"""

import math
from collections.abc import Callable, Sequence
from statistics import fmean

import numpy as np

from hippofed_model.clinical.cutoffs import ASSAYS
from hippofed_model.clinical.measures import MEASURES, measure
from hippofed_model.errors import HippofedError
from hippofed_model.plan import Plan
from hippofed_model.scales import Scale, scale_key
from hippofed_model.statistics import SCAN, Inventory, Statistics, assemble, is_input
from hippofed_model.sums import Array, Sums
from hippofed_model.visit import CLASSES, Visit

EVERYONE, CONTROLS = ("everyone-1", "everyone-2", "everyone-3"), ("controls-1", "controls-2")
STEPS = ("labels", "octaves", *EVERYONE, *CONTROLS)
OCTAVES = 20
WINDOW_DEVIATIONS = 3.0
TYPICAL_MEASURES = 25
"""A person with many more measures than this counts for less."""
CLEAR_OF_NOISE = 3.5
"""A count is believed once it is this many deviations of its noise."""


def bounds_of(key: str, plan: Plan) -> tuple[float, float]:
    name = key.partition("@")[0]
    return plan.bounds.get(name, (measure(name).low, measure(name).high))


def catalogue(plan: Plan) -> list[str]:
    """Return every scale key that has bounds. A site's own list of measures could betray its one unusual patient."""
    names = [name for name in sorted({*MEASURES, *plan.bounds} - {SCAN}) if is_input(name, plan)]
    return [*names, *(f"{name}@{assay}" for name in names if measure(name).kind == "csf" for assay in ASSAYS)]


def clipping_bound(step: str, measures: int) -> float:
    return math.sqrt(2) if step == "labels" else math.sqrt(1.3 * min(measures, TYPICAL_MEASURES))


def person_part(
    step: str, visits: Sequence[Visit], keys: Sequence[str], windows: dict[str, Scale], plan: Plan
) -> Array:
    """Return what one person adds to a step, before clipping. Nobody adds zeros of the right shape."""
    if step == "labels":
        shares = [sum(visit.diagnosis == label for visit in visits) / (len(visits) or 1) for label in CLASSES]
        return np.array([bool(visits), *shares], dtype=float)
    values: dict[str, list[float]] = {}
    for visit in (visit for visit in visits if step not in CONTROLS or visit.diagnosis == "CN"):
        for name, value in visit.values.items():
            values.setdefault(scale_key(name, visit), []).append(value)
    part = np.zeros((len(keys), OCTAVES if step == "octaves" else 3))
    for row, key in enumerate(keys):
        if key in values and step == "octaves":
            low, high = bounds_of(key, plan)
            share = min(max((fmean(values[key]) - low) / (high - low), 2.0 ** (1 - OCTAVES)), 1)
            part[row, int(-math.log2(share))] = 1
        elif key in values and key in windows:
            placed = [min(max(windows[key].z(value) / WINDOW_DEVIATIONS, -1), 1) for value in values[key]]
            part[row] = 1, fmean(placed), fmean(map(abs, placed))
    return part


def gather_privately(inventory: Inventory, plan: Plan, summed: Callable[[str, dict[str, Scale]], Sums]) -> Statistics:
    """`summed` runs one of the `STEPS` at every site, and adds their `total` and the `variance` of its noise."""
    counted = summed("labels", {})
    people, *labels = counted["total"].tolist()
    least = CLEAR_OF_NOISE * math.sqrt(counted["variance"][0])
    keys = inventory.scale_keys
    scales = {key: _first_window(key, row, plan) for key, row in zip(keys, summed("octaves", {})["total"], strict=True)}
    for step in EVERYONE:
        scales = _narrowed(scales, keys, summed(step, scales), inventory.min_people)
    norms = scales
    for step in CONTROLS:
        norms = _narrowed(norms, keys, summed(step, norms), inventory.min_people)
    if people < least or not (scales or inventory.scans or inventory.questions):
        raise HippofedError(
            "Under this privacy budget, the sites have too few people for any measure to stand clear of the noise. "
            "Add people, raise epsilon, or list fewer `inputs`. A site's own columns also need `bounds` in the plan."
        )
    counts = {label: count * (count > least) for label, count in zip(CLASSES, labels, strict=True)}
    return assemble(inventory, scales, norms, {}, counts, people).model_copy(update={"private": True})


def _first_window(key: str, octaves: Array, plan: Plan) -> Scale:
    """Reach to four times the commonest magnitude. A short scale, on which many score nothing, is taken whole."""
    low, high = bounds_of(key, plan)
    commonest = 0 if high - low <= 150 else int(octaves[:-1].argmax())
    half = (high - low) * min(1, 2.0 ** (2 - commonest)) / 2
    return Scale(low + half, half / WINDOW_DEVIATIONS, 0)


def _narrowed(windows: dict[str, Scale], keys: Sequence[str], sums: Sums, min_people: int) -> dict[str, Scale]:
    """The spread comes from the mean distance, which noise disturbs less than the mean square."""
    narrowed = {}
    for key, (people, offset, distance), variance in zip(keys, sums["total"].tolist(), sums["variance"], strict=True):
        if key in windows and people >= max(min_people, CLEAR_OF_NOISE * math.sqrt(variance)):
            reach, offset = WINDOW_DEVIATIONS * windows[key].deviation, offset / people
            # Noise may hide a spread as large as itself, and a window that is too narrow would never widen again.
            least = max(0.1, math.sqrt(variance) / people)
            spread = math.sqrt(max(math.pi / 2 * max(0, distance / people) ** 2 - offset**2, least**2))
            narrowed[key] = Scale(windows[key].mean + reach * offset, reach * spread, round(people))
    return narrowed
