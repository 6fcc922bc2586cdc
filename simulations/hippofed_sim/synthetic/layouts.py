"""How ADNI, AIBL and OASIS-3 would each write a synthetic visit: its rows, by file, and the paths of its images."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path

from hippofed_model.files import write_atomically
from hippofed_model.spreadsheets import to_csv
from hippofed_model.visit import Visit
from hippofed_sim.synthetic.people import STAGES

Rows = list[tuple[str, dict[str, object]]]


@dataclass(frozen=True)
class Native:
    rows: Rows
    scan: str
    label_map: str


Layout = Callable[[int, int, Visit, Visit], Native]
"""Takes the person's number, the visit's number, the person's first visit and this one."""

_FAQ_ITEMS = ("BILLS", "TAXES", "SHOPPING", "GAMES", "STOVE", "MEALPREP", "EVENTS", "PAYATTN", "REMDATES", "TRAVEL")
_SCAN_DELAY = timedelta(days=9)


def _day(visit: Visit) -> date:
    return date.fromisoformat(visit.date or "")


def _birth(visit: Visit) -> date:
    return _day(visit) - timedelta(days=visit.values["age"] * 365.25)


def _stage(visit: Visit) -> int:
    return STAGES.index(visit.diagnosis or "") + 1


def _gender(visit: Visit) -> int:
    return 1 if visit.values["sex"] else 2


def _alleles(visit: Visit) -> str:
    return ("33", "34", "44")[int(visit.values["apoe4"])] if "apoe4" in visit.values else ""


def _ida(subject: object, description: str, visit: Visit, name: str) -> str:
    return f"{subject}/{description}/{_day(visit) + _SCAN_DELAY}_09_30_00.0/I{_day(visit):%y%m%d}/{name}.nii.gz"


def adni(person: int, number: int, first: Visit, visit: Visit) -> Native:
    """The current per-table download. There is no ADNI site 999."""
    rid, day = 90_000 + person, _day(visit)
    ptid = f"999_S_{rid}"

    def row(table: str, when: str, **cells: object) -> tuple[str, dict[str, object]]:
        # The first MMSE belongs to screening, before the baseline visit.
        screening = table == "MMSE" and not number
        code = "sc" if screening else f"m{12 * number}" if number else "bl"
        keys = {"PHASE": "ADNI3", "PTID": ptid, "RID": rid, "VISCODE2": code, when: day - timedelta(21 * screening)}
        return f"{table}_28Feb2026.csv", {**keys, **cells}

    def score(name: str) -> str:
        return visit.written(name) or "-4"

    rows = [
        row("DXSUM", "EXAMDATE", DIAGNOSIS=_stage(visit)),
        row("MMSE", "VISDATE", MMSCORE=score("mmse")),
        row("NEUROBAT", "VISDATE", LDELTOTAL=score("delayed_recall"), TRABSCOR=score("trails_b")),
        row("FAQ", "VISDATE", FAQTOTAL=score("faq")),
    ]
    if visit.csf_assay:
        amyloid = {"ABETA42": "", "COMMENT": "Abeta42>1700"} if visit.bounds else {"ABETA42": score("abeta42")}
        rows.append(row("UPENNBIOMK_ROCHE_ELECSYS", "EXAMDATE", TAU=score("ttau"), PTAU=score("ptau"), **amyloid))
    if not number:
        born = f"{_birth(visit):%m/%Y}"
        rows.append(row("PTDEMOG", "VISDATE", PTGENDER=_gender(visit), PTDOB=born, PTEDUCAT=score("education_years")))
        rows.append(row("APOERES", "APTESTDT", GENOTYPE="/".join(_alleles(visit))))
    return Native(
        rows,
        "ADNI/" + _ida(ptid, "MPRAGE", visit, f"ADNI_{ptid}_MR_MPRAGE"),
        "ADNI/" + _ida(ptid, "FreeSurfer_aseg", visit, f"ADNI_{ptid}_MR_FreeSurfer_aseg"),
    )


def aibl(person: int, number: int, first: Visit, visit: Visit) -> Native:
    rid, day = 90_000 + person, f"{_day(visit):%m/%d/%Y}"

    def row(table: str, **cells: object) -> tuple[str, dict[str, object]]:
        keys = {"RID": rid, "SITEID": 9, "VISCODE": f"m{18 * number}" if number else "bl"}
        return f"Data_extract_3.3.0/aibl_{table}_01-Jun-2018.csv", {**keys, **cells}

    rows = [
        row("pdxconv", DXCURREN=_stage(visit)),
        row("mmse", MMSCORE=visit.written("mmse") or -4, EXAMDATE=day),
        row("neurobat", LDELTOTAL=visit.written("delayed_recall") or -4, EXAMDATE=day),
    ]
    if not number:
        one, other = list(_alleles(visit)) or ["-4", "-4"]
        rows.append(row("ptdemog", PTGENDER=_gender(visit), PTDOB=f"/{_birth(visit).year}"))
        rows.append(row("apoeres", APGEN1=one, APGEN2=other))
    return Native(
        rows,
        "AIBL/" + _ida(rid, "MPRAGE_ADNI_confirmed", visit, f"AIBL_{rid}_MR_MPRAGE"),
        "AIBL/" + _ida(rid, "FreeSurfer_aseg", visit, f"AIBL_{rid}_MR_FreeSurfer_aseg"),
    )


def oasis(person: int, number: int, first: Visit, visit: Visit) -> Native:
    subject, days = f"OAS39{person:05d}", (_day(visit) - _day(first)).days

    def row(form: str, name: str, **cells: object) -> tuple[str, dict[str, object]]:
        keys = {"OASISID": subject, "OASIS_session_label": f"{subject}_{form}_d{days:04d}", "days_to_visit": days}
        return f"OASIS3_data_files/{form}/OASIS3_{form}_{name}.csv", {**keys, **cells}

    stage, faq = _stage(visit), visit.values.get("faq")
    items = {item: 9 if faq is None else (int(faq) + place) // 10 for place, item in enumerate(_FAQ_ITEMS)}
    tests = {"MEMUNITS": visit.written("delayed_recall") or 98, "ANIMALS": visit.written("animal_fluency") or 98}
    cdr = {"age at visit": visit.written("age"), "MMSE": visit.written("mmse"), "CDRTOT": (stage - 1) / 2}
    rows = [
        row("UDSd1", "diagnoses", NORMCOG=int(stage == 1), MCIAMEM=int(stage == 2), DEMENTED=int(stage == 3)),
        row("UDSb4", "cdr", **cdr),
        row("UDSb7", "faq_fas", **items),
        row("UDSc1", "cognitive_assessments", **tests),
    ]
    if not number:
        person_row: dict[str, object] = {
            "OASISID": subject,
            "AgeatEntry": visit.written("age"),
            "GENDER": _gender(visit),
            "EDUC": visit.written("education_years"),
            "APOE": _alleles(visit) or "#N/A",
        }
        rows.append(("OASIS3_data_files/demo/OASIS3_demographics.csv", person_row))
    session = f"d{days + _SCAN_DELAY.days:04d}"
    folder = f"scans/{subject}_MR_{session}"
    return Native(rows, f"{folder}/anat1/sub-{subject}_ses-{session}_T1w.nii.gz", f"{folder}/mri/aseg.nii.gz")


LAYOUTS: dict[str, Layout] = {"adni": adni, "aibl": aibl, "oasis": oasis}


def write_tables(folder: Path, rows: Rows) -> None:
    tables: dict[str, list[dict[str, object]]] = {}
    for file, row in rows:
        tables.setdefault(file, []).append(row)
    for file, table in tables.items():
        headers = list({header: None for row in table for header in row})
        write_atomically(folder / file, to_csv([headers, *([str(r.get(h, "")) for h in headers] for r in table)]))
