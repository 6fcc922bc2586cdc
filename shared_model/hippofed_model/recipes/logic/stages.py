"""The two stages: SFT on equations 2 and 4 of the logic paper, and DAPO, through whose reward equation 3 acts.

Departures: the answer is read before the reasoning, and the decoder is prompted with it. The paper elicits its
syllogisms by prompt alone, which a small decoder cannot follow, so SFT also teaches trees that are written by rule.
DAPO trains only the adapters, so that the policy cannot move the networks that score its grounding.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from hippofed_model.clinical.evidence import describe, scan_evidence
from hippofed_model.clinical.rehearsal import rehearsal
from hippofed_model.example import Example
from hippofed_model.networks.decoder import Prompts
from hippofed_model.networks.logic import SIDE, Logic
from hippofed_model.recipes.base import Draw, Stage
from hippofed_model.recipes.emad.reporting import allowed_answers, diagnosis_apart, diagnosis_loss, diagnosis_rate
from hippofed_model.recipes.logic.problems import (
    Problem,
    answer_log_probabilities,
    assessed,
    pose,
    reasoning_prompts,
)
from hippofed_model.recipes.logic.rollouts import judged, reward, roll_out
from hippofed_model.recipes.logic.rulebook import Record, graded
from hippofed_model.recipes.policy_gradient import Earned, PolicyStage
from hippofed_model.visit import Visit
from hippofed_model.weights import Parameters


class SupervisedStage(Stage):
    name = "sft"

    def __init__(self, model: Logic, parameters: Parameters) -> None:
        super().__init__(model.plan.stages.sft, parameters)
        self.model = model
        self.settings = model.plan.stages.sft
        self.scores = ("loss", *(name for name, weight in self.settings.weights if weight))
        # Noise would drown a decoder that starts from nothing, so it then learns its trees from `public_loss` alone.
        statistics = model.statistics
        self._public_decoder = statistics.private and not (model.plan.networks.decoder or statistics.questions)

    def learning_rate(self, parameter: str) -> float:
        if parameter.startswith("diagnosis."):
            return diagnosis_rate(self.model, self.settings.diagnosis_learning_rate)
        if parameter.startswith("scan_encoder.vit.network."):
            return self.settings.vision_learning_rate
        return self.settings.learning_rate

    def losses(self, batch: Sequence[Draw]) -> Iterator[Tensor]:
        yield torch.stack(list(self._terms(batch, training=True).values())).sum(0)

    def validate(self, batch: Sequence[Draw]) -> dict[str, Tensor]:
        terms = self._terms(batch, training=False)
        return {"loss": torch.stack(list(terms.values())).sum(0), **terms}

    def clipping_groups(self) -> list[tuple[float, Parameters]]:
        learnt = "diagnosis." if self._public_decoder else ""
        chosen = {name: p for name, p in self.parameters.items() if name.startswith(learnt)}
        return diagnosis_apart(chosen) if self.model.statistics.answers else [(1, chosen)]

    def public_loss(self, random: np.random.Generator) -> Tensor | None:
        """Write trees for invented records, most of them beside noise in the place of a scan."""
        model, problems = self.model, []
        if not (model.statistics.answers and self.settings.weights.reasoning):
            return None
        for answer in random.choice(model.statistics.answers, self.schedule.batch_size).tolist():
            noise = torch.from_numpy(random.normal(0, model.decoder.token_scale, (SIDE**2, model.decoder.width)))
            visual = noise.float().to(model.device) if random.random() < 0.7 * model.statistics.scans else None
            blank = Problem(Example("", Visit("")), Record([], answer, []), visual, answer)
            problems.append(self._rehearsed(blank, random))
        return self.settings.weights.reasoning * self._reasoning_losses(problems).mean()

    def _terms(self, batch: Sequence[Draw], *, training: bool) -> dict[str, Tensor]:
        model, weights = self.model, self.settings.weights
        reading = model.read([draw.example for draw in batch])
        allowed_BA = allowed_answers(model, reading)
        problems = [
            replace(p, assessment=p.question.answer) if p.question else p for p in pose(model, reading, allowed_BA)
        ]

        def over(chosen: list[Problem | None], loss: Callable[[list[Problem]], Tensor]) -> Tensor:
            """Return a loss for the problems chosen, and 0 in the other rows."""
            zeros_B, kept = torch.zeros(len(batch), device=model.device), [problem for problem in chosen if problem]
            rows = [row for row, problem in enumerate(chosen) if problem]
            return zeros_B.index_copy(0, torch.tensor(rows, device=model.device), loss(kept)) if kept else zeros_B

        answers_B = over([p if p.question else None for p in problems], self._answer_losses)
        terms = {"diagnosis": weights.diagnosis * (diagnosis_loss(model, reading, allowed_BA, training) + answers_B)}
        if weights.alignment:
            seen = [None if problem.visual is None else problem for problem in problems]
            terms["alignment"] = weights.alignment * over(seen, self._alignment_losses)
        if weights.reasoning and not (training and self._public_decoder):
            share = self.settings.rehearsal_share * training
            varied = [
                self._rehearsed(problem, random) if not problem.question and random.random() < share else problem
                for problem, (_, random) in zip(problems, batch, strict=True)
            ]
            taught = [problem if _reference(problem) else None for problem in varied]
            terms["reasoning"] = weights.reasoning * over(taught, self._reasoning_losses)
        return terms

    def _rehearsed(self, problem: Problem, random: np.random.Generator) -> Problem:
        """Swap in invented findings, so that no site unlearns the measures that it lacks."""
        statistics = self.model.statistics
        visit = rehearsal(statistics, random)
        scan = [] if problem.visual is None else [scan_evidence([None, False, True][random.integers(3)], statistics)]
        findings = graded([*describe(visit, statistics), *scan], visit, statistics)
        return replace(problem, knowledge=Record(findings, problem.assessment, statistics.answers))

    def _answer_losses(self, problems: list[Problem]) -> Tensor:
        return -answer_log_probabilities(self.model, problems, [problem.assessment for problem in problems])

    def _alignment_losses(self, problems: list[Problem]) -> Tensor:
        captions = [problem.caption(_reference(problem) or problem.assessment) for problem in problems]
        return self.model.alignment_losses([p.visual for p in problems if p.visual is not None], captions)

    def _reasoning_losses(self, problems: list[Problem]) -> Tensor:
        decoder = self.model.decoder
        trees = [[*decoder.tokeniser.encode(_reference(problem)), decoder.tokeniser.end] for problem in problems]
        return -decoder.log_probabilities(reasoning_prompts(self.model, problems), trees)[0].sum(1)


def _reference(problem: Problem) -> str:
    return problem.knowledge.reference(problem.assessment)


class ReinforcementStage(PolicyStage):
    scores = ("loss", "valid_trees")

    def __init__(self, model: Logic, parameters: Parameters) -> None:
        policy = model.plan.stages.rft
        if model.statistics.private:  # a second update would use a sample outside its clipping
            policy = policy.model_copy(update={"updates_per_sample": 1})
        super().__init__(model.decoder, policy, parameters)
        self.model = model
        self.weights = model.plan.stages.rft.rewards
        self._posed: dict[int, Problem] = {}

    def losses(self, batch: Sequence[Draw]) -> Iterator[Tensor]:
        """Each image is encoded, and each question answered, once for all the samples and updates of a batch."""
        self._posed = dict(zip(map(id, batch), assessed(self.model, [draw.example for draw in batch]), strict=True))
        try:
            yield from super().losses(batch)
        finally:
            self._posed = {}

    def prompts(self, batch: Sequence[Draw]) -> Prompts:
        return reasoning_prompts(self.model, [self._posed[id(draw)] for draw in batch])

    def rewards(self, batch: Sequence[Draw], groups: Sequence[Sequence[list[int]]]) -> list[list[Earned]]:
        pairs = zip((self._posed[id(draw)] for draw in batch), groups, strict=True)
        return [
            [Earned(reward(p, rollout, self.weights)) for rollout in judged(self.model, p, own)] for p, own in pairs
        ]

    def validate(self, batch: Sequence[Draw]) -> dict[str, Tensor]:
        """Score the greedy trees."""
        problems = assessed(self.model, [draw.example for draw in batch])
        greedy = [rollout for (rollout,) in roll_out(self.model, problems, 1)]
        return {
            "loss": -torch.tensor([reward(*pair, self.weights) for pair in zip(problems, greedy, strict=True)]),
            "valid_trees": torch.tensor([float(rollout.tree.valid) for rollout in greedy]),
        }
