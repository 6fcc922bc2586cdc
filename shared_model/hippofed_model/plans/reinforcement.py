"""The settings of a policy-gradient stage."""

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from hippofed_model.plan import Schedule


class Reinforcement(Schedule):
    group_size: int = Field(4, ge=2)
    clip: PositiveFloat = 0.2
    kl: NonNegativeFloat = 0.1
    updates_per_sample: PositiveInt = 1
