"""The report that a visit teaches: the site's own if it has one, and otherwise one written by rule."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hippofed_model.clinical.evidence import Evidence, fill
from hippofed_model.clinical.own_reports import as_draft
from hippofed_model.clinical.writer import write_sentences
from hippofed_model.example import Example
from hippofed_model.networks.emad import Emad
from hippofed_model.recipes.emad.annotations import Links, is_annotated


class Reference(NamedTuple):
    """`drafts` are for the decoder to learn. `links` is empty where training may use none."""

    drafts: list[str]
    links: Links


def own_links(example: Example) -> Links:
    return {sentence: fields for sentence, fields in example.visit.report.items() if fields}


def reference(
    model: Emad, example: Example, evidence: Sequence[Evidence], diagnosis: str, random: np.random.Generator
) -> Reference:
    """A site's report teaches the decoder only if it could write most of it: in its words, and without digits."""
    by_rule = write_sentences(evidence, diagnosis, random)
    drafts = [sentence.draft for sentence in by_rule]
    links: Links = {fill(sentence.draft, evidence): sentence.fields for sentence in by_rule}
    if own := example.visit.report:
        tokeniser, links = model.decoder.tokeniser, own_links(example)
        converted = (as_draft(sentence, evidence) for sentence in own)
        writable = [draft for draft in converted if draft and tokeniser.decode(tokeniser.encode(draft)) == draft]
        drafts = writable if 2 * len(writable) > len(own) else drafts
    return Reference(drafts, links if is_annotated(model, example) else {})
