"""The files that make up a scan, in any format."""

from collections.abc import Sequence
from pathlib import Path

from pydicom.misc import is_dicom

from hippofed_client.mri.dicom import read_dicom
from hippofed_client.mri.errors import ScanError
from hippofed_client.mri.volumes import Volume, read_volume

Files = Sequence[str | Path]
"""The slices of a DICOM series that shares its folder with others. Empty for any other scan."""

PAIR = (".hdr", ".img", ".mat")
EXTENSIONS = (".nii", ".mgz", ".mgh", ".dcm", ".hdr", ".img")


def files_of(scan: Path, files: Files = ()) -> list[Path]:
    """Return every file that a scan is read from."""
    if files:
        return sorted(map(Path, files))
    if scan.is_dir():
        return sorted(file for file in scan.iterdir() if not file.name.startswith(".") and file.is_file())
    plain = scan.name.removesuffix(".gz")
    if plain.lower().endswith(PAIR):
        endings = PAIR if plain[-3:].islower() else [ending.upper() for ending in PAIR]
        companions = (scan.with_name(plain[:-4] + ending + scan.name[len(plain) :]) for ending in endings)
        return [file for file in companions if file == scan or file.is_file()]
    return [scan]


def name_of(scan: Path) -> str:
    """Return a scan's name without its format's extension. Other dots, as in a DICOM UID, stay."""
    name = scan.name.removesuffix(".gz")
    return name[:-4] if name.lower().endswith(EXTENSIONS) else name


def read_scan(scan: Path, orientation: str | None = None, files: Files = (), *, ct: bool = False) -> Volume:
    try:
        if files or scan.is_dir() or (scan.is_file() and is_dicom(scan)):
            return read_dicom(scan, files_of(scan, files) if files or scan.is_dir() else [scan], ct=ct)
    except OSError as error:
        raise ScanError(f"{error.filename or scan} cannot be read: {error.strerror}.") from None
    return read_volume(scan, orientation)
