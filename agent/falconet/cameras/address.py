"""Where pictures come from."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from falconet.fence import Fence
from falconet.preprocess import Frame
from falconet.spelling import choose
from falconet.urls import Url, parse_path, parse_url, scheme_of

SCHEMES = ("rtsp", "rtsps", "http", "https", "file")


@dataclass(frozen=True)
class Address:
    place: Url | Path
    timeout: float = 4.0
    """Seconds of silence that end a live stream. FFmpeg's RTSP reader may take twice this."""
    transport: str = "tcp"
    size: tuple[int, int] | None = None
    input_format: str | None = None
    fence: Fence | None = None
    decoder: str = "auto"
    rotate: int = 0
    """Degrees clockwise, after the stream's own flag."""
    aspect: float | None = None
    """The true width over height of the picture, once it is turned."""

    def __str__(self) -> str:
        return str(self.place)

    def corrected(self, frame: Frame) -> Frame:
        """With `rotate` and `aspect`. No pixel is touched."""
        if self.rotate:
            frame = frame.rotated(360 - self.rotate)
        if self.aspect:
            frame = frame.with_pixel_aspect(self.aspect * frame.height / frame.width)
        return frame

    @property
    def is_device(self) -> bool:
        # By name too, so that a camera which is unplugged now is not taken for a missing file.
        if isinstance(self.place, Url):
            return False
        with suppress(OSError):
            if self.place.is_char_device():
                return True
        return str(self.place).startswith(("/dev/video", "/dev/v4l/"))

    @property
    def exists(self) -> bool:
        """A live camera that is away may come back."""
        return self.is_live or os.path.exists(str(self.place))  # noqa: PTH110 - never raises

    @property
    def is_live(self) -> bool:
        return isinstance(self.place, Url) or self.is_device


def parse_place(text: str, base: Path) -> Url | Path:
    """A camera's `url`. Raises ValueError, whose text holds no password."""
    scheme = scheme_of(text)
    if scheme is None:
        return parse_path(text, base)
    if choose(scheme, SCHEMES, "scheme") == "file":
        if "\0" in (path := unquote(text[len("file://") :])):
            raise ValueError("a file's name cannot hold a null character")
        return base / path
    return parse_url(text)
