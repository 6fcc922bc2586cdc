"""Turns any text into a verified logic tree. A step that uses an earlier conclusion is that step's parent."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import mean
from typing import NamedTuple, Protocol

from hippofed_model.recipes.logic.syllogism import (
    INVALID,
    VALID,
    WEAK,
    Conditional,
    Judgement,
    Literal,
    Statement,
    conditional,
    judge,
    statement,
)

MAX_CHARACTERS = 20_000
MAX_LINE = 600
MAX_STEPS = 24
ROLES = ("major", "minor", "conclusion")

_TAG = re.compile(r"\b(major|minor|conclusion|answer)(?: premise)?:", re.IGNORECASE)


class Syllogism(NamedTuple):
    major: str
    minor: str
    conclusion: str


@dataclass(frozen=True)
class Premise:
    """One part of a minor premise.

    Attributes:
        holds: None if it cannot be checked.
        evidence: For a leaf, the keys of what it rests on.
        step: Otherwise, the index of the step that concluded it.
    """

    text: str
    holds: bool | None
    evidence: tuple[str, ...] = ()
    step: int | None = None


class Knowledge(Protocol):
    """What a tree is checked against.

    Attributes:
        goal: How the last conclusion is worded, with `{}` for the answer.
    """

    goal: str

    def allows(self, major: Conditional) -> bool: ...

    def leaf(self, literal: Literal, text: str) -> Premise: ...


@dataclass(frozen=True)
class Step:
    syllogism: Syllogism
    premises: tuple[Premise, ...]
    score: float
    verdict: str


@dataclass(frozen=True)
class Tree:
    """`root` is the index of the step that concludes the answer, if one does."""

    steps: tuple[Step, ...]
    answer: str | None
    root: int | None

    @property
    def used(self) -> set[int]:
        """The steps that the answer rests on."""
        used = set() if self.root is None else {self.root}
        for index in reversed(range(len(self.steps))):
            if index in used:
                used.update(premise.step for premise in self.steps[index].premises if premise.step is not None)
        return used

    @property
    def score(self) -> float:
        """One less the paper's L_logic. Padding earns nothing, and a missing last step counts as a failed one."""
        if self.root is None:
            return mean([INVALID, *(step.score for step in self.steps)]) * WEAK
        return sum(self.steps[index].score for index in self.used) / len(self.steps)

    @property
    def valid(self) -> bool:
        """Whether two or more chained steps, all valid, end in the answer."""
        return len(self.used) >= 2 and self.score == VALID


def lay_out(steps: Sequence[Syllogism], answer: str) -> str:
    lines = [f"{role.capitalize()}: {text}" for step in steps for role, text in zip(ROLES, step, strict=True)]
    return "\n".join([*lines, f"Answer: {answer}"])


def parse(text: str) -> tuple[list[Syllogism], str | None]:
    """Return the steps before the first answer, and that answer. A part that a step lacks is blank."""
    steps: list[dict[str, str]] = []
    answer, last = None, len(ROLES)
    for tag, said in _tagged(text[:MAX_CHARACTERS]):
        if tag == "answer":
            answer = said or None
            break
        if ROLES.index(tag) <= last:
            if len(steps) == MAX_STEPS:
                break
            steps.append({})
        steps[-1][tag], last = said, ROLES.index(tag)
    return [Syllogism(*(step.get(role, "") for role in ROLES)) for step in steps], answer


def _tagged(text: str) -> Iterator[tuple[str, str]]:
    _, *pieces = _TAG.split(text)
    for tag, rest in zip(pieces[::2], pieces[1::2], strict=True):
        line = "".join(char if char.isprintable() else " " for char in rest.strip().partition("\n")[0][:MAX_LINE])
        # Ignoring case, the pattern also takes a few letters outside ASCII.
        if tag.isascii():
            yield tag.lower(), " ".join(line.split()).rstrip(".")


def verify(text: str, knowledge: Knowledge) -> Tree:
    """Score each step. None earns more than the steps that it rests on."""
    syllogisms, answer = parse(text)
    steps: list[Step] = []
    concluded: dict[Literal, int] = {}
    asserted: set[Literal] = set()
    for syllogism in syllogisms:
        minor, claim = statement(syllogism.minor), statement(syllogism.conclusion)
        premises = tuple(
            Premise(said, steps[concluded[literal]].score > INVALID, step=concluded[literal])
            if literal in concluded
            else knowledge.leaf(literal, said)
            for literal, said in zip(minor.literals, minor.texts, strict=True)
            if literal.words
        )
        stated = {literal for part in (minor, claim) for literal in _certain(part)}
        judgement = judge(*syllogism)
        if judgement.score > INVALID:
            if any(literal.negated() in asserted for literal in stated):
                judgement = Judgement(INVALID, "contradicts an earlier step")
            elif concluded.keys() >= set(claim.literals):
                judgement = Judgement(INVALID, "repeats an earlier step")
            else:
                judgement = _on_its_premises(judgement, syllogism, premises, steps, knowledge)
        asserted |= stated
        for literal in _certain(claim):
            concluded.setdefault(literal, len(steps))
        steps.append(Step(syllogism, premises, *judgement))
    goal = statement(knowledge.goal.format(answer)).clauses if answer else None
    roots = (index for index, step in enumerate(syllogisms) if statement(step.conclusion).clauses == goal)
    return Tree(tuple(steps), answer, next(roots, None))


def _certain(said: Statement) -> tuple[Literal, ...]:
    return () if said.either else said.literals


def _on_its_premises(
    form: Judgement, syllogism: Syllogism, premises: Sequence[Premise], earlier: Sequence[Step], knowledge: Knowledge
) -> Judgement:
    """Lower a well-formed step's score to what its premises bear."""
    major = conditional(syllogism.major, syllogism.minor)
    if major is None or not knowledge.allows(major):
        return Judgement(INVALID, "the major premise is not a criterion")
    if any(premise.holds is False for premise in premises):
        return Judgement(INVALID, "false premise")
    below = [earlier[premise.step] for premise in premises if premise.step is not None]
    if form.score == VALID and any(s.score < VALID or statement(s.syllogism.conclusion).hedged for s in below):
        return Judgement(WEAK, "rests on a weak step")
    return form
