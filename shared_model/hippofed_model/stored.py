"""Versioned JSON files, readable by their owner alone."""

from pathlib import Path
from typing import Self

from filelock import BaseFileLock, FileLock, Timeout
from pydantic import ValidationError

from hippofed_model.errors import HippofedError
from hippofed_model.files import FORMAT, read_text, require_format, write_atomically
from hippofed_model.settings import Settings

MAX_BYTES = 64 << 20


class Stored(Settings):
    format: int = FORMAT

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            stored = cls.model_validate_json(read_text(path, MAX_BYTES))
        except ValidationError:
            raise HippofedError(f"{path} is damaged, or is no {cls.__name__.lower()} file. Copy it again.") from None
        require_format(stored.format, path)
        return stored

    @classmethod
    def find(cls, path: Path) -> Self | None:
        return cls.read(path) if path.exists() else None

    def write(self, path: Path) -> None:
        write_atomically(path, self.model_dump_json(indent=1) + "\n")


def claim(folder: Path) -> BaseFileLock | None:
    """Take a folder for a service, or return None if one runs there. The lock ends with the process."""
    lock = FileLock(folder / ".service.lock")
    try:
        lock.acquire(timeout=0.5)
    except Timeout:
        return None
    return lock
