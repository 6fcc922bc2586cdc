"""What a site agrees to."""

from pydantic import Field, PositiveInt

from hippofed_model.plan import Plan, StageName
from hippofed_model.plans import PLANS
from hippofed_model.protocol import Status
from hippofed_model.settings import Settings


class Policy(Settings):
    min_people: PositiveInt = 10
    secure_sum: bool = True
    min_contributors: PositiveInt = 3
    release_results: bool = True
    approve_plans: bool = True
    recipes: list[str] = Field(default_factory=lambda: list(PLANS))
    stages: list[StageName] | None = None
    models: list[str] = Field(
        default_factory=lambda: ["HuggingFaceTB/SmolLM2-135M-Instruct", "sentence-transformers/all-MiniLM-L6-v2"]
    )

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
        if plan.secure_sum and sites < self.min_contributors:
            return Status(state="min_contributors", min_contributors=self.min_contributors)
        return None
