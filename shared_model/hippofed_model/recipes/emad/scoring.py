"""Each test example's grounding figures."""

from collections.abc import Sequence
from statistics import mean

from hippofed_model.clinical.verifier import Verdict
from hippofed_model.networks.emad import Emad
from hippofed_model.networks.reader import Reading
from hippofed_model.recipes.emad.reporting import true_masks


def link_figures(model: Emad, verdicts: Sequence[Verdict]) -> list[dict[str, float]]:
    """How often the sentence head ranks first a field that a finished sentence cites."""
    citing = [[statement for statement in verdict.report.statements if statement.cited] for verdict in verdicts]
    sentences = model.encode([[statement.text for statement in row] for row in citing])
    evidence = model.encode([[item.descriptor for item in verdict.evidence] for verdict in verdicts])
    best_BS = model.similarities(sentences, evidence).masked_fill(~evidence.real_BE[:, None], -2).argmax(-1)
    figures = []
    for verdict, row, best in zip(verdicts, citing, best_BS.tolist(), strict=True):
        ranked = zip(row if verdict.evidence else (), best, strict=False)
        hits = [verdict.evidence[index].field in dict(statement.cited) for statement, index in ranked]
        figures.append({"grounding.recall_at_1": float(mean(hits))} if hits else {})
    return figures


def dice_name(region: str) -> str:
    return f"grounding.dice_{region.partition('_')[2]}"


def mask_figures(model: Emad, reading: Reading, row: int) -> dict[str, float]:
    """Each structure's Dice on an annotated scan, with its two sides scored together but not confused."""
    scan = reading.examples[row].scan
    wanted = [(row, region) for region in (scan.annotated if scan else ()) if region in model.statistics.regions]
    if not wanted:
        return {}
    found, truth = (model.outline(reading, wanted) > 0).float(), true_masks(model, reading, wanted)
    figures = {}
    for name in {dice_name(region) for _, region in wanted}:
        sides = [index for index, (_, region) in enumerate(wanted) if dice_name(region) == name]
        overlap, sizes = (found[sides] * truth[sides]).sum(), found[sides].sum() + truth[sides].sum()
        figures[name] = float(2 * overlap / sizes.clamp(min=1))
    return figures
