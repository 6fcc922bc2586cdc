"""The demo: three synthetic sites through every stage, and one new patient."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hippofed_client.diagnosis import diagnose
from hippofed_client.site_file import load_site_file
from hippofed_model.case import Case
from hippofed_model.plan import Plan
from hippofed_model.progress import log
from hippofed_server.store import exclusive
from hippofed_sim.simulation import simulate
from hippofed_sim.synthetic.cohorts import write_patient, write_sites


@dataclass(frozen=True)
class Demo:
    results: dict[str, Any]
    case: Case
    patient: Path
    scan: Path


def run_demo(plan: Plan, out: Path, people: int) -> Demo:
    log.info("Writing three synthetic cohorts in %s. They imitate ADNI, AIBL and OASIS-3; nobody in them is real.", out)
    with exclusive(out):
        sites = write_sites(out / "sites", people, plan.seed)
        patient, scan = write_patient(out / "case")
    results = simulate(plan, [load_site_file(site) for site in sites], out)
    return Demo(results, diagnose(out, patient, scan, aligned=True, device="auto"), patient, scan)
