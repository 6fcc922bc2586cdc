"""The settings of the EMAD recipe."""

from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from hippofed_model.plan import Plan, Schedule
from hippofed_model.plans.reinforcement import Reinforcement
from hippofed_model.settings import Settings


class Pretraining(Schedule):
    reconstruction_weight: NonNegativeFloat = 1.0
    momentum: float = Field(0.95, ge=0, le=1)


class GroundingWeights(Settings):
    links: NonNegativeFloat = 1.0
    masks: NonNegativeFloat = 1.0


class Weights(GroundingWeights):
    """SFT's terms. One of weight 0 is not computed. The report's brings its log-likelihood to the others' scale."""

    report: NonNegativeFloat = 0.1
    diagnosis: PositiveFloat = 1.0


class Grounded(Schedule):
    mask_learning_rate: PositiveFloat = 0.008


class Supervised(Grounded):
    diagnosis_learning_rate: PositiveFloat = 0.02
    rehearsal_share: float = Field(0.6, ge=0, le=1)
    weights: Weights = Weights()


class Teaching(Grounded):
    weights: GroundingWeights = GroundingWeights()


class Distillation(Teaching):
    mask_learning_rate: PositiveFloat = 0.002
    temperature: PositiveFloat = 2.0
    kl: PositiveFloat = 1.0


class Rewards(Settings):
    """The weights of RFT's rewards, the criteria behind `guideline`, and who judges `consistency`.

    `sentences` weighs each sentence's own credit against that of its whole report, which all the others make up.
    """

    criteria: Literal["nia-aa", "iwg-2"] = "nia-aa"
    judge: Literal["rules", "nli"] = "rules"
    format: NonNegativeFloat = 1.0
    guideline: NonNegativeFloat = 1.0
    consistency: NonNegativeFloat = 1.0
    label: NonNegativeFloat = 1.0
    faithfulness: NonNegativeFloat = 2.0
    sentences: NonNegativeFloat = 2.0


class Rewarded(Reinforcement):
    rehearsal_share: float = Field(0.5, ge=0, le=1)
    rewards: Rewards = Rewards()


class Stages(Settings):
    pt: Pretraining
    sft: Supervised
    teacher: Teaching
    distil: Distillation
    rft: Rewarded


class Networks(Settings):
    """Hugging Face names or folders. Blank means built from scratch.

    Attributes:
        scan_encoder: `volume` is EMAD's 3D ViT. `slices` reads 2D slices instead, with `vision`, a 2D ViT.
    """

    decoder: str | None
    text_encoder: str | None
    lora_rank: PositiveInt
    mask_channels: int = Field(ge=4, le=256, multiple_of=4)
    scan_encoder: Literal["volume", "slices"] = "volume"
    vision: str | None = None


class Grounding(Settings):
    """What supervises grounding, and its two ablations.

    Attributes:
        annotated_share: The share of people whose links and masks training may use. Tests use everyone's.
        links: `cosine` compares the text encoder's own embeddings, without SEA's head.
        masks: `image` hides the evidence text from the mask decoder's layers.
    """

    annotated_share: float = Field(1.0, ge=0, le=1)
    links: Literal["sea", "cosine"] = "sea"
    masks: Literal["evidence", "image"] = "evidence"


class Judges(Settings):
    """Downloads that only score reports. None is used unless it is named.

    Attributes:
        nli: A Hugging Face model of entailment.
        bertscore: A Hugging Face text encoder, and `bertscore_layer` the layer to compare; blank is its last.
        wordnet: Whether METEOR matches synonyms. Every site must then have NLTK's WordNet.
    """

    nli: str | None = None
    bertscore: str | None = None
    bertscore_layer: PositiveInt | None = None
    wordnet: bool = False


class EmadPlan(Plan):
    networks: Networks
    grounding: Grounding = Grounding()
    judges: Judges = Judges()
    stages: Stages

    @model_validator(mode="after")
    def _stages_have_what_they_need(self) -> Self:
        stages = self.stages
        for name, stage in (("rft", stages.rft), ("distil", stages.distil)):
            if stage.rounds and not stages.sft.weights.report:
                raise ValueError(
                    f"`{name}` needs reports, but `stages.sft.weights.report` is 0. Set `stages.{name}.rounds` to 0."
                )
        for name, taught in (("teacher", stages.teacher), ("distil", stages.distil)):
            if taught.rounds and not (taught.weights.masks or (taught.weights.links and self.grounding.links == "sea")):
                raise ValueError(f"`{name}` has neither links nor masks to learn. Set `stages.{name}.rounds` to 0.")
        if stages.rft.rewards.judge == "nli" and not self.judges.nli:
            raise ValueError("`stages.rft.rewards.judge` is nli, so name a model under `judges.nli`.")
        return self

    @property
    def schedules(self) -> dict[str, Schedule]:
        return dict(self.stages)

    @property
    def pretrained_models(self) -> list[str]:
        networks = self.networks
        vision = networks.vision if networks.scan_encoder == "slices" else None
        names = (networks.decoder, networks.text_encoder, vision, self.judges.nli, self.judges.bertscore)
        return list(dict.fromkeys(name for name in names if name))
