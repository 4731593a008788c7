"""The `outputs` section."""

import base64
import re
from collections.abc import Mapping
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, Field, SecretStr, field_validator, model_validator

from falconet.config.broker import TlsConfig
from falconet.config.section import Section
from falconet.config.values import LocalPath, Name, Several, from_text, number, one_of
from falconet.spelling import choose
from falconet.urls import Url, parse_url

SINKS_GROUP = "falconet.sinks"
MAX_OUTPUTS = 16
MAX_SECRET_CHARACTERS = 4096

MessageKind = Literal["events", "state", "results"]
_Selection = Literal[MessageKind, "alerts"]
_Sent = Annotated[_Selection, one_of(get_args(_Selection), "kind of message")]

# Each kind of output, with the keys that it takes beside `send`.
_KEYS = {"webhook": ("secret", "tls", "max_mb"), "file": ("max_mb",), "sink": ("options",)}


@cache
def installed_sinks() -> dict[str, str]:
    """Each name with its `module:Class`. Only the sink's own process imports that."""
    return {point.name: point.value for point in metadata.entry_points(group=SINKS_GROUP)}


def signing_key(secret: SecretStr) -> bytes:
    """Standard Webhooks writes a key as `whsec_` and base64. Any other text is the key itself."""
    text = secret.get_secret_value().strip()  # one from a file ends in a newline
    if not 0 < len(text) <= MAX_SECRET_CHARACTERS:
        raise ValueError(f"must have 1 to {MAX_SECRET_CHARACTERS} characters")
    if text.startswith(("whsk_", "whpk_")):
        raise ValueError("is an Ed25519 key; only a shared secret, such as whsec_…, is supported")
    if not text.startswith("whsec_"):
        return text.encode(errors="surrogateescape")
    digits = text.removeprefix("whsec_").rstrip("=")
    if not re.fullmatch(r"[A-Za-z0-9+/]+", digits) or len(digits) % 4 == 1:
        raise ValueError("must have base64 after whsec_")
    return base64.b64decode(digits + "==")


def _secret(secret: SecretStr) -> SecretStr:
    signing_key(secret)
    return secret


def _webhook_url(text: str, _base: Path) -> Url:
    url = parse_url(text)
    if url.scheme not in ("http", "https"):
        raise ValueError("must begin with http:// or https://")
    return url


class OutputConfig(Section):
    webhook: Annotated[Url, from_text(_webhook_url)] | None = None
    """The http or https URL to which each event is posted. An output has one of `webhook`, `file`
    and `sink`."""
    file: LocalPath | None = None
    """The file to which each event is appended, as one line of JSON."""
    sink: Name | None = None
    """The name of an entry point in the group `falconet.sinks`."""
    send: Several[_Sent] = Field(("events",), min_length=1, max_length=16)
    """The kinds of message that the output gets. `events` includes `alerts`. Only a `sink` takes
    `state` and `results`."""
    secret: Annotated[SecretStr, AfterValidator(_secret)] | None = None
    """Signs a webhook's requests: `whsec_` and base64, or any other text. Default: no signature."""
    tls: TlsConfig | None = None
    """TLS settings for an https webhook. Default: the system's certificate authorities, and no
    client certificate."""
    max_mb: float = number(default=64.0, ge=0.01, le=1 << 16)
    """The size limit of a webhook's outbox, or of a file and its older part, in MiB. Past it, the
    oldest events are deleted."""
    options: dict[Name, Annotated[str, Field(max_length=32768)]] = Field(
        {}, max_length=64, repr=False
    )
    """The sink's own settings, as text. They are never published, and are masked in the log."""

    @property
    def max_bytes(self) -> int:
        return int(self.max_mb * (1 << 20))

    def takes(self, event: Mapping[str, Any]) -> bool:
        return "events" in self.send or ("alerts" in self.send and event["type"] == "alert")

    @field_validator("webhook", "file", "secret", mode="before")
    @classmethod
    def _is_not_empty(cls, value: object) -> object:
        """An empty secret must not turn the signatures off."""
        if isinstance(value, str) and not value.strip():
            raise ValueError("is empty; if it is a ${VAR}, give that variable a value")
        return value

    @field_validator("sink")
    @classmethod
    def _is_installed(cls, name: str) -> str:
        if name in installed_sinks():
            return name
        if name.lower() in ("webhook", "file") and name.lower() not in map(
            str.lower, installed_sinks()
        ):
            raise ValueError(f"{name.lower()} is built in; use the key of that name, not sink")
        if not installed_sinks():
            raise ValueError(
                f"unknown sink {name!r}; no package in falconet's environment "
                f"has an entry point in the group {SINKS_GROUP}"
            )
        return choose(name, installed_sinks(), "sink")

    @model_validator(mode="after")
    def _is_consistent(self) -> "OutputConfig":
        kinds = [kind for kind in _KEYS if getattr(self, kind)]
        if not kinds:
            raise ValueError("needs one of webhook, file and sink")
        if len(kinds) > 1:
            raise ValueError(f"has {' and '.join(kinds)}; give each an output of its own")
        kind = kinds[0]
        for key in sorted(self.model_fields_set - {kind, "send", *_KEYS[kind]}):
            owners = " or a ".join(other for other in _KEYS if key in _KEYS[other])
            raise ValueError(f"{key} is for a {owners}, and this output is a {kind}")
        if not self.sink and (others := sorted({"state", "results"} & set(self.send))):
            raise ValueError(f"a {kind} takes only events or alerts, but send has {others[0]}")
        if self.tls and self.webhook and self.webhook.scheme != "https":
            raise ValueError("tls needs a webhook that begins with https://")
        return self


def _files_differ(outputs: dict[str, OutputConfig]) -> dict[str, OutputConfig]:
    owners: dict[Path, str] = {}
    for name, output in outputs.items():
        if output.file and (first := owners.setdefault(output.file, name)) != name:
            raise ValueError(f"{first} and {name} have the same file")
    return outputs


Outputs = Annotated[dict[Name, OutputConfig], AfterValidator(_files_differ)]
