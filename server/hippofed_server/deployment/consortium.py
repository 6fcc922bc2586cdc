"""Who belongs to the consortium: invitations, enrolment and revocation."""

import hashlib
import re
import secrets
from base64 import b64decode
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from filelock import FileLock
from pydantic import AwareDatetime, TypeAdapter, ValidationError

from hippofed_model.deployment.enrolment import Application, Invitation, SiteName
from hippofed_model.errors import HippofedError, suggest
from hippofed_model.settings import Settings
from hippofed_model.stored import Stored
from hippofed_server.deployment.certificates import Certificates

DEFAULT_PORT = 8443
INVITATION_DAYS = 7.0
MAX_SITES = 200


class Member(Settings):
    """`invitation` is the digest of the latest token, which is open until `expires` is cleared."""

    key: str = ""
    identity: str = ""
    invitation: str = ""
    expires: AwareDatetime | None = None

    @property
    def invited(self) -> bool:
        return self.expires is not None and self.expires > datetime.now(UTC)

    @property
    def standing(self) -> str:
        if self.key:
            return "enrolled"
        return "invited" if self.invited else "invitation expired" if self.expires else "revoked"


class Register(Stored):
    host: str
    port: int
    members: dict[str, Member]

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def roster(self) -> dict[str, str]:
        return {name: member.identity for name, member in sorted(self.members.items()) if member.key}


def connection_key(text: str) -> ec.EllipticCurvePublicKey:
    try:
        key = serialization.load_pem_public_key(b64decode(text, validate=True))
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, ec.EllipticCurvePublicKey) or key.curve.name != "secp256r1":
        raise HippofedError("The connection key is not a P-256 public key.")
    return key


class Consortium:
    """The register is a file, so commands change it whether or not the server is running."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.certificates = Certificates(folder)
        self._path = folder / "consortium.json"
        if not self._path.exists():
            raise HippofedError(f"{folder} holds no consortium. Create one with: hippofed server start {folder}")
        self._lock = FileLock(folder / ".consortium.lock")
        self._content = b""

    @classmethod
    def create(cls, folder: Path, host: str, port: int) -> None:
        _require_host(host)
        Certificates(folder).create_authority()
        Register(host=host, port=port, members={}).write(folder / "consortium.json")

    @property
    def register(self) -> Register:
        if (content := self._path.read_bytes()) != self._content:
            self._register, self._content = Register.read(self._path), content
        return self._register

    def move(self, host: str, port: int) -> None:
        _require_host(host)
        with self._lock:
            self.register.model_copy(update={"host": host, "port": port}).write(self._path)

    def invite(self, site: str, days: float = INVITATION_DAYS) -> Path:
        """Write an invitation, cancelling any earlier one. An enrolled site keeps its key until it uses this."""
        members = self.register.members
        try:
            TypeAdapter(SiteName).validate_python(site)
        except ValidationError:
            raise HippofedError(f"'{site}' cannot name a site. Use up to 64 letters, digits, '-' and '_'.") from None
        if site.lower() in {"all", *(name.lower() for name in members if name != site)}:
            raise HippofedError(f"The name '{site}' is taken. Choose another.")
        if site not in members and len(members) >= MAX_SITES:
            raise HippofedError(f"A consortium has at most {MAX_SITES} sites.")
        token, expires = secrets.token_urlsafe(32), datetime.now(UTC) + timedelta(days=days)
        path = self.folder / "invitations" / f"{site}.json"
        authority = self.certificates.authority()
        with self._lock:
            address = self.register.address
            Invitation(site=site, address=address, authority=authority, token=token, expires=expires).write(path)
            self._change(site, invitation=_digest(token), expires=expires)
        return path

    def enrol(self, application: Application) -> str:
        """Use up an invitation, and return the site's name. Only its own user may repeat the request."""
        connection_key(application.key)
        with self._lock:
            members, digest = self.register.members, _digest(application.token)
            site = next((name for name, member in members.items() if member.invitation == digest), None)
            if site is None:
                raise HippofedError("The invitation is unknown, or was cancelled.")
            member = members[site]
            if member.expires is None:
                if (member.key, member.identity) == (application.key, application.identity):
                    return site
                raise HippofedError("The invitation has already been used.")
            if not member.invited:
                raise HippofedError("The invitation has expired.")
            if self.site_of(application.key):
                raise HippofedError("That key is already enrolled.")
            self._change(site, key=application.key, identity=application.identity, expires=None)
            return site

    def revoke(self, site: str) -> None:
        self.require(site)
        with self._lock:
            self._change(site, **Member().model_dump())
        (self.folder / "invitations" / f"{site}.json").unlink(missing_ok=True)

    def require(self, site: str) -> None:
        if site not in self.register.members:
            raise HippofedError(f"{self.folder} has no site '{site}'.{suggest(site, self.register.members)}")

    def site_of(self, key: str) -> str | None:
        return next((name for name, member in self.register.members.items() if key and member.key == key), None)

    def _change(self, site: str, **changes: object) -> None:
        register = self.register
        member = register.members.get(site, Member()).model_copy(update=changes)
        register.model_copy(update={"members": {**register.members, site: member}}).write(self._path)


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


def _require_host(host: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9_.-]{1,253}|[0-9a-fA-F]*:[0-9a-fA-F]*:[0-9a-fA-F:]*", host):
        raise HippofedError(f"--host needs the bare name or address that sites dial, not '{host}'.")
