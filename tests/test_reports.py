"""Evidence, the writer, the parser, the verifier and the rewards."""

import numpy as np
import pytest

from hippofed_model.clinical.criteria import support
from hippofed_model.clinical.evidence import describe, fill, scan_evidence
from hippofed_model.clinical.measures import MEASURES
from hippofed_model.clinical.own_reports import as_draft
from hippofed_model.clinical.rehearsal import rehearsal
from hippofed_model.clinical.remarks import CONFLICT, GAPS, remarks
from hippofed_model.clinical.rewards import reward, right_sentences
from hippofed_model.clinical.verifier import verify
from hippofed_model.clinical.writer import Assessment, lay_out, write_sentences
from hippofed_model.plans.emad import Rewards
from hippofed_model.visit import Visit
from tests.helpers import invented_visits, statistics_of

STATISTICS = statistics_of(invented_visits())
EVIDENCE = describe(
    Visit("a", values={"age": 80.0, "mmse": 19.0, "faq": 15.0, "abeta42": 600.0}, csf_assay="elecsys"), STATISTICS
)


def remarked(visit, statistics):
    evidence = describe(visit, statistics)
    return evidence + remarks(visit, evidence, statistics)


def reference(evidence, diagnosis, random=None):
    drafts = [sentence.draft for sentence in write_sentences(evidence, diagnosis, random)]
    return fill(lay_out(drafts, Assessment(diagnosis, "High")), evidence)


HONEST = reference(EVIDENCE, "Dementia")


@pytest.mark.parametrize(
    ("old", "new", "assessed", "wrong"),
    [
        ("", "", "Dementia", []),
        ("19 indicates impairment", "19 is normal", "Dementia", ["MMSE"]),
        ("MMSE of 19 indicates impairment. ", "", "Dementia", ["FAQ"]),
        ("CSF Abeta42 of 600 pg/mL is abnormal. ", "", "Dementia", ["Overall,"]),
        ("", "", "MCI", ["Overall,"]),
    ],
)
def test_a_sentence_is_faulted_for_a_slip_for_skipping_and_for_another_diagnosis(old, new, assessed, wrong):
    verdict = verify(HONEST.replace(old, new), EVIDENCE)
    judged = zip(verdict.report.statements, right_sentences(verdict, assessed), strict=True)
    assert [statement.text.split()[0] for statement, right in judged if not right] == wrong


def test_the_parser_bears_out_every_reference_report():
    random = np.random.default_rng(0)
    for _ in range(300):
        evidence = remarked(rehearsal(STATISTICS, random), STATISTICS)
        evidence.append(scan_evidence([None, True, False][random.integers(3)], STATISTICS))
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
        HONEST.replace("Overall, Dementia", "Overall, Dementia and MCI"),
        HONEST.replace("Overall", "{ptau} is abnormal. Overall"),
        HONEST.replace("Overall", "MMSE of 19 indicates impairment. Overall"),
        HONEST.replace("Overall", "CSF p-tau is abnormal. Overall"),
        HONEST.replace("Overall", "Not measured: CSF amyloid. Overall"),
        HONEST.replace("Overall", "The evidence conflicts, with normal cognition and abnormal CSF markers. Overall"),
        HONEST.replace("19 indicates impairment", "19 indicates impaired memory, language and executive function"),
        HONEST.replace(" Overall, Dementia is supported by the findings.", ""),
    ],
    ids=[
        *("constant", "wrong label", "stuffing", "negation", "two diagnoses", "empty slot", "repetition"),
        *("unmeasured", "false gap", "false conflict", "domain stuffing", "no conclusion"),
    ],
)
@pytest.mark.parametrize("criteria", ["nia-aa", "iwg-2"])
def test_a_gamed_report_earns_less_than_the_honest_one(gamed, criteria):
    honest, weights = verify(HONEST, EVIDENCE), Rewards(criteria=criteria)
    assert honest.guideline_consistent and honest.entailed
    assert reward(verify(gamed, EVIDENCE), "Dementia", weights) < reward(honest, "Dementia", weights)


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
        evidence = remarked(rehearsal(statistics, random), statistics)
        verdict = verify(reference(evidence, "MCI", random), evidence)
        assert all(verdict.supported) and not verdict.invented_numbers
        cited |= verdict.cited
    assert cited == {*ranges, GAPS, CONFLICT}


def test_history_is_mentioned_only_where_it_is_present():
    flags = ("smoking_history", "stroke_history")
    statistics = statistics_of([Visit(str(n), values=dict.fromkeys(flags, n % 2 * 1.0)) for n in range(9)])
    evidence = describe(Visit("a", values=dict(zip(flags, (1.0, 0.0), strict=True))), statistics)
    report = reference(evidence, "Undetermined")
    assert "Background: history of smoking." in report and "stroke" not in report
    assert not all(verify(report.replace("smoking", "stroke"), evidence).supported)


def full_statistics():
    random = np.random.default_rng(0)
    means = {"delayed_recall": 14, "trails_b": 80, "animal_fluency": 20, "visuospatial_composite": 1, "faq": 2}
    means |= {"abeta42": 1300, "ttau": 200, "ptau": 18, "tsh": 2, "glucose": 95}
    drawn = ({name: random.normal(mean, mean / 10) for name, mean in means.items()} for _ in range(40))
    return statistics_of([Visit(str(n), None, "CN", values, csf_assay="elecsys") for n, values in enumerate(drawn)])


FULL = full_statistics()


def evidence_of(**values):
    return remarked(Visit("a", values={k: float(v) for k, v in values.items()}, csf_assay="elecsys"), FULL)


def test_a_report_names_domains_abnormal_blood_gaps_and_conflicts():
    evidence = evidence_of(delayed_recall=15, visuospatial_composite=1, abeta42=500, tsh=9, glucose=95, faq=1)
    report = reference(evidence, "CN")
    for words in ("preserved memory", "Visuospatial composite of 1", "TSH of 9 is higher"):
        assert words in report
    assert "Not measured: executive function, language, CSF total tau and CSF p-tau." in report
    assert "conflicts, with normal cognition and abnormal CSF markers." in report and "Glucose" not in report
    assert verify(report, evidence).guideline_consistent


def test_wording_and_order_vary_and_only_the_conclusion_knows_the_label():
    evidence = evidence_of(delayed_recall=2, abeta42=1400, faq=1)
    written = [write_sentences(evidence, "MCI", np.random.default_rng(seed)) for seed in range(40)]
    assert len({sentences[0].fields for sentences in written}) > 1 and len(set(map(tuple, written))) > 10
    for seed, sentences in enumerate(written):
        assert write_sentences(evidence, "CN", np.random.default_rng(seed))[:-1] == sentences[:-1]


def test_the_guideline_reward_has_the_papers_weights_and_iwg_2_its_own_rules():
    evidence = evidence_of(delayed_recall=2, trails_b=80, abeta42=500, ttau=200, ptau=40)

    def earned(criteria, diagnosis="MCI", without=()):
        weights = Rewards(criteria=criteria, format=0, consistency=0, label=0, faithfulness=0)
        report = reference([item for item in evidence if item.field not in without], diagnosis)
        return reward(verify(report, evidence), None, weights)

    assert earned("nia-aa") == earned("iwg-2") == pytest.approx(1)
    assert earned("nia-aa", without=["ttau", "trails_b"]) == pytest.approx(0.4 + 0.3 * 2 / 3 + 0.3 / 2)
    assert earned("iwg-2", without=["ttau", "trails_b"]) == pytest.approx(1)
    assert earned("iwg-2", without=["ptau", "delayed_recall"]) == pytest.approx(0.4 + 0.3 / 2)
    assert (earned("nia-aa", "CN"), earned("iwg-2", "CN")) == pytest.approx((1, 0.6))


@pytest.mark.parametrize(
    ("sentence", "draft"),
    [
        ("The Mini-Mental score was 19.", "The {mmse}."),
        ("CSF Abeta42 of 600 pg/mL is low, as is MMSE: 19", "{amyloid} is low, as is {mmse}"),
        ("MMSE of 19.5 is low.", None),
        ("MMSE of 15 is low.", None),
        ("She lives alone.", "She lives alone."),
    ],
)
def test_a_sites_sentence_keeps_only_the_records_numbers(sentence, draft):
    assert as_draft(sentence, EVIDENCE) == draft
