"""A site's signing key. It is made at the site and stays there."""

from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from hippofed_model.stored import Stored


class Identity(Stored):
    ed25519: str


def load_identity(work_dir: Path, site: str) -> Ed25519PrivateKey:
    """Return the site's key, making it on first use."""
    path = work_dir / f"{site}.identity.json"
    if not path.exists():
        Identity(ed25519=Ed25519PrivateKey.generate().private_bytes_raw().hex()).write(path)
    return Ed25519PrivateKey.from_private_bytes(bytes.fromhex(Identity.read(path).ed25519))


def public_identity(key: Ed25519PrivateKey) -> str:
    """Return the form in which a roster lists a site."""
    return key.public_key().public_bytes_raw().hex()
