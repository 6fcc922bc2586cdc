"""The layouts of question-answer files. Each reader takes only the fields that it names, so no other can leak."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from hippofed_model.visit import Question, Split

MAX_CHARACTERS = 20_000
MAX_OPTIONS = 26
MAX_IMAGES = 8

_SPLITS: dict[str, Split] = {"train": "train", "val": "validation", "dev": "validation", "test": "test"}
_SPLIT = re.compile(r"(?<![a-z])(train|val|dev|test)(?:set|ing|idation|id)?(?![a-z])")


class Item(NamedTuple):
    """`subject` is what must not cross a split; blank if the question stands alone."""

    subject: str
    question: Question
    split: Split | None = None


def split_named(name: object) -> Split | None:
    found = _SPLIT.search(str(name).lower())
    return _SPLITS[found[1]] if found else None


def vqa_rad(record: dict[str, Any]) -> Iterator[Item]:
    image = _text(record, "image_name")
    # The original release is one file, in which only `phrase_type` marks the test questions.
    split = split_named(record.get("phrase_type"))
    yield Item(image, Question(_text(record, "question"), images=(image,), answer=_text(record, "answer")), split)


def path_vqa(record: dict[str, Any]) -> Iterator[Item]:
    image = _text(record, "img_id")
    texts, labels = record["sentf"]["pvqa"], record["labelf"]["pvqa"]
    if not texts or len(texts) != len(labels):
        raise ValueError(f"it has {len(texts)} questions and {len(labels)} answers")
    for text, weights in zip(texts, labels, strict=True):
        answer = max(weights, key=weights.get, default="")
        yield Item(image, Question(str(text), images=(image,), answer=answer), split_named(image))


def pubmed_qa(record: dict[str, Any]) -> Iterator[Item]:
    question = Question(
        _text(record, "QUESTION"),
        context=" ".join(record["CONTEXTS"]),
        options=("yes", "no", "maybe"),
        answer=_text(record, "final_decision").lower(),
        explanation=_text(record, "LONG_ANSWER"),
    )
    yield Item(_text(record, "id"), question)


def general(record: dict[str, Any]) -> Iterator[Item]:
    """MedXpertQA in both of its releases, and a site's own questions."""
    listed = record.get("options") or []
    if not isinstance(listed, dict):
        pairs = enumerate(_as_list(listed))
        listed = dict((o["letter"], o["content"]) if isinstance(o, dict) else (chr(65 + n), o) for n, o in pairs)
    options = {letter: _text(listed, letter) for letter in listed}
    labels = _as_list(record.get("label") or [])
    if len(labels) > 1:
        raise ValueError("it has several right answers")
    answer = str(labels[0]) if labels else _text(record, "answer")
    text = _text(record, "question")
    question = Question(
        text.partition("\nAnswer Choices:")[0] if options else text,
        context=_text(record, "context"),
        options=tuple(options.values()),
        images=tuple(str(i["image_path"] if isinstance(i, dict) else i) for i in _as_list(record.get("images") or [])),
        answer=answer if not labels and answer in options.values() else options.get(answer, answer),
        explanation=_text(record, "explanation"),
    )
    yield Item(_text(record, "subject"), question, split_named(record.get("split")))


FORMATS = {"image_name": vqa_rad, "sentf": path_vqa, "QUESTION": pubmed_qa, "question": general}
"""Each reader, by a field that marks its records. The first that fits is taken."""


def read_items(record: object) -> list[Item]:
    """Raises ValueError with the reason why a record cannot be used."""
    readers = [read for mark, read in FORMATS.items() if isinstance(record, dict) and mark in record]
    if not readers or not isinstance(record, dict):
        raise ValueError("it has no `question`")
    try:
        return list(readers[0](record))
    except (KeyError, TypeError, AttributeError):
        raise ValueError("a field is absent or of the wrong kind; docs/logic.md shows the layouts") from None


def problem_with(question: Question) -> str | None:
    texts = (question.text, question.context, *question.options, question.answer, question.explanation)
    if not question.text:
        return "it has no question"
    if sum(map(len, texts)) > MAX_CHARACTERS:
        return f"it is longer than the limit of {MAX_CHARACTERS:,} characters"
    if len(question.options) > MAX_OPTIONS or len(question.images) > MAX_IMAGES:
        return f"it has more than {MAX_OPTIONS} options or {MAX_IMAGES} images"
    if question.options and question.answer not in ("", *question.options):
        return "its answer is not among its options"
    return None


def _text(record: dict[str, Any], name: str) -> str:
    value = record.get(name)
    if isinstance(value, list | dict):
        raise TypeError(name)
    if isinstance(value, bool):
        return "yes" if value else "no"
    # JSON can spell half a surrogate pair, which no tokeniser takes.
    return (
        "" if value is None else " ".join(re.split(r"[^\S\n]+", str(value))).strip().encode(errors="replace").decode()
    )


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
