"""One DICOM series, classic or enhanced, converted by dcm2niix. No message quotes a patient's tags."""

import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import dcm2niix
import pydicom
from pydicom.misc import is_dicom

from hippofed_client.mri.errors import ScanError
from hippofed_client.mri.volumes import Volume, read_volume, require_head_shape

CONVERSION_SECONDS = 300
COMPLAINTS = {
    "Unable to determine spatial orientation": "does not record its orientation, so left and right are unknown",
    "Interslice distance varies": "has slices missing",
    "Missing images": "has slices missing",
    "not large enough": "is truncated",
}
"""What dcm2niix prints about a series that it converts wrongly or in part."""


def read_dicom(scan: Path, files: Sequence[Path], *, ct: bool = False) -> Volume:
    """Read the one series among `files`. `scan` names it in messages. It must be MR, or with `ct` may be CT."""
    images = _images_of_one_series(scan, files, ct)
    with tempfile.TemporaryDirectory(prefix="hippofed-") as name:
        # dcm2niix reads whole folders, so the series gets one of its own.
        series, converted = Path(name, "series"), Path(name, "converted")
        series.mkdir()
        converted.mkdir()
        for number, file in enumerate(images):
            shutil.copyfile(file, series / f"{number}.dcm")
        command = [dcm2niix.bin, "-g", "i", "-b", "n", "-z", "n", "-f", "scan", "-o", str(converted), str(series)]
        try:
            done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=CONVERSION_SECONDS)
        except subprocess.TimeoutExpired:
            raise ScanError(f"{scan} took dcm2niix over {CONVERSION_SECONDS} s. Convert it to NIfTI.") from None
        for sign, problem in COMPLAINTS.items():
            if sign in done.stdout + done.stderr:
                raise ScanError(f"{scan} {problem}. Export the series again.")
        volumes = list(converted.glob("*.nii"))
        if done.returncode or not volumes:
            raise ScanError(f"{scan} is damaged or truncated: dcm2niix cannot convert it. Export the series again.")
        if len(volumes) > 1:
            raise ScanError(f"{scan} holds {len(volumes)} volumes, such as echoes. Convert it, and give the T1 alone.")
        try:
            return read_volume(volumes[0])
        except ScanError as error:
            raise ScanError(str(error).replace(str(volumes[0]), str(scan))) from None


def _images_of_one_series(scan: Path, files: Sequence[Path], ct: bool) -> list[Path]:
    images, series, sides, slices = [], set(), (0, 0), 0
    for file in filter(is_dicom, files):
        try:
            header = pydicom.dcmread(file, stop_before_pixels=True, defer_size=1 << 16)
            if "Rows" not in header:
                continue
            modality, sides = header.get("Modality"), max(sides, (int(header.Rows), int(header.Columns)))
            slices += int(header.get("NumberOfFrames") or 1)
            series.add(str(header.get("SeriesInstanceUID")))
        except Exception:  # pydicom raises whatever its parser meets
            raise ScanError(f"{file} is damaged or truncated. Export the series again.") from None
        if modality != "MR" and not (ct and modality == "CT"):
            raise ScanError(f"{scan} has the modality {modality!s:.4}, not MR. Give a T1-weighted MRI scan.")
        images.append(file)
    if not images:
        raise ScanError(f"{scan} holds no whole DICOM image. Give a scan's file, or the folder of one series.")
    if len(series) > 1:
        raise ScanError(f"{scan} holds {len(series)} DICOM series. Give a folder with the T1 series alone.")
    if slices == 1:
        raise ScanError(f"{scan} is one slice. Give the folder that holds its whole series.")
    require_head_shape(scan, (*sides, slices))
    return images
