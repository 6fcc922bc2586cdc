"""A site that decides for itself which runs to join, and rejoins them after a restart."""

import json
import time
from concurrent.futures import Future, ThreadPoolExecutor

from hippofed_client.cohorts import read_cohort
from hippofed_client.deployment.approval import Approvals, Request
from hippofed_client.deployment.preflight import MIN_FREE_BYTES, free_bytes
from hippofed_client.gate import Declined
from hippofed_client.identity import public_identity
from hippofed_client.model_slot import ModelSlot
from hippofed_client.site import Site
from hippofed_client.site_file import SiteFile
from hippofed_model.deployment.base_models import model_digest
from hippofed_model.deployment.enrolment import compatible
from hippofed_model.errors import HippofedError
from hippofed_model.progress import log
from hippofed_model.protocol import Offer, Parcel, Reply, Status, Task
from hippofed_model.sums import Array, Sums


class Hospital(Site):
    def __init__(self, file: SiteFile, slot: ModelSlot) -> None:
        super().__init__(file, slot)
        self._approvals = Approvals(file)
        self._background = ThreadPoolExecutor(1)
        self._preparing: tuple[str, Future[Status]] | None = None
        self._told: tuple[str, Status] | None = None

    def answer(self, header: str, payload: Array) -> tuple[str, Array]:
        began = time.monotonic()
        self._task: Task | None = None
        reply = super().answer(header, payload)
        outcome = Reply.model_validate_json(reply[0]).error or "done"
        task = self._task.model_dump(include={"kind", "run", "stage", "round"}) if self._task else {"kind": "unknown"}
        fields = {"event": "task", **task, "outcome": outcome, "seconds": time.monotonic() - began}
        if outcome not in ("done", "not_loaded", "no_keys"):
            log.warning(
                "A %s task ended as %s: %s", task["kind"], outcome, self.gate.last_error, extra={"fields": fields}
            )
        elif outcome == "done" and task["kind"] == "train":
            log.info("Trained %s round %d", task["stage"].upper(), task["round"], extra={"fields": fields})
        else:
            log.debug("A %s task ended as %s", task["kind"], outcome, extra={"fields": fields})
        return reply

    def _carry_out(self, task: Task, arrays: Sums) -> Parcel[Reply]:
        self._task = task
        if task.kind == "preflight" and task.offer:
            return Parcel(Reply(status=self._consider(task.run, task.offer)))
        if self._preparing and not self._preparing[1].done():
            raise Declined("not_ready")
        if task.run != self._run and (request := Request.find(self.folder(task.run) / "joined.json")):
            if objection := self.file.policy.objection(request.plan, len(request.sites)):
                raise Declined("refused", f"This site now {objection.explain(request.plan)}.")
            self._join(task.run, request)
        return super()._carry_out(task, arrays)

    def _consider(self, run: str, offer: Offer) -> Status:
        if not compatible(offer.version):
            log.warning("The server runs hippofed %.40s. Install the same release here.", offer.version)
            return Status(state="version")
        # Once a run is joined, nothing that the server says can change its plan or its sites.
        joined = Request.find(self.folder(run) / "joined.json")
        request = joined or Request(plan=json.loads(offer.plan), roster=offer.roster, sites=offer.sites)
        own = public_identity(self.identity)
        if request.roster.get(self.file.name) != own or not {self.file.name} <= {*request.sites} <= {*request.roster}:
            raise Declined("refused", "The run's roster does not hold this site's key.")

        status = self.file.policy.objection(request.plan, len(request.sites))
        if status is None and not joined and free_bytes(self.file.work_dir) < MIN_FREE_BYTES:
            status = Status(state="disk")
        if status is None and not joined and not self._approvals.admit(request):
            status = Status(state="awaiting_approval")
        status = status or self._progress(run, request, offer)
        if (run, status) != self._told:
            self._told = (run, status)
            fields = {"event": "preflight", "run": run, "state": status.state}
            log.info("Run %s: this site %s.", run, status.explain(request.plan), extra={"fields": fields})
        return status

    def _progress(self, run: str, request: Request, offer: Offer) -> Status:
        """Scans can take hours, and a SuperNode takes one message at a time, so they are prepared on the side."""
        if self._preparing is None or (self._preparing[0] != run and self._preparing[1].done()):
            self._preparing = (run, self._background.submit(self._prepare, run, request, offer))
        try:
            status = self._preparing[1].result(timeout=0.3)
        except TimeoutError:
            return Status(state="preparing")
        if self._preparing[0] != run:
            return Status(state="preparing")
        if status.state != "ready":
            self._preparing = None  # so that the next preflight tries again
        return status

    def _prepare(self, run: str, request: Request, offer: Offer) -> Status:
        status = Status(state="failed")
        try:
            for position, name in enumerate(request.plan.pretrained_models):
                status = Status(state="base_model", model=position)
                if model_digest(name) != offer.models.get(name):
                    raise HippofedError(f"The files of {name} differ from the server's. Fetch the same revision.")
            status = Status(state="failed")
            self._join(run, request)
            request.write(self.folder(run) / "joined.json")
        except Exception as error:  # its text may name a patient, so it stays in the log
            unexpected = not isinstance(error, HippofedError | OSError)
            log.error("Run %s cannot be prepared: %s", run, error, exc_info=unexpected)
            return status
        return Status(state="ready", min_contributors=self.file.policy.min_contributors)

    def _join(self, run: str, request: Request) -> None:
        if run != self._run:
            roster = {site: request.roster[site] for site in request.sites}
            self.join(run, request.plan, roster, lambda: read_cohort(self.file))
