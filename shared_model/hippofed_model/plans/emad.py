"""The settings of the EMAD recipe."""

from typing import Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from hippofed_model.plan import Plan, Schedule
from hippofed_model.plans.reinforcement import Reinforcement
from hippofed_model.settings import Settings


class Pretraining(Schedule):
    reconstruction_weight: NonNegativeFloat = 1.0
    momentum: float = Field(0.95, ge=0, le=1)


class Weights(Settings):
    """SFT's terms. One of weight 0 is not computed. The report's brings its log-likelihood to the others' scale."""

    report: NonNegativeFloat = 0.1
    diagnosis: PositiveFloat = 1.0
    links: NonNegativeFloat = 1.0
    masks: NonNegativeFloat = 1.0


class Supervised(Schedule):
    diagnosis_learning_rate: PositiveFloat = 0.02
    mask_learning_rate: PositiveFloat = 0.004
    rehearsal_share: float = Field(0.6, ge=0, le=1)
    weights: Weights = Weights()


class Rewards(Settings):
    format: NonNegativeFloat = 1.0
    guideline: NonNegativeFloat = 1.0
    consistency: NonNegativeFloat = 1.0
    label: NonNegativeFloat = 1.0
    faithfulness: NonNegativeFloat = 2.0


class Rewarded(Reinforcement):
    rewards: Rewards = Rewards()


class Stages(Settings):
    pt: Pretraining
    sft: Supervised
    rft: Rewarded


class Networks(Settings):
    """Hugging Face names or folders. Blank means built from scratch."""

    decoder: str | None
    text_encoder: str | None
    lora_rank: PositiveInt


class EmadPlan(Plan):
    networks: Networks
    stages: Stages

    @model_validator(mode="after")
    def _rft_has_reports(self) -> Self:
        if self.stages.rft.rounds and not self.stages.sft.weights.report:
            raise ValueError("RFT needs reports, but `stages.sft.weights.report` is 0. Set `stages.rft.rounds` to 0.")
        return self

    @property
    def schedules(self) -> dict[str, Schedule]:
        return dict(self.stages)

    @property
    def pretrained_models(self) -> list[str]:
        return [name for name in (self.networks.decoder, self.networks.text_encoder) if name]
