"""Federated statistics of the training people, so that every site scales and norms alike."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated

import numpy as np
from pydantic import StringConstraints

from hippofed_model.clinical.anatomy import REGIONS
from hippofed_model.clinical.measures import NAME_PATTERN, measure, restates_label
from hippofed_model.clinical.norms import People, Scales, VolumeNorm, expected_range, fit_norms, regression_sums
from hippofed_model.errors import HippofedError, suggest
from hippofed_model.plan import Plan
from hippofed_model.scales import Scale, scale_key
from hippofed_model.settings import Settings
from hippofed_model.sums import Array, Sums
from hippofed_model.visit import CLASSES, Visit

SCAN = "scan"
ScaleKey = Annotated[str, StringConstraints(pattern=rf"^{NAME_PATTERN}(@[a-z0-9]+)?$")]


def is_input(name: str, plan: Plan) -> bool:
    if name in plan.exclude:
        return False
    return not restates_label(name) if plan.inputs is None else name in plan.inputs


class Inventory(Settings):
    """The names of what a site, or the federation, can offer, and its policy's minimum; nothing about patients."""

    scale_keys: list[ScaleKey]
    regions: list[ScaleKey]
    scans: bool
    synthetic: bool
    min_people: int

    @classmethod
    def union(cls, parts: Sequence["Inventory"]) -> "Inventory":
        return cls(
            scale_keys=sorted({key for part in parts for key in part.scale_keys}),
            regions=[region for region in REGIONS if any(region in part.regions for part in parts)],
            scans=any(part.scans for part in parts),
            synthetic=any(part.synthetic for part in parts),
            min_people=max(part.min_people for part in parts),
        )

    def for_plan(self, plan: Plan) -> "Inventory":
        """Keep the plan's inputs. A name that no site has is most likely misspelt."""
        offered = {key.partition("@")[0] for key in self.scale_keys} | ({SCAN} if self.scans else set())
        for name in [*(plan.inputs or []), *(name for name in plan.exclude if not measure(name).known)]:
            if name not in offered:
                raise HippofedError(
                    f"The plan names the measure '{name}', which no site has for its training people."
                    f"{suggest(name, offered)} `hippofed site visits SITE.yaml` shows a site's measures."
                )
        scans = self.scans and is_input(SCAN, plan)
        keys = [key for key in self.scale_keys if is_input(key.partition("@")[0], plan)]
        return self.model_copy(update={"scale_keys": keys, "regions": self.regions if scans else [], "scans": scans})


class Statistics(Settings):
    """What the federation knows of its training people.

    Attributes:
        measures: The model's inputs, in the order of its feature vector.
        scales: Over everyone, by scale key.
        norms: Over CN visits, by scale key.
        volume_norms: Regressions, for the volumes that enough controls have.
        answers: The diagnoses that the model can tell apart; empty if the labels allow none.
        priors: The share of each answer.
        private: Whether any site trains with differential privacy, so that no loss may compare people.
    """

    measures: list[str]
    scales: dict[str, Scale]
    norms: dict[str, Scale]
    volume_norms: dict[str, VolumeNorm]
    answers: list[str]
    priors: list[float]
    people: int
    scans: bool
    regions: list[str]
    synthetic: bool
    private: bool = False

    def norm(self, name: str, visit: Visit) -> Scale | None:
        """Return what to expect of a control; for a volume, one of this age, sex and head size at this site."""
        if regression := self.volume_norms.get(name):
            return expected_range(name, visit, regression, self.scales)
        return self.norms.get(scale_key(name, visit))

    def features(self, visit: Visit) -> Array:
        """Return z-scores in the order of `measures`, NaN where missing."""
        scores = np.full(len(self.measures), np.nan, dtype=np.float32)
        for index, name in enumerate(self.measures):
            if name not in visit.values or not (scale := self.scales.get(scale_key(name, visit))):
                continue
            scores[index] = scale.z(visit.values[name])
            if regression := self.volume_norms.get(name):
                # Back on the scale of everyone, so that 0 still stands for an average person.
                z = expected_range(name, visit, regression, self.scales).z(visit.values[name])
                scores[index] = regression.intercept + regression.deviation * z
        return scores


def _weighted(people: People, keys: Sequence[str]) -> Iterator[tuple[int, str, float, float]]:
    """Yield (position, key, weight, value). Each person weighs one, however many visits they made."""
    position = {key: index for index, key in enumerate(keys)}
    for visits in people:
        pairs = [(scale_key(name, visit), value) for visit in visits for name, value in visit.values.items()]
        repeats = Counter(key for key, _ in pairs)
        yield from ((position[key], key, 1 / repeats[key], value) for key, value in pairs if key in position)


def _magnitudes(people: People, keys: Sequence[str], scales: Scales) -> Sums:
    """Fixed-point sums hold a limited range, so a first pass finds each measure's order of magnitude."""
    table = np.zeros((len(keys), 2))
    for position, _, weight, value in _weighted(people, keys):
        table[position] += (weight, weight * math.log2(abs(value))) if abs(value) > 1e-12 else 0
    return {"magnitudes": table}


def _moments(people: People, keys: Sequence[str], units: Scales) -> Sums:
    controls = [[visit for visit in visits if visit.diagnosis == "CN"] for visits in people]
    sums: Sums = {"everyone": np.zeros((len(keys), 3)), "controls": np.zeros((len(keys), 3))}
    for name, group in (("everyone", people), ("controls", controls)):
        for position, key, weight, value in _weighted(group, keys):
            z = units[key].z(value)
            sums[name][position] += (weight, weight * z, weight * z * z)
    labels = [sum(v.diagnosis == label for v in visits) / len(visits) for visits in people for label in CLASSES]
    return {**sums, "labels": np.reshape(labels, (-1, len(CLASSES))).sum(0), "people": np.array([float(len(people))])}


PASSES: dict[str, Callable[[People, Sequence[str], Scales], Sums]] = {
    "magnitudes": _magnitudes,
    "moments": _moments,
    "volumes": lambda people, keys, scales: regression_sums(people, scales),
}
"""What a site sums over its training people in each pass, given the scales that the passes before it found."""


def gather(inventory: Inventory, summed: Callable[[str, dict[str, Scale]], Sums]) -> Statistics:
    """Work out the statistics. `summed` runs one of the `PASSES` at every site and adds the results."""
    units = {
        key: Scale(0, 2.0 ** round(logs / people) if people else 1, 0)
        for key, (people, logs) in zip(
            inventory.scale_keys, summed("magnitudes", {})["magnitudes"].tolist(), strict=True
        )
    }
    totals = summed("moments", units)
    if not totals["people"][0]:
        raise HippofedError("No site has anyone in its training split. Add records.")
    scales = _scales(totals["everyone"], units, inventory.min_people)
    if not scales and not inventory.scans:
        raise HippofedError(
            f"There is nothing to train on: no scans, and no measure that varies over {inventory.min_people} or more "
            "training people. Check `columns` and `measures` in the site files, and `inputs` in the plan."
        )
    has_volumes = any(measure(key).kind == "volume" for key in scales)
    shares = _answers(dict(zip(CLASSES, totals["labels"].tolist(), strict=True)))
    return Statistics(
        measures=sorted({key.partition("@")[0] for key in scales}),
        scales=scales,
        norms=_scales(totals["controls"], units, inventory.min_people),
        volume_norms=fit_norms(summed("volumes", scales), scales, inventory.min_people) if has_volumes else {},
        answers=list(shares),
        priors=[count / sum(shares.values()) for count in shares.values()],
        people=round(totals["people"][0]),
        scans=inventory.scans,
        regions=inventory.regions,
        synthetic=inventory.synthetic,
    )


def _scales(table: Array, units: Scales, min_people: int) -> dict[str, Scale]:
    """A scale is stored with the model, so one over fewer people than the sites' minimum is dropped."""
    scales = {}
    for (key, unit), (people, first, second) in zip(units.items(), table.tolist(), strict=True):
        if round(people) >= min_people:
            mean = first / people
            variance = second / people - mean * mean
            if variance > 1e-8:  # a constant, to rounding, has no scale
                scales[key] = Scale(mean * unit.deviation, variance**0.5 * unit.deviation, round(people))
    return scales


def _answers(counts: dict[str, float]) -> dict[str, float]:
    """Choose the finest diagnoses that the labels can teach."""
    if counts["Impaired"] and not (counts["MCI"] and counts["Dementia"]):
        answers = {"CN": counts["CN"], "Impaired": counts["Impaired"] + counts["MCI"] + counts["Dementia"]}
    else:
        staged = counts["MCI"] + counts["Dementia"]
        spread = 1 + counts["Impaired"] / staged if staged else 1
        answers = {"CN": counts["CN"], "MCI": counts["MCI"] * spread, "Dementia": counts["Dementia"] * spread}
    answers = {label: count for label, count in answers.items() if count}
    return answers if len(answers) > 1 else {}
