"""What a reader yields, and the limits that all readers share. It does not load FFmpeg."""

from collections.abc import Generator
from dataclasses import dataclass

from falconet.deadlines import Deadline
from falconet.preprocess import Frame

MAX_PIXELS = 1 << 27  # above 8K video, and above the 108-megapixel stills of phones
MAX_SIDE = 32768  # the core's limit
KEY_FRAME_SECONDS = 30.0  # "smart" codecs put keyframes this far apart in a still scene
MAX_ASPECT = 16  # for the shape of a picture, and of a pixel; panoramic cameras reach about 4

DECODER_DEADLINE = Deadline("the decoder")
"""For each call into a decoder that does not wait for input."""


@dataclass(frozen=True, slots=True)
class Gop:
    """A group of pictures: the frames from one keyframe to the next."""

    seconds: float
    frames: int


@dataclass(slots=True)  # not frozen, which would make it slow to build for every frame
class FrameTiming:
    """When a frame is shown. This is known before the frame is decoded."""

    pts: float | None
    interval: float
    """Seconds from one frame to the next, for when the timestamps are missing or wrong."""
    arrival_time: float | None = None
    """Live only: the frame's time on the monotonic clock. It rises in presentation order."""
    gop: Gop | None = None
    """Keyframes only: the GOP that this frame ends."""
    is_keyframe: bool = False


@dataclass(slots=True)
class DecodedFrame:
    frame: Frame
    decoder: str
    timing: FrameTiming
    file: str | None = None
    """The file's name, for a still picture."""
    arrived: float | None = None
    """Live only: when the packet that completed this frame came in, on the monotonic clock.

    For a decoder that holds complete frames, it is the frame's `arrival_time`.
    """
    dropped: int = 0
    """Frames before this one that were thrown away because decoding could not keep up."""
    seconds: float = 0.0
    """The time that decoding took."""
    late: bool = False
    """Its packet was deferred, and the decoder is now catching up."""

    @property
    def pts(self) -> float | None:
        return self.timing.pts


@dataclass(slots=True)
class SkippedFrame:
    """A frame that the reader left out, because the selector did not want it."""

    timing: FrameTiming
    was_decoded: bool = False


@dataclass(frozen=True, slots=True)
class Damage:
    """Something that could not be read. Reading continues after it."""

    reason: str


class KeepAlive:
    """A live reader is still working. This lets its caller stop or reconfigure between frames."""


Items = Generator[DecodedFrame | SkippedFrame | Damage | KeepAlive, None, None]
"""Decoded and skipped frames come in presentation order."""
