"""The settings of the logic recipe."""

from typing import Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from hippofed_model.plan import Plan, Schedule
from hippofed_model.plans.reinforcement import Reinforcement
from hippofed_model.settings import Settings


class Weights(Settings):
    """SFT's terms. The reasoning's brings its log-likelihood to the others' scale."""

    diagnosis: PositiveFloat = 1.0
    reasoning: NonNegativeFloat = 0.5
    alignment: NonNegativeFloat = 0.5


class Supervised(Schedule):
    """`vision_learning_rate` is for a pretrained ViT's own weights."""

    diagnosis_learning_rate: PositiveFloat = 0.02
    vision_learning_rate: PositiveFloat = 1e-5
    rehearsal_share: float = Field(0.5, ge=0, le=1)
    weights: Weights = Weights()


class Rewards(Settings):
    """`logic` and `grounding` also choose the best rollout."""

    correctness: NonNegativeFloat = 1.0
    logic: NonNegativeFloat = 1.0
    grounding: NonNegativeFloat = 0.2


class Rewarded(Reinforcement):
    rewards: Rewards = Rewards()


class Stages(Settings):
    sft: Supervised
    rft: Rewarded


class Networks(Settings):
    """`decoder` and `vision` are Hugging Face names or folders. Blank means built from scratch."""

    decoder: str | None
    vision: str | None
    image_size: int = Field(ge=16, le=224)
    lora_rank: PositiveInt


class Reasoning(Settings):
    """How trees are elicited.

    Attributes:
        exemplars: The worked examples before each prompt.
        rollouts: The trees written for a case, of which the first is greedy and the best is kept.
        context_tokens: A longer context loses its beginning.
    """

    exemplars: int = Field(ge=0, le=2)
    rollouts: int = Field(ge=1, le=32)
    context_tokens: int = Field(ge=1, le=8192)


class LogicPlan(Plan):
    answers_questions = True

    networks: Networks
    reasoning: Reasoning
    stages: Stages

    @model_validator(mode="after")
    def _grounding_is_learnt(self) -> Self:
        if self.stages.rft.rewards.grounding and not self.stages.sft.weights.alignment:
            raise ValueError(
                "Grounding is learnt by the alignment loss, which is 0. Set `stages.rft.rewards.grounding` to 0."
            )
        return self

    @property
    def schedules(self) -> dict[str, Schedule]:
        return dict(self.stages)

    @property
    def pretrained_models(self) -> list[str]:
        return [name for name in (self.networks.decoder, self.networks.vision) if name]
