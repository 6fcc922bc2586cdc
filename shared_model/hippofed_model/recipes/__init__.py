"""A recipe is networks plus stages. Only this module knows the recipes by name."""

from pkgutil import resolve_name

import torch

from hippofed_model.plan import Plan
from hippofed_model.protocol import ModelSpec
from hippofed_model.recipes.base import Recipe
from hippofed_model.seeds import seed_from
from hippofed_model.statistics import Statistics

RECIPES = {
    "emad": "hippofed_model.recipes.emad.recipe:EmadRecipe",
    "classifier": "hippofed_model.recipes.classifier.recipe:ClassifierRecipe",
    "logic": "hippofed_model.recipes.logic.recipe:LogicRecipe",
}
"""Imported on first use, since each needs seconds of libraries that the others do not."""


def specify(plan: Plan, statistics: Statistics) -> ModelSpec:
    return ModelSpec(plan=plan, statistics=statistics, vocabulary=resolve_name(RECIPES[plan.recipe]).vocabulary())


def build_recipe(spec: ModelSpec, device: torch.device) -> Recipe:
    """Build the networks with their seeded first weights, leaving the caller's random state alone."""
    kind: type[Recipe] = resolve_name(RECIPES[spec.plan.recipe])
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed_from(spec.plan.seed, "initial weights"))
        recipe = kind(spec)
    # No dropout: all of a step's randomness comes from its seeded draws.
    recipe.model.to(device).eval().requires_grad_(False)
    return recipe
