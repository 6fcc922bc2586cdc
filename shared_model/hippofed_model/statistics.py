"""Federated statistics of the training people, so that every site scales and norms alike."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Annotated

import numpy as np
from pydantic import StringConstraints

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
    return name in plan.inputs if isinstance(plan.inputs, list) else not restates_label(name)


class Holdings(Settings):
    """The names of what a site's people have."""

    scale_keys: list[ScaleKey]
    regions: list[ScaleKey]
    scans: bool
    questions: bool = False


class Inventory(Holdings):
    """What a site, or the federation, can offer, and its policy's minimum."""

    synthetic: bool
    min_people: int

    @classmethod
    def union(cls, parts: Sequence["Inventory"]) -> "Inventory":
        return cls(
            scale_keys=sorted({key for part in parts for key in part.scale_keys}),
            regions=sorted({region for part in parts for region in part.regions}),
            scans=any(part.scans for part in parts),
            questions=any(part.questions for part in parts),
            synthetic=any(part.synthetic for part in parts),
            min_people=max(part.min_people for part in parts),
        )

    def for_plan(self, plan: Plan, sites: Sequence["Inventory"]) -> "Inventory":
        """Keep the plan's inputs. A name that no site has is most likely misspelt."""
        if self.questions and not plan.answers_questions:
            raise HippofedError(
                f"A site holds questions, which {plan.recipe} cannot answer. Give a plan with `recipe: logic`."
            )
        offered = self._names(self.scale_keys)
        named = plan.inputs if isinstance(plan.inputs, list) else []
        for name in [*named, *(name for name in plan.exclude if not measure(name).known)]:
            if name not in offered:
                raise HippofedError(
                    f"The plan names the measure '{name}', which no site has for its training people, or for enough "
                    f"of them under differential privacy.{suggest(name, offered)} "
                    "`hippofed site visits SITE.yaml` shows a site's measures."
                )
        if plan.inputs == "shared":
            offered.intersection_update(*(site._names(self.scale_keys) for site in sites))
        inputs = {name for name in offered if is_input(name, plan)}
        keys, scans = [key for key in self.scale_keys if key.partition("@")[0] in inputs], SCAN in inputs
        min_people = max(site.min_people for site in sites)
        kept = {"scale_keys": keys, "regions": self.regions if scans else [], "scans": scans, "min_people": min_people}
        return self.model_copy(update=kept)

    def _names(self, keys: Sequence[str]) -> set[str]:
        return {key.partition("@")[0] for key in self.scale_keys if key in keys} | ({SCAN} if self.scans else set())


class Statistics(Settings):
    """What the federation knows of its training people.

    Attributes:
        measures: The model's inputs, in the order of its feature vector.
        scales: Over everyone, by scale key.
        norms: Over CN visits, by scale key.
        volume_norms: Regressions, for the volumes that enough controls have.
        answers: The diagnoses that the model can tell apart; empty if the labels allow none.
        priors: The share of each answer.
        private: Whether the run has differential privacy, so that no loss may compare people.
        baselines: The weights of each plain regression, by answer.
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
    questions: bool = False
    private: bool = False
    baselines: dict[str, list[list[float]]] = {}  # noqa: RUF012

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


def controls(people: People) -> People:
    return [[visit for visit in visits if visit.diagnosis == "CN"] for visits in people]


def _counts(people: People, keys: Sequence[str], scales: Scales) -> Sums:
    """Counts come first, so that no value of a measure that too few people have is ever summed."""
    sums: Sums = {"everyone": np.zeros(len(keys)), "controls": np.zeros(len(keys))}
    for name, group in (("everyone", people), ("controls", controls(people))):
        for position, _, weight, _ in _weighted(group, keys):
            sums[name][position] += weight
    labels = [sum(v.diagnosis == label for v in visits) / len(visits) for visits in people for label in CLASSES]
    return {**sums, "labels": np.reshape(labels, (-1, len(CLASSES))).sum(0), "people": np.array([float(len(people))])}


def _magnitudes(people: People, keys: Sequence[str], wanted: Scales) -> Sums:
    """Fixed-point sums hold a limited range, so this pass finds each measure's order of magnitude."""
    table = np.zeros((len(wanted), 2))
    for position, _, weight, value in _weighted(people, list(wanted)):
        table[position] += (weight, weight * math.log2(abs(value))) if abs(value) > 1e-12 else 0
    return {"table": table}


def _moments(people: People, keys: Sequence[str], units: Scales) -> Sums:
    table = np.zeros((len(units), 3))
    for position, key, weight, value in _weighted(people, list(units)):
        z = units[key].z(value)
        table[position] += (weight, weight * z, weight * z * z)
    return {"table": table}


PASSES: dict[str, Callable[[People, Sequence[str], Scales], Sums]] = {
    "counts": _counts,
    "magnitudes": _magnitudes,
    "moments": _moments,
    "controls": lambda people, keys, units: _moments(controls(people), keys, units),
    "volumes": lambda people, keys, scales: regression_sums(people, scales),
}
"""What a site sums over its training people in each pass, given the scales that the passes before it found."""


def unmasked_pass(step: str, people: People, keys: Sequence[str], scales: Scales, min_people: int) -> Sums:
    """Run a pass whose sums the server will read as this site's own, leaving out whatever too few people have."""
    if step == "counts":
        return {name: n * (n.round() >= min_people) for name, n in _counts(people, keys, scales).items()}
    people = controls(people) if step in ("controls", "volumes") else people
    having = Counter(key for visits in people for key in {scale_key(name, v) for v in visits for name in v.values})

    def without_rare(visit: Visit) -> Visit:
        return replace(
            visit, values={n: v for n, v in visit.values.items() if having[scale_key(n, visit)] >= min_people}
        )

    return PASSES[step]([list(map(without_rare, visits)) for visits in people], keys, scales)


def gather(inventory: Inventory, summed: Callable[[str, dict[str, Scale]], Sums]) -> Statistics:
    """Work out the statistics. `summed` runs one of the `PASSES` at every site and adds the results."""
    counts, least = summed("counts", {}), inventory.min_people
    people = counts["people"].item()
    if not people:
        raise HippofedError("No site has anyone in its training split. Add records.")
    common, among_controls = (
        [key for key, count in zip(inventory.scale_keys, counts[group], strict=True) if round(count) >= least]
        for group in ("everyone", "controls")
    )
    magnitudes = summed("magnitudes", dict.fromkeys(common, Scale(0, 1, 0)))["table"].tolist()
    units = {
        key: Scale(0, 2.0 ** round(logs / nonzero) if nonzero else 1, 0)
        for key, (nonzero, logs) in zip(common, magnitudes, strict=True)
    }
    scales = _scales(summed("moments", units)["table"], units, least)
    if not scales and not inventory.scans and not inventory.questions:
        raise HippofedError(
            f"There is nothing to train on: no scans, and no measure that varies over {least} or more "
            "training people. Check `columns` and `measures` in the site files, and `inputs` in the plan."
        )
    units = {key: units[key] for key in among_controls}
    norms = _scales(summed("controls", units)["table"], units, least)
    normed = {key: scale for key, scale in scales.items() if key in units or measure(key).kind != "volume"}
    has_volumes = any(measure(key).kind == "volume" for key in normed)
    volume_norms = fit_norms(summed("volumes", normed), normed, least) if has_volumes else {}
    labels = dict(zip(CLASSES, counts["labels"].tolist(), strict=True))
    return assemble(inventory, scales, norms, volume_norms, labels, people)


def assemble(
    inventory: Inventory,
    scales: dict[str, Scale],
    norms: dict[str, Scale],
    volume_norms: dict[str, VolumeNorm],
    labels: dict[str, float],
    people: float,
) -> Statistics:
    shares = _answers(labels)
    return Statistics(
        measures=sorted({key.partition("@")[0] for key in scales}),
        scales=scales,
        norms=norms,
        volume_norms=volume_norms,
        answers=list(shares),
        priors=[count / sum(shares.values()) for count in shares.values()],
        people=round(people),
        scans=inventory.scans,
        regions=inventory.regions,
        questions=inventory.questions,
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
