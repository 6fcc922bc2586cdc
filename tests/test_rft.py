"""What EMAD's RFT credits a written report with."""

from itertools import pairwise

import numpy as np
import pytest
import torch

from hippofed_model.clinical.writer import lay_out, write_sentences
from hippofed_model.example import Example
from hippofed_model.plans import load_plan
from hippofed_model.recipes import build_recipe, specify
from hippofed_model.recipes.base import Draw
from hippofed_model.recipes.emad.reporting import assess
from hippofed_model.visit import Visit
from tests.checkpoints import write_checkpoint
from tests.helpers import invented_visits, statistics_of


@pytest.mark.parametrize("pretrained", [False, True])
def test_credit_falls_on_the_tokens_of_the_wrong_sentence_or_ending(tmp_path, pretrained):
    plan = load_plan({"networks": {"decoder": write_checkpoint(tmp_path, "llama") if pretrained else None}})
    recipe = build_recipe(specify(plan, statistics_of(invented_visits())), torch.device("cpu"))
    model, example = recipe.model, Example("a", Visit("a", values={"age": 80.5, "mmse": 19.0, "faq": 15.0}))
    reading, tokeniser = model.read([example]), model.decoder.tokeniser
    (assessment,) = assess(model, reading)
    honest = lay_out([s.draft for s in write_sentences(reading.evidence[0], assessment.diagnosis)], assessment)
    reports = [honest, honest.replace("{mmse} indicates impairment", "{mmse} is normal"), honest.split("\n")[0]]
    group = [[*tokeniser.encode(report), tokeniser.end] for report in reports]

    (earned,) = recipe.stages["rft"].rewards([Draw(example, np.random.default_rng(0))], [group])
    faulted = []
    for tokens, (_, steps) in zip(group, earned, strict=True):
        spans = zip(pairwise([0, *(step.end for step in steps)]), steps, strict=True)
        faulted.append([tokens[start:end] for (start, end), step in spans if not step.right])
    assert faulted[0] == [] and faulted[2][-1] == [tokeniser.end]
    assert [tokeniser.decode(tokens).strip() for tokens in faulted[1]] == ["{mmse} is normal."]
    assert earned[0].reward > earned[1].reward > earned[2].reward == 0
