"""Keeps a model loaded between messages. Simulated sites take turns, so they share one."""

import torch

from hippofed_client.crew import Crew
from hippofed_model.devices import keep_freed_memory
from hippofed_model.protocol import ModelSpec
from hippofed_model.recipes import build_recipe
from hippofed_model.recipes.base import Recipe
from hippofed_model.sums import Sums
from hippofed_model.weights import assign_arrays


class ModelSlot:
    """The model lies on the first device. With further devices, a crew trains and validates on all."""

    def __init__(self, device: torch.device, *further: torch.device) -> None:
        keep_freed_memory()
        self.device = device
        self.crew = Crew([device, *further]) if further else None
        self._recipe: Recipe | None = None
        self._holds: tuple[str, str, str] | None = None

    def load(self, key: tuple[str, str, str], spec: ModelSpec, weights: Sums) -> None:
        """Hold the weights that a stage starts from. `key` is the run, the stage and the weights' digest."""
        if key == self._holds:
            return
        self._holds = None
        if self._recipe is None or self._recipe.spec != spec:
            self._recipe = build_recipe(spec, self.device)
        assign_arrays(self._recipe.carried(), weights)
        if stage := self._recipe.stages.get(key[1]):
            stage.begin_stage()
            if self.crew:
                self.crew.load(key, spec, weights)
        self._holds = key

    def holding(self, key: tuple[str, str, str]) -> Recipe | None:
        return self._recipe if key == self._holds else None
