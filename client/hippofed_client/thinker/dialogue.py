"""Thinker and Validator (EMAD section 4.1): a first report, up to two refinements, and then the true label."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from hippofed_client.cohorts.reports import MAX_LENGTH, MAX_SENTENCES
from hippofed_model.clinical.evidence import Evidence
from hippofed_model.clinical.parser import Statement
from hippofed_model.clinical.verifier import verify
from hippofed_model.visit import CLASSES, compatible

Messages = list[dict[str, str]]
Ask = Callable[[Sequence[Messages]], list[str]]

REFINEMENTS = 2
LAYOUT = """Answer in three parts and nothing else:
Reasoning: <one short sentence for each finding, with its name and value exactly as given, then a conclusion>
Diagnosis: <CN, MCI or Dementia>
Confidence: <High, Medium or Low>"""
TASK = "You are a specialist in Alzheimer's disease. Assess this visit from its findings alone.\n\n{}\n\n" + LAYOUT
CRITERIA = (
    "Reconsider the diagnosis under the NIA-AA criteria. Dementia needs impaired cognition and lost independence. "
    "MCI is impaired cognition with independence kept. Biomarkers show the cause, and never decide the syndrome."
)
TRUE_LABEL = "The clinicians' diagnosis is {}. Write the report again with it, reasoning only from the findings."


@dataclass
class Dialogue:
    """One visit's exchange.

    Attributes:
        report: Its sentences with their links; empty until an answer is usable.
        told: Whether that answer needed the true label.
    """

    evidence: Sequence[Evidence]
    label: str
    report: dict[str, list[str] | None] = field(default_factory=dict)
    told: bool = False

    def __post_init__(self) -> None:
        findings = "\n".join(item.descriptor for item in self.evidence)
        self.messages: Messages = [{"role": "user", "content": TASK.format(findings)}]

    def hear(self, answer: str, attempt: int) -> None:
        """Keep the answer's report, or say what is wrong with it."""
        report = verify("".join(answer.replace("**", "").rpartition("Reasoning:")[1:]), self.evidence).report
        right = report.diagnosis in CLASSES and compatible(report.diagnosis or "", self.label)
        false = [statement for statement in report.statements if _is_false(statement, self.evidence)]
        if right and (not false or attempt >= REFINEMENTS):
            measured = {item.field for item in self.evidence if item.kind != "remark"}
            kept = [s for s in report.statements if s not in false and len(s.text) <= MAX_LENGTH][:MAX_SENTENCES]
            self.report = {s.text: [f for f in dict(s.cited) if f in measured] or None for s in kept}
        if self.report:
            self.told = attempt > REFINEMENTS
            return
        advice = [f"The findings do not bear out: {statement.text}" for statement in false]
        if attempt == REFINEMENTS:
            advice.append(TRUE_LABEL.format(self.label))
        elif report.diagnosis and not right:
            advice.append(CRITERIA)
        reply = {"role": "user", "content": "\n".join([*advice, LAYOUT])}
        self.messages = [*self.messages, {"role": "assistant", "content": answer}, reply]


def think(ask: Ask, dialogues: Sequence[Dialogue]) -> None:
    """Take the dialogues' turns together, since a model answers a batch sooner than its parts in turn."""
    for attempt in range(REFINEMENTS + 2):
        if waiting := [dialogue for dialogue in dialogues if not dialogue.report]:
            for dialogue, answer in zip(waiting, ask([dialogue.messages for dialogue in waiting]), strict=True):
                dialogue.hear(answer, attempt)


def _is_false(statement: Statement, evidence: Sequence[Evidence]) -> bool:
    """Free prose is more than the verifier can confirm, so only what it can refute counts against a sentence."""
    statuses = {item.field: item.status for item in evidence}
    rated = statement.statuses and not statement.negated
    misrated = rated and any(statuses.get(name, "?") not in {"", *statement.statuses} for name, _ in statement.cited)
    return bool(misrated) or verify(statement.text, evidence).invented_numbers
