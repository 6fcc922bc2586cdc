"""Stage 3: GRPO with executable rewards, anchored to the SFT model (EMAD section 3.4)."""

from collections.abc import Sequence

import torch
from torch import Tensor

from hippofed_model.clinical.rewards import reward
from hippofed_model.clinical.verifier import Verdict
from hippofed_model.example import Example
from hippofed_model.networks.decoder import Prompts
from hippofed_model.networks.emad import Emad
from hippofed_model.plans.emad import Rewarded
from hippofed_model.recipes.base import Draw
from hippofed_model.recipes.emad.reporting import assess, judge, write_reports
from hippofed_model.recipes.emad.scoring import Panel
from hippofed_model.recipes.policy_gradient import PolicyStage
from hippofed_model.weights import Parameters


class ReinforcementStage(PolicyStage):
    scores = ("loss", "guideline_consistent")

    def __init__(self, model: Emad, settings: Rewarded, parameters: Parameters, panel: Panel) -> None:
        super().__init__(model.decoder, settings, parameters)
        self.model = model
        self.weights = settings.rewards
        self.panel = panel

    def prompts(self, batch: Sequence[Draw]) -> Prompts:
        reading = self.model.read([draw.example for draw in batch])
        return self.model.prompts(reading, self.model.encode_evidence(reading), assess(self.model, reading))

    def rewards(self, batch: Sequence[Draw], groups: Sequence[Sequence[list[int]]]) -> Tensor:
        reading = self.model.read([draw.example for draw in batch])
        earned = [
            [self._reward(judge(self.model, tokens, evidence), example) for tokens in group]
            for example, evidence, group in zip(reading.examples, reading.evidence, groups, strict=True)
        ]
        return torch.tensor(earned, device=self.model.device)

    def validate(self, batch: Sequence[Draw]) -> dict[str, Tensor]:
        """Score the greedy reports, which are the ones that would be delivered."""
        verdicts = write_reports(self.model, self.model.read([draw.example for draw in batch]))
        pairs = zip(verdicts, batch, strict=True)
        return {
            "loss": -torch.tensor([self._reward(verdict, draw.example) for verdict, draw in pairs]),
            "guideline_consistent": torch.tensor([float(verdict.guideline_consistent) for verdict in verdicts]),
        }

    def _reward(self, verdict: Verdict, example: Example) -> float:
        entailment = self.panel.entailment if self.weights.judge == "nli" else None
        return reward(
            verdict, example.visit.diagnosis, self.weights, entailment(verdict.report) if entailment else None
        )
