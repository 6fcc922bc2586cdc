"""Whether the classifier's explanations are right and quick, and whether its table model holds its own."""

import copy
import time
from statistics import mean, median

import numpy as np
import torch
from scipy.stats import spearmanr
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import hippofed
from benchmarks.common import print_table, public_data, run_parts
from benchmarks.explain_references import exact_shapley, plain_score_cam
from benchmarks.real_tables import CSF_INPUTS
from hippofed_client.cohorts import read_cohort
from hippofed_client.mri.cache import ScanCache
from hippofed_client.mri.quality import standard_template
from hippofed_client.site_file import load_site_file
from hippofed_client.site_init import init_site
from hippofed_client.snapshot import take_snapshot
from hippofed_client.splits import split_of
from hippofed_model import space
from hippofed_model.example import Example
from hippofed_model.networks.classifiers import STEM_LAG, Classifier
from hippofed_model.recipes.classifier.attribution import attributions
from hippofed_model.recipes.classifier.maps import Question, heat_maps, resized, score_cam
from hippofed_model.saved_model import load_model
from hippofed_sim.synthetic.brains import planted_regions
from hippofed_sim.synthetic.cohorts import write_sites

CPU = torch.device("cpu")
PEOPLE = 900
SPLITS = range(10)
RANDOMISATIONS = 5
OPEN = {"policy": {"min_people": 1}}
"""The tables are public, and too small for the usual minimum."""


def train(folder, name, sites, model, split=None, **changes):
    """Train one model over the sites. Return the results, and its stage."""
    plan = {"recipe": "classifier", "models": [model], "pairwise": [], "ablation": {"models": []}, **changes}
    plan["explanations"] = {"cohorts": False}
    results = hippofed.simulate(plan, sites=sites, split=split, out=folder / name)
    return results, load_model(folder / name, CPU).grid[model]


def vision_questions(folder):
    """Train the vision model on three synthetic sites. Return each test scan's label, and why it got its answer."""
    sites = write_sites(folder / "sites", PEOPLE, 0)
    results, stage = train(folder, "vision", sites, "vision")
    asked = []
    for file in map(load_site_file, sites):
        cache = ScanCache(file.work_dir / "cache", file.scans, CPU)
        for examples in take_snapshot(read_cohort(file), stage.plan, cache, file.name).people("test"):
            scanned = [example for example in examples if example.scan]
            asked += [(example.visit.diagnosis, ask(stage.network, stage.scan_of(example))) for example in scanned]
    return results["test"]["all"]["three_way"]["auc"], stage.plan, asked


def ask(network, scan):
    embedding = network.scan.embed(network.scan.activations(scan[None]))
    return Question(network, scan, torch.zeros(0), int(network(embedding, torch.zeros(1, 0)).argmax()))


def untrained(plan, seed):
    torch.manual_seed(seed)
    return Classifier("vision", 0, 3, plan.encoder, plan.explanations.block).eval().requires_grad_(False)


def shuffled(network, seed):
    """Keep each tensor's values, and so the sparsity that training gave the activations, but not their order."""
    torch.manual_seed(seed)
    network = copy.deepcopy(network)
    for parameter in network.parameters():
        parameter.data = parameter.flatten()[torch.randperm(parameter.numel())].view_as(parameter)
    return network


def localisation(folder):
    auc, plan, asked = vision_questions(folder)
    brain = standard_template() != 0
    planted = planted_regions()[brain].float()

    def enrichment(questions):
        """Each method's mean, over scans, of its share in the planted regions over their share of the brain."""
        rows = []
        for question in questions:
            heats = resized(torch.stack(list(heat_maps(question, plan.explanations).values())), space.SIZE)[:, brain]
            rows.append(torch.where(heats.any(1), heats @ planted / heats.sum(1) / planted.mean(), 1))
        return [len(rows), *torch.stack(rows).mean(0).tolist()]

    atrophied = [question for label, question in asked if label != "CN"]
    trained = atrophied[0].network

    def randomised(make):
        networks = [make(seed) for seed in range(RANDOMISATIONS)]
        return enrichment(ask(networks[n % RANDOMISATIONS], q.scan_XYZ) for n, q in enumerate(atrophied))

    rows = [
        ["Trained", "MCI or dementia", *enrichment(atrophied)],
        ["Drawn afresh", "MCI or dementia", *randomised(lambda seed: untrained(plan, seed))],
        ["Trained, then shuffled", "MCI or dementia", *randomised(lambda seed: shuffled(trained, seed))],
        ["Trained", "CN", *enrichment(question for label, question in asked if label == "CN")],
    ]
    title = f"Synthetic brains: enrichment in the planted {planted.mean():.1%} of the brain. Test AUC {auc:.3f}"
    print_table(title, ("Weights", "People", "Scans", "Grad-CAM++", "Score-CAM"), rows)
    return {
        "localisation": min(rows[0][3:]),
        "localisation_random": max(rows[1][3:]),
        "localisation_shuffled": max(rows[2][3:]),
    }


def table_site(folder, name):
    codes = {"diagnoses": {"D-": "CN", "D0": "MCI", "D+": "Dementia"}} if "washu" in name else {}
    site = folder / name / "site.yaml"
    return (
        site if site.exists() else init_site(site.parent, "table", public_data(f"tables/{name}.csv"), codes | OPEN)[0]
    )


def attribution(folder):
    site = table_site(folder, "craig_schapiro_csf")
    visits = read_cohort(load_site_file(site)).visits

    def explained(stage, seed):
        inputs = stage.inputs([Example(v.subject, v) for v in visits if split_of(v.subject, seed) == "test"])
        return inputs, attributions(stage.network, *inputs, stage.plan.explanations.coalitions)

    agreements, errors = [], []
    for seed in SPLITS:
        _, stage = train(folder, f"CSF, six measures-{seed}", [site], "tabular", 3, seed=seed, inputs=CSF_INPUTS)
        (scan, features), found = explained(stage, seed)
        agreements.append(spearmanr(*(abs(values).mean((0, 2)) for values in found.values())).statistic)
        change = (stage.network(scan, features).softmax(1) - stage.network(scan, 0 * features).softmax(1)).numpy()
        errors.append(float(abs(found["integrated_gradients"].sum(1) / change - 1).max()))

    _, stage = train(folder, "seven", [site], "tabular", 3, inputs=[*CSF_INPUTS, "mmp10"])
    inputs, found = explained(stage, 0)
    exact = [exact_shapley(stage.network, scan, features) for scan, features in zip(*inputs, strict=True)]
    shap_error = float(abs(found["shap"] - np.stack(exact)).max())
    rows = [
        ["Integrated Gradients' sum against the change in probability, worst relative error", f"{max(errors):.1e}"],
        ["SHAP against exact Shapley values on seven measures, worst error", f"{shap_error:.1e}"],
        [f"Spearman between the two, mean of {len(SPLITS)} splits", mean(agreements)],
        ["The same, lowest", min(agreements)],
    ]
    print_table("Test people of the CSF table", ("Check", "Result"), rows)
    return {"completeness_error": max(errors), "shap_error": shap_error, "agreement": float(mean(agreements))}


def pooled_auc(visits, inputs, seed):
    features = np.array([[visit.values.get(name, np.nan) for name in inputs] for visit in visits])
    labels = np.array([visit.diagnosis for visit in visits])
    splits = np.array([split_of(visit.subject, seed) for visit in visits])
    model = make_pipeline(SimpleImputer(), StandardScaler(), LogisticRegression(max_iter=1000))
    model.fit(features[splits == "train"], labels[splits == "train"])
    scores = model.predict_proba(features[splits == "test"]).T
    return mean(roc_auc_score(labels[splits == "test"] == c, s) for c, s in zip(model.classes_, scores, strict=True))


def tables(folder):
    rows = []
    for title, name, inputs, task in (
        ("CSF, six measures", "craig_schapiro_csf", CSF_INPUTS, "cn_vs_impaired"),
        ("CSF, all measures", "craig_schapiro_csf", None, "cn_vs_impaired"),
        ("WashU", "washu_neuropsych_al", None, "three_way"),
    ):
        site, pairs = table_site(folder, name), []
        visits = read_cohort(load_site_file(site)).visits
        for seed in SPLITS:
            results, stage = train(folder, f"{title}-{seed}", [site], "tabular", 3, seed=seed, inputs=inputs)
            pairs.append((results["test"]["all"][task]["auc"], pooled_auc(visits, stage.measures, seed)))
        ours, pooled = np.array(pairs).T
        gaps = pooled - ours
        rows.append([title, task, ours.mean(), pooled.mean(), gaps.mean(), gaps.std(ddof=1) / len(gaps) ** 0.5])
    headings = ("Table", "Task", "Federated MLP", "Pooled regression", "Gap", "Its standard error")
    print_table(f"Macro AUC over three sites, mean of {len(SPLITS)} splits", headings, rows)
    return {"baseline_gap": float(max(row[4] for row in rows))}


def race(questions, channels_per_pass):
    """Return the seconds a scan of each way to a Score-CAM map, and how ours and a plain mean match the full one."""

    def activations(question):
        return question.encoder.activations(question.scan_XYZ[None])[0]

    ways = {
        "singly": plain_score_cam,
        "batched": lambda question: score_cam(question, activations(question), 1),
        "ours": lambda question: score_cam(question, activations(question), channels_per_pass),
    }
    ways["ours"](questions[0])
    seconds, alike = {name: [] for name in ways}, []
    for question in questions:
        maps = {}
        for name, way in ways.items():
            began = time.perf_counter()
            maps[name] = way(question)
            seconds[name].append(time.perf_counter() - began)
        coarse = torch.stack([maps["singly"], maps["ours"], activations(question).mean(0)])
        in_brain = resized(coarse, len(question.scan_XYZ), STEM_LAG)[:, question.scan_XYZ != 0]
        alike.append(torch.corrcoef(in_brain)[0, 1:].tolist())
    singly, batched, ours = map(median, seconds.values())
    matches, controls = zip(*alike, strict=True)
    return [singly, batched, ours, min(singly, batched) / ours, mean(matches), min(matches), mean(controls)]


def scorecam(folder):
    _, plan, asked = vision_questions(folder)
    questions = [question for _, question in asked[::2]]
    rows = [["tiny", len(questions), *race(questions, plan.explanations.channels_per_pass)]]
    headings = ("Network", "Scans", "Singly", "Batched", "Ours", "Ratio", "Correlation", "Lowest", "Of a plain mean")
    print_table("Score-CAM: seconds a scan, against one forward pass for each channel", headings, rows)
    return {"scorecam_ratio": rows[0][5], "scorecam_correlation": rows[0][6]}


if __name__ == "__main__":
    run_parts(__doc__, {part.__name__: part for part in (localisation, attribution, tables, scorecam)})
