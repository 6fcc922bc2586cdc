"""Each test example's figures."""

from collections.abc import Sequence

from rouge_score.rouge_scorer import RougeScorer

from hippofed_model.clinical.criteria import meets_criteria
from hippofed_model.clinical.evidence import describe
from hippofed_model.finding import MAIN, Finding, Prediction
from hippofed_model.networks.logic import Logic
from hippofed_model.recipes.logic.problems import Problem
from hippofed_model.recipes.logic.questions import same_answer
from hippofed_model.recipes.logic.rollouts import Rollout, answer_of, best
from hippofed_model.recipes.logic.rulebook import CLASSIFIER, Record
from hippofed_model.recipes.logic.tree import Tree
from hippofed_model.visit import UNDETERMINED, Question

_ROUGE = RougeScorer(["rougeL"])


def finding(model: Logic, problem: Problem, rollouts: Sequence[Rollout], others: Sequence[Problem]) -> Finding:
    """Score the best rollout as it was written. `others` lend their images, to see whether the grounding falls."""
    chosen = best(model, problem, rollouts)
    figures = _grounding(model, problem, chosen, others)
    if problem.question:
        figures |= _question_figures(problem, problem.question, chosen)
        return Finding({}, {**figures}, chosen.text)
    tree = chosen.tree
    reported = tree.answer if tree.answer in (*problem.probabilities, UNDETERMINED) else None
    evidence = describe(problem.example.visit, model.statistics)
    entailed = bool(reported and meets_criteria(evidence, reported))
    leaves = {key for step in tree.steps for premise in step.premises for key in premise.evidence}
    figures |= {
        "trees.valid": float(tree.valid),
        "trees.valid_greedy": float(rollouts[0].tree.valid),
        "trees.logic": tree.score,
        "trees.without_classifier": float(tree.valid and CLASSIFIER not in leaves),
        "trees.entailed": float(tree.valid and entailed),
    }
    label, knowledge = problem.example.visit.diagnosis, problem.knowledge
    if label and label in problem.probabilities and isinstance(knowledge, Record):
        figures["trees.rouge_l"] = _rouge_l(Record(knowledge.findings, label, [label]).reference(label), chosen.text)
    return Finding({MAIN: Prediction(reported, problem.probabilities)}, {**figures}, chosen.text)


def _question_figures(problem: Problem, question: Question, chosen: Rollout) -> dict[str, float]:
    right = float(same_answer(answer_of(problem, chosen), question.answer, question.options))
    closed = question.options or question.answer.lower() in ("yes", "no")
    figures = {
        "qa.accuracy": right,
        "qa.closed_accuracy" if closed else "qa.open_accuracy": right,
        "qa.direct_accuracy": float(same_answer(problem.assessment, question.answer, question.options)),
        "qa.logic": chosen.tree.score,
    }
    if question.explanation:
        figures["qa.rouge_l"] = _rouge_l(question.explanation, _reasoning(chosen.tree))
    return figures


def _reasoning(tree: Tree) -> str:
    """What a tree asserts, each thing once, without the tags and major premises that repeat it."""
    said = (text for step in tree.steps for text in (step.syllogism.minor, step.syllogism.conclusion))
    return ". ".join(dict.fromkeys(said))


def _rouge_l(reference: str, text: str) -> float:
    return float(_ROUGE.score(reference, text)["rougeL"].fmeasure)


def _grounding(model: Logic, problem: Problem, chosen: Rollout, others: Sequence[Problem]) -> dict[str, float]:
    if problem.visual is None:
        return {}
    images = [o.visual for o in others if o.visual is not None and o.example.person != problem.example.person]
    figures = {"grounding.own_image": chosen.grounding}
    if images and not model.statistics.private:
        swapped_M1 = model.grounding(images, [problem.caption(chosen.text)])
        figures["grounding.other_images"] = float(swapped_M1.mean())
        figures["grounding.falls_when_swapped"] = float((swapped_M1 < chosen.grounding).float().mean())
    return figures
