"""What every plan holds: all that the parties must agree on to train. `plans/` adds each recipe's own settings."""

from abc import abstractmethod
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, StringConstraints, model_validator

from hippofed_model.settings import Settings

PresetName = Literal["tiny", "small", "paper"]
StageName = Annotated[str, StringConstraints(pattern=r"^[a-z0-9_-]{1,64}$")]


class Schedule(Settings):
    """How a stage trains. Zero rounds skip it.

    Attributes:
        patience: Stop once this many rounds in a row have not improved on the best validation loss.
    """

    rounds: NonNegativeInt
    local_steps: PositiveInt
    batch_size: PositiveInt
    learning_rate: PositiveFloat
    optimizer: Literal["adamw", "sgd"] = "adamw"
    max_grad_norm: PositiveFloat | None = 1.0
    patience: PositiveInt | None = None


class Aggregation(Settings):
    """How the sites' updates become the next round's weights. Each method needs only their sum.

    Attributes:
        proximal: FedProx's pull towards the round's weights.
        server_learning_rate: FedAdam's step.
        lora: Which LoRA factors a round trains. The mean of one factor is exact while the other stands still.
    """

    method: Literal["fedavg", "fedprox", "fedadam"] = "fedavg"
    proximal: PositiveFloat = 0.01
    server_learning_rate: PositiveFloat = 0.01
    lora: Literal["both", "b_only", "alternating"] = "both"


class Budget(Settings):
    """An (epsilon, delta) guarantee for each person."""

    epsilon: float = Field(ge=0.2, le=1000)
    delta: float = Field(1e-5, ge=1e-12, le=0.01)


class Start(Settings):
    """An earlier run's folder, and the stage whose weights to go on from."""

    run: str
    stage: StageName


class Plan(Settings):
    """The settings that do not depend on the recipe.

    Attributes:
        inputs: The measures, and `scan`. Blank is all that any site has, and "shared" all that every site has.
        external: Sites that only test. They never train, nor enter norms or calibration.
        external_people: Whether those sites test all their people, or only their test split.
        privacy: What the whole run may cost each person, at each site.
        bounds: The (lowest, highest) value of a measure, to which differential privacy clips it.
    """

    answers_questions: ClassVar[bool] = False

    format: int = Field(1, ge=1, le=1)
    recipe: str
    preset: PresetName
    seed: NonNegativeInt
    secure_sum: bool
    inputs: list[str] | Literal["shared"] | None
    exclude: list[str]
    external: list[str] = Field(default_factory=list)
    external_people: Literal["all", "test"] = "all"
    aggregation: Aggregation = Aggregation()
    privacy: Budget | None = None
    bounds: dict[str, tuple[float, float]] = Field(default_factory=dict)
    start_from: Start | None = None

    @model_validator(mode="after")
    def _bounds_are_ranges(self) -> Self:
        if empty := [name for name, (low, high) in self.bounds.items() if low >= high]:
            raise ValueError(f"`bounds.{empty[0]}` must be [lowest, highest].")
        return self

    @property
    @abstractmethod
    def schedules(self) -> dict[str, Schedule]:
        """Every stage by name, in order, skipped ones included."""

    @property
    @abstractmethod
    def pretrained_models(self) -> list[str]:
        """The Hugging Face names or folders that a site must load."""

    @property
    def rounds(self) -> dict[str, int]:
        """The rounds of each stage that is not skipped."""
        return {name: schedule.rounds for name, schedule in self.schedules.items() if schedule.rounds}
