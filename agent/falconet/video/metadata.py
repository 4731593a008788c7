"""What a video source reports. This module does not load FFmpeg, so any process may import it."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from falconet.preprocess import Frame

Redaction = Callable[[NDArray[np.uint8]], NDArray[np.uint8] | None]
"""Hides what is private, in place, in a BGR picture of one whole upright frame, of any size.

It may wait for a model's result, and raises PrivacyError if the picture must be withheld. It
returns what it did to each pixel (see drawing/redaction.py), or None if the camera hides nothing.
"""


class CameraState(StrEnum):
    CONNECTING = "connecting"
    STREAMING = "streaming"
    DOWN = "down"
    DISABLED = "disabled"


class TamperKind(StrEnum):
    COVERED = "covered"
    BLACK = "black"
    FROZEN = "frozen"
    TURNED = "turned"


class SubstreamState(StrEnum):
    MATCHING = "matching"
    """Detection uses the substream. The offset in time between the streams is only an estimate."""
    MATCHED = "matched"
    """Detection uses the substream, and the pictures have confirmed the offset."""
    MAIN_DOWN = "main_down"
    """Detection uses the substream, and there is no detail."""
    DOWN = "down"
    """The substream has failed, so detection uses the main stream."""
    DIFFERENT = "different"
    """The substream shows another view, so detection uses the main stream."""


@dataclass(frozen=True)
class SubstreamHealth:
    state: SubstreamState
    reason: str | None = None
    """What is wrong, as a whole sentence. None if nothing is."""
    width: int | None = None
    height: int | None = None
    """The substream's own size."""
    matched_by: str | None = None
    """`rtcp`, `arrival`, `timestamps` (files) or `content`."""


@dataclass(frozen=True)
class CameraHealth:
    state: CameraState
    reason: str | None = None
    width: int | None = None
    height: int | None = None
    decoder: str | None = None
    substream: SubstreamHealth | None = None
    """Only while a camera with a substream is streaming. The size above is that of `url`."""
    tamper: TamperKind | None = None
    """What is wrong with the picture, from the alert until the view is back."""
    privacy: str | None = None
    """Why the camera's pictures are withheld."""


@dataclass(frozen=True, slots=True)
class SourceCounters:
    """Totals since the source was created, named as in the stats message."""

    frames: int = 0
    """All frames of the stream, counted from `first_frame`. It is the next frame's number."""
    skipped: int = 0
    """Frames that `fps` or the motion gate left out."""
    undecoded: int = 0
    """Skipped frames that were not even decoded."""
    gated: int = 0
    """Frames that were skipped while the scene was still."""
    dropped: int = 0
    """Frames that were lost because decoding could not keep up."""
    damaged: int = 0
    failures: int = 0
    still: bool | None = None
    """Whether the scene is still now. None without a motion gate."""
    held_bytes: int = 0
    """The size of the main stream's packets that are held now. It is not a total."""
    main_decoded: int = 0
    """Frames of the main stream that were decoded for detail, or to match the streams."""
    main_missed: int = 0
    """Requests for detail that got none, so that the substream's picture was used."""


class MainStreamFrame(Protocol):
    """The main stream's side of a substream frame. It costs nothing until it is decoded."""

    @property
    def cost(self) -> int:
        """About how many frames `decode` would have to decode now. It never blocks."""

    @property
    def is_decoding(self) -> bool:
        """Whether a call of `decode` is under way."""

    def decode(self) -> Frame | None:
        """The main stream's picture of the same moment, or None if it cannot be had.

        Any thread may call it. It blocks, and a second call gives the same answer at no cost.
        """


# The two classes below are built for every frame. They are not frozen, because a frozen dataclass
# takes several times as long to build. Do not change their fields.


@dataclass(slots=True)
class FrameMeta:
    """The facts about a frame that its results need, without the pixels."""

    number: int
    pts: float | None
    file: str | None
    width: int
    height: int
    time: float
    """When the frame reached the agent, on the wall clock."""
    arrived: float
    """The same instant on the monotonic clock."""
    scene_time: float
    """The monotonic clock for a live camera, and the running time for a file."""
    decode_seconds: float = 0.0
    idle_seconds: float = 0.0
    """The total scene time so far that was not analysed because nothing moved."""
    pixel_aspect: float = 1.0
    keyframes: int = 0
    """How many keyframes the source has decoded so far. A live snapshot counts as one."""


@dataclass(slots=True)
class CapturedFrame:
    frame: Frame
    """It may come from the substream. Its coordinates are always those of `url`'s picture."""
    meta: FrameMeta
    max_wait: float = 0.0
    """Seconds to wait for the previous frame to be taken, before this frame replaces it.

    It is above zero only for frames that were deferred, and are now decoded in a burst.
    """
    main: MainStreamFrame | None = None
    """Only while `frame` comes from the substream."""
    redaction: Redaction | None = None
    """The camera's pipeline sets it, before anything else gets the frame."""

    def detailed(self) -> Frame:
        """The picture with the most detail that can be had. This may decode many frames."""
        return (self.main and self.main.decode()) or self.frame
