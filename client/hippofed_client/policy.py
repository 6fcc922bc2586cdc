"""What a site agrees to."""

from pydantic import Field, PositiveInt

from hippofed_model.plan import Budget, Plan, StageName
from hippofed_model.plans import PLANS
from hippofed_model.protocol import Status
from hippofed_model.settings import Settings


class Limit(Budget):
    """What all runs together may cost a person. `per_run` is the most that one of them may."""

    per_run: float | None = Field(None, ge=0.2)


class Policy(Settings):
    min_people: PositiveInt = 10
    secure_sum: bool = True
    min_contributors: PositiveInt = 3
    privacy: Limit | None = None
    release_results: bool = True
    approve_plans: bool = True
    recipes: list[str] = Field(default_factory=lambda: list(PLANS))
    stages: list[StageName] | None = None
    models: list[str] = Field(
        default_factory=lambda: [
            "HuggingFaceTB/SmolLM2-135M-Instruct",
            "sentence-transformers/all-MiniLM-L6-v2",
            "facebook/dinov2-small",
        ]
    )
    writer_hosts: list[str] = Field(default_factory=list)

    @property
    def run_budget(self) -> Budget | None:
        limit = self.privacy
        return limit and Budget(epsilon=min(limit.epsilon, limit.per_run or limit.epsilon), delta=limit.delta)

    def objection(self, plan: Plan, sites: int) -> Status | None:
        """Return why this policy refuses a plan over so many sites, if it does."""
        if plan.recipe not in self.recipes:
            return Status(state="recipe")
        if self.stages is not None and not set(plan.rounds) <= set(self.stages):
            return Status(state="stage")
        for position, model in enumerate(plan.pretrained_models):
            if model not in self.models:
                return Status(state="model", model=position)
        if self.secure_sum and not plan.secure_sum:
            return Status(state="secure_sum")
        if plan.secure_sum and sites - len(plan.external) < self.min_contributors:
            return Status(state="min_contributors", min_contributors=self.min_contributors)
        return None
