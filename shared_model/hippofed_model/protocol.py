"""Tasks from the server and replies from sites. Each travels as a JSON header and one flat array of bytes."""

from dataclasses import dataclass, field
from typing import Generic, Literal, TypeVar, cast, get_args

import numpy as np
import safetensors.numpy
from pydantic import Field

from hippofed_model.deployment.enrolment import VERSION, Identity, SiteName
from hippofed_model.metrics.cohort import Cohort
from hippofed_model.metrics.disclosure import Clearance
from hippofed_model.metrics.scoring import Scores
from hippofed_model.plan import Budget, Plan
from hippofed_model.plans import AnyPlan
from hippofed_model.scales import Scale
from hippofed_model.secure_sum.messages import Masking, MaskingReply
from hippofed_model.settings import Settings
from hippofed_model.statistics import Inventory, Statistics
from hippofed_model.sums import Array, Sums

Kind = Literal[
    "preflight",
    "terms",
    "describe",
    "statistics",
    "baselines",
    "load",
    "train",
    "validate",
    "calibrate",
    "test",
    "resample",
    "release",
    "keys",
    "unmask",
]
SUMMED: frozenset[Kind] = frozenset({"statistics", "baselines", "train", "validate", "calibrate", "test", "resample"})
UNANIMOUS: frozenset[Kind] = frozenset({"terms", "describe", "statistics", "baselines", "resample"})
"""These need every site that is asked: the passes of one computation must all cover the same people."""

MESSAGE_TYPES: dict[Kind, str] = {
    **dict.fromkeys(get_args(Kind), "query"),
    **dict.fromkeys(("validate", "calibrate", "test", "resample", "release"), "evaluate"),
    "train": "train",
}

ErrorCode = Literal[
    "not_ready",
    "not_loaded",
    "no_keys",
    "refused",
    "over_budget",
    "not_private",
    "not_finite",
    "out_of_range",
    "overdue",
    "failed",
]

ERRORS: dict[ErrorCode, str] = {
    "not_ready": "has not prepared its records for this run",
    "not_loaded": "does not hold this stage's model",
    "no_keys": "does not hold the keys of this sum",
    "out_of_range": "computed numbers too large for the secure sum; lower the stage's learning_rate",
    "refused": "refused the task under its policy",
    "over_budget": "has too little of its privacy budget left",
    "not_private": "cannot train this model with differential privacy: it has BatchNorm, or updates_per_sample above 1",
    "not_finite": "computed numbers that are not finite; lower the stage's learning_rate",
    "overdue": "is too slow for the deadline",
    "failed": "failed; the cause is in its own log",
}

FINAL = "final"
"""The `stage` of the `load` task that leaves the finished model at a site."""

Readiness = Literal[
    "ready",
    "preparing",
    "awaiting_approval",
    "version",
    "recipe",
    "stage",
    "model",
    "secure_sum",
    "min_contributors",
    "base_model",
    "disk",
    "failed",
]


class Offer(Settings):
    """A run, as a site is asked to join it.

    Attributes:
        plan: As JSON, so that a site of another version can still read the rest.
        roster: Every member of the consortium, of which `sites` take part.
        models: The digest of each pretrained model.
    """

    version: str
    plan: str
    roster: dict[SiteName, Identity]
    sites: list[SiteName]
    models: dict[str, str]


class Status(Settings):
    """Whether a site can do a plan. `model` is a position among the plan's pretrained models."""

    state: Readiness
    version: str = Field(VERSION, pattern=r"^[\w.+!]{1,40}$")
    min_contributors: int = 1
    model: int = 0

    def explain(self, plan: Plan) -> str:
        model = "".join(plan.pretrained_models[self.model : self.model + 1])
        return {
            "ready": "is ready",
            "preparing": "is preparing its records",
            "awaiting_approval": "awaits its admin's `hippofed site approve`",
            "version": f"runs hippofed {self.version}, which cannot train with the server's. Install the same release",
            "recipe": f"does not list {plan.recipe} in `policy.recipes`",
            "stage": "does not list all of the plan's stages in `policy.stages`",
            "model": f"does not list {model} in `policy.models`",
            "secure_sum": "requires the secure sum (`policy.secure_sum`), which the plan turns off",
            "min_contributors": f"joins only sums over {self.min_contributors} or more sites. "
            "Add sites, or ask its admin to lower `policy.min_contributors`",
            "base_model": f"lacks {model}, or has other weights for it than the server",
            "disk": "has too little free disk space",
            "failed": "could not prepare its records. Its admin can see why with `hippofed site status`",
        }[self.state]


class ModelSpec(Settings):
    """All that is needed, beside the weights, to rebuild a model."""

    plan: AnyPlan
    statistics: Statistics
    vocabulary: list[str]


class Task(Settings):
    """A request to a site.

    Attributes:
        base: Digest of the weights that the stage starts from, which a `load` task delivers.
        inventory: The federation's measures, which fix the layout of the statistics.
        scales: For a `statistics` task, what the passes before it found.
        statistics: For a `baselines` task, the statistics with the baselines' weights so far.
        privacy: For a `describe` task, the budget of the whole run.
        clearance: For a `release` task, what is safe to release beside the other sites' figures.
        allowance: The seconds after which the server no longer counts a reply, so the site gives up.
    """

    kind: Kind
    run: str = Field(pattern=r"^[\w-]{1,64}$")
    stage: str = ""
    round: int = 0
    attempt: int = 1
    allowance: float | None = None
    offer: Offer | None = None
    base: str = ""
    inventory: Inventory | None = None
    scales: dict[str, Scale] = {}  # noqa: RUF012
    spec: ModelSpec | None = None
    statistics: Statistics | None = None
    privacy: Budget | None = None
    clearance: Clearance | None = None
    masking: Masking = Masking()

    @property
    def update(self) -> str:
        """The name, within its run, of the sum that this task asks for."""
        return f"{self.kind}-{self.stage}-{self.round}"


class Reply(Settings):
    """The part of a site's answer that is not summed. No field takes free text. `clearance` stays at the gate."""

    error: ErrorCode | None = None
    status: Status | None = None
    inventory: Inventory | None = None
    privacy: Budget | None = None
    scores: Scores | None = None
    cohort: Cohort | None = None
    epsilon: float | None = None
    clearance: Clearance | None = None
    masking: MaskingReply = MaskingReply()


Header = TypeVar("Header", Task, Reply)


@dataclass(frozen=True)
class Parcel(Generic[Header]):
    header: Header
    arrays: Sums = field(default_factory=dict)

    def pack(self) -> tuple[str, Array]:
        return self.header.model_dump_json(), pack_arrays(self.arrays)


def pack_arrays(arrays: Sums) -> Array:
    """Flower pays per array, not per byte, so all arrays travel as one."""
    return np.frombuffer(safetensors.numpy.save(arrays), dtype=np.uint8)


def as_bytes(payload: Array) -> bytes:
    """A payload is a view of bytes, and can be a gigabyte, so this copies only if it must."""
    whole = isinstance(payload.base, bytes) and len(payload.base) == payload.nbytes
    return cast(bytes, payload.base) if whole else payload.tobytes()


def unpack(kind: type[Header], header: str, payload: Array) -> Parcel[Header]:
    return Parcel(kind.model_validate_json(header), safetensors.numpy.load(as_bytes(payload)))
