"""What the page and the agent say to each other on `/live`. It is private to one release.

Text messages are JSON with a `type`. A binary one is four bytes of length, such a JSON header, and
a JPEG, so that a picture and what is drawn on it cannot part.
"""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from falconet.config.values import Name
from falconet.supervisor.updates.page_edits import MAX_EDITS, ShapeEdit

MAX_BYTES = 1 << 20  # as for a config message; 256 zones of 64 corners take a quarter of it
MAX_VIEWS = 32

# Codes with which the agent closes the socket; the page acts on them.
MALFORMED, NO_TOKEN, FULL = 4400, 4401, 4429


class _Said(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, hide_input_in_errors=True)


class Hello(_Said):
    """The first message."""

    type: Literal["hello"]
    token: str = ""


class View(_Said):
    model: Name | None = None
    size: Literal[640, 960, 1280, 1920] = 640
    """The longer side. There are few, so that viewers share pictures."""


class Watch(_Said):
    """All the cameras that are on the screen."""

    type: Literal["watch"]
    views: dict[Name, View] = Field(max_length=MAX_VIEWS)


class Shown(_Said):
    """A camera's next picture is sent only after this."""

    type: Literal["shown"]
    camera: Name


class GetSnapshot(_Said):
    """Asks for the picture of a recent event. The reply's JPEG is empty if the agent has none."""

    type: Literal["snapshot"]
    id: str = Field(max_length=32)


class _Edits(_Said):
    """Only shapes can be named here, so the page can change nothing else."""

    camera: Name
    edits: list[ShapeEdit] = Field(max_length=MAX_EDITS)


class Draw(_Edits):
    type: Literal["draw"]


class GetYaml(_Edits):
    """Asks for the camera's shapes as text, with these edits. It changes nothing."""

    type: Literal["yaml"]
    id: int = Field(ge=0, lt=1 << 53)


Said = Hello | Watch | Shown | GetSnapshot | Draw | GetYaml
read = TypeAdapter[Said](Annotated[Said, Field(discriminator="type")]).validate_json


def with_picture(header: bytes, jpeg: bytes) -> bytes:
    return len(header).to_bytes(4) + header + jpeg
