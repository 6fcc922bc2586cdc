"""What `diagnose` delivers for one patient, whatever the recipe."""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from hippofed_model import space
from hippofed_model.clinical.writer import Assessment, lay_out
from hippofed_model.sums import Array


@dataclass(frozen=True)
class GroundedSentence:
    """`repaired` marks a sentence written by rule, because the decoder left it out or got it wrong."""

    text: str
    evidence: list[str]
    regions: list[str]
    repaired: bool = False


@dataclass(frozen=True, kw_only=True)
class Case:
    """A delivered report.

    Attributes:
        probabilities: Empty when the diagnosis is Undetermined.
        measurements: The descriptor of each field that a sentence points to.
        details: Further JSON, particular to the recipe.
        appendix: The details, as a terminal shows them.
        masks: The outline of each region that a sentence points to, on the 128-voxel template grid.
        maps: Named heat maps from 0 to 1, on that grid.
        image: The prepared scan, on that grid.
    """

    recipe: str
    diagnosis: str
    confidence: str
    probabilities: dict[str, float]
    sentences: list[GroundedSentence]
    measurements: dict[str, str]
    notes: list[str]
    synthetic: bool
    details: dict[str, Any] = field(default_factory=dict)
    appendix: str = ""
    masks: dict[str, Array] = field(default_factory=dict, repr=False)
    maps: dict[str, Array] = field(default_factory=dict, repr=False)
    image: Array | None = field(default=None, repr=False)

    @property
    def report(self) -> str:
        return lay_out([sentence.text for sentence in self.sentences], Assessment(self.diagnosis, self.confidence))

    @cached_property
    def centres(self) -> dict[str, list[int]]:
        """The MNI coordinates, in mm, of each outline that is not empty."""
        voxels = {region: np.argwhere(mask).mean(0) for region, mask in self.masks.items() if mask.any()}
        return {region: [round(mm) for mm in (space.AFFINE @ [*voxel, 1])[:3]] for region, voxel in voxels.items()}

    def as_json(self) -> dict[str, Any]:
        plain = ("recipe", "diagnosis", "confidence", "probabilities", "measurements", "notes", "synthetic")
        return {
            **{name: getattr(self, name) for name in (*plain, "report", "centres")},
            "sentences": [asdict(sentence) for sentence in self.sentences],
            **self.details,
        }
