"""An example as the decoder meets it: first the answer from the inputs alone, then the prompt to reason towards it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from hippofed_model.clinical.evidence import Evidence
from hippofed_model.example import Example
from hippofed_model.networks.decoder import Prompts
from hippofed_model.networks.logic import Logic
from hippofed_model.networks.reader import Reading
from hippofed_model.recipes.emad.reporting import assess
from hippofed_model.recipes.logic.questions import Passage
from hippofed_model.recipes.logic.rulebook import Record, graded
from hippofed_model.recipes.logic.tree import Syllogism, lay_out
from hippofed_model.visit import Question

ANSWER_TOKENS = 16
INSTRUCTION = "Let's reason step by step.\n\n"
PICTURE, DIRECT, ASSESSMENT = "Image:", "Short answer:", "Assessment: {}\n"
QUESTION, OPTIONS = "Question: {}\n", "Options: {}\n"

_SOLVED_QUESTIONS = [
    QUESTION.format("The wound holds pus. Is it infected?")
    + ASSESSMENT.format("yes")
    + lay_out(
        [
            Syllogism("If the wound holds pus, then it is infected", "the wound holds pus", "it is infected"),
            Syllogism("If it is infected, then the answer is yes", "it is infected", "the answer is yes"),
        ],
        "yes",
    ),
    QUESTION.format("The cortex is smooth. Is the bone broken?")
    + ASSESSMENT.format("no")
    + lay_out(
        [
            Syllogism("If the bone is broken, then a gap is seen", "a gap is not seen", "the bone is not broken"),
            Syllogism("If the bone is not broken, then the answer is no", "the bone is not broken", "the answer is no"),
        ],
        "no",
    ),
]


def _solved_record(grade: str, diagnosis: str) -> str:
    tests = [
        Evidence("mmse", "{mmse}", "", "", grade, "cognition"),
        Evidence("faq", "{faq}", "", "", grade, "function"),
    ]
    record = Record(tests, diagnosis, [diagnosis])
    return record.summary + ASSESSMENT.format(diagnosis) + record.reference(diagnosis)


SOLVED_RECORDS = [_solved_record("impaired", "Dementia"), _solved_record("normal", "CN")]


@dataclass(frozen=True)
class Problem:
    """One example, read.

    Attributes:
        visual: The tokens of its scan or images, at the decoder's width.
        assessment: The answer to reason towards.
        probabilities: Of the diagnoses, or of a question's options.
    """

    example: Example
    knowledge: Record | Passage
    visual: Tensor | None
    assessment: str
    probabilities: dict[str, float] = field(default_factory=dict)

    @property
    def question(self) -> Question | None:
        return self.example.visit.question

    def caption(self, reasoning: str) -> str:
        """Return the text that the image should fit."""
        return f"{self.question.text} {reasoning}" if self.question else reasoning


def pose(model: Logic, reading: Reading, allowed_BA: Tensor | None = None) -> list[Problem]:
    """A visit is assessed by the classifier, among the diagnoses allowed. A question is not answered yet."""
    statistics, problems = model.statistics, []
    rows = model.log_probabilities(reading).detach().cpu().double().exp().tolist()
    parts = (reading.examples, reading.evidence, model.visual_tokens(reading), assess(model, reading, allowed_BA), rows)
    for example, evidence, visual, assessment, row in zip(*parts, strict=True):
        if question := example.visit.question:
            problems.append(Problem(example, Passage(question, visual is not None), visual, ""))
            continue
        record = Record(graded(evidence, example.visit, statistics), assessment.diagnosis, statistics.answers)
        probabilities = dict(zip(statistics.answers, row, strict=False))
        problems.append(Problem(example, record, visual, assessment.diagnosis, probabilities))
    return problems


@torch.no_grad()
def assessed(model: Logic, examples: Sequence[Example]) -> list[Problem]:
    """Pose each example and answer it, without its label: an open question greedily, a choice by likelihood."""
    problems = pose(model, model.read(examples))
    open_rows = [row for row, problem in enumerate(problems) if problem.question and not problem.question.options]
    if open_rows:
        written = model.decoder.generate(direct_prompts(model, [problems[r] for r in open_rows]), limit=ANSWER_TOKENS)
        for row, tokens in zip(open_rows, written, strict=True):
            line = model.decoder.tokeniser.decode(tokens).strip().partition("\n")[0]
            problems[row] = replace(problems[row], assessment="".join(filter(str.isprintable, line)))
    for row, problem in enumerate(problems):
        if problem.question and (options := problem.question.options):
            chances_O = answer_log_probabilities(model, [problem], options).softmax(0)
            probabilities = dict(zip(options, chances_O.tolist(), strict=True))
            problems[row] = replace(problem, assessment=options[int(chances_O.argmax())], probabilities=probabilities)
    return problems


def answer_log_probabilities(model: Logic, problems: Sequence[Problem], answers: Sequence[str]) -> Tensor:
    """Score one or several direct answers in a row for each question."""
    tokeniser = model.decoder.tokeniser
    completions = [[*tokeniser.encode(f" {answer}"), tokeniser.end] for answer in answers]
    return model.decoder.log_probabilities(direct_prompts(model, problems), completions)[0].sum(1)


def direct_prompts(model: Logic, problems: Sequence[Problem]) -> Prompts:
    return Prompts.of([_prompt(model, problem, [], DIRECT) for problem in problems])


def reasoning_prompts(model: Logic, problems: Sequence[Problem]) -> Prompts:
    tokeniser, rows = model.decoder.tokeniser, []
    for problem in problems:
        solved = (_SOLVED_QUESTIONS if problem.question else SOLVED_RECORDS)[: model.plan.reasoning.exemplars]
        lead = tokeniser.encode(INSTRUCTION) if solved else []
        lead += [token for text in solved for token in (*tokeniser.encode(text), tokeniser.end)]
        rows.append(_prompt(model, problem, lead, ASSESSMENT.format(problem.assessment)))
    return Prompts.of(rows)


def _prompt(model: Logic, problem: Problem, lead: list[int], cue: str) -> Tensor:
    """Put the image's tokens between the context and what is asked. Of a question, nothing else is read."""
    encode = model.decoder.tokeniser.encode
    if isinstance(problem.knowledge, Record):
        context, asked = encode(problem.knowledge.summary), ""
    else:
        question = problem.knowledge.question
        context = encode(f"{question.context}\n")[-model.plan.reasoning.context_tokens :] if question.context else []
        asked = QUESTION.format(question.text) + (
            OPTIONS.format("; ".join(question.options)) if question.options else ""
        )
    if problem.visual is None:
        return model.embed([*lead, *context, *encode(asked + cue)])
    before, after = [*lead, *context, *encode(PICTURE)], encode(f"\n{asked}{cue}")
    return torch.cat([model.embed(before), problem.visual, model.embed(after)])
