"""A site's audit log: one line for each request and what was released, each carrying the digest of the line before."""

import hashlib
import json
import os
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from filelock import FileLock

from hippofed_model.errors import HippofedError
from hippofed_model.files import FORMAT
from hippofed_model.stored import Stored


class Head(Stored):
    length: int = 0
    digest: str = ""


class AuditLog:
    """A second file records the log's length and last digest, so that a lost or altered ending shows too."""

    def __init__(self, work_dir: Path, site: str) -> None:
        self.path = work_dir / f"{site}.audit.jsonl"
        self._head = work_dir / f"{site}.audit.head.json"
        self._lock = FileLock(work_dir / f".{site}.audit.lock")

    def append(self, **facts: object) -> None:
        """Return only once the entry is on disk."""
        with self._lock, self.path.open("ab+") as file:
            length, previous = self._recorded_end()
            file.seek(length)
            for line in file:  # a crash came between an entry and its record, or in the middle of an entry
                previous = _digest(line)
                if not line.endswith(b"\n"):
                    file.write(b"\n")
                    break
            entry = {"format": FORMAT, "time": datetime.now(UTC).isoformat(timespec="seconds"), **facts}
            line = json.dumps({**entry, "previous": previous}).encode() + b"\n"
            file.write(line)
            file.flush()
            os.fsync(file.fileno())
            Head(length=os.fstat(file.fileno()).st_size, digest=_digest(line)).write(self._head)

    def entries(self) -> Iterator[dict[str, Any]]:
        """Yield each entry with its `digest`. Raises HippofedError where the chain breaks."""
        length, last = self._recorded_end()
        previous, position, reached_end = "", 0, length == 0
        lines = self.path.read_bytes().splitlines(keepends=True) if self.path.exists() else []
        for number, line in enumerate(lines, start=1):
            try:
                entry = json.loads(line)
            except ValueError:  # torn by a crash, so its reply never left; the next entry vouches for it
                entry = {"previous": previous, "torn": True}
            if not isinstance(entry, dict) or entry.get("previous") != previous:
                raise HippofedError(f"{self.path} was altered: line {number} does not follow from the line before it.")
            previous, position = _digest(line), position + len(line)
            reached_end |= (position, previous) == (length, last)
            yield {**entry, "digest": previous}
        if not reached_end:
            raise HippofedError(f"{self.path} was altered: its last lines are changed or gone.")

    @staticmethod
    def summary(entry: dict[str, Any]) -> str:
        if entry.get("torn"):
            return "cut short by a crash; nothing was sent"
        if "event" in entry:
            return f"{entry['time']}  {entry['event']}"
        task, reply = entry["task"] or {"kind": "unreadable"}, entry["reply"]
        asked = " ".join(
            json.dumps(task[part]).strip('"') for part in ("run", "kind", "stage", "round") if task.get(part)
        )
        arrays = f"{'masked' if entry['masked'] else 'unmasked'} sums of {', '.join(entry['arrays'])}"
        sent = [f"error {reply['error']}"] if "error" in reply else [*reply, *[arrays] * bool(entry["arrays"])]
        return f"{entry['time']}  {asked}: {', '.join(sent) or 'no data'}"

    def _recorded_end(self) -> tuple[int, str]:
        head = Head.find(self._head) or Head()
        return head.length, head.digest


def _digest(line: bytes) -> str:
    return hashlib.sha256(line.rstrip(b"\n")).hexdigest()
