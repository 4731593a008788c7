"""The `remote` and `on_demand` sections: what MQTT messages may do."""

import base64
import re
from pathlib import Path
from typing import Annotated

from pydantic import Field

from falconet.config.section import Section
from falconet.config.values import (
    LocalPath,
    Several,
    from_text,
    number,
)
from falconet.path_allowlist import PathAllowlist
from falconet.urls import parse_path

MAX_KEY_BYTES = 16384
_WANTED = "must be an Ed25519 public key (ssh-ed25519 …, PEM, or 32 bytes in base64) or its file"


def parse_public_key(text: str, base: Path) -> bytes:
    """The raw key. Raises ValueError."""
    # Imported here to save memory: most agents have no keys.
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

    if not (_is_raw(text) or text.startswith(("ssh-", "ecdsa-", "-----"))):
        text = _read(parse_path(text, base))
    if "PRIVATE KEY" in text:
        raise ValueError("is a private key; an agent needs only the public key")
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


class RemoteConfig(Section):
    enabled: bool = False
    """Whether MQTT messages may change the config."""
    model_dirs: Several[LocalPath] = Field((), max_length=64)
    """The folders from which a message may name local models and label files."""
    media_dirs: Several[LocalPath] = Field((), max_length=64)
    """The folders from which a message may name videos, pictures and V4L2 devices."""
    public_keys: Several[Annotated[bytes, from_text(parse_public_key)]] = Field((), max_length=32)
    """Ed25519 public keys (OpenSSH lines, PEM, or 32 bytes in base64), or their files. If there is
    one, messages must be signed."""
    snapshots: bool = False
    """Whether a message may turn a camera's `snapshots` on."""
    diagnostics: bool = False
    """Whether a message may ask for the agent's `doctor` findings and its recent log. This does not
    need `enabled`."""
    max_download_mb: float = number(default=1024.0, gt=0, le=8192)
    """The size limit, in MiB, for a model that a message names for download."""
    prepare_seconds: float = number(default=3600.0, ge=1, le=86400)
    """A change is rejected if its models are not ready within this many seconds."""
    trial_seconds: float = number(default=300.0, ge=0, le=86400)
    """The probation of a new revision, in seconds. If it keeps crashing in this time, it is rolled
    back."""

    @property
    def model_allowlist(self) -> PathAllowlist:
        return PathAllowlist(
            "remote.model_dirs", self.model_dirs, int(self.max_download_mb * (1 << 20))
        )

    @property
    def media_allowlist(self) -> PathAllowlist:
        return PathAllowlist("remote.media_dirs", self.media_dirs)


class OnDemandConfig(Section):
    enabled: bool = True
    """Whether the agent accepts inference requests."""
    rate: float = number(default=20.0, gt=0, le=10_000)
    """The limit of requests per second, for all models together. A burst of 32 is allowed."""
    max_mb: float = number(default=8.0, gt=0, le=24)
    """The size limit of one request, in MiB."""
    priority: float = number(default=0.25, ge=0.01, le=100)
    """The priority of all requests together on a device, compared with each camera's `priority`."""
