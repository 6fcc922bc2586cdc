"""Stage 3: GRPO with executable rewards, anchored to the SFT model (EMAD section 3.4).

Departure: the verifier says which sentence is wrong, so each is also credited by itself.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from hippofed_model.clinical.evidence import Evidence, fill
from hippofed_model.clinical.rehearsal import rehearsal
from hippofed_model.clinical.rewards import reward, right_sentences
from hippofed_model.clinical.verifier import Verdict, verify
from hippofed_model.example import Example
from hippofed_model.networks.decoder import Prompts
from hippofed_model.networks.emad import Emad
from hippofed_model.plans.emad import Rewarded
from hippofed_model.recipes.base import Draw
from hippofed_model.recipes.emad.reporting import assess, write_reports
from hippofed_model.recipes.emad.scoring import Panel
from hippofed_model.recipes.policy_gradient import Earned, PolicyStage, Step
from hippofed_model.weights import Parameters

WHOLE_WEIGHT_RATE = 0.3


class ReinforcementStage(PolicyStage):
    scores = ("loss", "guideline_consistent")

    def __init__(self, model: Emad, settings: Rewarded, parameters: Parameters, panel: Panel) -> None:
        super().__init__(model.decoder, settings, parameters)
        self.model = model
        self.weights = settings.rewards
        self.step_weight = settings.rewards.sentences
        self.rehearsal_share = settings.rehearsal_share
        self.panel = panel

    def learning_rate(self, parameter: str) -> float:
        """A step moves a whole weight much further than it moves the product of an adapter's two factors."""
        return self.schedule.learning_rate * (1 if "lora_" in parameter else WHOLE_WEIGHT_RATE)

    def losses(self, batch: Sequence[Draw]) -> Iterator[Tensor]:
        """As in SFT, some records are invented, or a site would unlearn the measures that it lacks."""
        statistics, share = self.model.statistics, self.rehearsal_share
        return super().losses(
            [
                Draw(
                    replace(example, visit=rehearsal(statistics, random)) if random.random() < share else example,
                    random,
                )
                for example, random in batch
            ]
        )

    def prompts(self, batch: Sequence[Draw]) -> Prompts:
        reading = self.model.read([draw.example for draw in batch])
        return self.model.prompts(reading, self.model.encode_evidence(reading), assess(self.model, reading))

    def rewards(self, batch: Sequence[Draw], groups: Sequence[Sequence[list[int]]]) -> list[list[Earned]]:
        reading = self.model.read([draw.example for draw in batch])
        people = zip(reading.examples, reading.evidence, assess(self.model, reading), groups, strict=True)
        return [
            [self._earned(tokens, example, evidence, assessment.diagnosis) for tokens in group]
            for example, evidence, assessment, group in people
        ]

    def validate(self, batch: Sequence[Draw]) -> dict[str, Tensor]:
        """Score the greedy reports, which are the ones that would be delivered."""
        verdicts = write_reports(self.model, self.model.read([draw.example for draw in batch]))
        pairs = zip(verdicts, batch, strict=True)
        return {
            "loss": -torch.tensor([self._reward(verdict, draw.example) for verdict, draw in pairs]),
            "guideline_consistent": torch.tensor([float(verdict.guideline_consistent) for verdict in verdicts]),
        }

    def _earned(self, tokens: list[int], example: Example, evidence: Sequence[Evidence], assessed: str) -> Earned:
        def written(count: int) -> str:
            return fill(self.model.decoder.tokeniser.decode(tokens[:count]), evidence)

        text, steps, characters = written(len(tokens)), [], 0
        verdict = verify(text, evidence)
        for statement, right in zip(verdict.report.statements, right_sentences(verdict, assessed), strict=True):
            characters = text.index(statement.text, characters) + len(statement.text)
            steps.append(Step(bisect_left(range(len(tokens)), characters, key=lambda n: len(written(n))), right))
        ending = Step(len(tokens), verdict.report.diagnosis == assessed)
        return Earned(self._reward(verdict, example), [*steps, ending])

    def _reward(self, verdict: Verdict, example: Example) -> float:
        entailment = self.panel.entailment if self.weights.judge == "nli" else None
        return reward(
            verdict, example.visit.diagnosis, self.weights, entailment(verdict.report) if entailment else None
        )
