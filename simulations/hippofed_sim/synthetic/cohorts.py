"""Writes synthetic sites to disk, each as its cohort's download is laid out."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from hippofed_client.site_init import init_site
from hippofed_model.errors import HippofedError
from hippofed_model.files import write_atomically
from hippofed_model.progress import track
from hippofed_model.seeds import random_from
from hippofed_sim.synthetic.brains import draw_brain, save_volume
from hippofed_sim.synthetic.layouts import LAYOUTS, write_tables
from hippofed_sim.synthetic.people import COHORTS, Cohort, SyntheticVisit, draw_person

WriteImages = Callable[[SyntheticVisit, Path, Path], None]
"""Writes a visit's scan and label map to the two paths."""

PATIENT = """# A synthetic patient. Any line may be left out.
age: 76.5
sex: F
education_years: 14
apoe4: 1
mmse: 22
delayed_recall: 3
faq: 13
abeta42: 640
ttau: 355
ptau: 36.2
csf_assay: elecsys
"""


def write_sites(folder: Path, people: int, seed: int) -> list[Path]:
    """Write the three cohorts, `people` in all, unless they are there already. Return their site files."""
    return [write_site(folder / cohort.name, cohort, round(cohort.share * people), seed) for cohort in COHORTS]


def write_patient(folder: Path) -> tuple[Path, Path]:
    """Write a patient who is in no cohort. Return the clinical file and the scan."""
    patient, scan = folder / "patient.yaml", folder / "scan.nii.gz"
    if not patient.exists():
        save_volume(draw_brain(2.5, COHORTS[0], random_from("case"), random_from("case", "visit"))[0], scan)
        write_atomically(patient, PATIENT)
    return patient, scan


def write_site(folder: Path, cohort: Cohort, people: int, seed: int) -> Path:
    about = f"{people} synthetic people like those of {cohort.name.upper()}, drawn with seed {seed}. None is real.\n"
    marker = folder / "SYNTHETIC.txt"
    if folder.exists() and any(folder.glob("[!.]*")) and not (marker.exists() and marker.read_text() == about):
        raise HippofedError(f"{folder} already holds a different cohort. Choose another --out.")
    if (folder / "site.yaml").exists():
        return folder / "site.yaml"
    write_atomically(marker, about)
    write_download(folder / "download", cohort, people, seed, partial(_write_images, cohort, seed))
    settings = {"synthetic": True, "scans": {"space": "mni152"}}
    return init_site(folder, cohort.name, folder / "download", settings)[0]


def write_download(folder: Path, cohort: Cohort, people: int, seed: int, write_images: WriteImages) -> None:
    """Write people in their cohort's own layout."""
    rows = []
    for person in track(range(people), f"{cohort.name}: drawing people"):
        visits = draw_person(cohort, person, random_from(seed, cohort.name, person))
        for number, drawn in enumerate(visits):
            native = LAYOUTS[cohort.name](person, number, visits[0].visit, drawn.visit)
            rows += native.rows
            if drawn.scanned:
                write_images(drawn, folder / native.scan, folder / native.label_map)
    write_tables(folder, rows)


def _write_images(cohort: Cohort, seed: int, drawn: SyntheticVisit, scan: Path, label_map: Path) -> None:
    subject, day = drawn.visit.subject, drawn.visit.date
    image, labels = draw_brain(drawn.atrophy, cohort, random_from(seed, subject), random_from(seed, f"{subject}_{day}"))
    save_volume(image, scan)
    if drawn.annotated:
        save_volume(labels(), label_map)
