"""A site's way to its server. The private key is made here and stays here."""

import hashlib
import ssl
import time
from base64 import b64encode
from pathlib import Path

import httpx
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from pydantic import ValidationError

from hippofed_client.identity import load_identity, public_identity
from hippofed_client.site_file import SiteFile
from hippofed_model.deployment import enrolment
from hippofed_model.errors import HippofedError
from hippofed_model.files import read_text, write_atomically
from hippofed_model.settings import MAX_BYTES
from hippofed_model.stored import Stored

CLOCK_SECONDS = (-280, 4)
"""How far behind and ahead of the server a site's clock may be, a little inside Flower's limits."""


class Unreachable(HippofedError):
    """It may pass by itself."""


def service_folder(site: SiteFile) -> Path:
    """Return where the site keeps its connection, approvals and logs."""
    return site.work_dir / f"{site.name}.service"


class Connection(Stored):
    """`invitation` is a digest of the one that was used. `proxy_authority` is a hospital's own CA."""

    address: str
    authority: str
    proxy_authority: str = ""
    invitation: str

    @classmethod
    def of(cls, site: SiteFile) -> "Connection | None":
        return cls.find(service_folder(site) / "connection.json")

    def save(self, site: SiteFile) -> None:
        self.write(service_folder(site) / "connection.json")

    @property
    def trusted(self) -> str:
        return f"{self.authority}\n{self.proxy_authority}"

    def key_file(self, site: SiteFile) -> Path:
        return service_folder(site) / f"{self.invitation}.key"

    def public_key(self, site: SiteFile) -> str:
        key = serialization.load_ssh_private_key(self.key_file(site).read_bytes(), None).public_key()
        pem = key.public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
        return b64encode(pem).decode()

    def request(self, site: SiteFile, application: enrolment.Application | None = None) -> httpx.Response:
        """Call the enrolment path, through the proxy that HTTPS_PROXY and NO_PROXY name."""
        try:
            answer = httpx.request(
                "POST" if application else "GET",
                f"https://{self.address}{enrolment.PATH}",
                json=application and application.model_dump(),
                headers={enrolment.KEY_HEADER: self.public_key(site)},
                verify=ssl.create_default_context(cadata=self.trusted),
                timeout=10,
            )
        except httpx.ProxyError as error:
            raise Unreachable(
                f"The proxy will not connect to {self.address} ({error}). Check HTTPS_PROXY and its password."
            ) from None
        except httpx.TransportError as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise HippofedError(
                    f"The certificate at {self.address} is not the consortium's, or is out of date by this clock "
                    f"({error}). If a proxy inspects TLS here, give its CA with --proxy-ca."
                ) from None
            raise Unreachable(
                f"The server at {self.address} cannot be reached ({error}). "
                "Check that it is running, the firewall, and HTTPS_PROXY."
            ) from None
        if answer.is_server_error:
            raise Unreachable(f"The server at {self.address} answers with error {answer.status_code}.")
        return answer

    def problems(self, site: SiteFile) -> list[str]:
        """Test the route, the certificate, the membership, the version and the clock."""
        before = time.time()
        try:
            greeting = enrolment.Greeting.model_validate_json(self.request(site).content)
        except HippofedError as error:
            return [str(error)]
        except ValidationError:
            return [f"What answers at {self.address} is not a hippofed server. Check HTTPS_PROXY."]
        found = []
        if not greeting.enrolled:
            found.append("This site has been revoked. Ask the coordinator for a new invitation.")
        if not enrolment.compatible(greeting.version):
            found.append(
                f"The server runs hippofed {greeting.version}, and this site {enrolment.VERSION}. "
                "Install the same release."
            )
        behind, ahead = CLOCK_SECONDS
        if before - greeting.time > ahead or time.time() - greeting.time < behind:
            found.append(f"This clock differs from the server's by {before - greeting.time:+.0f} s. Turn on NTP.")
        return found


def read_authority(path: Path) -> str:
    text = read_text(path, MAX_BYTES)
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=text)
    except (ssl.SSLError, TypeError, ValueError):
        raise HippofedError(f"{path} holds no certificate. Give the proxy's CA in PEM form.") from None
    return text


def enrol(site: SiteFile, path: Path, proxy_authority: str) -> Connection:
    """Use an invitation, unless this site already has. An earlier connection lasts until the new one is accepted."""
    invitation, earlier = enrolment.Invitation.read(path), Connection.of(site)
    digest = hashlib.sha256(invitation.token.encode()).hexdigest()[:16]
    if earlier and earlier.invitation == digest:
        return earlier
    if invitation.site != site.name:
        raise HippofedError(
            f"{path} invites '{invitation.site}', and this site is called '{site.name}'. "
            f"If it is meant for you, set `name: {invitation.site}` in the site file."
        )
    connection = Connection(
        address=invitation.address, authority=invitation.authority, proxy_authority=proxy_authority, invitation=digest
    )
    if not connection.key_file(site).exists():  # kept, so that a request whose answer was lost can be repeated
        key = ec.generate_private_key(ec.SECP256R1()).private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption()
        )
        write_atomically(connection.key_file(site), key)
    identity = public_identity(load_identity(site.work_dir, site.name))
    application = enrolment.Application(token=invitation.token, key=connection.public_key(site), identity=identity)
    if (answer := connection.request(site, application)).is_error:
        raise HippofedError(f"{path} was refused. {answer.text[:200]} Ask the coordinator for a new one.")
    connection.save(site)
    if earlier:
        earlier.key_file(site).unlink(missing_ok=True)
    return connection
