"""Ed25519 public keys, in the forms that ssh-keygen and openssl write."""

import base64
import re
from pathlib import Path

from falconet.urls import parse_path

MAX_KEY_BYTES = 16384
_WANTED = "must be an Ed25519 public key (ssh-ed25519 …, PEM, or 32 bytes in base64) or its file"


def parse_public_key(text: str, base: Path) -> bytes:
    """The raw key. Raises ValueError."""
    # Late, as most boxes have no use for its memory.
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

    if not (_is_raw(text) or text.startswith(("ssh-", "ecdsa-", "-----"))):
        text = _read(parse_path(text, base))
    if "PRIVATE KEY" in text:
        raise ValueError("is a private key; a box needs only the public one")
    if _is_raw(text):
        return base64.b64decode(text)
    pem = text.startswith("-----")
    load = serialization.load_pem_public_key if pem else serialization.load_ssh_public_key
    try:
        key = load(text.encode())
    except (ValueError, UnsupportedAlgorithm):
        raise ValueError(_WANTED) from None
    if not isinstance(key, Ed25519PublicKey):
        raise ValueError(_WANTED)
    return key.public_bytes_raw()


def _is_raw(text: str) -> bool:
    return bool(re.fullmatch(r"[A-Za-z0-9+/]{43}=", text))


def _read(file: Path) -> str:
    try:
        with file.open(encoding="utf-8-sig", errors="replace") as opened:
            return opened.read(MAX_KEY_BYTES).strip()
    except OSError as error:
        raise ValueError(f"{_WANTED}; as a file: {error.strerror}") from None
