"""A request for an inference, a snapshot, a stored event or diagnostics, and the way back."""

import base64
import binascii
import codecs
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, TypeVar

import orjson
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from falconet.errors import InvalidInputError
from falconet.history.reader import EVENT_ID
from falconet.logs import MAX_RECENT_LINES
from falconet.mqtt.backlog import Message
from falconet.mqtt.connection import Incoming
from falconet.supervisor.updates.request import (
    MAX_COUNTER,
    MAX_ID_CHARACTERS,
    RequestId,
    guess_id,
    verified_object,
)
from falconet.validation import explain_field

MAX_TOPIC_CHARACTERS = 1024
MAX_HISTORY_REQUEST_BYTES = MAX_DIAGNOSTICS_REQUEST_BYTES = 4096


class _Form(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, hide_input_in_errors=True)

    id: (
        Annotated[str, Field(max_length=MAX_ID_CHARACTERS)]
        | Annotated[int, Field(ge=0, lt=1 << 53)]
        | None
    ) = None


class _InferForm(_Form):
    text: str | None = None
    image: str | None = None


class _HistoryForm(_Form):
    event: str | None = None
    offset: int = Field(0, ge=0, lt=1 << 53)
    length: int | None = Field(None, ge=1, lt=1 << 53)


class _DiagnosticsForm(_Form):
    lines: int = Field(100, ge=1, le=MAX_RECENT_LINES)
    level: Literal["debug", "info", "warning", "error"] = "debug"
    topic: str | None = None
    counter: int | None = Field(None, ge=0, le=MAX_COUNTER)
    boot_id: str | None = None


_F = TypeVar("_F", bound=_Form)


@dataclass(frozen=True)
class InferRequest:
    id: RequestId | None
    given: str | bytes | None


@dataclass(frozen=True)
class HistoryRequest:
    id: RequestId | None
    event: str
    offset: int = 0
    length: int | None = None


@dataclass(frozen=True)
class DiagnosticsRequest:
    """Not yet read: it may be signed, and the keys can change while it waits."""

    id: RequestId | None
    payload: bytes

    @classmethod
    def of(cls, payload: bytes) -> "DiagnosticsRequest":
        if len(payload) > MAX_DIAGNOSTICS_REQUEST_BYTES:
            raise InvalidInputError(f"the request is over {MAX_DIAGNOSTICS_REQUEST_BYTES} bytes")
        return cls(guess_id(payload), payload)

    def verified(
        self, keys: Sequence[bytes], topic: str, boot_id: str, counter: int
    ) -> _DiagnosticsForm:
        """`counter` is that of the last request. Raises FalconetError."""
        data = verified_object(self.payload, keys)
        if isinstance(level := data.get("level"), str):
            data["level"] = level.strip().lower()
        form = _validate(_DiagnosticsForm, data)
        if form.topic not in (None, topic):
            raise InvalidInputError("the message was signed for another agent or action")
        if keys and None in (form.topic, form.counter, form.boot_id):
            raise InvalidInputError(
                "a signed request needs its topic, a counter, and the boot_id from info"
            )
        if keys and form.boot_id != boot_id:
            raise InvalidInputError(
                "this message is old: the agent has restarted, and has a new boot_id"
            )
        if keys and (form.counter or 0) <= counter:
            raise InvalidInputError(f"this message is old: its counter must be above {counter}")
        return form


def _read_form(kind: type[_F], body: bytes) -> _F:
    try:
        return _validate(kind, orjson.loads(body))
    except orjson.JSONDecodeError as error:
        raise InvalidInputError(f"the request begins like JSON, but is not: {error}") from None


def _validate(kind: type[_F], data: object) -> _F:
    try:
        return kind.model_validate(data)
    except ValidationError as error:
        if error.errors()[0]["loc"][:1] == ("id",):
            limits = f"text of up to {MAX_ID_CHARACTERS} characters, or a whole number from 0"
            raise InvalidInputError(f"id: must be {limits}") from None
        raise InvalidInputError(explain_field(error, kind.model_fields)) from None


def read_history_request(payload: bytes) -> HistoryRequest:
    """JSON, or only the event's ID. Raises InvalidInputError."""
    if len(payload) > MAX_HISTORY_REQUEST_BYTES:
        raise InvalidInputError(f"the request is over {MAX_HISTORY_REQUEST_BYTES} bytes")
    body = payload.removeprefix(codecs.BOM_UTF8).strip()
    if body.startswith(b"{"):
        form = _read_form(_HistoryForm, body)
    else:
        form = _HistoryForm(event=body.decode(errors="replace"))
    event = str(form.id if form.event is None else form.event).strip()
    if not EVENT_ID.fullmatch(event):
        raise InvalidInputError("event: must be the id of an event, which is 32 hexadecimal digits")
    return HistoryRequest(form.id, event, form.offset, form.length)


def read_request(payload: bytes) -> InferRequest:
    """JSON, a picture's own bytes, or plain text. Raises InvalidInputError."""
    body = payload.removeprefix(codecs.BOM_UTF8)
    if not body.lstrip().startswith(b"{"):
        try:
            return InferRequest(None, body if b"\0" in body else body.decode() or None)
        except UnicodeDecodeError:
            return InferRequest(None, body)
    form = _read_form(_InferForm, body)
    if form.image is None:
        return InferRequest(form.id, form.text)
    if form.text is not None:
        raise InvalidInputError("give either text or image")
    try:
        # As a browser's data URL too.
        return InferRequest(form.id, base64.b64decode(form.image.rpartition(",")[2]))
    except (binascii.Error, ValueError):
        raise InvalidInputError("image: must be a picture in base64") from None


def _lies_in(topic: str, tree: str) -> bool:
    return f"{topic}/".startswith(f"{tree}/")


@dataclass(frozen=True)
class Sender:
    topic: str
    correlation: bytes | None
    guessed_id: RequestId | None
    """For the refusal of a message that is not read."""
    refusal: str | None
    is_direct: bool

    @classmethod
    def of(cls, message: Incoming, usual: str, root: str, reserved: Sequence[str]) -> "Sender":
        """A response topic must not let the sender publish on the agents' own topics."""
        asked, refusal = message.response_topic, None
        if asked is not None:
            if not 0 < len(asked) <= MAX_TOPIC_CHARACTERS or set(asked) & set("+#\0"):
                refusal = "the response topic is not a valid topic"
            elif not _lies_in(asked, f"{root}/{usual}") and (
                asked[0] == "$" or any(_lies_in(asked, own) for own in reserved)
            ):
                refusal = f"under {', '.join(reserved)}, a response topic must lie in {usual}"
        if message.retained:
            refusal = "a request must not be retained"
        direct = asked is not None and refusal is None
        topic = f"/{asked}" if direct else usual
        return cls(topic, message.correlation, guess_id(message.payload), refusal, direct)

    def reply(self, payload: bytes) -> Message:
        return Message(self.topic, payload, correlation=self.correlation)
