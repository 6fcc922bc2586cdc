"""What the sites agree on before they train: the privacy budget, the inputs, their statistics and the baselines."""

from hippofed_model.baselines import fit_baselines
from hippofed_model.privacy.accounting import strictest
from hippofed_model.privacy.statistics import gather_privately
from hippofed_model.progress import log
from hippofed_model.protocol import Task
from hippofed_model.recipes import specify
from hippofed_model.scales import Scale
from hippofed_model.statistics import Inventory, Statistics, gather
from hippofed_model.sums import Sums
from hippofed_server.federation import Federation
from hippofed_server.starting import take_over
from hippofed_server.store import RunStore, Terms


def agree(federation: Federation, store: RunStore) -> dict[str, Inventory]:
    """Store the run's terms, and return what each site has.

    The noise of the strictest site would rule every sum, so its budget is everybody's.
    """
    asked = federation.ask(Task(kind="terms", run=store.id), sites=federation.sites)
    privacy = strictest([store.plan.privacy, *(reply.privacy for reply in asked.values())])
    if privacy:
        log.info("Differential privacy: epsilon %g and delta %g for each person.", privacy.epsilon, privacy.delta)
    described = federation.ask(Task(kind="describe", run=store.id, privacy=privacy), sites=federation.sites)
    offers = {site: reply.inventory for site, reply in described.items() if reply.inventory}
    everyone = Inventory.union(list(offers.values()))
    Terms(privacy=privacy, min_people=everyone.min_people, synthetic=everyone.synthetic).write(store.terms_path)
    return offers


def gather_statistics(federation: Federation, store: RunStore, offers: dict[str, Inventory]) -> None:
    plan = store.plan
    earlier = take_over(store, plan.start_from) if plan.start_from else None
    inventory = Inventory.union([offers[site] for site in federation.members]).for_plan(plan, list(offers.values()))

    def summed(step: str, scales: dict[str, Scale]) -> Sums:
        return federation.sum(Task(kind="statistics", run=store.id, stage=step, inventory=inventory, scales=scales))

    def newton_sums(step: int, statistics: Statistics) -> Sums:
        return federation.sum(Task(kind="baselines", run=store.id, round=step, statistics=statistics))

    statistics = gather_privately(inventory, plan, summed) if store.terms.privacy else gather(inventory, summed)
    if earlier:
        fresh = {"people": statistics.people, "private": statistics.private, "baselines": {}}
        statistics = earlier.model_copy(update={**fresh, "synthetic": earlier.synthetic or statistics.synthetic})
    inputs = f"{len(statistics.measures)} measures" + " and the scan" * statistics.scans
    if statistics.questions and not statistics.answers:
        log.info("Inputs: questions.")
    else:
        answers = ", ".join(statistics.answers) or "none, since the training people have fewer than two among them"
        log.info("Inputs: %s. Diagnoses: %s.", inputs + " and questions" * statistics.questions, answers)
    if dropped := sorted(set(inventory.scale_keys) - set(statistics.scales)):
        why = "unknown to the earlier run" if earlier else "constant, or known for too few people"
        log.warning("Not used, being %s: %s", why, ", ".join(dropped))
    if not statistics.private:
        statistics = fit_baselines(statistics, newton_sums)
    store.write("statistics.json", {"spec": specify(plan, statistics).model_dump()})
