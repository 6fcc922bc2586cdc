"""The logic recipe: its verifier, its trees on the synthetic sites, and `small` on two real samples of questions."""

from collections import Counter
from functools import partial

import numpy as np

import hippofed
from benchmarks.common import print_table, public_data, run_parts
from benchmarks.syllogisms import FORMS, trials
from hippofed_client.cohorts import read_cohort
from hippofed_client.site_file import load_site_file
from hippofed_client.site_init import init_site
from hippofed_client.splits import split_of
from hippofed_model.files import bundled
from hippofed_model.metrics.paired import paired_bootstrap
from hippofed_model.recipes.logic.questions import normalise
from hippofed_model.settings import overlay, read_yaml
from hippofed_sim.synthetic.cohorts import write_sites

LOGIC = {"recipe": "logic"}
BRIEF = {
    **LOGIC,
    "preset": "small",
    "reasoning": {"rollouts": 1},
    "stages": {
        "sft": {"rounds": 3, "local_steps": 4, "batch_size": 4},
        "rft": {"rounds": 1, "local_steps": 1, "batch_size": 2},
    },
}
"""What two cores can train in minutes. One greedy tree is written for each question."""
UNTRAINED = overlay(BRIEF, {"stages": {"sft": {"rounds": 0}, "rft": {"rounds": 0}}})


def verifier(folder):
    tried = list(trials(10_000))
    by_form = {form: [trial for trial in tried if trial.form == form] for form in FORMS}
    rows = [(form, len(t), sum(x.truth > 0 for x in t), sum(x.agrees for x in t)) for form, t in by_form.items()]
    print_table("The verifier against a truth table", ("Form", "Syllogisms", "Valid or weak", "Agreed"), rows)
    return {"verifier_agreement": sum(row[3] for row in rows) / len(tried)}


def trees(folder):
    """The ablation goes on from the same SFT model, which the logic reward has no part in."""
    sites = write_sites(folder / "sites", 900, 0)
    ablation = read_yaml(bundled("plans/logic-ablations/no-logic.yaml"))
    ablation["start_from"] = {"run": str(folder / "logic"), "stage": "sft"}
    full, without, emad = (
        hippofed.simulate(plan, sites=sites, out=folder / name)
        for name, plan in {"logic": LOGIC, "no-logic": ablation, "emad": {}}.items()
    )
    accuracy = [results["test"]["all"]["three_way"]["accuracy"] for results in (full, without, emad)]
    shown = ("valid", "valid_greedy", "without_classifier")
    rows = [
        ("Logic", accuracy[0], *(full["trees"][name] for name in shown)),
        ("Without the logic reward", accuracy[1], *(without["trees"][name] for name in shown)),
        ("EMAD", accuracy[2], "", "", ""),
    ]
    headings = ("Model", "Accuracy", "Valid trees", "Of greedy ones", "Valid without the classifier")
    print_table("Three synthetic sites", headings, rows)
    return {
        "valid_trees": full["trees"]["valid"],
        "valid_trees_without_logic": without["trees"]["valid"],
        "accuracy_gap": accuracy[2] - accuracy[0],
    }


def questions(folder, name):
    """Both samples are split afresh, by image or abstract."""
    site = folder / name / "site.yaml"
    if not site.exists():
        init_site(site.parent, "qa", public_data(f"qa/{name}"), {"official_splits": False})
    visits = read_cohort(load_site_file(site)).visits
    train, test = ([v for v in visits if split_of(v.subject, 0) == split] for split in ("train", "test"))
    ((commonest, _),) = Counter(normalise(visit.question.answer) for visit in train).most_common(1)
    right = np.array([normalise(visit.question.answer) == commonest for visit in test])
    person = np.unique([visit.subject for visit in test], return_inverse=True)[1]
    rows = [(f"Always '{commonest}'", *paired_bootstrap(right, 0 * right, person)[:2], "")]
    for title, plan in {"Untrained": UNTRAINED, "Trained": BRIEF}.items():
        figures = hippofed.simulate(plan, sites=[site], split=3, out=site.parent / title)["figures"]["all"]
        rows.append(
            (title, figures["qa.accuracy"]["mean"], figures["qa.accuracy"]["interval"], figures["qa.logic"]["mean"])
        )
    shown = [(title, mean, f"{low:.2f} to {high:.2f}", logic) for title, mean, (low, high), logic in rows]
    print_table(f"{name}: {len(test)} test questions", ("Model", "Accuracy", "95% interval", "Logic score"), shown)
    return {f"{name}_{key}": row[1] for key, row in zip(("majority", "untrained", "accuracy"), rows, strict=True)}


if __name__ == "__main__":
    samples = {name: partial(questions, name=name) for name in ("vqa_rad", "pubmedqa")}
    run_parts(__doc__, {"verifier": verifier, "trees": trees, **samples})
