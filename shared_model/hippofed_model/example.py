"""What training and evaluation take: a visit with a person key and, perhaps, a prepared scan."""

from dataclasses import dataclass
from typing import Literal, Protocol

from torch import Tensor

from hippofed_model.visit import Visit

View = Literal["overview", "window", "regions"]
SLICE_SIZE = 224


class Scan(Protocol):
    """A prepared scan, read only when a step needs it.

    `overview` is the whole brain at low resolution, less the template. `window` is the preset's box at full
    resolution. `regions` labels that box, 1 upwards in the order of `REGIONS`.
    """

    @property
    def annotated(self) -> tuple[str, ...]:
        """The regions that the `regions` view outlines."""

    def view(self, name: View) -> Tensor: ...


class Images(Protocol):
    """Pictures and the slices of volumes, read only when a step needs them."""

    def slices(self) -> Tensor:
        """Return S x 3 x `SLICE_SIZE` x `SLICE_SIZE` intensities from 0 to 1."""


@dataclass(frozen=True, slots=True)
class Example:
    """`cohort` keeps equal IDs apart when sites are pooled. `images` are those of the visit's question."""

    person: str
    visit: Visit
    scan: Scan | None = None
    cohort: str = ""
    images: Images | None = None
