"""The tree that a reader gets: each step with its verdict, and each leaf with its evidence."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from hippofed_model.case import Case, GroundedSentence
from hippofed_model.clinical.evidence import fill
from hippofed_model.clinical.measures import measure
from hippofed_model.clinical.writer import Assessment
from hippofed_model.example import Example
from hippofed_model.networks.logic import Logic
from hippofed_model.recipes.logic.problems import Problem, answer_log_probabilities, assessed
from hippofed_model.recipes.logic.questions import IMAGE, Passage
from hippofed_model.recipes.logic.rollouts import Rollout, agrees, answer_of, best, roll_out
from hippofed_model.recipes.logic.rulebook import CLASSIFIER, Record
from hippofed_model.recipes.logic.syllogism import VALID
from hippofed_model.recipes.logic.tree import Tree, verify
from hippofed_model.visit import UNDETERMINED

Node = dict[str, Any]


@torch.no_grad()
def deliver(model: Logic, examples: Sequence[Example]) -> list[Case]:
    problems = assessed(model, examples)
    written = zip(problems, roll_out(model, problems, model.plan.reasoning.rollouts), strict=True)
    return [_case(model, problem, rollouts) for problem, rollouts in written]


def _case(model: Logic, problem: Problem, rollouts: list[Rollout]) -> Case:
    chosen, knowledge, notes = best(model, problem, rollouts), problem.knowledge, []
    tree, by_rule, probabilities = chosen.tree, False, problem.probabilities
    if isinstance(knowledge, Record):
        answer, evidence, findings = problem.assessment, _measurements(problem, knowledge), knowledge.findings
        reference = verify(knowledge.reference(answer), knowledge)
        if not agrees(problem, chosen) or tree.score < reference.score or answer == UNDETERMINED:
            tree, by_rule = reference, True
        if answer == UNDETERMINED:
            probabilities = {}
            notes.append("No diagnosis: the model was not trained to tell diagnoses apart from what was given.")
        elif not tree.valid:
            notes.append("The classifier goes against clear findings, so the tree is weak. Weigh both.")
        chance = probabilities.get(answer, 0.0)
    else:
        answer, evidence, findings = answer_of(problem, chosen) or UNDETERMINED, _sources(knowledge, tree), []
        notes.append("Only the form of each step is checked. Its premises may be false, and its sources are guessed.")
        if tree.root is None:
            notes.append("No rollout reasoned its way to the answer.")
        chance = probabilities.get(answer) or math.exp(float(answer_log_probabilities(model, [problem], [answer])[0]))

    titles = [replace(item, phrase=measure(item.field).title) for item in findings]
    steps = [
        {
            "major": fill(step.syllogism.major, titles),
            "minor": fill(step.syllogism.minor, findings),
            "conclusion": fill(step.syllogism.conclusion, findings),
            "score": step.score,
            "verdict": step.verdict,
            "premises": [
                {"text": fill(p.text, findings), "holds": p.holds, "evidence": list(p.evidence), "step": p.step}
                for p in step.premises
            ],
        }
        for step in tree.steps
    ]
    below = {premise.step for step in tree.steps for premise in step.premises}
    tops = [index for index in reversed(range(len(steps))) if index not in below]
    summary = {"valid": tree.valid, "score": tree.score, "root": tree.root, "written_by_rule": by_rule}
    question = {"question": problem.question.text} if problem.question else {}
    return Case(
        recipe="logic",
        diagnosis=answer,
        confidence=Assessment.of(answer, chance).confidence,
        probabilities=probabilities,
        sentences=[_sentence(index, steps, by_rule) for index in range(len(steps))],
        measurements=evidence,
        notes=notes,
        synthetic=model.statistics.synthetic,
        details={**question, "tree": {**summary, "tops": tops, "steps": steps}},
        appendix=_draw(tops, steps, evidence),
    )


def _measurements(problem: Problem, record: Record) -> dict[str, str]:
    chances = ", ".join(f"{label} {chance:.0%}" for label, chance in problem.probabilities.items())
    opinion = {CLASSIFIER: f"The classifier, on all inputs: {chances}"} if record.assessment != UNDETERMINED else {}
    return {**{item.field: item.descriptor for item in record.findings}, **opinion}


def _sources(passage: Passage, tree: Tree) -> dict[str, str]:
    cited = {key for step in tree.steps for premise in step.premises for key in premise.evidence}
    return {key: text for key, text in {**passage.sentences, IMAGE: "The image"}.items() if key in cited}


def _sentence(index: int, steps: list[Node], by_rule: bool) -> GroundedSentence:
    """Put a step as one sentence, which rests on every leaf below it."""
    wanted, keys = {index}, []
    for place in reversed(range(index + 1)):
        for premise in steps[place]["premises"] if place in wanted else ():
            wanted.add(premise["step"])
            keys += premise["evidence"]
    step = steps[index]
    doubt = "" if step["score"] == VALID else f" ({step['verdict']})"
    text = f"{step['minor'][:1].upper()}{step['minor'][1:]}, so {step['conclusion']}{doubt}."
    return GroundedSentence(text, list(dict.fromkeys(keys)), [], by_rule)


def _draw(tops: list[int], steps: list[Node], evidence: Mapping[str, str]) -> str:
    """Draw the tree as text. A step that several others use is drawn once."""
    drawn: set[int] = set()

    def lines(index: int) -> Iterator[str]:
        step = steps[index]
        yield f"{step['conclusion']}  [{step['verdict']}, {step['score']:g}]"
        if index in drawn:
            return
        drawn.add(index)
        branches = [[f"rule: {step['major']}"], *map(branch, step["premises"])]
        for place, (first, *rest) in enumerate(branches, start=1):
            fork, stem = ("└─ ", "   ") if place == len(branches) else ("├─ ", "│  ")
            yield from (fork + first, *(stem + line for line in rest))

    def branch(premise: Node) -> list[str]:
        if premise["step"] is not None:
            return list(lines(premise["step"]))
        state = {True: "true", False: "false", None: "not checked"}[premise["holds"]]
        return [f"{premise['text']}  [{state}]", *(f"  ← {evidence[key]}" for key in premise["evidence"])]

    return "\n".join(["", "Logic tree", *(line for top in tops for line in lines(top))]) if steps else ""
