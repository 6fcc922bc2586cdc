"""The settings of the classifier recipe."""

from typing import Literal, NamedTuple, Self

from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from hippofed_model.plan import Plan, Schedule
from hippofed_model.settings import Settings

ModelName = Literal["vision", "tabular", "concatenation", "cross_attention"]
Pair = Literal["cn_vs_mci", "cn_vs_dementia", "mci_vs_dementia"]
MapMethod = Literal["grad_cam_pp", "score_cam"]

TITLES = {
    "vision": "Vision only",
    "tabular": "Tabular only",
    "concatenation": "Concatenation",
    "cross_attention": "Cross-attention",
    "shap": "SHAP",
    "integrated_gradients": "Integrated Gradients",
    "grad_cam_pp": "Grad-CAM++",
    "score_cam": "Score-CAM",
}
"""How pages name the models and the methods."""


class Cell(NamedTuple):
    """One network of the grid. Without a pair, it tells apart all the diagnoses that the labels teach."""

    model: ModelName
    pair: Pair | None = None
    ablated: bool = False

    @property
    def name(self) -> str:
        """The name of its stage and of its predictor."""
        return "-".join(part for part in (self.model, self.pair, "ablated" * self.ablated) if part)

    @property
    def reads_scan(self) -> bool:
        return self.model != "tabular"

    @property
    def reads_table(self) -> bool:
        return self.model != "vision"


class Encoder(Settings):
    """MONAI's 3D DenseNet. The defaults are DenseNet-121's.

    Attributes:
        blocks: The layers of each dense block.
        norm: BatchNorm is not offered: its statistics differ by site, and it mixes people, which privacy forbids.
        pool: How the last activations become one vector. A mean dilutes a small lesion, so it needs more training.
        sparsity: The weight of a penalty on the activations that the maps weigh. It quietens them wherever they do not
            help the diagnosis, which sharpens the maps.
    """

    blocks: list[PositiveInt] = Field([6, 12, 24, 16], min_length=1, max_length=4)
    init_features: int = Field(64, ge=8, le=256)
    growth_rate: int = Field(32, ge=4, le=64)
    norm: Literal["group", "instance"] = "group"
    pool: Literal["mean", "max"] = "mean"
    sparsity: NonNegativeFloat = 0

    @model_validator(mode="after")
    def _fits_in_memory(self) -> Self:
        if sum(self.blocks) > 130:
            raise ValueError("`blocks` may hold 130 layers in all, as DenseNet-264 does.")
        return self


class Augmentation(Settings):
    """How training varies a visit.

    Attributes:
        flip: Whether half of the scans have left and right swapped.
        shift_mm: The furthest that a scan moves along each axis, in whole voxels.
        scan_noise: In standard deviations of the brain's intensities.
        table_noise: In standard deviations of each measure.
        hide_scan: The share of scans hidden from a fusion model, so that it can answer without one.
    """

    flip: bool = True
    shift_mm: float = Field(3, ge=0, le=24)
    scan_noise: NonNegativeFloat = 0.05
    table_noise: NonNegativeFloat = 0.5
    hide_scan: float = Field(0.1, ge=0, lt=1)


class Ablation(Settings):
    """Models that are trained once more, `without` some measures. Blank means every score of cognition or function."""

    models: list[Literal["tabular", "concatenation", "cross_attention"]]
    without: list[str] | None = None


class Explanations(Settings):
    """How the networks that tell all diagnoses apart are explained.

    Attributes:
        cohorts: Whether every test visit is explained, for the summaries of cohorts.
        maps: The methods for the scan.
        block: The dense block, from 1, whose output the maps weigh. Each block halves the side of the one before.
        coalitions: What SHAP evaluates, beside two for each measure. It is exact if that covers them all.
        channels_per_pass: Score-CAM's saving. 1 gives each channel a forward pass of its own.
    """

    cohorts: bool = True
    maps: list[MapMethod] = Field(["grad_cam_pp", "score_cam"], min_length=1)
    block: PositiveInt
    coalitions: int = Field(512, ge=64, le=65536)
    channels_per_pass: PositiveInt = 8


class Stages(Settings):
    """The schedule of each network that reads only the table, and of each that reads the scan."""

    table: Schedule
    scan: Schedule


class ClassifierPlan(Plan):
    """Each of `models` is trained on all diagnoses, and on each of the `pairwise` tasks.

    Attributes:
        models: In order of preference. A visit's answer is that of the first model whose inputs it has.
    """

    models: list[ModelName] = Field(min_length=1)
    pairwise: list[Pair]
    ablation: Ablation
    encoder: Encoder
    augmentation: Augmentation = Augmentation()
    explanations: Explanations
    stages: Stages

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.explanations.block > (blocks := len(self.encoder.blocks)):
            raise ValueError(f"`explanations.block` may be at most {blocks}, the number of `encoder.blocks`.")
        if not self.start_from and not all(schedule.rounds for schedule in self.schedules.values()):
            raise ValueError("A network with 0 rounds would be tested untrained. Take its model out of `models`.")
        return self

    @property
    def cells(self) -> list[Cell]:
        """Every network that the plan asks for. The data may allow fewer."""
        cells = [Cell(model, pair) for pair in (None, *self.pairwise) for model in self.models]
        cells += [Cell(model, ablated=True) for model in self.models if model in self.ablation.models]
        return list(dict.fromkeys(cells))

    @property
    def schedules(self) -> dict[str, Schedule]:
        return {cell.name: self.stages.scan if cell.reads_scan else self.stages.table for cell in self.cells}

    @property
    def pretrained_models(self) -> list[str]:
        return []
