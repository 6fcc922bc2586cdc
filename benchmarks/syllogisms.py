"""Random syllogisms in English, each scored by a truth table that shares nothing with the verifier."""

import random
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

from hippofed_model.recipes.logic.syllogism import judge

FACTS = [
    ("the lung is clear", "the lung is not clear", "the lung isn't clear"),
    ("the patient has a fever", "the patient does not have a fever", "the patient has no fever"),
    ("an effusion is present", "no effusion is present", "an effusion is absent"),
    ("the nodes are enlarged", "the nodes are not enlarged", "the nodes aren't enlarged"),
    ("the mass enhances", "the mass does not enhance", "the mass never enhances"),
    ("sodium is < 135", "sodium is not < 135", "it is not the case that sodium is < 135"),
    ("the left kidney is small", "the left kidney is not small", "the left kidney isn't small"),
    ("the right kidney is small", "the right kidney is not small", "it is false that the right kidney is small"),
]
"""Each fact, and two ways to deny it."""

MAJORS = ("If {}, then {}", "if {} then {}", "Whenever {}, {}", "{} implies that {}", "{} only if {}", "{1} if {0}")
FORMS = (
    "modus ponens",
    "modus tollens",
    "affirming the consequent",
    "denying the antecedent",
    "contradiction",
    "non sequitur",
    "at random",
)


class Formula(NamedTuple):
    """Facts, each true or false, of which all hold or, with `either`, at least one."""

    parts: Sequence[tuple[int, bool]]
    either: bool

    def holds(self, world: dict[int, bool]) -> bool:
        return (any if self.either else all)(world[fact] == value for fact, value in self.parts)

    def denied(self) -> "Formula":
        return Formula([(fact, not value) for fact, value in self.parts], not self.either)

    def worded(self, draw: random.Random) -> str:
        words = (FACTS[fact][0 if value else draw.randint(1, 2)] for fact, value in self.parts)
        return (" or " if self.either else " and ").join(words)


class Trial(NamedTuple):
    form: str
    texts: tuple[str, str, str]
    truth: float

    @property
    def agrees(self) -> bool:
        return judge(*self.texts).score == self.truth


def by_truth_table(given: Formula, follows: Formula, minor: Formula, conclusion: Formula) -> bool:
    """Whether the premises can both hold, and the conclusion follows from the two but from neither alone."""
    facts = sorted({fact for formula in (given, follows, minor, conclusion) for fact, _ in formula.parts})
    worlds = [dict(zip(facts, values, strict=True)) for values in product((False, True), repeat=len(facts))]
    rows = [(not given.holds(w) or follows.holds(w), minor.holds(w), conclusion.holds(w)) for w in worlds]
    both = [concluded for major, minor_holds, concluded in rows if major and minor_holds]
    return bool(both) and all(both) and not any(all(row[2] for row in rows if row[premise]) for premise in (0, 1))


def trials(count: int, seed: int = 0) -> Iterator[Trial]:
    """One in five has a hedged major premise, which halves what it would otherwise earn."""
    draw = random.Random(seed)

    def formula(facts: Sequence[int]) -> Formula:
        return Formula([(fact, draw.random() < 0.7) for fact in facts], draw.random() < 0.4)

    for number in range(count):
        facts, left, right = draw.sample(range(len(FACTS)), 6), draw.choice((1, 1, 2, 3)), draw.choice((1, 1, 2))
        given, follows = formula(facts[:left]), formula(facts[left : left + right])
        near = [*facts[: left + right], facts[-1]]
        form = FORMS[number % len(FORMS)]
        minor, conclusion = {
            "modus ponens": (given, follows),
            "modus tollens": (follows.denied(), given.denied()),
            "affirming the consequent": (follows, given),
            "denying the antecedent": (given.denied(), follows.denied()),
            "contradiction": (given, follows.denied()),
            "non sequitur": (given, formula(facts[-1:])),
            "at random": tuple(formula(draw.sample(near, draw.randint(1, most))) for most in (3, 2)),
        }[form]
        hedged = draw.random() < 0.2
        major = draw.choice(MAJORS).format(given.worded(draw), "usually " * hedged + follows.worded(draw))
        truth = by_truth_table(given, follows, minor, conclusion) * (0.5 if hedged else 1.0)
        yield Trial(form, (major, minor.worded(draw), conclusion.worded(draw)), truth)
