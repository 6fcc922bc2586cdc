"""The classifier recipe: a grid of models by tasks, each cell a network with a stage and a predictor of its own."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import nn

from hippofed_model.case import Case
from hippofed_model.clinical.measures import measure
from hippofed_model.errors import HippofedError, suggest
from hippofed_model.example import Example
from hippofed_model.finding import MAIN, Finding, Prediction
from hippofed_model.metrics.tasks import TASKS
from hippofed_model.plans.classifier import Cell, ClassifierPlan
from hippofed_model.protocol import ModelSpec
from hippofed_model.recipes.base import Recipe
from hippofed_model.recipes.classifier import cohorts, delivery, figures
from hippofed_model.recipes.classifier.stage import ClassifierStage
from hippofed_model.statistics import Statistics
from hippofed_model.sums import Array
from hippofed_model.visit import UNDETERMINED


class ClassifierRecipe(Recipe):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        assert isinstance(spec.plan, ClassifierPlan)
        self.plan, statistics = spec.plan, spec.statistics
        self.grid = {
            cell.name: ClassifierStage(cell, measures, self.plan, statistics)
            for cell, measures in _allowed(self.plan, statistics)
        }
        self.stages = {**self.grid}
        self.model = nn.ModuleDict({name: stage.network for name, stage in self.grid.items()})
        self._reads_scans = any(stage.cell.reads_scan for stage in self.grid.values())
        self._explained = [stage for stage in self.grid.values() if not stage.cell.pair]
        self._summarised = self._explained if self.plan.explanations.cohorts else []

    def predictors(self) -> dict[str, tuple[str, ...]]:
        """A network of all diagnoses also stands in on the pairs for which its model has no network."""
        predictors: dict[str, tuple[str, ...]] = {MAIN: tuple(TASKS)}
        for name, stage in self.grid.items():
            covered = [pair for pair in self.plan.pairwise if stage.cell._replace(pair=pair).name in self.grid]
            rest = tuple(task for task in TASKS if task not in covered)
            predictors[name] = (stage.cell.pair,) if stage.cell.pair else rest
        return predictors

    def figure_shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: shape for stage in self._summarised for name, shape in figures.shapes(stage).items()}

    def test(self, examples: Sequence[Example]) -> list[Finding]:
        """Where scans are used, the grid is scored on the visits that have one, so that its cells can be compared."""
        answers = self.spec.statistics.answers
        declined = Prediction(UNDETERMINED, dict.fromkeys(answers, 1 / len(answers)))
        findings = [Finding() for _ in examples]
        made: list[dict[str, Prediction]] = [{} for _ in examples]
        for name, stage in self.grid.items():
            if not (rows := [row for row, example in enumerate(examples) if stage.can_read(example)]):
                continue
            read = [examples[row] for row in rows]
            inputs = stage.inputs(read)
            for row, prediction in zip(rows, stage.predict(*inputs), strict=True):
                made[row][name] = prediction
            if stage in self._summarised:
                for row, explained in zip(rows, figures.explain(stage, read, *inputs), strict=True):
                    findings[row].figures.update(explained)
        for example, finding, predictions in zip(examples, findings, made, strict=True):
            chosen = self._answering(example)
            finding.predictions[MAIN] = predictions[chosen.name] if chosen else declined
            if example.scan or not self._reads_scans:
                finding.predictions.update(predictions)
        return findings

    def summarise(self, means: Mapping[str, Mapping[str, Array]]) -> dict[str, dict[str, Any]]:
        return {
            "networks": {name: {"measures": s.measures, "answers": s.answers} for name, s in self.grid.items()},
            "explanations": {stage.name: cohorts.summarise(stage, means) for stage in self._summarised},
        }

    def keep(self, examples: Sequence[Example], findings: Sequence[Finding], folder: Path) -> None:
        for stage in self._summarised:
            figures.plot_shap(stage, examples, findings, folder / f"shap-{stage.name}.png")

    def deliver(self, examples: Sequence[Example]) -> list[Case]:
        return list(map(self._case, examples))

    def _case(self, example: Example) -> Case:
        able = [stage for stage in self.grid.values() if stage.can_read(example)]
        return delivery.deliver(example, self._answering(example), able, self.spec.statistics)

    def _answering(self, example: Example) -> ClassifierStage | None:
        """Choose the first model that has all its inputs or, failing that, any of them.

        None answers for a visit that has only background, such as age and sex, where the training people had more.
        """
        able = [stage for stage in self._explained if not stage.cell.ablated and stage.can_read(example)]
        telling = [name for name in self.spec.statistics.measures if measure(name).kind != "background"]
        background_only = not (example.scan and self._reads_scans) and not example.visit.values.keys() & telling
        if not able or (background_only and (telling or self._reads_scans)):
            return None
        return max(able, key=lambda stage: stage.has_all_inputs(example))


def _allowed(plan: ClassifierPlan, statistics: Statistics) -> Iterator[tuple[Cell, list[str]]]:
    """Yield the plan's cells that the data can train, each with the measures that it reads."""
    if not statistics.answers:
        raise HippofedError(
            "A classifier needs two diagnoses or more among the training people. Check `diagnoses` in the site files."
        )
    kept = _after_ablation(plan, statistics.measures)
    cells = [
        cell
        for cell in plan.cells
        if (statistics.scans or not cell.reads_scan)
        and (statistics.measures or not cell.reads_table)
        and (not cell.pair or tuple(statistics.answers) == TASKS["three_way"])
        and (not cell.ablated or 0 < len(kept) < len(statistics.measures))
    ]
    if not cells:
        lacking, model = ("measures", "vision") if statistics.scans else ("scans", "tabular")
        raise HippofedError(f"The plan's `models` all need {lacking}, and the run has none. Add {model} to `models`.")
    for cell in cells:
        yield cell, (kept if cell.ablated else statistics.measures) if cell.reads_table else []


def _after_ablation(plan: ClassifierPlan, measures: list[str]) -> list[str]:
    without = plan.ablation.without
    if without is None:
        return [name for name in measures if measure(name).category != "cognition"]
    if unknown := [name for name in without if name not in measures and not measure(name).known]:
        raise HippofedError(
            f"`ablation.without` names '{unknown[0]}', which is not an input.{suggest(unknown[0], measures)}"
        )
    return [name for name in measures if name not in without]
