"""What a site's admin has agreed to: plans, and the roster of sites whose keys it trusts."""

import hashlib

from hippofed_client.deployment.connection import service_folder
from hippofed_client.site_file import SiteFile
from hippofed_model.plan import Plan
from hippofed_model.plans import AnyPlan
from hippofed_model.privacy.accounting import strictest
from hippofed_model.secure_sum.participant import fingerprint
from hippofed_model.stored import Stored


class Pinned(Stored):
    roster: dict[str, str]


class Request(Stored):
    """A run that the site was asked to join. `sites` are those of the consortium's `roster` that take part."""

    plan: AnyPlan
    roster: dict[str, str]
    sites: list[str]


def plan_digest(plan: Plan) -> str:
    """Settings that a later release adds, with their defaults, do not change it."""
    return hashlib.sha256(plan.model_dump_json(exclude_defaults=True).encode()).hexdigest()[:24]


class Approvals:
    def __init__(self, site: SiteFile) -> None:
        self._site = site
        self._folder = service_folder(site)

    @property
    def roster(self) -> dict[str, str]:
        pinned = Pinned.find(self._folder / "roster.json")
        return pinned.roster if pinned else {}

    def admit(self, request: Request) -> bool:
        """Return whether the run may go on, and leave whatever is new in it for the admin.

        A changed roster holds up only a run that needs the change.
        """
        if not self.roster and not self._site.policy.approve_plans:
            Pinned(roster=request.roster).write(self._folder / "roster.json")
        if request != Request.find(self._folder / "request.json"):
            request.write(self._folder / "request.json")
        pinned = self.roster
        return self._plan_allowed(request) and all(pinned.get(site) == request.roster[site] for site in request.sites)

    def pending(self) -> Request | None:
        request = Request.find(self._folder / "request.json")
        return request if request and not (self._plan_allowed(request) and request.roster == self.roster) else None

    def approve(self, request: Request) -> None:
        request.write(self._folder / "approved" / f"{plan_digest(request.plan)}.json")
        Pinned(roster=request.roster).write(self._folder / "roster.json")

    def summary(self, request: Request) -> str:
        plan, policy, pinned = request.plan, self._site.policy, self.roster
        inputs = (
            ", ".join(plan.inputs)
            if isinstance(plan.inputs, list)
            else "the scan and every measure but the label's own"
        )
        released = f"this site's test figures and its cohort's summary, each for {policy.min_people} or more people"
        budget = strictest([plan.privacy, policy.run_budget])
        rows = {
            "Plan": f"{plan.recipe}, preset {plan.preset}, seed {plan.seed} ({plan_digest(request.plan)[:8]})",
            "Sites": ", ".join(site + " (only tests)" * (site in plan.external) for site in request.sites),
            "Inputs": inputs + f"; not {', '.join(plan.exclude)}" * bool(plan.exclude),
            "Models": ", ".join(plan.pretrained_models) or "none downloaded",
            **{
                name.upper(): f"{stage.rounds} rounds of {stage.local_steps} steps on {stage.batch_size} people"
                for name, stage in plan.schedules.items()
                if stage.rounds
            },
            "Shared": "the names of this site's measures; statistics, model updates and scores, "
            + ("readable only as sums over the sites" if plan.secure_sum else "WHICH THE SERVER CAN READ SITE BY SITE"),
            "Privacy": f"epsilon {budget.epsilon:g}, delta {budget.delta:g}" if budget else "no differential privacy",
            "Released": released if policy.release_results else "no figure of this site alone",
            "Roster": f"{fingerprint(request.roster)} ({', '.join(sorted(request.roster))})",
        }
        if request.roster != pinned:
            changes = [f"{site} has left" for site in sorted(pinned) if site not in request.roster]
            for site, identity in sorted(request.roster.items()):
                if pinned and pinned.get(site) != identity:
                    changes.append(f"{site} has a NEW KEY" if site in pinned else f"{site} is new")
            advice = "Compare the roster's fingerprint with another site's admin, not through the coordinator."
            rows["Changed" if pinned else "Check"] = ". ".join([*changes, advice])
        # The server wrote some of this, and must not be able to redraw the terminal.
        return "\n".join(
            f"{name:<9}{''.join(c if c.isprintable() else '?' for c in text)}" for name, text in rows.items()
        )

    def _plan_allowed(self, request: Request) -> bool:
        approved = self._folder / "approved" / f"{plan_digest(request.plan)}.json"
        return not self._site.policy.approve_plans or approved.exists()
