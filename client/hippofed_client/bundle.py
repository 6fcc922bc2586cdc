"""Gathers what a machine with no internet needs to run a plan: wheels, models and the atlas, with checksums."""

import hashlib
import json
import shutil
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path

from hippofed_model.deployment.base_models import MODEL_FILES, locate
from hippofed_model.errors import HippofedError
from hippofed_model.files import write_atomically
from hippofed_model.plan import Plan
from hippofed_model.progress import log

CHECKSUMS = "SHA256SUMS"


def make_bundle(plan: Plan, out: Path, *, wheels: bool, source: str | None, atlas: Path | None) -> None:
    """The checksums are written last, so a bundle without them is unfinished."""
    out.mkdir(parents=True, exist_ok=True)
    (out / CHECKSUMS).unlink(missing_ok=True)
    for name in plan.pretrained_models:
        _gather_model(name, out / "models")
    if atlas:
        (out / "atlas").mkdir(exist_ok=True)
        shutil.copyfile(atlas, out / "atlas" / atlas.name)
    if wheels:
        _gather_wheels(source or _own_source(), out / "wheels")
    files = sorted(path for part in ("atlas", "models", "wheels") for path in (out / part).rglob("*") if path.is_file())
    write_atomically(
        out / CHECKSUMS, "".join(f"{_sha256(path)}  {path.relative_to(out).as_posix()}\n" for path in files)
    )


def _gather_model(name: str, folder: Path) -> None:
    if Path(name).is_dir():
        log.warning("%s is a folder. Copy it to the same path at each site.", name)
        return
    log.info("Gathering %s", name)
    snapshot = locate(name)
    if snapshot.resolve() == (folder / name).resolve():
        return
    (folder / name).mkdir(parents=True, exist_ok=True)
    for path in {path for pattern in MODEL_FILES for path in snapshot.glob(pattern)}:
        shutil.copyfile(path, folder / name / path.name)


def _own_source() -> str:
    """Return where this hippofed was installed from. It is on no index, so its name alone must never be asked for."""
    origin = json.loads(metadata.distribution("hippofed").read_text("direct_url.json") or "{}")
    if "url" not in origin:
        raise HippofedError("This hippofed does not record where it came from. Give its clone or wheel with --source.")
    if repository := origin.get("vcs_info"):
        return f"{repository['vcs']}+{origin['url']}@{repository['commit_id']}"
    return str(origin["url"])


def _gather_wheels(source: str, folder: Path) -> None:
    log.info("Gathering wheels, in the versions that are installed here")
    installed = {package.name: package.version for package in metadata.distributions() if package.name != "hippofed"}
    with tempfile.TemporaryDirectory() as scratch:
        versions = Path(scratch) / "versions.txt"
        versions.write_text("".join(f"{name}=={version}\n" for name, version in installed.items()))
        command = [sys.executable, "-m", "pip", "wheel", "-q", "-c", str(versions), "-w", str(folder), "--", source]
        done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise HippofedError(f"pip could not gather the wheels:\n{done.stderr[-1500:]}")


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
