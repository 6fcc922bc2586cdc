"""One question, as `diagnose` is given it."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from hippofed_client.cohorts.qa_formats import problem_with, read_items
from hippofed_client.cohorts.qa_images import HeldImages, read_images
from hippofed_model.errors import HippofedError, suggest
from hippofed_model.example import Example
from hippofed_model.protocol import ModelSpec
from hippofed_model.statistics import SCAN, is_input
from hippofed_model.visit import Visit

ASKED = ("question", "context", "options", "images", "subject", "answer")


def ask(written: Mapping[str, Any], scan: Path | None, spec: ModelSpec, file: Path | None) -> Example:
    """Read one question for `diagnose`. Its images lie relative to its file, and `scan` is one more."""
    source = file or "The question"
    if spec.plan.recipe != "logic" or not spec.statistics.questions:
        raise HippofedError(f"{source} asks a question, but this model was not trained on any. Give measurements.")
    if unknown := [name for name in written if name not in ASKED]:
        raise HippofedError(f"{source}: a question has no `{unknown[0]}`.{suggest(unknown[0], ASKED)}")
    try:
        question = replace(read_items(dict(written))[0].question, answer="")
        if problem := problem_with(question):
            raise ValueError(problem)
    except ValueError as error:
        raise HippofedError(f"{source} cannot be used: {error}.") from None
    paths = [(file.parent if file else Path()) / name for name in question.images] + ([scan] if scan else [])
    images = HeldImages(read_images(paths)) if paths and is_input(SCAN, spec.plan) else None
    return Example("", Visit("", question=question), images=images)
