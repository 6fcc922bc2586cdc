"""`hippofed mri`: scans in; a folder for each, and one table of quality, out.

Each finished scan leaves a record in `.records`, and the tables are rebuilt from all records. So shards, repeated
commands and a command that was interrupted all add up in one folder.
"""

import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields
from functools import partial
from pathlib import Path

import torch
from filelock import FileLock

from hippofed_client.mri.cache import Anatomy, ScanCache
from hippofed_client.mri.digests import key_of
from hippofed_client.mri.errors import ScanError
from hippofed_client.mri.prepare import Prepared
from hippofed_client.mri.quality import Quality
from hippofed_client.mri.sources import PAIR, files_of, name_of
from hippofed_client.mri.volumes import Volume, write_volume
from hippofed_client.mri.workers import in_parallel
from hippofed_model import space
from hippofed_model.clinical.anatomy import FREESURFER_NUMBERS
from hippofed_model.errors import HippofedError
from hippofed_model.files import FORMAT, require_format, write_atomically
from hippofed_model.spreadsheets import as_text, to_csv

IMAGES = ("mni.nii.gz", "mask.nii.gz", "regions.nii.gz", "to_mni.txt")
TABLES = ("qc.csv", "volumes.csv")
MAX_NAME = 120


@dataclass(frozen=True)
class Outcome:
    """What became of one scan. `reason` is blank if it passed. `keys` says what `files` were made from."""

    scan: str
    name: str
    reason: str = ""
    quality: dict[str, float] = field(default_factory=dict)
    source: str = ""
    sizes: dict[str, float] = field(default_factory=dict)
    note: str = ""
    keys: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)


def parse_shard(shard: str) -> slice:
    found = re.fullmatch(r"(\d{1,9})/(\d{1,9})", shard)
    if not found or int(found[1]) > int(found[2]) or not int(found[2]):
        raise HippofedError(f"--shard {shard} is not I/N with I from 1 to N. The second of eight jobs is 2/8.")
    # 0/N stands for N/N, so that schedulers that count from 0 cover every scan too.
    return slice((int(found[1]) - 1) % int(found[2]), None, int(found[2]))


def prepare_scans(
    scans: Sequence[Path],
    out: Path,
    cache: ScanCache,
    *,
    regions: bool = False,
    shard: slice = slice(None),
    jobs: int | None = None,
) -> list[Outcome]:
    """Prepare this shard of the scans. One that fails is recorded, and the others go on."""
    cache.check_settings()
    records = out / ".records"
    records.mkdir(parents=True, exist_ok=True)
    with FileLock(records / "lock"):
        named = list(_name_folders(_distinct(scans), records / "names.json").items())
    try:
        work = partial(_prepare_one, out=out, cache=cache, regions=regions)
        return in_parallel(work, named[shard], "Preparing scans", jobs or cache.jobs)
    finally:
        with FileLock(records / "lock"):
            _write_tables(out, records)


def _distinct(scans: Sequence[Path]) -> list[Path]:
    """Sort the scans, so that every shard sees one order, and count both files of a pair as one scan."""
    firsts = {scan: files_of(scan)[0] if scan.suffix.lower() in PAIR else scan for scan in scans}
    return sorted({first.absolute(): first for first in firsts.values()}.values(), key=Path.absolute)


def _name_folders(scans: list[Path], register: Path) -> dict[Path, str]:
    """Name each scan's folder after it. A name stays with its scan, so no other scan ever overwrites its results."""
    stored = json.loads(register.read_bytes() if register.exists() else json.dumps({"format": FORMAT, "names": {}}))
    require_format(stored["format"], register)
    names: dict[str, str] = stored["names"]
    taken = {name.lower() for name in (*names.values(), *TABLES)}
    places = {
        scan: scan.parent.resolve() / scan.name if scan.name not in ("", "..") else scan.resolve() for scan in scans
    }
    choices = {str(place): _choices(place) for place in places.values() if str(place) not in names}
    wanted = Counter(name.lower() for options in choices.values() for name in set(options))
    for place, options in choices.items():
        free = (name for name in options if wanted[name.lower()] == 1 and name.lower() not in taken)
        names[place] = next(free, f"{options[0]}_{key_of(place)[:8]}")
        taken.add(names[place].lower())
    write_atomically(register, json.dumps(stored))
    return {scan: names[str(place)] for scan, place in places.items()}


def _choices(scan: Path) -> list[str]:
    """A scan's name alone, and then behind one more of its folders at a time."""
    parts = [*scan.parts[1:-1], name_of(scan)]
    joined = ("_".join(parts[-count:]).encode(errors="replace")[-MAX_NAME:] for count in range(1, len(parts) + 1))
    return [name.decode(errors="ignore").lstrip(".") or "scan" for name in joined]


def _prepare_one(named: tuple[Path, str], out: Path, cache: ScanCache, regions: bool) -> Outcome:
    scan, name = named
    record = out / ".records" / f"{name}.outcome"
    try:
        keys = list(cache.keys(scan)[: 1 + regions])
        if record.exists():
            earlier = _read_record(record)
            if earlier.keys[: len(keys)] == keys and all((out / name / file).exists() for file in earlier.files):
                return earlier
        prepared = cache.prepared(scan)
        anatomy = cache.anatomy(scan, prepared) if regions else Anatomy(None, {}, "", "")
    except ScanError as error:
        outcome = Outcome(str(scan), name, str(error))
    else:
        # An earlier record must not vouch for files that are half replaced.
        _write_record(record, Outcome(str(scan), name, "Interrupted. Run the same command again."))
        head = {"icv": anatomy.volumes["icv"]} if "icv" in anatomy.volumes else {}
        outcome = Outcome(
            str(scan),
            name,
            quality=asdict(prepared.quality),
            source=anatomy.source,
            sizes={**anatomy.regions.sizes, **head} if anatomy.regions else {},
            note=f"{prepared.quality.warning} {anatomy.label_problem}".strip(),
            keys=keys,
            files=_write_images(out / name, prepared, anatomy),
        )
    for stale in set(IMAGES) - set(outcome.files):
        (out / name / stale).unlink(missing_ok=True)
    _write_record(record, outcome)
    return outcome


def _write_record(path: Path, outcome: Outcome) -> None:
    write_atomically(path, json.dumps({"format": FORMAT, "outcome": asdict(outcome)}))


def _read_record(path: Path) -> Outcome:
    stored = json.loads(path.read_bytes())
    require_format(stored["format"], path)
    return Outcome(**stored["outcome"])


def _write_images(folder: Path, prepared: Prepared, anatomy: Anatomy) -> list[str]:
    images = {"mni.nii.gz": prepared.image, "mask.nii.gz": prepared.mask.to(torch.uint8)}
    if anatomy.regions:
        images["regions.nii.gz"] = anatomy.regions.labels
    for name, data in images.items():
        write_volume(Volume(data, space.AFFINE), folder / name)
    rows = (" ".join(f"{value:.6f}" for value in row) + "\n" for row in prepared.to_template)
    write_atomically(folder / "to_mni.txt", "".join(rows))
    return [*images, "to_mni.txt"]


def _write_tables(out: Path, records: Path) -> None:
    outcomes = [_read_record(path) for path in sorted(records.glob("*.outcome"))]
    figures, structures = [figure.name for figure in fields(Quality)], [*FREESURFER_NUMBERS, "icv"]
    quality = [["scan", "status", "reason", "name", *figures, "note"]]
    volumes = [["scan", "name", "source", *structures]]
    for outcome in outcomes:
        scan, name, status = as_text(outcome.scan), as_text(outcome.name), "fail" if outcome.reason else "pass"
        numbers = _cells(outcome.quality, figures, 3)
        quality.append([scan, status, as_text(outcome.reason), name, *numbers, as_text(outcome.note)])
        if outcome.sizes:
            volumes.append([scan, name, outcome.source, *_cells(outcome.sizes, structures, 0)])
    for name, rows in zip(TABLES, (quality, volumes), strict=True):
        if len(rows) > 1 or name == "qc.csv" or (out / name).exists():
            write_atomically(out / name, to_csv(rows).encode(errors="replace"))


def _cells(values: dict[str, float], names: list[str], digits: int) -> list[str]:
    return [f"{values[name]:.{digits}f}" if name in values else "" for name in names]
