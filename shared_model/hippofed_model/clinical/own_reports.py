"""Turns the sentences of a site's own reports into drafts, which name fields in slots as the decoder must."""

import re
from collections.abc import Sequence

from hippofed_model.clinical.evidence import Evidence
from hippofed_model.clinical.measures import measure

OTHER_NAMES = {
    "mmse": ("Mini-Mental score", "Mini-Mental State Examination"),
    "moca": ("Montreal Cognitive Assessment",),
    "delayed_recall": ("delayed recall", "logical memory"),
    "trails_b": ("Trails B",),
    "animal_fluency": ("category fluency", "verbal fluency"),
    "clock_drawing": ("clock test",),
    "faq": ("Functional Activities Questionnaire",),
    "abeta42": ("amyloid", "amyloid beta"),
    "ttau": ("total tau", "t-tau"),
    "ptau": ("phosphorylated tau", "p-tau"),
    "hippocampus": ("hippocampi",),
    "left_hippocampus": ("left hippocampus",),
    "right_hippocampus": ("right hippocampus",),
    "entorhinal": ("entorhinal cortex",),
    "ventricles": ("lateral ventricles",),
}
"""What clinicians call a measure, beside its title. Networks built from scratch know these words too."""


def as_draft(sentence: str, evidence: Sequence[Evidence]) -> str | None:
    """Put a slot wherever a measure is named with the record's value. None if any other number remains."""
    for item in sorted(evidence, key=lambda item: -len(item.phrase)):
        about = measure(item.field)
        if item.value and item.kind != "remark" and item.field != "sex":
            names = "|".join(map(re.escape, (about.title, *OTHER_NAMES.get(item.field, ()))))
            value = rf"{re.escape(item.value)}(?![.,]?\d)(?: ?{re.escape(about.unit)})?" if about.unit else ""
            value = value or rf"{re.escape(item.value)}(?![.,]?\d)"
            citation = rf"(?<![\w-])(?:{names})(?: of| was| is| at|:| =)? {value}"
            sentence = re.sub(citation, item.slot, sentence, flags=re.IGNORECASE)
    return None if any(map(str.isnumeric, sentence)) else sentence
