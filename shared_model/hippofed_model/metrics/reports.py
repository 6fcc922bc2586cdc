"""What the verifier found in one generated report, as figures whose means are rates."""

from hippofed_model.clinical.verifier import Verdict

RATES = ("valid_format", "guideline_consistent", "entailed", "invented_numbers")
FIGURES = [f"reports.{name}" for name in (*RATES, "fields_cited")]


def report_figures(verdict: Verdict) -> dict[str, float]:
    cited = {"reports.fields_cited": len(verdict.cited) / len(verdict.evidence)} if verdict.evidence else {}
    return {**{f"reports.{rate}": float(getattr(verdict, rate)) for rate in RATES}, **cited}
