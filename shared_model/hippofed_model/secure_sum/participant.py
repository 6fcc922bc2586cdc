"""A site's side of the secure sum."""

import hashlib
import json
import secrets
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from cryptography.exceptions import InvalidSignature, InvalidTag
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from hippofed_model.secure_sum import fixed_point
from hippofed_model.secure_sum import primitives as crypto
from hippofed_model.secure_sum.messages import Advert, Masking, MaskingReply
from hippofed_model.stored import Stored
from hippofed_model.sums import Sums

Roster = Mapping[str, str]
"""Each site's public Ed25519 identity, in hexadecimal."""


class Refusal(Exception):
    """A request that could expose this site's arrays."""


class NoKeys(Exception):
    """This site does not hold the session's keys, as after a restart."""


def fingerprint(roster: Roster) -> str:
    """Return a digest of the roster, short enough for two admins to compare by telephone."""
    digest = hashlib.sha256(json.dumps(sorted(roster.items())).encode()).hexdigest()
    return "-".join(digest[start : start + 4] for start in range(0, 32, 4))


def _secret() -> bytes:
    return secrets.token_bytes(crypto.SECRET_BYTES)


@dataclass
class _Session:
    cipher_secret: bytes = field(default_factory=_secret)
    pair_secret: bytes = field(default_factory=_secret)
    own_mask: bytes = field(default_factory=_secret)
    adverts: Mapping[str, Advert] = field(default_factory=dict)
    own_shares: bytes = b""


class Upload(Stored):
    """What a site must remember of an upload, across restarts. `shares` is by owner."""

    session: str
    sites: list[str]
    shares: dict[str, str]
    contributors: list[str] | None


class Participant:
    def __init__(self, name: str, identity: Ed25519PrivateKey, roster: Roster, minimum: int, folder: Path) -> None:
        self._name = name
        self._identity = identity
        self._roster = roster
        self._minimum = minimum
        self._folder = folder
        self._sessions: dict[str, _Session] = {}

    def prepare(self, request: Masking) -> MaskingReply:
        """Take whichever step of the next session's set-up is asked for."""
        if request.adverts:
            return MaskingReply(sealed=self._deal(request.next_session, request.adverts))
        if not request.next_session:
            return MaskingReply()
        # Only the session in use and the next one matter.
        self._sessions = {name: session for name, session in self._sessions.items() if name == request.session}
        session = self._sessions[request.next_session] = _Session()
        advert = self._advert(session)
        signature = self._identity.sign(advert.signed_bytes(request.next_session, self._name))
        return MaskingReply(advert=advert.model_copy(update={"signature": signature.hex()}))

    def holds(self, session: str) -> bool:
        return session in self._sessions and bool(self._sessions[session].own_shares)

    def mask(self, request: Masking, update: str, arrays: Sums) -> Sums:
        """Mask arrays. The session's keys are then forgotten, so no mask is used twice."""
        if not self.holds(request.session):
            raise NoKeys
        session = self._sessions.pop(request.session)
        self._require_enough(request.members, session.adverts)
        earlier = Upload.find(self._path(update))
        fixed = earlier.contributors if earlier else None
        if fixed is not None and sorted(request.members) != fixed:
            raise Refusal(f"{update} was already summed over {', '.join(fixed)}, and can only be repeated with them.")

        words = fixed_point.encode(arrays, len(session.adverts))
        crypto.add_mask(words, session.own_mask)
        shares = {self._name: session.own_shares.hex()}
        for peer in set(crypto.circles(session.adverts, request.session)[self._name]) & set(request.members) - {
            self._name
        }:
            advert = session.adverts[peer]
            try:
                agreed = crypto.agree(session.cipher_secret, advert.cipher_key)
                shares[peer] = crypto.unseal(agreed, peer, self._name, request.sealed[peer]).hex()
            except (KeyError, InvalidTag):
                raise Refusal(f"The shares from {peer} are missing or were altered.") from None
            crypto.add_mask(words, crypto.agree(session.pair_secret, advert.mask_key), subtract=self._name > peer)
        upload = Upload(session=request.session, sites=sorted(session.adverts), shares=shares, contributors=fixed)
        upload.write(self._path(update))
        return words

    def reveal(self, request: Masking) -> dict[str, str]:
        """Reveal one share of each peer, never both. The contributors are stored first, and then never change."""
        upload = Upload.find(self._path(request.update))
        if upload is None or upload.session != request.session:
            raise NoKeys
        contributors = sorted(set(request.contributors))
        self._require_enough(contributors, upload.sites)
        if upload.contributors not in (None, contributors):
            raise Refusal(f"{request.update} was already summed over a different set of sites.")
        if not connected(contributors, crypto.circles(upload.sites, upload.session)):
            raise Refusal("The contributors fall into groups whose sums could be read apart.")
        upload.model_copy(update={"contributors": contributors}).write(self._path(request.update))
        half = 2 * crypto.SECRET_BYTES
        return {owner: both[:half] if owner in contributors else both[half:] for owner, both in upload.shares.items()}

    def _advert(self, session: _Session) -> Advert:
        return Advert(
            cipher_key=crypto.public_hex(session.cipher_secret), mask_key=crypto.public_hex(session.pair_secret)
        )

    def _deal(self, name: str, adverts: Mapping[str, Advert]) -> dict[str, str]:
        session = self._sessions.get(name)
        if session is None or session.adverts or self._name not in adverts:
            return {}  # it sits this session out
        if adverts[self._name].model_copy(update={"signature": ""}) != self._advert(session):
            raise Refusal("This site's own keys came back altered.")
        self._require_enough(adverts, self._roster)
        circle = crypto.circles(adverts, name)[self._name]
        for peer in circle:
            identity = Ed25519PublicKey.from_public_bytes(bytes.fromhex(self._roster[peer]))
            try:
                identity.verify(bytes.fromhex(adverts[peer].signature), adverts[peer].signed_bytes(name, peer))
            except InvalidSignature:
                raise Refusal(f"The keys of {peer} are not signed by its identity in the roster.") from None
        own, pair = crypto.split(session.own_mask, circle), crypto.split(session.pair_secret, circle)
        session.adverts, session.own_shares = adverts, own[self._name] + pair[self._name]
        return {
            peer: crypto.seal(
                crypto.agree(session.cipher_secret, adverts[peer].cipher_key), self._name, peer, own[peer] + pair[peer]
            )
            for peer in circle
            if peer != self._name
        }

    def _require_enough(self, sites: Collection[str], among: Collection[str]) -> None:
        if self._name not in sites or not set(sites) <= set(among):
            raise Refusal("The sum leaves this site out, or names a site that is not in its roster.")
        if len(set(sites)) < self._minimum:
            raise Refusal(f"The sum has {len(set(sites))} sites, and `policy.min_contributors` is {self._minimum}.")

    def _path(self, update: str) -> Path:
        return self._folder / f"{hashlib.sha256(update.encode()).hexdigest()[:24]}.json"


def connected(sites: Collection[str], circles: Mapping[str, Collection[str]]) -> bool:
    """Whether pairwise masks tie all of these sites into one sum."""
    unseen = set(sites)
    frontier = [unseen.pop()]
    while frontier:
        reached = unseen.intersection(circles[frontier.pop()])
        unseen -= reached
        frontier += reached
    return not unseen
