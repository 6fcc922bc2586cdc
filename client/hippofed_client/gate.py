"""The one way out of a site. Every reply, errors included, is checked against the policy and logged first."""

import hashlib
import traceback
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from hippofed_client.audit import AuditLog
from hippofed_client.policy import Policy
from hippofed_client.privacy.ledger import OverBudget
from hippofed_model.metrics.disclosure import screen, withheld
from hippofed_model.protocol import SUMMED, ErrorCode, Parcel, Reply, Task, unpack
from hippofed_model.secure_sum.fixed_point import OutOfRange
from hippofed_model.secure_sum.participant import NoKeys, Participant, Refusal
from hippofed_model.sums import Array, Sums


class Declined(Exception):
    """A task that this site will not or cannot do. Only the code leaves."""

    def __init__(self, code: ErrorCode, cause: str = "") -> None:
        super().__init__(cause or code)
        self.code = code


_CODES: dict[type[Exception], ErrorCode] = {
    Refusal: "refused",
    NoKeys: "no_keys",
    OutOfRange: "out_of_range",
    OverBudget: "over_budget",
}


class Gate:
    """Stands between a site's work and the network.

    Attributes:
        participant: Masks the sums of the run that the site has joined.
        last_error: The text of the latest failure, which is logged here and never sent.
    """

    def __init__(self, policy: Policy, work_dir: Path, site: str) -> None:
        self._policy = policy
        self._audit_log = AuditLog(work_dir, site)
        self.error_log = work_dir / f"{site}.errors.log"
        self.participant: Participant | None = None
        self.last_error = ""

    def release(self, header: str, payload: Array, work: Callable[[Task, Sums], Parcel[Reply]]) -> tuple[str, Array]:
        """Have `work` do a packed task, and return what may be sent of its answer, packed."""
        task = None
        try:
            request = unpack(Task, header, payload)
            task = request.header
            allowed = self._allowed(task, work(task, request.arrays))
        except Exception as error:  # its text may name a patient, so only a code leaves
            self.last_error = str(error) or type(error).__name__
            with suppress(OSError), self.error_log.open("a", encoding="utf-8") as file:
                file.write(f"{datetime.now(UTC).isoformat()}\n{traceback.format_exc()}\n")
            code = error.code if isinstance(error, Declined) else _CODES.get(type(error), "failed")
            allowed = Parcel(Reply(error=code))
        header, payload = allowed.pack()
        self._audit_log.append(
            task=task and task.model_dump(include={"kind", "run", "stage", "round"}),
            reply=allowed.header.model_dump(exclude_defaults=True, exclude={"masking"}),
            arrays={name: list(array.shape) for name, array in allowed.arrays.items()},
            masked=bool(task and task.masking.session),
            summed_with=task and (task.masking.contributors or task.masking.members),
            sha256=hashlib.sha256(payload.data).hexdigest(),
        )
        return header, payload

    def _screened(self, task: Task, results: Reply) -> Reply:
        """Return what is safe for this site, and for the others, of the site's own results."""
        if results.scores is None or results.clearance is None or task.clearance is None:
            return Reply()
        if not self._policy.release_results:
            scores = withheld(results.scores, "the site's policy does not release results")
            return Reply(scores=scores, epsilon=results.epsilon)
        scores = screen(results.scores, results.clearance & task.clearance, self._policy.min_people)
        return Reply(scores=scores, cohort=results.cohort, epsilon=results.epsilon)

    def _allowed(self, task: Task, reply: Parcel[Reply]) -> Parcel[Reply]:
        """Rebuild the reply from only those parts that its kind of task may have."""
        if task.kind == "preflight":
            return Parcel(Reply(status=reply.header.status))
        if task.kind == "terms":
            return Parcel(Reply(privacy=reply.header.privacy))
        if task.kind == "describe":
            return Parcel(Reply(inventory=reply.header.inventory))
        if task.kind == "release":
            return Parcel(self._screened(task, reply.header))
        if self.participant is None:
            raise Declined("not_ready")
        arrays = reply.arrays if task.kind in SUMMED else {}
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise Declined("not_finite")
        if arrays and task.masking.session:
            arrays = self.participant.mask(task.masking, task.update, arrays)
        elif arrays and self._policy.secure_sum:
            raise Refusal("The plan turns the secure sum off, and `policy.secure_sum` requires it.")
        revealed = self.participant.reveal(task.masking) if task.kind == "unmask" else {}
        masking = self.participant.prepare(task.masking).model_copy(update={"revealed": revealed})
        return Parcel(Reply(masking=masking), arrays)
