"""The measures that hippofed knows by name. Any other numeric column is a measure of kind `other`."""

import math
import re
from dataclasses import dataclass
from functools import cache
from typing import Literal

from hippofed_model.clinical.anatomy import REGIONS

Kind = Literal["background", "cognition", "function", "csf", "volume", "scan", "other", "remark"]
Category = Literal["demographics", "history", "cognition", "laboratory", "genetics", "biomarkers", "imaging", "other"]
"""EMAD's six categories of clinical data, what a scan gives, and a site's own columns."""

NAME_PATTERN = "[a-z0-9_]{1,80}"
DOMAINS = {
    "memory": "memory",
    "executive": "executive function",
    "language": "language",
    "visuospatial": "visuospatial ability",
}
"""The cognitive domains, as a report names them."""


@dataclass(frozen=True)
class Measure:
    """One kind of measurement.

    Attributes:
        title: How a report names it.
        slot: What the decoder writes to cite it; blank for one that takes a spare slot. Free of digits.
        kind: How a report rates it. Only `cognition` and `function` count towards the criteria.
        worse: -1 if low values are abnormal, +1 if high ones are.
        domain: The cognitive domain that it tests.
        headers: Other column names for it, in the form that `as_name` gives.
    """

    title: str
    slot: str = ""
    kind: Kind = "other"
    low: float = -math.inf
    high: float = math.inf
    unit: str = ""
    worse: int = -1
    domain: str = ""
    regions: tuple[str, ...] = ()
    headers: str = ""
    known: bool = True
    group: Category | None = None

    @property
    def category(self) -> Category:
        return self.group or _CATEGORIES[self.kind]


_CATEGORIES: dict[Kind, Category] = {
    "background": "demographics",
    "cognition": "cognition",
    "function": "cognition",
    "csf": "biomarkers",
    "volume": "imaging",
    "scan": "imaging",
    "other": "other",
}


def _volume(title: str, slot: str, regions: tuple[str, ...], headers: str = "") -> Measure:
    worse = 1 if "ventricle" in slot else -1
    return Measure(f"{title} volume", slot, "volume", 100, 400_000, "cubic mm", worse, regions=regions, headers=headers)


def _history(title: str, slot: str, headers: str = "") -> Measure:
    """A flag, 0 or 1. A report mentions it only if it is set."""
    return Measure(title, slot, "background", 0, 1, headers=headers, group="history")


def _further(group: Category, title: str, low: float, high: float, headers: str = "", domain: str = "") -> Measure:
    """A measure that a report cites only if it is among the most unusual.

    Picking the worst of many tests would find impairment in most controls, so these stay out of the criteria.
    """
    return Measure(title, low=low, high=high, headers=headers, group=group, domain=domain)


def _blood(title: str, headers: str = "") -> Measure:
    """Reports give no unit, because ADNI's and AIBL's tables state none."""
    return _further("laboratory", title, 0, 1e5, headers)


def _both(structure: str) -> tuple[str, str]:
    return f"left_{structure}", f"right_{structure}"


# fmt: off
MEASURES: dict[str, Measure] = {
    "age": Measure("age", "age", "background", 0, 120, headers="age_years age_at_visit age_yrs"),
    "sex": Measure("sex", "sex", "background", 0, 1, headers="gender ptgender m_f male female"),
    "education_years": Measure(
        "education", "education", "background", 0, 40, "years",
        headers="education pteducat years_of_education years_education educ_years",
    ),
    "apoe4": Measure(
        "APOE4 allele count", "apoe", "background", 0, 2, headers="apoe apoe_e4 apoe_genotype genotype apoe4_count",
        group="genetics",
    ),
    "psychiatric_history": _history("psychiatric history", "psychiatric", "mhpsych"),
    "neurological_history": _history("neurological history", "neurological", "mh2neurl"),
    "cardiovascular_history": _history("cardiovascular history", "cardiovascular", "mh4card"),
    "endocrine_history": _history("endocrine history", "endocrine", "mh9endo"),
    "alcohol_history": _history("history of alcohol abuse", "alcohol", "mh14alch"),
    "smoking_history": _history("history of smoking", "smoking", "mh16smok"),
    "hypertension_history": _history("history of hypertension", "hypertension"),
    "diabetes_history": _history("history of diabetes", "diabetes"),
    "stroke_history": _history("history of stroke", "stroke"),
    "mmse": Measure("MMSE", "mmse", "cognition", 0, 30, headers="mmscore mms mmse_score mmse_total"),
    "moca": Measure("MoCA", "moca", "cognition", 0, 30, headers="mocatots moca_score moca_total"),
    "adas13": Measure("ADAS-Cog", "adas", "cognition", 0, 85, worse=1, headers="total13 adas_cog_13"),
    "delayed_recall": Measure(
        "Delayed story recall", "recall", "cognition", 0, 25, domain="memory",
        headers="ldeltotal memunits logmem_delay logical_memory_delayed",
    ),
    "trails_b": Measure(
        "Trail Making B", "trails", "cognition", 0, 900, "seconds", 1, "executive", headers="trabscor tmb tmt_b",
    ),
    "animal_fluency": Measure(
        "Animal fluency", "fluency", "cognition", 0, 77, domain="language", headers="catanimsc animals",
    ),
    "clock_drawing": Measure("Clock drawing", "clock", "cognition", 0, 5, domain="visuospatial", headers="clockscor"),
    "faq": Measure("FAQ", "faq", "function", 0, 30, worse=1, headers="faqtotal faq_total"),
    "adas11": _further("cognition", "ADAS-Cog short form", 0, 70, "adas_cog_11"),
    "immediate_recall": _further("cognition", "Immediate story recall", 0, 25, "limmtotal logimem", "memory"),
    "craft_delayed": _further("cognition", "Delayed Craft story recall", 0, 44, "craftdvr", "memory"),
    "ravlt_immediate": _further("cognition", "RAVLT immediate recall", 0, 75, "", "memory"),
    "trails_a": _further("cognition", "Trail Making A", 0, 900, "traascor tmt_a"),
    "digit_symbol": _further("cognition", "Digit symbol", 0, 133, "digitscor digsym", "executive"),
    **{
        f"{domain}_composite": _further("cognition", f"{domain.capitalize()} composite", -10, 10, "", domain)
        for domain in DOMAINS
    },
    "vitamin_b12": _blood("Vitamin B12", "cobalamin"),
    "tsh": _blood("TSH"),
    "red_cells": _blood("Red cell count", "rbc"),
    "white_cells": _blood("White cell count", "wbc"),
    "platelets": _blood("Platelet count", "plt"),
    "haemoglobin": _blood("Haemoglobin", "hemoglobin hgb"),
    "mch": _blood("MCH"),
    "mchc": _blood("MCHC"),
    "urea_nitrogen": _blood("Urea nitrogen", "bun"),
    "glucose": _blood("Glucose", "serum_glucose"),
    "cholesterol": _blood("Cholesterol", "total_cholesterol"),
    "creatinine": _blood("Creatinine"),
    "abeta42": Measure(
        "CSF Abeta42", "amyloid", "csf", 0, 1e5, "pg/mL",
        headers="abeta ab_42 a_42 abeta_1_42 amyloid_beta_42 csf_abeta csf_abeta42 csf_ab42 csf_a_42",
    ),
    "ttau": Measure("CSF total tau", "ttau", "csf", 0, 1e5, "pg/mL", 1, headers="tau total_tau csf_tau csf_ttau"),
    "ptau": Measure(
        "CSF p-tau", "ptau", "csf", 0, 1e5, "pg/mL", 1, headers="ptau181 phospho_tau csf_ptau csf_ptau181",
    ),
    "fdg_pet": _further("biomarkers", "FDG PET uptake ratio", 0, 10),
    "florbetapir_pet": _further("biomarkers", "Florbetapir PET uptake ratio", 0, 10, "av45"),
    "florbetaben_pet": _further("biomarkers", "Florbetaben PET uptake ratio", 0, 10),
    "pib_pet": _further("biomarkers", "PiB PET uptake ratio", 0, 10),
    "icv": Measure(
        "intracranial volume", "head", "background", 5e5, 3e6, "cubic mm", headers="etiv tiv intracranialvol",
        group="imaging",
    ),
    "hippocampus": _volume("Hippocampal", "hippocampus", _both("hippocampus"), "hippocampal_volume hippocampus_volume"),
    "entorhinal": _volume("Entorhinal", "entorhinal", _both("entorhinal")),
    "ventricles": _volume("Ventricular", "ventricles", _both("ventricle"), "ventricular_volume"),
    "amygdala": _volume("Amygdala", "", _both("amygdala")),
    "fusiform": _volume("Fusiform", "", ()),
    "middle_temporal": _volume("Middle temporal", "", (), "midtemp"),
    "temporal_cortex": _volume("Temporal cortical", "", ()),
    "whole_brain": Measure("Whole brain volume", "", "volume", 3e5, 2.5e6, "cubic mm"),
    "brain_fraction": _further("imaging", "Brain fraction", 0.3, 1, "nwbv"),
    **{region: _volume(title, region, (region,), f"{region}_volume") for region, title in REGIONS.items()},
    "scan": Measure("The MRI", "scan", "scan"),
}
# fmt: on

_LABEL_IN_DISGUISE = re.compile(
    r"(^|_)(g?cdr|dx)|diagnos|demen|sumbox|^cd(global|memory|orient|judge|commun|home|care)$|convert|"
    r"^(normcog|probad|possad|impaired|mci|ad|label|target|outcome|class|group|status|y)$|"
    r"donepezil|memantine|rivastigmine|galantamine"
)


@cache
def measure(name: str) -> Measure:
    return MEASURES.get(name) or Measure(name, known=False)


def restates_label(name: str) -> bool:
    """CDR in any form, other diagnosis columns and dementia drugs give the label away."""
    return bool(_LABEL_IN_DISGUISE.search(name))


def as_name(header: str) -> str:
    """Turn a column header into a measure name. Only these characters reach prompts, reports and the server."""
    return re.sub("[^a-z0-9]+", "_", header.lower()).strip("_")[:80]
