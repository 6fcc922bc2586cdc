"""The NIA-AA 2011 criteria as major premises, and a visit's record as the facts that minor premises must match.

Where the findings are clear they decide. The criteria leave the rest to a clinician's judgement, for which the
classifier stands in. It can go against clear findings only by a hedged rule, which makes the tree weak.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations

from hippofed_model.clinical.evidence import ABNORMAL, UNRATED, Evidence
from hippofed_model.clinical.measures import measure
from hippofed_model.recipes.logic.syllogism import Conditional, Literal, conditional, statement
from hippofed_model.recipes.logic.tree import Premise, Syllogism, lay_out
from hippofed_model.statistics import Statistics
from hippofed_model.visit import UNDETERMINED, Visit

CLASSIFIER = "classifier"
"""The key of the evidence that is the classifier's opinion."""

BORDERLINE_Z = 1.0
"""Scores in MCI typically lie 1 to 1.5 deviations below the controls'."""

GRADES = ("impaired", "borderline", "abnormal", "normal")
KINDS = ("cognition", "function", "volume", "csf", "scan")

IMPAIRED, UNIMPAIRED = "cognition is impaired", "cognition is not impaired"
DEPENDENT, INDEPENDENT = "independence is lost", "independence is not lost"
DECLINE, NO_DECLINE = "the classifier finds decline", "the classifier finds no decline"
SEVERE, NOT_SEVERE = "the classifier finds severe decline", "the classifier finds no severe decline"
ALL_NORMAL = "every finding is normal"
INCONCLUSIVE = "the findings are inconclusive"
UNCERTAIN = "daily function is uncertain"
GOAL = "the diagnosis is {}"

JUDGED = {IMPAIRED: DECLINE, UNIMPAIRED: NO_DECLINE, DEPENDENT: SEVERE, INDEPENDENT: NOT_SEVERE}
SYNDROMES = {
    "CN": (UNIMPAIRED,),
    "MCI": (IMPAIRED, INDEPENDENT),
    "Dementia": (IMPAIRED, DEPENDENT),
    "Impaired": (IMPAIRED,),
}
PHRASES = (
    *JUDGED,
    *JUDGED.values(),
    *(ALL_NORMAL, INCONCLUSIVE, UNCERTAIN, GOAL.format("").strip()),
    *(f"is {grade}" for grade in GRADES),
)


def graded(evidence: Sequence[Evidence], visit: Visit, statistics: Statistics) -> list[Evidence]:
    """Return the findings that the rules read, each with one of `GRADES` as its status, the worst first."""
    findings = [item for item in evidence if item.kind in KINDS and item.status not in ("", UNRATED)]
    impaired = any(item.kind == "cognition" and item.status == "impaired" for item in findings)

    def grade(item: Evidence) -> str:
        if item.status in ABNORMAL:
            return "impaired" if item.status == "impaired" else "abnormal"
        # With every test in the normal range, the criteria take function in the normal range to rule dementia out.
        if (item.kind == "cognition" or (item.kind == "function" and impaired)) and (
            norm := statistics.norm(item.field, visit)
        ):
            deficit = measure(item.field).worse * norm.z(visit.values[item.field])
            return "borderline" if deficit >= BORDERLINE_Z else "normal"
        return "normal"

    regraded = [replace(item, status=grade(item)) for item in findings]
    return sorted(regraded, key=lambda item: (GRADES.index(item.status), KINDS.index(item.kind)))


def syllogism(given: Sequence[str], follows: str, *, hedged: bool = False) -> Syllogism:
    minor = " and ".join(given)
    return Syllogism(f"If {minor}, then {'probably ' * hedged}{follows}", minor, follows)


def _said(item: Evidence, grade: str = "") -> str:
    return f"{item.slot} is {grade or item.status}"


class Record:
    """One visit's graded findings and the classifier's answer, as the knowledge behind a tree."""

    goal = GOAL

    def __init__(self, findings: Sequence[Evidence], assessment: str, answers: Sequence[str]) -> None:
        self.findings, self.assessment = findings, assessment
        self._facts = {statement(fact).literals[0]: fields for fact, fields in self._stated_facts()}
        self._rules = [
            *self._criteria(),
            *(syllogism([opinion], state, hedged=True) for state, opinion in JUDGED.items()),
            *(syllogism(SYNDROMES[answer], GOAL.format(answer)) for answer in answers),
        ]
        majors = (conditional(rule.major) for rule in self._rules)
        self._majors = {(major.clauses, major.hedged) for major in majors if major}

    @property
    def summary(self) -> str:
        """The findings, as the prompt gives them."""
        unmeasured = [] if self._of("function") else [UNCERTAIN]
        return f"Findings: {', '.join([*map(_said, self.findings), *unmeasured])}\n"

    def allows(self, major: Conditional) -> bool:
        return any((major.clauses, hedged) in self._majors for hedged in {False, major.hedged})

    def leaf(self, literal: Literal, text: str) -> Premise:
        """Whatever the record does not show is false."""
        if literal in self._facts:
            return Premise(text, True, self._facts[literal])
        return Premise(text, False, tuple(item.field for item in self.findings if item.slot in text))

    def reference(self, diagnosis: str) -> str:
        """Write the strongest tree that ends in a diagnosis, which should be the classifier's."""
        if diagnosis == UNDETERMINED:
            return lay_out([], diagnosis)
        usable = [rule for rule in self._rules if self._facts.keys() >= set(statement(rule.minor).literals)]
        steps = [next(rule for rule in usable if rule.conclusion == state) for state in SYNDROMES[diagnosis]]
        return lay_out([*steps, syllogism(SYNDROMES[diagnosis], GOAL.format(diagnosis))], diagnosis)

    def _of(self, *kinds: str) -> list[Evidence]:
        return [item for item in self.findings if item.kind in kinds]

    def _stated_facts(self) -> Iterator[tuple[str, tuple[str, ...]]]:
        for item in self.findings:
            yield _said(item), (item.field,)
        doubtful = [item for item in self.findings if item.status != "normal"]
        if self._of("cognition") and not doubtful:
            yield ALL_NORMAL, tuple(item.field for item in self.findings)
        elif sum(item.status == "impaired" for item in doubtful) < 2:
            yield INCONCLUSIVE, tuple(item.field for item in doubtful or self.findings)
        if all(item.status == "borderline" for item in self._of("function")):
            yield UNCERTAIN, tuple(item.field for item in self._of("function"))
        if self.assessment != UNDETERMINED:
            yield NO_DECLINE if self.assessment == "CN" else DECLINE, (CLASSIFIER,)
        if self.assessment not in (UNDETERMINED, "Impaired"):
            yield SEVERE if self.assessment == "Dementia" else NOT_SEVERE, (CLASSIFIER,)

    def _criteria(self) -> Iterator[Syllogism]:
        """Yield the firm rules for what was measured, those that need no classifier first."""
        for pair in combinations(self._of("cognition", "function"), 2):
            yield syllogism([_said(item, "impaired") for item in pair], IMPAIRED)
        yield syllogism([ALL_NORMAL], UNIMPAIRED)
        for item in self._of("function"):
            yield syllogism([_said(item, "impaired")], DEPENDENT)
            yield syllogism([_said(item, "normal")], INDEPENDENT)
        for item in self.findings:
            for grade in ("impaired", "borderline") if item.kind in ("cognition", "function") else ("abnormal",):
                yield syllogism([_said(item, grade), DECLINE], IMPAIRED)
        for state, opinion in JUDGED.items():
            yield syllogism([INCONCLUSIVE if state in (IMPAIRED, UNIMPAIRED) else UNCERTAIN, opinion], state)
