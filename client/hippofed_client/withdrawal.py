"""People who have withdrawn from all further use. The list holds digests of their IDs, and outlives `site leave`."""

import hashlib
from pathlib import Path

from hippofed_model.stored import Stored


class Withdrawn(Stored):
    digests: frozenset[str] = frozenset()

    @classmethod
    def at(cls, work_dir: Path) -> "Withdrawn":
        return cls.find(work_dir / "withdrawn.json") or cls()

    def __contains__(self, subject: str) -> bool:
        return bool(self.digests) and _digest(subject) in self.digests

    def add(self, subject: str, work_dir: Path) -> None:
        Withdrawn(digests=self.digests | {_digest(subject)}).write(work_dir / "withdrawn.json")


def _digest(subject: str) -> str:
    return hashlib.sha256(subject.encode()).hexdigest()
