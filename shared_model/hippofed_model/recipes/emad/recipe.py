"""The EMAD recipe: which parameters each stage trains, and how the finished model is calibrated and tested."""

from collections.abc import Iterator, Sequence

from torch import nn

from hippofed_model.case import Case
from hippofed_model.clinical import writer
from hippofed_model.clinical.evidence import SPARE_SLOTS
from hippofed_model.clinical.measures import MEASURES
from hippofed_model.example import Example
from hippofed_model.finding import MAIN, Finding, Prediction
from hippofed_model.metrics.reports import FIGURES as REPORT_FIGURES
from hippofed_model.metrics.reports import report_figures
from hippofed_model.networks.emad import NO_EVIDENCE, QUESTION, Emad
from hippofed_model.networks.tokens import vocabulary_of
from hippofed_model.plans.emad import EmadPlan
from hippofed_model.protocol import ModelSpec
from hippofed_model.recipes.base import Recipe, Stage, parameters_of
from hippofed_model.recipes.emad.delivery import deliver
from hippofed_model.recipes.emad.pt import PretrainingStage
from hippofed_model.recipes.emad.reporting import MIXES, assess, calibrate, calibration_terms, write_reports
from hippofed_model.recipes.emad.rft import ReinforcementStage
from hippofed_model.recipes.emad.scoring import dice_name, link_figures, mask_figures
from hippofed_model.recipes.emad.sft import SupervisedStage
from hippofed_model.sums import Array
from hippofed_model.visit import CLASSES, UNDETERMINED
from hippofed_model.weights import Parameters


class EmadRecipe(Recipe):
    model: Emad
    calibration_size = len(MIXES)

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        assert isinstance(spec.plan, EmadPlan)
        self.plan = spec.plan
        self.model = model = Emad(spec, self.plan)
        settings = spec.plan.stages
        stages: list[Stage] = [
            PretrainingStage(model, settings.pt),
            SupervisedStage(model, settings.sft, parameters_of(model, self._supervised())),
            ReinforcementStage(model, settings.rft, parameters_of(model, [*self._upper_parts(), *self._adapters()])),
        ]
        self.stages = {stage.name: stage for stage in stages}

    def _upper_parts(self) -> Iterator[nn.Parameter]:
        model = self.model
        for part in (*model.scan_encoder.last_layer(), *model.text_encoder.last_layer(), model.fusion):
            yield from part.parameters()

    def _adapters(self) -> Iterator[nn.Parameter]:
        return (parameter for name, parameter in self.model.decoder.named_parameters() if "lora_" in name)

    def _supervised(self) -> Iterator[nn.Parameter]:
        model, networks = self.model, self.plan.networks
        yield from self._upper_parts()
        yield from (parameter for parameter in model.diagnosis.parameters() if parameter is not model.diagnosis.mix)
        yield from model.sentence_head.parameters()
        if self.spec.statistics.regions:
            yield from model.mask_decoder.parameters()
        if self.spec.plan.preset == "tiny":
            yield from model.scan_encoder.parameters()
        if not networks.text_encoder:
            yield from model.text_encoder.parameters()
        if networks.decoder:
            yield from self._adapters()
        else:
            yield from (parameter for name, parameter in model.decoder.named_parameters() if "lora_" not in name)

    @staticmethod
    def vocabulary() -> list[str]:
        return vocabulary_of(
            [
                *(f"{about.title} {about.unit} {{{about.slot}}}" for about in MEASURES.values()),
                *(f"{{{slot}}}" for slot in SPARE_SLOTS),
                *(*writer.PREDICATES, writer.BACKGROUND, writer.LAYOUT),
                *(*writer.CONFIDENCE, *CLASSES, UNDETERMINED, QUESTION, NO_EVIDENCE, "male female M F of"),
            ],
            [
                *(wording for wordings in writer.PREDICATES.values() for wording in wordings),
                *(text.removesuffix(" {}.") for text in (writer.SUPPORTED, writer.ON_BALANCE, writer.DECLINED)),
            ],
        )

    def carried(self) -> Parameters:
        downloaded = self.plan.networks.decoder
        return {
            name: parameter
            for name, parameter in self.model.named_parameters()
            if not (downloaded and name.startswith("decoder.") and "lora_" not in name)
        }

    def calibration_terms(self, examples: Sequence[Example]) -> Array:
        return calibration_terms(self.model, examples)

    def calibrate(self, totals: Array) -> None:
        calibrate(self.model, totals)

    def figure_shapes(self) -> dict[str, tuple[int, ...]]:
        weights = self.plan.stages.sft.weights
        of_reports = [*REPORT_FIGURES, "grounding.recall_at_1"] if weights.report else []
        return dict.fromkeys([*of_reports, *map(dice_name, self.spec.statistics.regions if weights.masks else ())], ())

    def test(self, examples: Sequence[Example]) -> list[Finding]:
        """A model that has learnt to report is scored on what its reports say."""
        model, weights = self.model, self.plan.stages.sft.weights
        reading = model.read(examples)
        rows = model.log_probabilities(reading).cpu().double().exp().tolist()
        verdicts = write_reports(model, reading) if weights.report else []
        links = link_figures(model, verdicts) if verdicts else []
        findings = []
        for row, assessment in enumerate(assess(model, reading)):
            figures = mask_figures(model, reading, row) if weights.masks else {}
            reported: str | None = assessment.diagnosis
            text = ""
            if verdicts:
                report = verdicts[row].report
                reported, text = report.diagnosis, " ".join(statement.text for statement in report.statements)
                figures |= report_figures(verdicts[row]) | links[row]
            probabilities = dict(zip(model.statistics.answers, rows[row], strict=False))
            findings.append(Finding({MAIN: Prediction(reported, probabilities)}, {**figures}, text))
        return findings

    def deliver(self, example: Example, notes: list[str]) -> Case:
        return deliver(self.model, example, notes)
