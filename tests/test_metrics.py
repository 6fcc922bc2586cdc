"""Scores from sums against scikit-learn and a plain bootstrap on the pooled rows, and what may be released of them."""

from itertools import combinations

import numpy as np
import pytest
from scipy import stats
from scipy.special import softmax
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

from hippofed_model.baselines import TrainingRows, fit_baselines, predict_baselines
from hippofed_model.finding import MAIN, Finding, Prediction
from hippofed_model.metrics import disclosure
from hippofed_model.metrics.paired import mcnemar, paired_bootstrap
from hippofed_model.metrics.scoring import Outcome, Scoring
from hippofed_model.metrics.tasks import TASKS
from hippofed_model.plan import Aggregation
from hippofed_model.sums import total
from hippofed_model.visit import Visit
from hippofed_server.aggregation import aggregate
from tests.helpers import statistics_of

ANSWERS = ["CN", "MCI", "Dementia"]
SCORING = Scoring({MAIN: tuple(TASKS), "weak": tuple(TASKS)}, ANSWERS, {"reports.valid": ()})


def predicted(row, said=""):
    return Prediction(ANSWERS[row.argmax()] if said == "" else said, dict(zip(ANSWERS, row, strict=True)))


@pytest.fixture(scope="module")
def tested():
    """200 people with three similar visits each, over three sites. A tenth of the reports cannot be read."""
    random = np.random.default_rng(0)
    truth = random.integers(3, size=200).repeat(3)
    noise = random.normal(size=(200, 3)).repeat(3, 0) + 0.2 * random.normal(size=(600, 3))
    p = softmax(noise + 1.5 * np.eye(3)[truth], axis=1)
    weak = softmax(noise + random.normal(size=(200, 3)).repeat(3, 0) + 1.3 * np.eye(3)[truth], axis=1)
    said = np.where(np.arange(600) % 10 == 0, 3, p.argmax(1))
    outcomes = [
        Outcome(
            str(n // 3),
            None,
            ANSWERS[truth[n]],
            ("all", "female" if n // 3 % 2 else "male", "age_unknown"),
            Finding(
                {MAIN: predicted(p[n], [*ANSWERS, None][said[n]]), "weak": predicted(weak[n])},
                {"reports.valid": float(said[n] < 3)},
            ),
        )
        for n in range(600)
    ]
    sites = [outcomes[:90], outcomes[90:300], outcomes[300:]]
    sums = total(SCORING.tally_tasks(site) | SCORING.tally_figures(site) for site in sites)
    sums |= total(SCORING.resample(site, SCORING.placements(sums), seed) for seed, site in enumerate(sites))
    return truth, p, weak, said, SCORING.score(sums, 10)


def macro_auc(truth, p):
    return metrics.roc_auc_score(truth, p, multi_class="ovr")


def test_scores_from_sums_match_scikit_learn(tested):
    truth, p, _, said, scores = tested
    three_way = scores.models[MAIN]["three_way"]
    assert (three_way.n, three_way.people) == (600, 200)
    assert three_way.auc == pytest.approx(macro_auc(truth, p), abs=5e-4)
    assert three_way.accuracy == pytest.approx(metrics.accuracy_score(truth, said))
    for found, average in ((three_way.f1, None), (three_way.macro_f1, "macro"), (three_way.micro_f1, "micro")):
        assert found == pytest.approx(metrics.f1_score(truth, said, labels=[0, 1, 2], average=average))
    assert three_way.confusion == metrics.confusion_matrix(truth, said)[:3].tolist()
    confidence, right = p.max(1), p.argmax(1) == truth
    error = sum(abs((confidence - right)[(confidence * 10).astype(int) == step].sum()) for step in range(10)) / 600
    assert three_way.calibration_error == pytest.approx(error, abs=1e-5)

    impaired = scores.models[MAIN]["cn_vs_impaired"]
    assert impaired.auc == pytest.approx(metrics.roc_auc_score(truth > 0, 1 - p[:, 0]), abs=5e-4)
    assert impaired.sensitivity == pytest.approx(np.isin(said[truth > 0], [1, 2]).mean())
    assert impaired.specificity == pytest.approx((said[truth == 0] == 0).mean())
    for task, (low, high) in zip(list(TASKS)[2:], combinations(range(3), 2), strict=True):
        rows = np.isin(truth, (low, high))
        expected = metrics.roc_auc_score(truth[rows] == high, p[rows, high] / p[rows, low])
        assert scores.models[MAIN][task].auc == pytest.approx(expected, abs=5e-4)
    women = np.arange(600) // 3 % 2 == 1
    assert scores.groups["female"]["three_way"].auc == pytest.approx(macro_auc(truth[women], p[women]), abs=5e-4)
    assert scores.figures["reports.valid"].mean == 0.9


def test_intervals_match_a_bootstrap_of_people_within_class(tested):
    truth, p, weak, said, scores = tested
    random, drawn = np.random.default_rng(1), []
    for _ in range(300):
        people = np.concatenate([random.choice(own := np.flatnonzero(truth[::3] == k), len(own)) for k in range(3)])
        rows = (3 * people[:, None] + np.arange(3)).ravel()
        auc = macro_auc(truth[rows], p[rows])
        drawn.append((auc, (said == truth)[rows].mean(), auc - macro_auc(truth[rows], weak[rows])))
    main, paired = scores.models[MAIN]["three_way"], scores.models["weak"]["three_way"].behind_main
    found = (main.intervals["auc"], main.intervals["accuracy"], paired.auc_interval)
    for interval, (low, high) in zip(found, np.percentile(drawn, [2.5, 97.5], axis=0).T, strict=True):
        assert interval == pytest.approx((low, high), abs=0.12 * (high - low))

    ours, theirs = (said == truth)[::3], (weak.argmax(1) == truth)[::3]
    exact = stats.binomtest(int((ours & ~theirs).sum()), int((ours != theirs).sum())).pvalue
    assert paired.mcnemar_p == pytest.approx(exact) and paired.auc_p < 0.01


def test_two_models_that_agree_differ_by_nothing():
    scores = np.arange(20) % 2
    assert mcnemar(0, 0) == 1 and paired_bootstrap(scores, scores, np.arange(20)) == (0, (0, 0), 1)


@pytest.mark.parametrize("seed", range(40))
def test_no_small_class_can_be_had_from_the_released_counts(seed):
    sizes = dict(zip((*ANSWERS, "Impaired"), np.random.default_rng(seed).choice([0, 3, 6, 12, 30], 4), strict=True))
    finding = Finding({MAIN: predicted(np.array([0.5, 0.3, 0.2]))})
    outcomes = [Outcome(f"{c}{n}", None, c, ("all",), finding) for c, size in sizes.items() for n in range(size)]
    scoring = Scoring({MAIN: tuple(TASKS)}, ANSWERS, {})
    clearance = disclosure.Clearance.of(disclosure.census(outcomes), {}, 10)
    released = disclosure.screen(scoring.score(scoring.tally_tasks(outcomes), 10), clearance, 10).models[MAIN]

    labels = [label for label, size in sizes.items() if size]
    known = [np.zeros(len(labels))]
    for task, result in released.items():
        classes = [[label == c or (c == "Impaired" and label != "CN") for label in labels] for c in TASKS[task]]
        known += [np.any(classes, axis=0)] * bool(result.n) + classes * bool(result.confusion)
    for group in (group for count in (1, 2, 3) for group in combinations(labels, count)):
        wanted = np.isin(labels, group).astype(float)
        weights = np.linalg.lstsq(np.array(known, float).T, wanted)[0]
        assert sum(map(sizes.get, group)) >= 10 or not np.allclose(weights @ np.array(known, float), wanted)
    if sizes["CN"] >= 10 and sum(sizes.values()) > sizes["CN"]:
        assert released["cn_vs_impaired"].auc == 0.5


@pytest.mark.parametrize("classes", [2, 3])
def test_the_federated_regression_is_scikit_learns(classes):
    random = np.random.default_rng(0)
    truth = random.integers(classes, size=150)
    values = random.normal(size=(150, 3)) + truth[:, None] * [1, 0.5, 0]
    visits = [
        Visit(str(n), diagnosis=ANSWERS[k], values=dict(zip(("mmse", "x", "y"), row.tolist(), strict=True)))
        for n, (k, row) in enumerate(zip(truth, values, strict=True))
    ]
    statistics = statistics_of(visits)
    sites = [TrainingRows([[visit] for visit in visits[site::3]], statistics) for site in range(3)]
    fitted = fit_baselines(statistics, lambda _, now: total(site.newton_sums(now) for site in sites))
    z = stats.zscore(values)
    for name, inputs in (("logistic", z), ("mmse", z[:, :1])):
        expected = LogisticRegression(tol=1e-9).fit(inputs, truth).predict_proba(inputs)
        found = [list(made[name].probabilities.values()) for made in predict_baselines(visits, fitted)]
        assert abs(found - expected).max() < 1e-3


def test_fedadam_is_adam_on_the_mean_update_without_bias_correction():
    updates, method = np.random.default_rng(0).normal(0, 0.01, (3, 4)), Aggregation(method="fedadam")
    weights, moments, expected, first, second = np.zeros(4, np.float32), None, np.zeros(4), 0, 1e-6
    for update in updates:
        weights, moments = aggregate(weights, update.copy(), moments, method)
        first, second = 0.9 * first + 0.1 * update, 0.99 * second + 0.01 * update**2
        expected += 0.01 * first / (np.sqrt(second) + 1e-3)
    assert weights == pytest.approx(expected, abs=1e-6)
