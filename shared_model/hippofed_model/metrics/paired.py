"""Whether one model is ahead of another on the same people."""

import numpy as np
from scipy.special import bdtr

from hippofed_model.metrics.diagnosis import Interval, interval
from hippofed_model.sums import Array

REPLICATES = 1000


def bootstrap_weights(people: int, seed: int) -> Array:
    """Return how often each person is drawn in each replicate. Poisson draws need no agreement between sites."""
    return np.random.default_rng(seed).poisson(1, (people, REPLICATES)).astype(np.float32)


def mcnemar(first_only: int, second_only: int) -> float:
    """The exact two-sided p-value, from the people whom only the first, and only the second, got right."""
    discordant = first_only + second_only
    return min(1.0, 2 * float(bdtr(min(first_only, second_only), discordant, 0.5))) if discordant else 1.0


def bootstrap_p(differences_R: Array) -> float:
    """The two-sided p-value of no difference."""
    drawn = differences_R[~np.isnan(differences_R)].round(6)
    return min(1.0, 2 * (1 + int(min((drawn <= 0).sum(), (drawn >= 0).sum()))) / (1 + len(drawn)))


def paired_bootstrap(first_N: Array, second_N: Array, person_N: Array, seed: int = 0) -> tuple[float, Interval, float]:
    """Return the mean difference of two models' scores, its interval and its p-value. People are numbered from 0."""
    difference_N = np.asarray(first_N, dtype=float) - second_N
    weights_PR = bootstrap_weights(int(person_N.max()) + 1, seed)
    drawn_R = np.bincount(person_N) @ weights_PR
    differences_R = np.bincount(person_N, difference_N) @ weights_PR / np.where(drawn_R > 0, drawn_R, np.nan)
    return float(difference_N.mean()), interval(differences_R), bootstrap_p(differences_R)
