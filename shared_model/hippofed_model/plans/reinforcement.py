"""The settings of a policy-gradient stage."""

from typing import Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from hippofed_model.plan import Schedule


class Reinforcement(Schedule):
    """The defaults give GRPO. `clip_high`, `resamples`, `token_level` and `overlong_tokens` are DAPO's four parts.

    Attributes:
        clip: How far a token's probability ratio may move. It has no effect on a sample's first update.
        clip_high: How far the ratio may rise, if that differs from `clip`.
        resamples: How often to sample a group again whose rewards are all equal. If set, one that stays so is dropped.
        token_level: Whether every token of the batch weighs the same, rather than every completion.
        max_tokens: Where a completion is cut off.
        overlong_tokens: Over this many tokens before `max_tokens`, a penalty grows from 0 to `overlong_penalty`.
    """

    group_size: int = Field(4, ge=2)
    clip: PositiveFloat = 0.2
    kl: NonNegativeFloat = 0.1
    updates_per_sample: PositiveInt = 1
    clip_high: PositiveFloat | None = None
    resamples: int = Field(0, ge=0, le=10)
    token_level: bool = False
    max_tokens: int = Field(400, ge=1, le=4096)
    overlong_tokens: NonNegativeInt = 0
    overlong_penalty: NonNegativeFloat = 1.0

    @model_validator(mode="after")
    def _overlong_fits(self) -> Self:
        if self.overlong_tokens > self.max_tokens:
            raise ValueError("`overlong_tokens` must not exceed `max_tokens`.")
        return self
