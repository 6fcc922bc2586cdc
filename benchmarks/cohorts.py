"""Reading and joining 10,000 and 100,000 synthetic visits, in each cohort's own layout.

The time is that of the whole `hippofed site visits` command: starting Python, listing the image tree, reading every
table, joining, and writing the CSV. The images are empty files, which no reader opens. Each time is the median of
three runs. Writing the downloads takes longer than reading them, so name a folder to keep them for the next time.
"""

import argparse
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from pathlib import Path

from benchmarks.common import print_figures, print_table, scratch
from hippofed_client.site_init import init_site
from hippofed_model.seeds import random_from
from hippofed_model.spreadsheets import to_csv
from hippofed_sim.synthetic.cohorts import write_download
from hippofed_sim.synthetic.layouts import adni, write_tables
from hippofed_sim.synthetic.people import COHORTS, Cohort, SyntheticVisit, draw_person

RUNS = {10_000: 3, 100_000: 3}
MERGED = {
    "AGE": "age",
    "PTGENDER": "sex",
    "PTEDUCAT": "education_years",
    "APOE4": "apoe4",
    "MMSE": "mmse",
    "FAQ": "faq",
    "LDELTOTAL": "delayed_recall",
    "TRABSCOR": "trails_b",
    "ABETA": "abeta42",
    "TAU": "ttau",
    "PTAU": "ptau",
}
UNREAD_COLUMNS = 100


def touch(drawn: SyntheticVisit, scan: Path, *_: Path) -> None:
    scan.parent.mkdir(parents=True)
    scan.touch()


def draw(cohort: Cohort) -> Iterator[tuple[int, list[SyntheticVisit]]]:
    return ((person, draw_person(cohort, person, random_from(0, cohort.name, person))) for person in count())


def write_adnimerge(folder: Path, people: int) -> None:
    """One table as wide as the real one, and the image tree."""
    rows = []
    for _, (person, visits) in zip(range(people), draw(COHORTS[0]), strict=False):
        for number, drawn in enumerate(visits):
            visit, native = drawn.visit, adni(person, number, visits[0].visit, drawn.visit)
            cells: dict[str, object] = {header: visit.written(name) for header, name in MERGED.items()}
            cells |= {"AGE": visits[0].visit.written("age"), "Years_bl": number, "DX": visit.diagnosis}
            cells |= {f"Other{column}": (person * column) % 997 / 10 for column in range(UNREAD_COLUMNS)}
            rows.append(("ADNIMERGE.csv", {**native.rows[0][1], **cells}))
            if drawn.scanned:
                touch(drawn, folder / native.scan)
    write_tables(folder, rows)


def write_bids(folder: Path, people: int) -> None:
    """A sessions table for each person, and a folder for each scan."""
    for _, (person, visits) in zip(range(people), draw(COHORTS[0]), strict=False):
        subject, rows = f"sub-{person}", [["session_id", "examination_date", "diagnosis", *MERGED.values()]]
        (folder / subject).mkdir(parents=True)
        for number, drawn in enumerate(visits):
            visit, session = drawn.visit, f"ses-M{12 * number:03d}"
            rows.append([session, visit.date or "", visit.diagnosis or "", *map(visit.written, MERGED.values())])
            if drawn.scanned:
                touch(drawn, folder / subject / session / "anat" / f"{subject}_{session}_T1w.nii.gz")
        (folder / subject / f"{subject}_sessions.tsv").write_text(to_csv(rows).replace(",", "\t"))


def native(cohort: Cohort, folder: Path, people: int) -> None:
    write_download(folder, cohort, people, 0, touch)


LAYOUTS: dict[str, tuple[str, Cohort, Callable[[Path, int], None]]] = {
    **{cohort.name: (cohort.name, cohort, partial(native, cohort)) for cohort in COHORTS},
    "adnimerge": ("adni", COHORTS[0], write_adnimerge),
    "bids": ("bids", COHORTS[0], write_bids),
}


def write_site(folder: Path, layout: str, size: int) -> Path:
    """Write people until there are at least `size` visits, unless they are there already."""
    if not (folder / "site.yaml").exists():
        reader, cohort, write = LAYOUTS[layout]
        people, visits = draw(cohort), 0
        while visits < size:
            visits += len(next(people)[1])
        write(folder / "download", next(people)[0])
        init_site(folder, reader, folder / "download", {})
    return folder / "site.yaml"


def seconds_to_read(site: Path, size: int) -> float:
    began = time.monotonic()
    done = subprocess.run([sys.executable, "-m", "hippofed", "site", "visits", site], capture_output=True)
    seconds = time.monotonic() - began
    if done.returncode or done.stderr or not size <= done.stdout.count(b"\n") - 1 <= size + 2:
        sys.exit(f"{site} did not give its {size} visits. {done.stderr.decode()}")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", help="where to keep the downloads")
    parser.add_argument("--layout", action="append", choices=LAYOUTS, help="only this one; may be repeated")
    options = parser.parse_args()
    kept = options.folder
    rows = []
    with scratch() as temporary:
        for layout in options.layout or LAYOUTS:
            sites = {size: write_site((kept or temporary) / f"{layout}-{size}", layout, size) for size in RUNS}
            few, many = (statistics.median(seconds_to_read(sites[n], n) for _ in range(RUNS[n])) for n in RUNS)
            rows.append((layout, few, many, many / few))
    print_table("Seconds to read synthetic downloads", ("Layout", "10,000 visits", "100,000 visits", "Growth"), rows)
    _, few_seconds, many_seconds, growths = zip(*rows, strict=True)
    print_figures(seconds_10k=max(few_seconds), seconds_100k=max(many_seconds), growth=max(growths))


if __name__ == "__main__":
    main()
