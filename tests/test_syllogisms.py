"""The logic verifier: forms against a truth table, premises against the record, and text that is no tree at all."""

import random

import pytest

from benchmarks.syllogisms import trials
from hippofed_model.clinical.evidence import Evidence
from hippofed_model.recipes.logic.questions import Passage, same_answer
from hippofed_model.recipes.logic.rulebook import GOAL, IMPAIRED, Record, syllogism
from hippofed_model.recipes.logic.syllogism import judge
from hippofed_model.recipes.logic.tree import MAX_STEPS, lay_out, parse, verify
from hippofed_model.visit import Question

ANSWERS = ["CN", "MCI", "Dementia"]
RULE = "If the lung is dense, then it is infected"


def record(assessment, **grades):
    kinds = {"mmse": "cognition", "moca": "cognition", "faq": "function", "ptau": "csf"}
    return Record(
        [Evidence(n, f"{{{n}}}", "", "", grade, kinds[n]) for n, grade in grades.items()], assessment, ANSWERS
    )


def test_the_verifier_agrees_with_a_truth_table():
    tried = list(trials(1400, seed=7))
    assert {trial.truth for trial in tried} == {0, 0.5, 1}
    assert [trial for trial in tried if not trial.agrees] == []


@pytest.mark.parametrize(
    ("major", "minor", "conclusion", "expected"),
    [
        (RULE, "the lung is dense", "it is infected", (1, "modus ponens")),
        (RULE, "it isn't infected", "the lung is not dense", (1, "modus tollens")),
        ("All cysts are benign", "this mass is a cyst", "this mass is benign", (1, "modus ponens")),
        ("Most cysts are benign", "this mass is a cyst", "this mass is benign", (0.5, "weak inference")),
        (RULE, "it is infected", "the lung is dense", (0, "affirming the consequent")),
        (RULE, "the lung is not dense", "it is not infected", (0, "denying the antecedent")),
        (RULE, "the lung is dense", "it is not infected", (0, "contradiction")),
        (RULE, "the lung is dense", "the heart is large", (0, "non sequitur")),
        (RULE, "the lung is dense", "the lung is dense", (0, "restates a premise")),
        ("lungs", "", "it is infected", (0, "malformed")),
    ],
)
def test_each_form_gets_its_verdict(major, minor, conclusion, expected):
    assert judge(major, minor, conclusion) == expected


def test_every_record_has_a_sound_tree_for_every_assessment():
    draw = random.Random(0)
    for _ in range(300):
        grades = {name: draw.choice(["impaired", "borderline", "normal"]) for name in ("mmse", "moca", "faq")}
        grades["ptau"] = draw.choice(["normal", "abnormal"])
        known = record(draw.choice(ANSWERS), **{name: g for name, g in grades.items() if draw.random() < 0.7})
        tree = verify(known.reference(known.assessment), known)
        assert tree.answer == known.assessment and len(tree.used) >= 2
        assert all(step.score >= 0.5 for step in tree.steps)


def test_a_valid_form_earns_nothing_on_a_false_premise_or_an_invented_rule():
    ill, well = record("Dementia", mmse="impaired", faq="impaired"), record("CN", mmse="normal", faq="normal")
    text = ill.reference("Dementia")
    tree = verify(text, ill)
    assert tree.valid and [p.evidence for p in tree.steps[0].premises] == [("mmse",), ("faq",)]
    assert [p.step for p in tree.steps[-1].premises] == [0, 1]
    assert verify(text, well).score == 0 and {step.verdict for step in verify(text, well).steps} == {"false premise"}

    invented = lay_out([syllogism(["{mmse} is normal"], IMPAIRED), syllogism([IMPAIRED], GOAL.format("CN"))], "CN")
    assert {step.verdict for step in verify(invented, well).steps} == {"the major premise is not a criterion"}
    assert verify(record("CN", mmse="impaired", faq="impaired").reference("CN"), ill).score == 0


def test_padding_another_answer_or_a_missing_last_step_earn_less():
    known = record("Dementia", mmse="impaired", faq="impaired")
    steps, _ = parse(known.reference("Dementia"))
    for gamed in (lay_out([steps[0], *steps], "Dementia"), lay_out(steps, "CN"), lay_out(steps[:-1], "Dementia")):
        assert verify(gamed, known).score < 1 and not verify(gamed, known).valid


def test_no_text_crashes_the_parser():
    known = record("MCI", mmse="impaired", moca="impaired", faq="normal")
    passage = Passage(Question("Is it infected?", context="The lung is dense. It is {not} large."), True)
    pieces = [*known.reference("MCI").split(" "), "Major:", "Minor:", "Conclusion:", "Answer:", "\n", "if", "then"]
    pieces += ["and", "or", "not", "all", "is", "{", "}", "{}", "(", "\\", "\0", "\ud800", "M\u0130NOR:", "\u202e", "."]
    draw = random.Random(0)
    texts = [" ".join(draw.choices(pieces, k=draw.randrange(120))) for _ in range(1500)]
    texts += ["", "Major: if " * 50_000, "Major: " + "a and " * 50_000, "Conclusion: x\n" * 5000]
    for text in texts:
        for knowledge in (known, passage):
            tree = verify(text, knowledge)
            assert 0 <= tree.score <= 1 and len(tree.steps) <= MAX_STEPS


@pytest.mark.parametrize(
    ("answer", "truth", "same"),
    [
        ("The Left Side.", "left", True),
        ("Yes, it is", "yes", True),
        ("two", "2", True),
        ("Chest X-ray", "CXR", True),
        ("2.5 cm", "25 cm", False),
        ("not yes", "yes", False),
        (None, "no", False),
    ],
)
def test_answers_are_normalised_as_in_vqa(answer, truth, same):
    assert same_answer(answer, truth) == same
