"""The EMAD recipe: which parameters each stage trains, and how the finished model is calibrated and tested."""

from collections.abc import Iterator, Sequence

from torch import nn

from hippofed_model.case import Case
from hippofed_model.clinical import writer
from hippofed_model.clinical.anatomy import OUTLINED
from hippofed_model.clinical.evidence import SPARE_SLOTS
from hippofed_model.clinical.measures import MEASURES
from hippofed_model.clinical.own_reports import OTHER_NAMES
from hippofed_model.clinical.remarks import GROUPS
from hippofed_model.example import Example
from hippofed_model.finding import MAIN, Finding, Prediction
from hippofed_model.metrics.ranking import RANKINGS
from hippofed_model.metrics.reports import FIGURES as REPORT_FIGURES
from hippofed_model.metrics.reports import report_figures
from hippofed_model.networks.emad import MET, NO_EVIDENCE, QUESTION, UNMET, Emad
from hippofed_model.networks.tokens import vocabulary_of
from hippofed_model.plans.emad import EmadPlan
from hippofed_model.protocol import ModelSpec
from hippofed_model.recipes.base import Recipe, Stage, parameters_of
from hippofed_model.recipes.emad.annotations import Links
from hippofed_model.recipes.emad.delivery import deliver
from hippofed_model.recipes.emad.gtx import DistilStage, TeacherStage
from hippofed_model.recipes.emad.pt import PretrainingStage
from hippofed_model.recipes.emad.references import own_links
from hippofed_model.recipes.emad.reporting import MIXES, assess, calibrate, calibration_terms, write_reports
from hippofed_model.recipes.emad.rft import ReinforcementStage
from hippofed_model.recipes.emad.scoring import Panel, dice_groups, link_figures, mask_figures
from hippofed_model.recipes.emad.sft import SupervisedStage
from hippofed_model.sums import Array
from hippofed_model.visit import CLASSES, UNDETERMINED
from hippofed_model.weights import Parameters

GENERATED_LINKS, OWN_LINKS = "grounding.{}", "grounding.own_{}"


class EmadRecipe(Recipe):
    model: Emad
    calibration_size = len(MIXES)

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        assert isinstance(spec.plan, EmadPlan)
        self.plan = spec.plan
        self.model = model = Emad(spec, self.plan)
        self.panel = Panel(self.plan.judges, model)
        settings = spec.plan.stages
        rewarded = parameters_of(model, [*self._upper_parts(), *self._adapters()])
        stages: list[Stage] = [
            PretrainingStage(model, settings.pt),
            SupervisedStage(model, settings.sft, parameters_of(model, self._supervised())),
            TeacherStage(model, settings.teacher),
            DistilStage(model, settings.distil),
            ReinforcementStage(model, settings.rft, rewarded, self.panel),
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
        yield from model.diagnosis.learnt()
        yield from model.sentence_head.parameters()
        if self.spec.statistics.regions and self.plan.stages.sft.weights.masks:
            yield from model.mask_decoder.parameters()
        if self.spec.plan.preset == "tiny" and networks.vision not in self.plan.pretrained_models:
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
                *(f"{{{slot}}}" for slot in (*SPARE_SLOTS, "unmeasured", "conflict")),
                *(*OUTLINED.values(), *GROUPS.values(), *writer.OPENINGS),
                *(f"{name} {name[0].upper()}{name[1:]}" for names in OTHER_NAMES.values() for name in names),
                *(*writer.PREDICATES, writer.BACKGROUND, writer.CONCLUSION, writer.LAYOUT),
                *(*writer.CONFIDENCE, *CLASSES, UNDETERMINED, QUESTION, MET, UNMET, NO_EVIDENCE, "male female M F of"),
            ],
            writer.stock_phrases(),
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
        names = [OWN_LINKS.format(name) for name in RANKINGS]
        if self.plan.stages.sft.weights.report:
            names += [*REPORT_FIGURES, *self.panel.names, *(GENERATED_LINKS.format(name) for name in RANKINGS)]
        return dict.fromkeys([*names, *dice_groups(self._outlined)], ())

    def test(self, examples: Sequence[Example]) -> list[Finding]:
        """A model that has learnt to report is scored on what its reports say."""
        model = self.model
        reading = model.read(examples)
        figures = link_figures(model, [own_links(example) for example in examples], reading.evidence, OWN_LINKS)
        reported: list[str | None] = [assessment.diagnosis for assessment in assess(model, reading)]
        texts = [""] * len(examples)
        if self.plan.stages.sft.weights.report:
            verdicts = write_reports(model, reading)
            cited: list[Links] = [
                {s.text: list(dict(s.cited)) for s in v.report.statements if s.cited} for v in verdicts
            ]
            for row, ranked in enumerate(link_figures(model, cited, reading.evidence, GENERATED_LINKS)):
                verdict = verdicts[row]
                figures[row] |= ranked | report_figures(verdict) | self.panel.figures(examples[row], verdict)
                reported[row], texts[row] = verdict.report.diagnosis, verdict.report.reasoning
        findings = []
        for row, values in enumerate(model.log_probabilities(reading).cpu().double().exp().tolist()):
            prediction = Prediction(reported[row], dict(zip(model.statistics.answers, values, strict=False)))
            dice = mask_figures(model, reading, row) if self._outlined else {}
            findings.append(Finding({MAIN: prediction}, {**figures[row], **dice}, texts[row]))
        return findings

    def deliver(self, examples: Sequence[Example]) -> list[Case]:
        return deliver(self.model, examples, self._outlined)

    @property
    def _outlined(self) -> list[str]:
        """The regions that the plan has taught the mask decoder."""
        stages = self.plan.stages
        taught = stages.sft.weights.masks or any(s.rounds and s.weights.masks for s in (stages.teacher, stages.distil))
        return self.spec.statistics.regions if taught else []
