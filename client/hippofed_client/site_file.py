"""site.yaml: where a site's files are, how to read them, and what it agrees to."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, field_validator, model_validator

from hippofed_client.mri.settings import ScanSettings
from hippofed_client.policy import Policy
from hippofed_model.clinical.cutoffs import ASSAYS
from hippofed_model.clinical.measures import MEASURES, as_name
from hippofed_model.clinical.units import factor, units_of
from hippofed_model.errors import suggest
from hippofed_model.settings import Settings, read_yaml, validate

IDENTITY_FIELDS = ("subject", "date", "birth_date", "diagnosis", "csf_assay", "label_map")
FIELDS = (*IDENTITY_FIELDS, *MEASURES)
RESULT_FIELDS = ("test", "value", "unit")
"""With `FIELDS`, what `columns` can map. These three describe a table with one row per result."""

Cohort = Literal["adni", "aibl", "oasis", "bids", "qa", "table"]
Days = Annotated[int, Field(ge=0, le=3650)]

Diagnosis = Literal["CN", "MCI", "Dementia", "Impaired", "unlabelled", "exclude"]


def _known_assay(name: str) -> str:
    if name.lower() not in ASSAYS:
        raise ValueError(f"'{name}' is not a CSF assay that hippofed knows. Choose {', '.join(ASSAYS)}, or none.")
    return name.lower()


class Spelling(Settings):
    """How a table writes its values, where the table alone cannot tell."""

    date_order: Literal["day-first", "month-first"] | None = None
    decimal: Literal["point", "comma"] | None = None
    sheet: str | None = None
    missing: list[str] = Field(default_factory=list)


class Windows(Settings):
    """How many days a record may lie from a visit and still belong to it."""

    same_visit: Days = 60
    cognition: Days = 90
    laboratory: Days = 365
    scan: Days = 180


class SiteFile(Settings):
    format: int = Field(1, ge=1, le=1)
    name: str = Field(min_length=1, max_length=64)
    cohort: Cohort
    data: Path
    scan_folder: Path | None = None
    id_map: Path | None = None
    reports: Path | None = None
    work_dir: Path = Path("work")
    device: str = Field("auto", pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")
    synthetic: bool = False
    official_splits: bool = True
    columns: dict[str, str] = Field(default_factory=dict)
    measures: list[str] = Field(default_factory=list)
    tests: dict[str, str] = Field(default_factory=dict)
    units: dict[str, str] = Field(default_factory=dict)
    diagnoses: dict[str, Diagnosis] = Field(default_factory=dict)
    sexes: dict[str, Literal["F", "M"]] = Field(default_factory=dict)
    csf_assay: Annotated[str, AfterValidator(_known_assay)] | None = None
    windows: Windows = Windows()
    spelling: Spelling = Spelling()
    scans: ScanSettings = ScanSettings()
    policy: Policy = Policy()

    @model_validator(mode="before")
    @classmethod
    def _empty_sections_take_their_defaults(cls, data: dict[str, Any]) -> dict[str, Any]:
        data = {key: value for key, value in data.items() if value is not None or key not in cls.model_fields}
        if isinstance(windows := data.get("windows", {}), dict):
            data["windows"] = {**_usual_windows(data), **{k: v for k, v in windows.items() if v is not None}}
        return data

    @model_validator(mode="after")
    def _settings_fit_together(self) -> "SiteFile":
        if self.cohort != "table" and (self.tests or self.id_map):
            raise ValueError("`tests` and `id_map` are for the cohort `table` alone.")
        if self.id_map and not self.scan_folder:
            raise ValueError("`id_map` links the table to DICOM files, so it needs `scan_folder` (--scans).")
        if self.tests and not self.columns.keys() >= {"subject", "test", "value"}:
            raise ValueError("`tests` needs `columns.subject`, `columns.test` and `columns.value`.")
        if self.cohort == "table" and self.scan_folder and not self.columns.keys() >= {"subject", "date"}:
            raise ValueError("Scans are joined by patient and date, so map `subject` and `date` (--column date=NAME).")
        return self

    @field_validator("name")
    @classmethod
    def _usable_name(cls, name: str) -> str:
        if name.lower() == "all" or not name.isprintable() or "/" in name or "\\" in name or name.startswith("."):
            raise ValueError("choose a printable name without slashes or a leading dot, other than 'all'.")
        return name

    @field_validator("columns")
    @classmethod
    def _known_fields(cls, columns: dict[str, str]) -> dict[str, str]:
        for field in columns:
            if field not in (*FIELDS, *RESULT_FIELDS):
                raise ValueError(
                    f"'{field}' is not a field.{suggest(field, FIELDS)} Other columns go under `measures`."
                )
        return columns

    @field_validator("measures")
    @classmethod
    def _distinct_names(cls, headers: list[str]) -> list[str]:
        names = [as_name(header) for header in headers]
        for header, name in zip(headers, names, strict=True):
            if name in (*IDENTITY_FIELDS, "scan"):
                raise ValueError(f"'{header}' is a field that hippofed knows. Map it under `columns` instead.")
            if not name or names.count(name) > 1:
                raise ValueError(f"'{header}' needs a name of its own in Latin letters and digits. Rename the column.")
        return headers

    @field_validator("units")
    @classmethod
    def _known_units(cls, units: dict[str, str]) -> dict[str, str]:
        for name, unit in units.items():
            if not units_of(name):
                raise ValueError(f"'{name}' is not a measure with units to convert.{suggest(name, MEASURES)}")
            try:
                factor(name, unit)
            except ValueError as error:
                raise ValueError(f"{name}, in '{unit}', {error}.") from None
        return units

    @field_validator("tests")
    @classmethod
    def _usable_measure_names(cls, tests: dict[str, str]) -> dict[str, str]:
        for name in tests.values():
            if not name or name != as_name(name) or name in ("subject", "date", "scan", "label_map"):
                raise ValueError(f"'{name}' cannot name a measure. Use lower-case letters, digits and underscores.")
        return tests


def _usual_windows(data: dict[str, Any]) -> dict[str, int]:
    if data.get("cohort") == "oasis":  # its clinic days and scan days lie far apart
        return {"cognition": 180, "scan": 365}
    rows_are_visits = data.get("cohort") == "bids" or (data.get("cohort") == "table" and not data.get("tests"))
    return {"same_visit": 0} if rows_are_visits else {}


def load_site_file(path: Path) -> SiteFile:
    """Read a site file, or the site.yaml of a folder. Its paths are relative to its own folder."""
    path = path / "site.yaml" if path.is_dir() else path
    site = validate(SiteFile, read_yaml(path), path)
    folder = path.absolute().parent
    paths = {name: getattr(site, name) for name in ("data", "scan_folder", "id_map", "reports", "work_dir")}
    placed = {name: folder / path.expanduser() for name, path in paths.items() if path}
    return site.model_copy(update={**placed, "scans": site.scans.relative_to(folder)})
