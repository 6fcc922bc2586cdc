"""Logistic regressions that stand beside every result: one on all measures, and one on the MMSE alone.

Newton's method needs only sums, so they equal the regressions that the pooled rows would give.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import softmax

from hippofed_model.clinical.norms import People
from hippofed_model.finding import Prediction
from hippofed_model.statistics import Statistics
from hippofed_model.sums import Array, Sums
from hippofed_model.visit import Visit, compatible

BASELINES = {"logistic": "logistic regression", "mmse": "MMSE alone"}
MAX_MEASURES = 500
"""A Hessian grows with the square of this."""
MAX_STEPS = 10


class TrainingRows:
    """A site's labelled training visits. Each person weighs one."""

    def __init__(self, people: People, statistics: Statistics) -> None:
        rows = [(visit, visit.diagnosis, 1 / len(visits)) for visits in people for visit in visits if visit.diagnosis]
        allowed = [[compatible(label, answer) for answer in statistics.answers] for _, label, _ in rows]
        allowed_NA = np.array(allowed, dtype=bool).reshape(len(rows), len(statistics.answers))
        usable_N = allowed_NA.any(1)
        self._allowed_NA = allowed_NA[usable_N]
        self._inputs_NF = _inputs([visit for visit, _, _ in rows], statistics)[usable_N]
        self._weights_N = np.array([weight for _, _, weight in rows])[usable_N]

    def newton_sums(self, statistics: Statistics) -> Sums:
        """Return each baseline's gradient and Fisher information at its present weights."""
        sums = {}
        for name, weights_AF in statistics.baselines.items():
            inputs_NF = self._inputs_NF[:, _columns(name, statistics)]
            logits_NA = inputs_NF @ np.transpose(weights_AF)
            given_NA = softmax(logits_NA, axis=1) if len(logits_NA) else logits_NA
            target_NA = self._allowed_NA * (given_NA + 1e-300)
            error_NA = (given_NA - target_NA / target_NA.sum(1, keepdims=True)) * self._weights_N[:, None]
            answers = range(given_NA.shape[1])
            spread = [
                [given_NA[:, a] * ((a == b) - given_NA[:, b]) * self._weights_N for b in answers] for a in answers
            ]
            sums[f"{name}.gradient"] = error_NA.T @ inputs_NF
            sums[f"{name}.hessian"] = np.block([[inputs_NF.T * by_N @ inputs_NF for by_N in row] for row in spread])
        return sums


def fit_baselines(statistics: Statistics, summed: Callable[[int, Statistics], Sums]) -> Statistics:
    """`summed` adds the sites' `newton_sums` for a step. The ridge is that of scikit-learn's default."""
    answers = len(statistics.answers)
    possible = {"logistic": 0 < len(statistics.measures) <= MAX_MEASURES, "mmse": "mmse" in statistics.measures}
    weights = {name: np.zeros((answers, len(_columns(name, statistics)))) for name in BASELINES if possible[name]}

    def present() -> Statistics:
        return statistics.model_copy(update={"baselines": {name: array.tolist() for name, array in weights.items()}})

    if not weights or not answers:
        return statistics
    for step in range(1, MAX_STEPS + 1):
        sums, largest = summed(step, present()), 0.0
        for name, weights_AF in weights.items():
            ridge_AF = np.full(weights_AF.shape, 2.0 if answers == 2 else 1.0)
            ridge_AF[:, 0] = 1e-3  # only so that the intercepts have one solution
            gradient = (sums[f"{name}.gradient"] + ridge_AF * weights_AF).ravel()
            change = np.linalg.solve(sums[f"{name}.hessian"] + np.diag(ridge_AF.ravel()), gradient)
            weights_AF -= change.reshape(weights_AF.shape)
            largest = max(largest, abs(change).max())
        if largest < 0.02:  # the next change would be about the square of this one
            break
    return present()


def predict_baselines(visits: Sequence[Visit], statistics: Statistics) -> list[dict[str, Prediction]]:
    predictions: list[dict[str, Prediction]] = [{} for _ in visits]
    inputs_NF = _inputs(visits, statistics)
    for name, weights_AF in statistics.baselines.items():
        for made, logits_A in zip(
            predictions, inputs_NF[:, _columns(name, statistics)] @ np.transpose(weights_AF), strict=True
        ):
            probabilities = dict(zip(statistics.answers, softmax(logits_A).tolist(), strict=True))
            made[name] = Prediction(statistics.answers[logits_A.argmax()], probabilities)
    return predictions


def _inputs(visits: Sequence[Visit], statistics: Statistics) -> Array:
    """A constant, then the z-scores. A missing one counts as the mean."""
    features = np.reshape([statistics.features(visit) for visit in visits], (len(visits), len(statistics.measures)))
    return np.column_stack([np.ones(len(visits)), np.nan_to_num(features)])


def _columns(name: str, statistics: Statistics) -> list[int]:
    return [0, *(1 + place for place, measure in enumerate(statistics.measures) if name in ("logistic", measure))]
