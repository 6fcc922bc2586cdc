"""What a plan would read, release and cost at a site, as a sheet that a data protection officer can sign."""

import datetime
from dataclasses import dataclass
from pathlib import Path

import jinja2

from hippofed_client.check.inspection import Finding, Inspection
from hippofed_client.deployment.approval import plan_digest
from hippofed_client.privacy.ledger import Ledger
from hippofed_client.splits import split_of
from hippofed_model.clinical.measures import measure
from hippofed_model.files import write_atomically
from hippofed_model.plan import Budget, Plan
from hippofed_model.privacy.accounting import Noise, epsilon_of, strictest
from hippofed_model.privacy.statistics import catalogue
from hippofed_model.statistics import SCAN, is_input


@dataclass(frozen=True)
class Cost:
    """Epsilon, at `budget.delta`: of the run, and of all runs before and after it."""

    budget: Budget
    run: float
    before: float
    after: float

    def __str__(self) -> str:
        return (
            f"epsilon {self.run:.2f} at delta {self.budget.delta:g} for each person, and at most "
            f"{self.budget.epsilon:g} if rounds must be repeated. "
            f"The site's ledger would go from {self.before:.2f} to {self.after:.2f}"
        )


def cost_of(inspection: Inspection, plan: Plan) -> Cost | None:
    site = inspection.site
    budget = strictest([plan.privacy, site.policy.run_budget])
    if budget is None:
        return None
    people = {v.subject for v in inspection.records.visits if (v.split or split_of(v.subject, plan.seed)) == "train"}
    releases, ledger = Noise(plan, budget).planned(len(people)), Ledger(site.work_dir, site.name, site.policy.privacy)
    delta = budget.delta
    return Cost(budget, epsilon_of([releases], delta), ledger.spent(delta), ledger.spent(delta, further=releases))


def plan_findings(inspection: Inspection, plan: Plan, cost: Cost | None) -> list[Finding]:
    policy = inspection.site.policy
    findings = [Finding("note", f"The plan would cost {cost}." if cost else "The plan has no differential privacy.")]
    if objection := policy.objection(plan, policy.min_contributors + len(plan.external)):
        findings.append(Finding("problem", f"This site would refuse the plan: it {objection.explain(plan)}."))
    if cost and policy.privacy and cost.after > policy.privacy.epsilon:
        findings.append(
            Finding("problem", f"The plan's cost is beyond the {policy.privacy.epsilon:g} of `policy.privacy`.")
        )
    if cost and (
        unbounded := sorted({name for name in _names(inspection) if is_input(name, plan)} - {*catalogue(plan)})
    ):
        findings.append(Finding("warning", f"Not used without `bounds` in the plan: {', '.join(unbounded[:20])}."))
    return findings


def write_sheet(inspection: Inspection, plan: Plan, cost: Cost | None, path: Path) -> None:
    """The sheet names fields, and holds no patient's value."""
    site, visits = inspection.site, inspection.records.visits
    bounded = catalogue(plan)
    fields = [
        (measure(name).category, measure(name).title, is_input(name, plan) and (not cost or name in bounded))
        for name in _names(inspection)
    ]
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("hippofed_client.check", "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    page = pages.get_template("sheet.html").render(
        site=site,
        policy=site.policy,
        plan=plan,
        digest=plan_digest(plan),
        today=datetime.date.today().isoformat(),
        people=len({visit.subject for visit in visits}),
        fields=sorted(fields),
        scans=any(visit.scan for visit in visits),
        scans_used=is_input(SCAN, plan),
        questions=any(visit.question for visit in visits),
        cost=cost,
        problems=[f.text for f in plan_findings(inspection, plan, cost) if f.level == "problem"],
    )
    write_atomically(path, page)


def _names(inspection: Inspection) -> set[str]:
    return {name for visit in inspection.records.visits for name in visit.values}
