"""A picture or a clip of events, on its way from a pipeline process to the history and the page."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

EvidenceKind = Literal["snapshot", "clip"]

NO_FRAME = "no frame with its subject was held"
"""With this problem, a `left` shares the picture of its `entered` in the history."""


@dataclass(frozen=True)
class Evidence:
    """It always comes after its events."""

    camera: str
    kind: EvidenceKind
    events: Mapping[str, float | None]
    """The IDs of the events that share it. For a clip, each has its offset in seconds."""
    content: bytes | None
    """A JPEG or an MP4 file. None if there is a `problem`."""
    problem: str | None = None
    """Why these events have no picture or clip, in words for the user."""
