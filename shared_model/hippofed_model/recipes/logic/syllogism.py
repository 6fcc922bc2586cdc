"""Judges the form of one syllogism, whatever it is about: the logic paper's f_logic.

Statements are compared by their words. So the verifier knows nothing of synonyms, nor of whether a premise is true.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import product
from typing import NamedTuple

VALID, WEAK, INVALID = 1.0, 0.5, 0.0
MAX_PARTS = 6
"""A statement with more parts than this, or with both "and" and "or", is taken as a whole."""

_WORD = re.compile(r"\{\w+\}|\w+(?:\.\d+)?|[<>=]")
_HEDGES = {"usually", "often", "typically", "sometimes", "may", "might", "could"}
_HEDGES |= {"probably", "possibly", "likely", "unlikely"}
_NEGATIONS = frozenset({"not", "no", "never", "absent", "unlikely"})
_SILENT = frozenset({"do", "does", "did", "therefore", "thus", "hence"})
_SAME = {"are": "is", "was": "is", "were": "is", "be": "is", "has": "have", "had": "have"}
_CONDITIONALS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"(?:if|when|whenever) (?P<given>.+) then (?P<follows>.+)",
        r"(?:if|when|whenever) (?P<given>[^,]+), (?P<follows>.+)",
        r"(?P<given>.+?) (?:only if|implies(?: that)?|(?P<hedge>suggests)(?: that)?) (?P<follows>.+)",
        r"(?P<follows>.+?) (?:if|whenever) (?P<given>.+)",
    )
]
_UNIVERSAL = re.compile(r"(?P<how>all|every|no|most) (?P<kind>.+?) (?P<verb>is|are|has|have) (?P<quality>.+)", re.I)
_SUBJECT = re.compile(r"(.+?) (?:is|are|has|have|does|do)\b", re.IGNORECASE)


class Literal(NamedTuple):
    words: str
    true: bool

    def negated(self) -> "Literal":
        return Literal(self.words, not self.true)


Clauses = frozenset[frozenset[Literal]]
"""In each clause, at least one literal is true."""


class Statement(NamedTuple):
    """Literals joined by "and" or, with `either`, by "or". `texts` has each as it was written."""

    literals: tuple[Literal, ...]
    texts: tuple[str, ...]
    either: bool
    hedged: bool

    @property
    def clauses(self) -> Clauses:
        return frozenset(map(frozenset, [self.literals] if self.either else zip(self.literals)))

    @property
    def cases(self) -> list[frozenset[Literal]]:
        """The ways in which it can be true."""
        return list(map(frozenset, zip(self.literals) if self.either else [self.literals]))


class Conditional(NamedTuple):
    given: Statement
    follows: Statement
    hedged: bool

    @property
    def clauses(self) -> Clauses:
        """These are the same for a conditional and its contrapositive."""
        pairs = product(self.given.cases, self.follows.clauses)
        return frozenset(clause | {literal.negated() for literal in case} for case, clause in pairs)


class Judgement(NamedTuple):
    score: float
    verdict: str


@lru_cache(maxsize=4096)
def statement(text: str) -> Statement:
    text = text.strip(" .,;")
    joins = {join.lower() for join in re.findall(r" (and|or) ", text, re.IGNORECASE)}
    texts = re.split(r",? (?:and|or) ", text, flags=re.IGNORECASE)
    if len(joins) != 1 or len(texts) > MAX_PARTS:
        texts = [text]
    hedged = not _HEDGES.isdisjoint(_WORD.findall(text.lower()))
    return Statement(tuple(map(_literal, texts)), tuple(texts), joins == {"or"} and len(texts) > 1, hedged)


def _literal(text: str) -> Literal:
    text = re.sub(r"\bit is (?:not the case|not true|false) that\b|n['\u2019]t\b", " not", text.lower())
    words = _WORD.findall(text)
    true = sum(word in _NEGATIONS for word in words) % 2 == 0
    kept = [
        _SAME.get(word, "present" if word == "absent" else word).removesuffix("s")
        for place, word in enumerate(words, start=1)
        if (word == "absent" or word not in _NEGATIONS | _HEDGES | _SILENT)
        and not (word in ("a", "an", "the") and place < len(words))
    ]
    return Literal(" ".join(kept), true)


@lru_cache(maxsize=4096)
def conditional(major: str, minor: str = "") -> Conditional | None:
    """Read a major premise. One about all things of a kind is applied to the minor premise's subject."""
    for pattern in _CONDITIONALS:
        if found := pattern.fullmatch(major):
            given, follows = statement(found["given"]), statement(found["follows"])
            return Conditional(given, follows, given.hedged or follows.hedged or bool(found.groupdict().get("hedge")))
    if (found := _UNIVERSAL.fullmatch(major)) and (subject := _SUBJECT.match(minor)):
        how = found["how"].lower()
        follows = statement(f"{subject[1]} {found['verb']} {'not ' * (how == 'no')}{found['quality']}")
        return Conditional(statement(f"{subject[1]} is {found['kind']}"), follows, follows.hedged or how == "most")
    return None


def judge(major: str, minor: str, conclusion: str) -> Judgement:
    """Score 1 if the conclusion needs both premises and follows from them, and 0.5 if one of those is hedged."""
    rule, facts, claim = conditional(major, minor), statement(minor), statement(conclusion)
    if rule is None or not all(
        part.words for side in (rule.given, rule.follows, facts, claim) for part in side.literals
    ):
        return Judgement(INVALID, "malformed")
    known = [left for case in facts.cases if (left := _given(rule.clauses, case)) is not None]
    if not known or all(_given(left, case) is None for left in known for case in claim.cases):
        return Judgement(INVALID, "contradiction")
    if not all(_covers(left, claim.clauses) for left in known):
        return Judgement(INVALID, _fallacy(rule, facts, claim))
    if _covers(facts.clauses, claim.clauses) or _covers(rule.clauses, claim.clauses):
        return Judgement(INVALID, "restates a premise")
    if rule.hedged or facts.hedged:
        return Judgement(WEAK, "weak inference")
    return Judgement(VALID, "modus tollens" if _denies(claim, rule.given) else "modus ponens")


def _given(clauses: Clauses, facts: frozenset[Literal]) -> Clauses | None:
    """Return the facts, and what is left of each clause once they are true; None if they cannot all be."""
    false = {fact.negated() for fact in facts}
    left = frozenset(clause - false for clause in clauses) | frozenset(map(frozenset, zip(facts)))
    return None if frozenset() in left or false & facts else left


def _covers(known: Iterable[frozenset[Literal]], claimed: Clauses) -> bool:
    return all(any(clause <= claim for clause in known) for claim in claimed)


def _affirms(said: Statement, side: Statement) -> bool:
    return any(literal in side.literals for literal in said.literals)


def _denies(said: Statement, side: Statement) -> bool:
    return any(literal.negated() in side.literals for literal in said.literals)


def _fallacy(rule: Conditional, facts: Statement, claim: Statement) -> str:
    if _affirms(facts, rule.follows) and _affirms(claim, rule.given):
        return "affirming the consequent"
    if _denies(facts, rule.given) and _denies(claim, rule.follows):
        return "denying the antecedent"
    return "non sequitur"
