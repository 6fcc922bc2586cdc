"""The Python API. Heavy libraries are imported on first use, so that `hippofed --help` stays quick."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hippofed_model.case import Case


def simulate(
    plan: str | Path | dict[str, Any] | None = None,
    *,
    sites: Sequence[str | Path],
    out: str | Path,
    split: int | None = None,
    preset: str | None = None,
) -> dict[str, Any]:
    """Train a plan over virtual sites on this machine, or resume it.

    Args:
        plan: A plan file, or a mapping of the settings to change. None is the default plan.
        sites: Site files.
        out: The run's folder.
        split: Deal the one site's people into this many virtual sites.
        preset: "tiny" or "small", where the plan names none.

    Returns:
        What `out`/results.json holds.

    Raises:
        HippofedError: With the cause and the remedy.
    """
    from hippofed_client.site_file import load_site_file
    from hippofed_model.plans import load_plan

    checked = load_plan(plan, preset)
    files = [load_site_file(Path(site)) for site in ([sites] if isinstance(sites, str | Path) else sites)]

    from hippofed_sim import simulation

    return simulation.simulate(checked, files, Path(out), split)


def diagnose(
    run: str | Path,
    clinical: str | Path | Mapping[str, Any],
    scan: str | Path | None = None,
    *,
    aligned: bool = False,
    atlas: str | Path | None = None,
    device: str = "auto",
) -> "Case":
    """Write one patient's grounded report.

    Args:
        run: A finished run's folder.
        clinical: A patient file, or a mapping, with the keys of `hippofed site visits`.
        scan: A T1 scan of the head.
        aligned: Whether the scan is already skull-stripped and in MNI152 space.
        atlas: A CerebrA file, with which to measure the volumes that `clinical` lacks.
        device: auto, cpu, cuda:N or mps.

    Raises:
        HippofedError: With the cause and the remedy.
    """
    from hippofed_client import diagnosis

    patient = clinical if isinstance(clinical, Mapping) else Path(clinical)
    scan_path, atlas_path = (Path(path) if path else None for path in (scan, atlas))
    return diagnosis.diagnose(Path(run), patient, scan_path, aligned=aligned, atlas=atlas_path, device=device)
