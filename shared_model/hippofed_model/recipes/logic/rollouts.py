"""Written trees: what each earns, and which of a case's is the best."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from hippofed_model.networks.logic import Logic
from hippofed_model.plans.logic import Rewards
from hippofed_model.recipes.logic.problems import Problem, reasoning_prompts
from hippofed_model.recipes.logic.questions import same_answer
from hippofed_model.recipes.logic.tree import Tree, verify
from hippofed_model.seeds import random_from
from hippofed_model.visit import compatible


@dataclass(frozen=True)
class Rollout:
    """`grounding` is 0 without an image."""

    text: str
    tree: Tree
    grounding: float

    def merit(self, weights: Rewards) -> float:
        """The part of the reward that needs no label."""
        return weights.logic * self.tree.score + weights.grounding * self.grounding


def judged(model: Logic, problem: Problem, completions: Sequence[Sequence[int]]) -> list[Rollout]:
    texts = [model.decoder.tokeniser.decode(tokens) for tokens in completions]
    captions = [problem.caption(text) for text in texts]
    fits = [0.0] * len(texts) if problem.visual is None else model.grounding([problem.visual], captions)[0].tolist()
    trees = {text: verify(text, problem.knowledge) for text in dict.fromkeys(texts)}
    return [Rollout(text, trees[text], fit) for text, fit in zip(texts, fits, strict=True)]


def reward(problem: Problem, rollout: Rollout, weights: Rewards) -> float:
    answer, label = rollout.tree.answer, problem.example.visit.diagnosis
    if question := problem.question:
        correct = same_answer(answer, question.answer, question.options)
    else:
        correct = bool(label and answer and answer in problem.probabilities and compatible(answer, label))
    return weights.correctness * correct + rollout.merit(weights)


@torch.no_grad()
def roll_out(model: Logic, problems: Sequence[Problem], count: int) -> list[list[Rollout]]:
    """Write `count` trees for each problem: one greedily, and the rest sampled, the same each time."""
    prompts, limit = reasoning_prompts(model, problems), model.plan.stages.rft.max_tokens
    groups = [[tokens] for tokens in model.decoder.generate(prompts, limit=limit)]
    if count > 1:
        randoms = [random_from(model.plan.seed, "rollouts", problem.example.person) for problem in problems]
        for place, tokens in enumerate(model.decoder.generate(prompts, randoms, count - 1, limit)):
            groups[place // (count - 1)].append(tokens)
    return [judged(model, problem, group) for problem, group in zip(problems, groups, strict=True)]


def agrees(problem: Problem, rollout: Rollout) -> bool:
    if problem.question:
        return same_answer(rollout.tree.answer, problem.assessment, problem.question.options)
    return rollout.tree.answer == problem.assessment


def best(model: Logic, problem: Problem, rollouts: Sequence[Rollout]) -> Rollout:
    """Prefer the trees that agree with the probabilities, and among them the greatest merit."""
    weights = model.plan.stages.rft.rewards
    return max(rollouts, key=lambda r: (agrees(problem, r), r.tree.answer is not None, r.merit(weights)))


def answer_of(problem: Problem, rollout: Rollout) -> str:
    """A question's answer is the tree's, or the direct one if the tree has none."""
    return problem.assessment if agrees(problem, rollout) else rollout.tree.answer or problem.assessment
