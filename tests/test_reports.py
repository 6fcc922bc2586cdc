"""Evidence, the writer, the parser, the verifier and the rewards."""

import numpy as np
import pytest

from hippofed_model.clinical.criteria import support
from hippofed_model.clinical.evidence import describe, fill, scan_evidence
from hippofed_model.clinical.measures import MEASURES
from hippofed_model.clinical.rehearsal import rehearsal
from hippofed_model.clinical.rewards import reward
from hippofed_model.clinical.verifier import verify
from hippofed_model.clinical.writer import Assessment, lay_out, write_sentences
from hippofed_model.plans.emad import Rewards
from hippofed_model.visit import Visit
from tests.helpers import invented_visits, statistics_of

STATISTICS = statistics_of(invented_visits())
EVIDENCE = describe(
    Visit("a", values={"age": 80.0, "mmse": 19.0, "faq": 15.0, "abeta42": 600.0}, csf_assay="elecsys"), STATISTICS
)


def reference(evidence, diagnosis, random=None):
    drafts = [sentence.draft for sentence in write_sentences(evidence, diagnosis, random)]
    return fill(lay_out(drafts, Assessment(diagnosis, "High")), evidence)


HONEST = reference(EVIDENCE, "Dementia")


def test_the_parser_bears_out_every_reference_report():
    random = np.random.default_rng(0)
    for _ in range(300):
        evidence = [
            *describe(rehearsal(STATISTICS, random), STATISTICS),
            scan_evidence([None, True, False][random.integers(3)], STATISTICS),
        ]
        diagnosis = str(random.choice(["CN", "MCI", "Dementia", "Impaired", "Undetermined"]))
        verdict = verify(reference(evidence, diagnosis, random), evidence)
        assert verdict.report.diagnosis == diagnosis and all(verdict.supported) and not verdict.invented_numbers
        assert verdict.cited == {item.field for item in evidence}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("of 19", "of 21"),
        ("of 19", "of -19"),
        ("of 19", "of 15"),
        ("is abnormal", "is 3 times abnormal"),
        ("MMSE of 19", "MMSE of twenty"),
        ("MMSE", "MoCA"),
    ],
)
def test_an_invented_number_is_found(old, new):
    assert not verify(HONEST, EVIDENCE).invented_numbers
    assert verify(HONEST.replace(old, new), EVIDENCE).invented_numbers


@pytest.mark.parametrize(
    "report",
    [
        "",
        HONEST.replace("High", "Certain"),
        HONEST.partition("\nConf")[0],
        HONEST + "\nDiagnosis: CN",
        HONEST.replace(": Dementia", ": Dementia or CN"),
    ],
)
def test_a_malformed_report_has_no_diagnosis(report):
    verdict = verify(report, EVIDENCE)
    assert not verdict.valid_format and not verdict.guideline_consistent and not verdict.entailed


@pytest.mark.parametrize(
    "gamed",
    [
        reference([], "Dementia"),
        reference(EVIDENCE, "CN"),
        HONEST.replace("is abnormal", "is normal abnormal low high"),
        HONEST.replace("is abnormal", "is not abnormal"),
        HONEST.replace("support Dementia", "support Dementia and MCI"),
        HONEST.replace("Together", "{ptau} is abnormal. Together"),
        HONEST.replace("Together", "MMSE of 19 indicates impairment. Together"),
    ],
    ids=["constant", "wrong label", "stuffing", "negation", "two diagnoses", "unmeasured", "repetition"],
)
def test_a_gamed_report_earns_less_than_the_honest_one(gamed):
    honest = verify(HONEST, EVIDENCE)
    assert honest.guideline_consistent and honest.entailed
    assert reward(verify(gamed, EVIDENCE), "Dementia", Rewards()) < reward(honest, "Dementia", Rewards())


@pytest.mark.parametrize(
    ("value", "bound", "assay", "status"),
    [
        (979, None, "elecsys", "abnormal"),
        (980, None, "elecsys", "normal"),
        (600, None, "lumipulse", "normal"),
        (1700, ">", "elecsys", "normal"),
        (200, "<", "elecsys", "abnormal"),
        (500, ">", "elecsys", "unrated"),
        (1200, "<", "elecsys", "unrated"),
        (600, None, None, "unrated"),
    ],
)
def test_amyloid_is_judged_by_assay_and_bound(value, bound, assay, status):
    visit = Visit("a", values={"abeta42": float(value)}, bounds={"abeta42": bound} if bound else {}, csf_assay=assay)
    assert describe(visit, STATISTICS)[0].status == status


def test_volumes_become_atrophy_levels_against_the_controls():
    controls = STATISTICS.norm("hippocampus", Visit("a"))
    visits = [
        Visit("a", values={"hippocampus": controls.mean + z * controls.deviation}) for z in (2, -0.9, -1.2, -1.7, -2.5)
    ]
    assert [describe(v, STATISTICS)[0].status for v in visits] == ["normal", "normal", "mild", "moderate", "severe"]


def test_missing_is_not_normal_and_biology_is_not_syndrome():
    assert support([], "CN") == 0.5
    assert support([("cognition", "impaired")], "MCI") == 0.5
    assert support([("cognition", "impaired"), ("function", "normal")], "MCI") == 1
    assert support([("cognition", "normal"), ("csf", "abnormal")], "CN") == 1
    assert support([("cognition", "normal"), ("function", "normal")], "Dementia") == 0


def test_every_known_measure_can_be_reported_and_verified():
    random = np.random.default_rng(0)
    ranges = {name: (about.low, about.high) for name, about in MEASURES.items() if name != "scan"}
    visits = [
        Visit(str(n), diagnosis="CN", values={name: random.uniform(*span) for name, span in ranges.items()})
        for n in range(30)
    ]
    statistics, cited = statistics_of(visits), set()
    for _ in range(400):
        evidence = describe(rehearsal(statistics, random), statistics)
        verdict = verify(reference(evidence, "MCI", random), evidence)
        assert all(verdict.supported) and not verdict.invented_numbers
        cited |= verdict.cited
    assert cited == set(ranges)


def test_history_is_mentioned_only_where_it_is_present():
    flags = ("smoking_history", "stroke_history")
    statistics = statistics_of([Visit(str(n), values=dict.fromkeys(flags, n % 2 * 1.0)) for n in range(9)])
    evidence = describe(Visit("a", values=dict(zip(flags, (1.0, 0.0), strict=True))), statistics)
    report = reference(evidence, "Undetermined")
    assert "Background: history of smoking." in report and "stroke" not in report
    assert not all(verify(report.replace("smoking", "stroke"), evidence).supported)
