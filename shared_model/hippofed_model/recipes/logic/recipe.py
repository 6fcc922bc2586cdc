"""The logic recipe: which parameters each stage trains, and how the finished model is calibrated and tested."""

import string
from collections.abc import Sequence

from torch import nn

from hippofed_model.case import Case
from hippofed_model.clinical.evidence import SPARE_SLOTS
from hippofed_model.clinical.measures import MEASURES
from hippofed_model.example import Example
from hippofed_model.finding import Finding
from hippofed_model.networks.logic import Logic
from hippofed_model.networks.tokens import vocabulary_of
from hippofed_model.plans.logic import LogicPlan
from hippofed_model.protocol import ModelSpec
from hippofed_model.recipes.base import Recipe
from hippofed_model.recipes.emad import reporting
from hippofed_model.recipes.logic import problems, questions, rulebook
from hippofed_model.recipes.logic.delivery import deliver
from hippofed_model.recipes.logic.rollouts import roll_out
from hippofed_model.recipes.logic.stages import ReinforcementStage, SupervisedStage
from hippofed_model.statistics import SCAN, is_input
from hippofed_model.sums import Array
from hippofed_model.visit import CLASSES, UNDETERMINED
from hippofed_model.weights import Parameters

FIGURES = {
    "trees": ("valid", "valid_greedy", "logic", "without_classifier", "entailed", "rouge_l"),
    "qa": ("accuracy", "closed_accuracy", "open_accuracy", "direct_accuracy", "logic", "rouge_l"),
    "grounding": ("own_image", "other_images", "falls_when_swapped"),
}
VISUAL = ("scan_encoder.", "projection.", "text_head.")


class LogicRecipe(Recipe):
    model: Logic

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        assert isinstance(spec.plan, LogicPlan)
        self.plan, statistics = spec.plan, spec.statistics
        self.model = model = Logic(spec, self.plan)
        self.calibration_size = len(reporting.MIXES) if statistics.answers else 0
        self._sees = is_input(SCAN, self.plan) and (statistics.scans or statistics.questions)
        carried = self.carried()
        self.stages = {
            "sft": SupervisedStage(model, {name: p for name, p in carried.items() if self._supervised(name, p)}),
            "rft": ReinforcementStage(model, {name: p for name, p in carried.items() if "lora_" in name}),
        }

    def _supervised(self, name: str, parameter: nn.Parameter) -> bool:
        if name.startswith("diagnosis."):
            return any(parameter is learnt for learnt in self.model.diagnosis.learnt())
        if name.startswith("decoder."):
            return ("lora_" in name) == bool(self.plan.networks.decoder)
        return self._sees or not name.startswith(VISUAL)

    @staticmethod
    def vocabulary() -> list[str]:
        """The rulebook's words, and letters with which to spell out questions."""
        cues = (problems.INSTRUCTION, problems.PICTURE, problems.DIRECT, problems.QUESTION, problems.OPTIONS)
        return vocabulary_of(
            [
                *(f"{{{about.slot}}}" for about in MEASURES.values() if about.slot),
                *(f"{{{slot}}}" for slot in SPARE_SLOTS),
                *(*problems.SOLVED_RECORDS, *cues, *CLASSES, UNDETERMINED, "probably yes no maybe"),
                " ".join(string.ascii_letters + string.punctuation),
            ],
            [*rulebook.PHRASES, questions.GOAL.format("").strip()],
        )

    def carried(self) -> Parameters:
        frozen = "decoder." if self.plan.networks.decoder else ()
        return {name: p for name, p in self.model.named_parameters() if "lora_" in name or not name.startswith(frozen)}

    def calibration_terms(self, examples: Sequence[Example]) -> Array:
        return reporting.calibration_terms(self.model, examples)

    def calibrate(self, totals: Array) -> None:
        reporting.calibrate(self.model, totals)

    def figure_shapes(self) -> dict[str, tuple[int, ...]]:
        statistics = self.spec.statistics
        has = {"trees": statistics.answers, "qa": statistics.questions, "grounding": self._sees}
        return {f"{section}.{name}": () for section, names in FIGURES.items() if has[section] for name in names}

    def test(self, examples: Sequence[Example]) -> list[Finding]:
        """Nothing is repaired, and the diagnosis is read from the tree."""
        from hippofed_model.recipes.logic.scoring import finding  # ROUGE takes a second to import

        posed = problems.assessed(self.model, examples)
        groups = roll_out(self.model, posed, self.plan.reasoning.rollouts)
        return [finding(self.model, problem, group, posed) for problem, group in zip(posed, groups, strict=True)]

    def deliver(self, examples: Sequence[Example]) -> list[Case]:
        return deliver(self.model, examples)
