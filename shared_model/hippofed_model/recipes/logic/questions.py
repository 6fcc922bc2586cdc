"""Open-domain questions: when two answers are the same, and what little a tree about one can be checked against."""

import re

from hippofed_model.recipes.logic.rulebook import syllogism
from hippofed_model.recipes.logic.syllogism import Conditional, Literal, statement
from hippofed_model.recipes.logic.tree import Premise, lay_out
from hippofed_model.visit import Question

IMAGE = "image"
GOAL = "the answer is {}"
EXPLANATION_WORDS = 30

_NUMBERS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_SYNONYMS = {
    **{word: str(number) for number, word in enumerate(_NUMBERS)},
    **dict.fromkeys(("x ray", "radiograph", "plain film"), "xray"),
    **dict.fromkeys(("mr", "magnetic resonance", "magnetic resonance imaging"), "mri"),
    **dict.fromkeys(("ct scan", "computed tomography"), "ct"),
    **dict.fromkeys(("posterior anterior", "posteroanterior"), "pa"),
    **dict.fromkeys(("anterior posterior", "anteroposterior"), "ap"),
    "cxr": "chest xray",
    "transverse": "axial",
    "left side": "left",
    "right side": "right",
}
_SYNONYM = re.compile(rf"\b(?:{'|'.join(sorted(_SYNONYMS, key=len, reverse=True))})\b")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+")


def normalise(answer: str) -> str:
    """Apply VQA's normalisation: lower case, no punctuation or articles, numbers as digits, and common synonyms."""
    answer = re.sub(r"^(yes|no)[,.].*", r"\1", answer.strip().lower(), flags=re.DOTALL)
    words = re.findall(r"\d+\.\d+|\w+", answer)
    kept = [word for word in words if word not in ("a", "an", "the")] or words
    return _SYNONYM.sub(lambda found: _SYNONYMS[found[0]], " ".join(kept))


def same_answer(answer: str | None, truth: str, options: tuple[str, ...] = ()) -> bool:
    """Options may differ in just a sign or a letter, so between them only case is ignored."""
    if answer is None:
        return False
    if exact := [option for option in options if option.lower().rstrip(".") == answer.lower().rstrip(".")]:
        return truth in exact
    return normalise(answer) == normalise(truth)


class Passage:
    """A question's own text. No premise can be checked against it, but a leaf can point to its likely source."""

    goal = GOAL

    def __init__(self, question: Question, has_image: bool) -> None:
        self.question = question
        texts = [text for text in _SENTENCE_END.split(f"{question.context} {question.text}".strip()) if text]
        self.sentences = {f"sentence {number}": text for number, text in enumerate(texts, start=1)}
        self._otherwise = (IMAGE,) if has_image else ()

    def allows(self, major: Conditional) -> bool:
        return True

    def leaf(self, literal: Literal, text: str) -> Premise:
        """Point to the statement that holds most of the premise's words, if at least half; otherwise to the image."""
        words = set(literal.words.split())
        shared = {
            key: len(words & {word for part in statement(sentence).literals for word in part.words.split()})
            for key, sentence in self.sentences.items()
            if not sentence.endswith("?")
        }
        best = max(shared, key=shared.__getitem__, default=None)
        return Premise(text, None, (best,) if best and 2 * shared[best] >= len(words) else self._otherwise)

    def reference(self, answer: str) -> str:
        """Put the gist of the data's own explanation as one step. Without an explanation there is nothing to teach."""
        gist = " ".join(_SENTENCE_END.split(self.question.explanation)[0].split()[:EXPLANATION_WORDS]).rstrip(".")
        return lay_out([syllogism([gist], GOAL.format(answer))], answer) if gist else ""
