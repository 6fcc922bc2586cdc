"""The server's side of the secure sum: it relays keys and shares, and learns only the total."""

import secrets
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import safetensors.numpy
from safetensors import SafetensorError, safe_open

from hippofed_model.files import FORMAT, require_format
from hippofed_model.protocol import UNANIMOUS, Kind, Parcel, Reply, Task
from hippofed_model.secure_sum.messages import Advert, Masking
from hippofed_model.secure_sum.participant import connected
from hippofed_model.secure_sum.primitives import SECRET_BYTES, circles
from hippofed_model.secure_sum.unmasking import Uploaded, unmask
from hippofed_model.stored import Stored
from hippofed_model.sums import Sums
from hippofed_server.link import Link, TooFewSites
from hippofed_server.store import save_arrays
from hippofed_server.tally import tally


class Summed(Stored):
    contributors: list[str]


@dataclass
class _Session:
    """`sealed` is by dealer, then by recipient."""

    name: str = field(default_factory=lambda: secrets.token_hex(16))
    adverts: dict[str, Advert] = field(default_factory=dict)
    sealed: dict[str, dict[str, str]] = field(default_factory=dict)

    def hear(self, site: str, reply: Reply, dealing: bool) -> None:
        if reply.masking.advert:
            self.adverts[site] = reply.masking.advert
        elif dealing and site in self.adverts and (reply.masking.sealed or len(self.adverts) == 1):
            self.sealed[site] = reply.masking.sealed


class SecureSum:
    """Sums over at least `quorum` sites. `folder` holds who contributed to each, and the masked total in flight."""

    def __init__(self, link: Link, folder: Path, quorum: int, sites: Sequence[str] | None = None) -> None:
        self._sites = sites or link.sites
        self._link = link
        self._folder = folder
        self._quorum = quorum
        self._ready = _Session()

    def sum(self, task: Task, arrays: Sums | None = None, among: Sequence[str] | None = None) -> Sums:
        """Raises TooFewSites if too many drop out. Whatever was fixed by then stays fixed."""
        following = _Session()
        uploaded, masked_total = self._recall(task.update) or self._collect(task, arrays, following, among)
        dealing = len(following.adverts) >= self._quorum
        set_up = Masking(next_session=following.name, adverts=following.adverts) if dealing else Masking()
        finish = {"session": uploaded.session, "update": task.update, "contributors": uploaded.contributors}
        tasks = {site: _task("keys", task, set_up) for site in following.adverts}
        tasks |= {site: _task("unmask", task, set_up.model_copy(update=finish)) for site in uploaded.contributors}

        revealed, owners = {}, uploaded.owners()
        for site, reply in self._link.exchange(tasks):
            following.hear(site, reply.header, dealing)
            shares = reply.header.masking.revealed
            whole = all(len(shares.get(o, "")) == 2 * SECRET_BYTES for o, circle in owners.items() if site in circle)
            if site in uploaded.contributors and whole:
                revealed[site] = shares
        self._ready = following
        if not uploaded.recoverable_by(set(revealed)):
            raise TooFewSites(set(uploaded.contributors) - set(revealed))
        return unmask(uploaded, masked_total, revealed)

    def contributors(self, update: str) -> list[str] | None:
        """Return the sites over which an update was summed. It can never be summed over others."""
        summed = Summed.find(self._folder / f"{update}.json")
        return summed.contributors if summed else None

    def _collect(
        self, task: Task, arrays: Sums | None, following: _Session, among: Sequence[str] | None
    ) -> tuple[Uploaded, Sums]:
        """Gather the masked uploads, and store their total and their senders before any share is asked for."""
        fixed = self.contributors(task.update) or sorted(among or ())
        wanted = fixed or self._sites
        needed = len(wanted) if fixed or task.kind in UNANIMOUS else self._quorum
        session, self._ready = self._ready, _Session()
        if len(session.sealed) < needed or (fixed and sorted(session.sealed) != fixed):
            session = self._set_up(task, wanted, needed)

        members = sorted(session.sealed)
        tasks = {site: _task("keys", task, Masking(next_session=following.name)) for site in self._sites}
        for site in members:
            sealed = {dealer: shares[site] for dealer, shares in session.sealed.items() if site in shares}
            masking = Masking(next_session=following.name, session=session.name, members=members, sealed=sealed)
            tasks[site] = task.model_copy(update={"masking": masking})

        def uploads(replies: Iterator[tuple[str, Parcel[Reply]]]) -> Iterator[tuple[str, Sums]]:
            for site, reply in replies:
                following.hear(site, reply.header, dealing=False)
                if site in members:
                    yield site, reply.arrays

        contributors, masked_total = tally(uploads(self._link.exchange(tasks, arrays)), task, arrays, masked=True)
        uploaded = Uploaded(
            update=task.update,
            session=session.name,
            adverts=session.adverts,
            members=members,
            contributors=sorted(contributors),
        )
        if (
            len(contributors) < needed
            or not uploaded.recoverable_by(set(contributors))
            or not connected(contributors, circles(session.adverts, session.name))
        ):
            raise TooFewSites(set(wanted) - set(contributors))
        description = {"format": str(FORMAT), "uploaded": uploaded.model_dump_json()}
        save_arrays(self._folder / "in-flight.safetensors", masked_total, description)
        self._fix(uploaded)
        return uploaded, masked_total

    def _fix(self, uploaded: Uploaded) -> None:
        Summed(contributors=uploaded.contributors).write(self._folder / f"{uploaded.update}.json")

    def _set_up(self, task: Task, sites: Collection[str], needed: int) -> _Session:
        """Agree on keys in two exchanges of their own, when the previous sum could not."""
        session = _Session()
        for dealing in (False, True):
            request = _task("keys", task, Masking(next_session=session.name, adverts=session.adverts))
            for site, reply in self._link.exchange(dict.fromkeys(session.adverts or sites, request)):
                session.hear(site, reply.header, dealing)
            if len(heard := session.sealed if dealing else session.adverts) < needed:
                raise TooFewSites(set(sites) - set(heard))
        return session

    def _recall(self, update: str) -> tuple[Uploaded, Sums] | None:
        path = self._folder / "in-flight.safetensors"
        try:
            with safe_open(path, "np") as file:
                require_format(int(file.metadata()["format"]), path)
                uploaded = Uploaded.model_validate_json(file.metadata()["uploaded"])
            if uploaded.update != update:
                return None
            self._fix(uploaded)
            return uploaded, safetensors.numpy.load_file(path)
        except (FileNotFoundError, SafetensorError):  # the same contributors then upload again
            return None


def _task(kind: Kind, about: Task, masking: Masking) -> Task:
    return Task(kind=kind, run=about.run, stage=about.stage, round=about.round, masking=masking)
