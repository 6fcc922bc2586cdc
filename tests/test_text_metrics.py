"""The scores of a report's words, and the models that judge it."""

import nltk
import pytest
import torch
from huggingface_hub import hf_hub_download

import hippofed
from hippofed_model.clinical.parser import parse
from hippofed_model.metrics.overlap import overlap_scores
from hippofed_model.networks.judges import BertScore, Entailment
from tests.checkpoints import write_checkpoint
from tests.helpers import brief_plan, invented_rows, write_site

CPU, NLI = torch.device("cpu"), "cross-encoder/nli-MiniLM2-L6-H768"


def test_overlap_scores_match_sums_done_by_hand():
    scores = overlap_scores("memory is mildly impaired today", "memory is mildly impaired", synonyms=False)
    assert scores["bleu"] == pytest.approx((4 / 5 * 3 / 4 * 2 / 3 * 1 / 2) ** 0.25)
    assert scores["rouge_l"] == pytest.approx(2 * 0.8 / 1.8)
    assert scores["meteor"] == pytest.approx(0.8 / (0.9 * 0.8 + 0.1) * (1 - 0.5 / 4**3))
    assert overlap_scores("", "memory", synonyms=False) == {"bleu": 0, "meteor": 0, "rouge_l": 0}


def test_a_missing_wordnet_is_named_and_not_fetched(monkeypatch):
    monkeypatch.setattr(nltk.data, "path", [])
    with pytest.raises(hippofed.HippofedError, match="downloader wordnet"):
        overlap_scores("poor memory", "bad memory", synonyms=True)


def test_bertscore_is_one_for_the_reference_alone_and_an_encoder_is_no_nli_model(tmp_path):
    score = BertScore(write_checkpoint(tmp_path, "bert"), 2, CPU)
    assert score("poor recall", "poor recall") == pytest.approx(1, abs=1e-5)
    assert 0.999 > score("poor recall!", "poor recall") > score("fluent", "poor recall") > score("", "poor recall")
    with pytest.raises(hippofed.HippofedError, match="labels"):
        Entailment(str(tmp_path), CPU)


def test_an_nli_model_rates_the_findings_and_can_judge_rft(tmp_path, monkeypatch):
    try:
        hf_hub_download(NLI, "config.json")
    except OSError:
        pytest.skip("the NLI model cannot be downloaded")
    judge, report = Entailment(NLI, CPU), "Reasoning: Cognition is normal. It is {0}.\nDiagnosis: {0}\nConfidence: Low"
    assert [judge(parse(report.format(label))) for label in ("CN", "Dementia")] == [1, 0]

    monkeypatch.setattr("hippofed_model.networks.decoder.MAX_TOKENS", 8)  # an untrained decoder never stops
    judges = {"nli": NLI, "bertscore": write_checkpoint(tmp_path / "bert", "bert")}
    plan = brief_plan(0, 0, 1, judges=judges, stages={"rft": {"max_tokens": 8, "rewards": {"judge": "nli"}}})
    site = write_site(tmp_path / "a", invented_rows(30), policy={"min_people": 1})
    results = hippofed.simulate(plan, sites=[site], out=tmp_path / "run")
    assert results["reports"]["nli_entailed"] == 0 and results["text"]["bertscore"] < 1
