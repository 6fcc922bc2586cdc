"""Checks a finished report against the record and the criteria."""

from collections.abc import Sequence
from dataclasses import dataclass

from hippofed_model.clinical.criteria import CONTRADICTED, ENTAILED, meets_criteria, record_support, support
from hippofed_model.clinical.evidence import Evidence
from hippofed_model.clinical.measures import measure
from hippofed_model.clinical.parser import ParsedReport, Statement, parse


@dataclass(frozen=True)
class Verdict:
    """What the verifier found.

    Attributes:
        supported: For each statement, whether the record bears it out. A repeated one is not supported.
        cited: The fields that supported statements cite.
        invented_numbers: Whether any number is not the record's value for the field that it is given to.
        concluded: Whether a supported statement draws the conclusion.
        support: How far the report's own findings support its diagnosis: 0, 0.5 or 1.
    """

    report: ParsedReport
    evidence: Sequence[Evidence]
    supported: tuple[bool, ...]
    cited: frozenset[str]
    invented_numbers: bool
    concluded: bool
    support: float

    @property
    def valid_format(self) -> bool:
        return self.report.diagnosis is not None

    @property
    def guideline_consistent(self) -> bool:
        """Every statement holds, one concludes, and the record's findings do not rule the diagnosis out."""
        diagnosis = self.report.diagnosis
        return diagnosis is not None and self.sound and record_support(self.evidence, diagnosis) > CONTRADICTED

    @property
    def sound(self) -> bool:
        return self.concluded and all(self.supported)

    @property
    def entailed(self) -> bool:
        return self.support == ENTAILED


def verify(text: str, evidence: Sequence[Evidence]) -> Verdict:
    record = {item.field: item for item in evidence}
    report = parse(text, (item.field for item in evidence if item.kind == "other"))
    invented = any(
        statement.stray_numbers
        or any(
            any(map(str.isdigit, value)) and (field not in record or record[field].value != value)
            for field, value in statement.cited
        )
        for statement in report.statements
    )
    stated = [
        (record[field].kind, status)
        for statement in report.statements
        for field, _ in statement.cited
        for status in statement.statuses
        if field in record and not statement.negated
    ]
    level = support(stated, report.diagnosis) if report.diagnosis else CONTRADICTED
    if any(statement.diagnoses - {report.diagnosis} for statement in report.statements):
        level = CONTRADICTED

    supported, concluded = [], False
    cited: set[str] = set()
    for statement in report.statements:
        fields = [field for field, _ in statement.cited]
        if statement.stray_numbers or statement.unfilled or statement.negated:
            holds = False
        elif fields:
            fresh = cited.isdisjoint(fields) and len(set(fields)) == len(fields)
            holds = fresh and _finding_holds(statement, record)
        else:
            holds = not concluded and _conclusion_holds(statement, report.diagnosis, evidence)
            concluded |= holds
        supported.append(holds)
        cited.update(fields if holds else ())
    return Verdict(report, evidence, tuple(supported), frozenset(cited), invented, concluded, level)


def _finding_holds(statement: Statement, record: dict[str, Evidence]) -> bool:
    return (
        not statement.diagnoses
        and statement.domains <= {measure(field).domain for field, _ in statement.cited}
        and all(
            field in record and _agrees(value, record[field]) and statement.statuses == {record[field].status} - {""}
            for field, value in statement.cited
        )
    )


def _agrees(value: str, item: Evidence) -> bool:
    """A remark may list fewer parts than the record has, but no other."""
    return set(value.lower().split("|")) <= set(item.value.lower().split("|"))


def _conclusion_holds(statement: Statement, diagnosis: str | None, evidence: Sequence[Evidence]) -> bool:
    """A conclusion names the diagnosis alone, and claims support only where the criteria give it."""
    if diagnosis is None or statement.diagnoses != {diagnosis} or statement.statuses or statement.domains:
        return False
    return diagnosis == "Undetermined" or statement.hedged != meets_criteria(evidence, diagnosis)
