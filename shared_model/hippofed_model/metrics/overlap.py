"""BLEU, METEOR and ROUGE-L of one report against its reference. Their libraries take a second to import."""

from types import SimpleNamespace

import nltk
from nltk.translate.meteor_score import single_meteor_score
from rouge_score.rouge_scorer import RougeScorer
from sacrebleu.metrics.bleu import BLEU

from hippofed_model.errors import HippofedError

_BLEU, _ROUGE = BLEU(effective_order=True), RougeScorer(["rougeL"])
_NO_SYNONYMS = SimpleNamespace(synsets=lambda word: [])


def overlap_scores(report: str, reference: str, *, synonyms: bool) -> dict[str, float]:
    """Without `synonyms`, METEOR matches words and their stems alone."""
    words = (nltk.wordpunct_tokenize(text) for text in (reference, report))
    try:
        meteor = single_meteor_score(*words, wordnet=nltk.corpus.wordnet if synonyms else _NO_SYNONYMS)
    except LookupError:
        raise HippofedError(
            "The plan sets `judges.wordnet`, and this machine has no WordNet. Run `python -m nltk.downloader wordnet`, "
            "or point NLTK_DATA at a copy."
        ) from None
    return {
        "bleu": min(1.0, _BLEU.sentence_score(report, [reference]).score / 100),
        "meteor": float(meteor),
        "rouge_l": float(_ROUGE.score(reference, report)["rougeL"].fmeasure),
    }
