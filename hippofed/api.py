"""The Python API. Heavy libraries are imported on first use, so that `hippofed --help` stays quick."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hippofed_client.site_file import SiteFile
    from hippofed_model.case import Case
    from hippofed_server.report.run import Comparison


def simulate(
    plan: str | Path | dict[str, Any] | None = None,
    *,
    sites: Sequence[str | Path],
    out: str | Path,
    split: int | None = None,
    preset: str | None = None,
    engine: str = "local",
) -> dict[str, Any]:
    """Train a plan over virtual sites on this machine, or resume it.

    Args:
        plan: A plan file, or a mapping of the settings to change. None is the default plan.
        sites: Site files.
        out: The run's folder.
        split: Deal the one site's people into this many virtual sites.
        preset: "tiny", "small" or "paper", where the plan names none.
        engine: "local" has the sites take turns in this process. "ray" runs them side by side.

    Returns:
        What `out`/results.json holds.

    Raises:
        HippofedError: With the cause and the remedy.
    """
    from hippofed_model.plans import load_plan

    checked, files = load_plan(plan, preset), _site_files(sites)

    from hippofed_sim import simulation

    return simulation.simulate(checked, files, Path(out), split, engine)


def compare(
    plan: str | Path | dict[str, Any] | None = None,
    *,
    sites: Sequence[str | Path],
    out: str | Path,
    split: int | None = None,
    preset: str | None = None,
    seeds: int = 3,
    only: Sequence[str] | None = None,
    against: Mapping[str, str | Path | dict[str, Any]] | None = None,
) -> "Comparison":
    """Train a plan federated, pooled, at each site alone and without each site, and test every model at every site.

    The arguments are those of `simulate`, with `seeds`, how many to run, and `only`, some of "pooled", "local" and
    "leave-one-out". `against` names other plans, such as ablations, to train federated in their place.
    The result's `values(model, site, task)` gives each seed's AUC.
    """
    from hippofed_model.plans import load_plan

    checked, files = load_plan(plan, preset), _site_files(sites)
    others = {name: load_plan(other, preset) for name, other in (against or {}).items()}

    from hippofed_sim import comparison

    kinds = only or (() if others else comparison.KINDS)
    return comparison.compare(checked, files, Path(out), split=split, seeds=seeds, kinds=kinds, others=others)


def evaluate(run: str | Path, *, sites: Sequence[str | Path], out: str | Path | None = None) -> dict[str, Any]:
    """Score a finished model on other sites. Return what `out`/results.json holds.

    Everyone at a new site is tested; at a site that trained the model, only its test people.
    """
    files = _site_files(sites)

    from hippofed_sim import evaluation

    folder = Path(out) if out else Path(run) / "evaluations" / "+".join(file.name for file in files)[:200]
    return evaluation.evaluate(Path(run), files, folder)


def _site_files(sites: Sequence[str | Path]) -> list["SiteFile"]:
    from hippofed_client.site_file import load_site_file

    return [load_site_file(Path(site)) for site in ([sites] if isinstance(sites, str | Path) else sites)]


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
