"""What the round loop and the site's training loop know of a recipe."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn

from hippofed_model.case import Case
from hippofed_model.example import Example
from hippofed_model.finding import MAIN, Finding
from hippofed_model.metrics.scoring import Scoring
from hippofed_model.metrics.tasks import TASKS
from hippofed_model.plan import Schedule
from hippofed_model.protocol import ModelSpec
from hippofed_model.sums import Array
from hippofed_model.weights import Companion, Parameters


class Draw(NamedTuple):
    """One person's example for one step, with all the randomness that it may use."""

    example: Example
    random: np.random.Generator


class Stage(ABC):
    """One objective, and the parameters that it trains.

    Under differential privacy (`statistics.private`), `losses` gets one person at a time. It must then carry nothing
    of that person over to the next call, and yield at most once.

    Attributes:
        scores: What `validate` returns. The lowest `loss` picks the checkpoint that is handed on.
        couples_people: Whether one person's loss depends on others, even when they come one at a time.
        needs_validation: Whether to hand on the starting weights, rather than the last, if nobody can validate.
    """

    name: str
    scores: tuple[str, ...] = ("loss",)
    couples_people: bool = False
    needs_validation: bool = False

    def __init__(self, schedule: Schedule, parameters: Parameters) -> None:
        self.schedule = schedule
        self.parameters = parameters

    def learning_rate(self, parameter: str) -> float:
        return self.schedule.learning_rate

    def takes(self, example: Example) -> bool:
        """Whether the stage trains and validates on an example. It may depend on nothing but that example."""
        return True

    def begin_stage(self) -> None:  # noqa: B027
        """Called while the model holds the weights that the stage starts from."""

    def begin_round(self) -> None:  # noqa: B027
        """Called while the model holds the round's weights."""

    @abstractmethod
    def losses(self, batch: Sequence[Draw]) -> Iterator[Tensor]:
        """Yield one loss per person, once for each optimiser step to take on this batch."""

    @abstractmethod
    def validate(self, batch: Sequence[Draw]) -> Mapping[str, Tensor]:
        """Return each of `scores`, with one value per person."""

    def clipping_groups(self) -> list[tuple[float, Parameters]]:
        """Return the parameters that records train under differential privacy, in groups that are clipped apart.

        Each has its share of the squared bound.
        """
        return [(1, self.parameters)]

    def public_loss(self, random: np.random.Generator) -> Tensor | None:
        """Return a loss that reads no record. Under differential privacy, each step adds it without noise."""
        return None

    def companion(self) -> Companion:
        return Companion(self.parameters)


class Recipe(ABC):
    """Networks, their stages, and how the finished model is tested. No method is given an empty batch.

    Attributes:
        calibration_size: The length of a row of `calibration_terms`; 0 if there is nothing to calibrate.
    """

    model: nn.Module
    stages: dict[str, Stage]
    calibration_size: int = 0

    def __init__(self, spec: ModelSpec) -> None:
        self.spec = spec

    @staticmethod
    def vocabulary() -> list[str]:
        """Return the words of networks that are built from scratch."""
        return []

    def carried(self) -> Parameters:
        """Return the parameters that a download does not supply as they are."""
        return dict(self.model.named_parameters())

    def calibration_terms(self, examples: Sequence[Example]) -> Array:
        """Return a row for each validation example. Differential privacy clips each row to length 1."""
        return np.zeros((len(examples), self.calibration_size))

    def calibrate(self, totals: Array) -> None:  # noqa: B027
        """Set the model's calibration from the federation's sum of those rows."""

    def predictors(self) -> dict[str, tuple[str, ...]]:
        """Name the predictors of a finding, each with the diagnostic tasks that it is scored on."""
        return {MAIN: tuple(TASKS)}

    def figure_shapes(self) -> dict[str, tuple[int, ...]]:
        """Name the figures that a finding may have, each with its shape: () for a number."""
        return {}

    def scoring(self, *, private: bool) -> Scoring:
        statistics = self.spec.statistics
        predictors = {**self.predictors(), **dict.fromkeys(statistics.baselines, tuple(TASKS))}
        return Scoring(predictors, statistics.answers, self.figure_shapes(), private)

    @abstractmethod
    def test(self, examples: Sequence[Example]) -> list[Finding]:
        """Return a finding for each example."""

    def summarise(self, means: Mapping[str, Mapping[str, Array]]) -> dict[str, dict[str, Any]]:
        """Return further results, by section, from the figures' means: those of "all", and of each site that released.

        Figures that are numbers reach the results by themselves. A withheld figure is absent from `means`.
        """
        return {}

    def keep(self, examples: Sequence[Example], findings: Sequence[Finding], folder: Path) -> None:  # noqa: B027
        """Write whatever else a site should keep of its test, in a folder that stays there."""

    @abstractmethod
    def deliver(self, examples: Sequence[Example]) -> list[Case]:
        """Return what `diagnose` shows of each patient."""


def parameters_of(model: nn.Module, chosen: Iterable[nn.Parameter]) -> Parameters:
    """Name the chosen parameters, in the model's own order."""
    identities = set(map(id, chosen))
    return {name: parameter for name, parameter in model.named_parameters() if id(parameter) in identities}
