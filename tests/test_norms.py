"""Federated norms and ComBat against a pooled implementation."""

from dataclasses import replace

import numpy as np
import pytest

import hippofed
from benchmarks.emad_sites import table_site
from hippofed_client.records import visits_csv
from hippofed_model.clinical.norms import site_effects
from hippofed_model.visit import Visit
from tests.helpers import command, parse_csv, quick_plan, statistics_of

VOLUMES = {"hippocampus": 7000, "entorhinal": 3800, "ventricles": 30000, "left_amygdala": 1500}


def cohort(people, shift, spread, seed, label="CN"):
    random = np.random.default_rng(seed)
    visits = []
    for number in range(people):
        age, sex, icv = random.normal(68 + 3 * seed, 6), float(number % 2), random.normal(1.5e6, 1.5e5)
        trend = 1 - 0.008 * (age - 70) + 0.03 * sex + 0.4 * (icv / 1.5e6 - 1) + shift
        volumes = {name: size * (trend + 0.06 * spread * random.normal()) for name, size in VOLUMES.items()}
        visits.append(
            Visit(f"{seed}-{number}", diagnosis=label, values={"age": age, "sex": sex, "icv": icv, **volumes})
        )
    return visits


def pooled_combat(sites):
    """Johnson et al. 2007 on all rows at once, returning the harmonised, standardised residuals."""
    visits = [visit for site in sites for visit in site]
    batch = np.repeat(range(len(sites)), [len(site) for site in sites])
    y = np.array([[visit.values[name] for name in VOLUMES] for visit in visits])
    x = np.array([[visit.values["age"], visit.values["sex"], visit.values["icv"] / 1e6] for visit in visits])
    design = np.c_[np.eye(len(sites))[batch], x]
    beta = np.linalg.lstsq(design, y, rcond=None)[0]
    sigma = np.sqrt(((y - design @ beta) ** 2).mean(0))
    z = (y - beta[: len(sites)][batch].mean(0) - x @ beta[len(sites) :]) / sigma
    for site in range(len(sites)):
        rows = z[batch == site]
        n, gamma_hat, delta_hat = len(rows), rows.mean(0), rows.var(0, ddof=1)
        gamma_bar, tau2, m, s2 = gamma_hat.mean(), gamma_hat.var(ddof=1), delta_hat.mean(), delta_hat.var(ddof=1)
        a, b, delta = (2 * s2 + m**2) / s2, (m * s2 + m**3) / s2, delta_hat
        for _ in range(200):
            gamma = (tau2 * n * gamma_hat + delta * gamma_bar) / (tau2 * n + delta)
            delta = (0.5 * ((rows - gamma) ** 2).sum(0) + b) / (n / 2 + a - 1)
        z[batch == site] = (rows - gamma) / np.sqrt(delta)
    return z


def federated(sites):
    people = [[[visit] for visit in site] for site in sites]
    statistics = statistics_of([visit for site in sites for visit in site], people)
    scores = []
    for site, own in zip(sites, people, strict=True):
        effects = site_effects(own, statistics.volume_norms, statistics.scales)
        visits = [replace(visit, site_effects=effects) for visit in site]
        scores.append([[statistics.norm(name, v).z(v.values[name]) for name in VOLUMES] for v in visits])
    return scores


def test_harmonised_z_scores_equal_pooled_combat():
    sites = [cohort(40, 0, 1, 0), cohort(25, 0.12, 1.6, 1), cohort(60, -0.08, 0.7, 2)]
    assert np.concatenate(federated(sites)) == pytest.approx(pooled_combat(sites), abs=1e-6)


def test_a_site_with_too_few_controls_keeps_its_atrophy():
    clinic = cohort(2, 0, 1, 1) + cohort(30, -0.2, 1, 1, "Dementia")
    scores = np.array(federated([cohort(80, 0, 1, 0), clinic])[1])
    assert scores[2:].mean() < -2.5 and np.isfinite(scores).all()


def test_diagnosing_a_site_removes_its_scanner_effect_as_its_test_did(tmp_path):
    sites = []
    for seed, shift in enumerate((0.15, -0.15)):
        ill = [replace(v, subject=f"ill-{v.subject}") for v in cohort(30, shift - 0.15, 1, seed, "Dementia")]
        sites.append(table_site(tmp_path / f"site-{seed}", visits_csv(cohort(40, shift, 1, seed) + ill)))
    hippofed.simulate(quick_plan(), sites=sites, out=tmp_path / "run")
    (kept,) = sites[0].parent.glob("work/runs/*/*/predictions.csv")
    tested = {row["subject"]: float(row["p_CN"]) for row in parse_csv(kept.read_text())}
    rows = parse_csv(command("diagnose", tmp_path / "run", "--site", sites[0]).stdout)
    found = {row["subject"]: float(row["p_CN"]) for row in rows if row["subject"] in tested}
    assert tested and found == pytest.approx(tested, abs=1e-3)
