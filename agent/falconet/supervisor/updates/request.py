"""A config message: its fields, its limits and its signature.

A signed message is `{"signed": "<the request, as JSON text>", "signature": "<base64>"}`. The text
itself is signed, so neither side needs a canonical form. Against replays, the text contains its
topic (the agent and the action) and a counter that must increase. A counter needs no clock.
"""

import base64
import re
from collections.abc import Sequence
from contextlib import suppress
from enum import StrEnum
from typing import Annotated, Any, Literal

import orjson
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from falconet.config.document import MAX_DEPTH, MAX_VALUES
from falconet.errors import ConfigError
from falconet.supervisor.updates.documents import Json
from falconet.validation import explain_field

MAX_BYTES = 1 << 20
MAX_ID_CHARACTERS = 128
MAX_COUNTER = (1 << 53) - 1

RequestId = str | int
ConfigAnswer = dict[str, Any]
"""The payload of `config/result`."""
_Number = Annotated[int, Field(ge=0, le=MAX_COUNTER)]
_ID = re.compile(rb'\\?"id\\?"\s*:\s*(?:\\?"([^"\\\0-\x1f]{1,512})\\?"|([0-9]{1,15})\b)')


class Action(StrEnum):
    SET = "set"
    PATCH = "patch"
    ROLLBACK = "rollback"
    RELOAD = "reload"
    """Read the local file again."""
    WEB_PATCH = "web_patch"
    """A patch from the web page's editor."""


MQTT_ACTIONS = (Action.SET, Action.PATCH, Action.ROLLBACK)


class ConfigMessage(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, hide_input_in_errors=True)

    id: Annotated[str, Field(min_length=1, max_length=MAX_ID_CHARACTERS)] | _Number
    config: dict[str, Any] | None = None
    revision: _Number | Literal["file"] | None = None
    only_undone: bool = False
    base_revision: _Number | None = None
    base_sha256: Annotated[str, Field(max_length=64)] | None = None
    dry_run: bool = False
    topic: str | None = None
    counter: _Number | None = None


def guess_id(payload: bytes) -> RequestId | None:
    """Finds the ID without parsing, to refuse a message that is too large or is invalid."""
    for part in (payload[:1024], payload[-1024:]):
        if found := _ID.search(part):
            return found[1].decode(errors="replace") if found[1] else int(found[2])
    return None


def read_request(payload: bytes, topic: str, keys: Sequence[bytes]) -> ConfigMessage:
    """`topic` is the full topic that the message came on. Raises ConfigError."""
    if len(payload) > MAX_BYTES:
        raise ConfigError(f"the message is over the limit of {MAX_BYTES >> 20} MiB")
    data = verified_object(payload, keys)
    _check_shape(data)
    try:
        request = ConfigMessage.model_validate(data)
    except ValidationError as error:
        raise ConfigError(_problem(error)) from None
    if request.topic not in (None, topic):
        raise ConfigError("the message was signed for another agent or action")
    if keys and None in (request.topic, request.counter):
        raise ConfigError("a signed message needs its topic and a counter")
    action = topic.rpartition("/")[2]
    if action == Action.SET and request.config is None and request.revision is not None:
        # A rollback for an offline agent: only a set may be retained.
        if request.base_revision is None:
            raise ConfigError("base_revision: is required for a set that names a revision")
        return request
    if (request.config is None) != (action == Action.ROLLBACK):
        raise ConfigError(f"config: {'is required' if request.config is None else 'is not used'}")
    if request.revision is not None and action != Action.ROLLBACK:
        raise ConfigError("revision: is for a rollback; did you mean 'base_revision'?")
    if request.only_undone and not isinstance(request.revision, int):
        raise ConfigError("only_undone: is for a rollback, and needs the number of a revision")
    return request


def verified_object(payload: bytes, keys: Sequence[bytes]) -> dict[str, Any]:
    """The request in a message, which must be signed if there are `keys`. Raises ConfigError."""
    data = _object_in(payload)
    if "signed" in data:
        return _object_in(_signed_text(data, keys))
    if keys:
        raise ConfigError("this agent takes only signed messages")
    return data


def _object_in(text: bytes) -> dict[str, Any]:
    try:
        data = orjson.loads(text.removeprefix(b"\xef\xbb\xbf"))
    except orjson.JSONDecodeError as error:
        deep = "depth" in error.msg or "recursion" in error.msg
        cause = f"is nested deeper than {MAX_DEPTH} levels" if deep else f"is not JSON: {error}"
        raise ConfigError(f"the message {cause}") from None
    if not isinstance(data, dict):
        raise ConfigError('the message must be an object, such as {"id": "…", "config": {…}}')
    return data


def _signed_text(envelope: dict[str, Any], keys: Sequence[bytes]) -> bytes:
    from cryptography.exceptions import InvalidSignature
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

    signed, written = envelope["signed"], envelope.get("signature") or ""
    if not (isinstance(signed, str) and isinstance(written, str)):
        raise ConfigError("signed and signature must be text")
    text = signed.encode()
    for key in keys:
        with suppress(InvalidSignature, ValueError):
            signature = base64.b64decode(written)
            Ed25519PublicKey.from_public_bytes(key).verify(signature, text)
            return text
    if keys:
        raise ConfigError("the signature matches none of remote.public_keys")
    return text


def _check_shape(data: Json) -> None:
    level, values = [data], 0
    for _ in range(MAX_DEPTH + 2):
        below: list[Json] = []
        for item in level:
            if isinstance(item, dict):
                if len({key.casefold() for key in item}) < len(item):
                    raise ConfigError("the message has a key twice, in different letter case")
                below += item.values()
            elif isinstance(item, list):
                below += item
        if (values := values + len(below)) > MAX_VALUES:
            raise ConfigError(f"the message has over {MAX_VALUES} values")
        if not (level := below):
            return
    raise ConfigError(f"the message is nested deeper than {MAX_DEPTH} levels")


def _problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    if problem["loc"][:1] == ("id",):
        return f"id: is required, as text of 1 to {MAX_ID_CHARACTERS} characters"
    if problem["loc"][:1] == ("revision",):
        return 'revision: must be the number of a revision, or "file"'
    return explain_field(error, ConfigMessage.model_fields)
