"""A camera's address, and how to open it. This module does not load FFmpeg."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import unquote, unquote_to_bytes

from falconet.errors import CameraError
from falconet.path_allowlist import PathAllowlist
from falconet.preprocess import Frame
from falconet.spelling import choose
from falconet.urls import Url, parse_path, parse_url, scheme_of
from falconet.video import login
from falconet.video.decoded import KEY_FRAME_SECONDS

SCHEMES = ("rtsp", "rtsps", "http", "https", "rtmp", "rtmps", "srt", "file")
PORTS = {"rtsp": 554, "rtsps": 322, "http": 80, "https": 443, "rtmp": 1935, "rtmps": 443}
DECODER_MODES = ("auto", "software", "hardware")
LONGEST_SRT_LATENCY_MS = 10_000


@dataclass(frozen=True)
class Address:
    location: Url | Path
    timeout: float = 4.0
    """Seconds of silence that end a live stream. FFmpeg's RTSP reader may take twice this."""
    transport: str = "tcp"
    size: tuple[int, int] | None = None
    input_format: str | None = None
    allowlist: PathAllowlist | None = None
    decoder: str = "auto"
    """One of DECODER_MODES, or the ID of a decoding device."""
    rotate: int = 0
    """Degrees clockwise, after the stream's own flag."""
    aspect: float | None = None
    """The true width over height of the picture, after rotation."""
    substream: Url | Path | None = None
    name: str = field(default="", compare=False)
    """For messages, where two URLs may differ only in a part that is not shown."""

    def __str__(self) -> str:
        if isinstance(self.location, Path):
            return str(self.location)
        needs_name = self.name and not self.location.has_usual_path
        return self.location.shown + (f" ({self.name})" if needs_name else "")

    @property
    def streams(self) -> tuple["Address", ...]:
        """The main stream, and then the substream if there is one. Both have the same settings."""
        if self.substream is None:
            return (self,)
        main = replace(self, substream=None)
        return main, replace(main, location=self.substream, name=f"{self.name} substream".strip())

    @property
    def scheme(self) -> str:
        """Empty for a file or a device."""
        return self.location.scheme if isinstance(self.location, Url) else ""

    @property
    def url(self) -> Url:
        assert isinstance(self.location, Url)
        return self.location

    @property
    def first_timeout(self) -> float:
        """Seconds until the first video. RTMP and SRT servers send none before a keyframe."""
        waits = self.scheme in ("rtmp", "rtmps", "srt")
        return max(KEY_FRAME_SECONDS, self.timeout) if waits else self.timeout

    @property
    def names_decoder(self) -> bool:
        return self.decoder not in DECODER_MODES

    def check_allowlist(self) -> None:
        if self.allowlist and (violation := self.allowlist.violation(Path(str(self.location)))):
            raise CameraError(violation)

    def corrected(self, frame: Frame) -> Frame:
        """Applies `rotate` and `aspect`, without copying a pixel."""
        if self.rotate:
            frame = frame.rotated(360 - self.rotate)
        if self.aspect:
            frame = frame.with_pixel_aspect(self.aspect * frame.height / frame.width)
        return frame

    @property
    def is_device(self) -> bool:
        # By name too, so that a camera which is unplugged now is not treated as a missing file.
        if isinstance(self.location, Url):
            return False
        with suppress(OSError):
            if self.location.is_char_device():
                return True
        return str(self.location).startswith(("/dev/video", "/dev/v4l/"))

    @property
    def exists(self) -> bool:
        """Always true for a live camera, which may come online later."""
        return self.is_live or os.path.exists(str(self.location))  # noqa: PTH110 - never raises

    @property
    def is_live(self) -> bool:
        return isinstance(self.location, Url) or self.is_device


def parse_location(text: str, base: Path) -> Url | Path:
    """A camera's `url`. Raises ValueError, whose text holds no password."""
    scheme = scheme_of(text)
    if scheme is None:
        return parse_path(text, base)
    if choose(scheme, SCHEMES, "scheme") == "file":
        if "\0" in (path := unquote(text[len("file://") :])):
            raise ValueError("a file's name cannot hold a null character")
        return base / path
    url = parse_url(text)
    if scheme == "srt":
        srt_options(url)
    elif scheme.startswith("rtmp"):
        login.for_rtmp(url)
    return url


def srt_options(url: Url) -> dict[str, int | bytes]:
    """What the query sets. Raises ValueError, which quotes none of it: a part may be a secret."""
    path, _, query = url.rest.partition("?")
    if url.port is None or url.username is not None or path not in ("", "/"):
        raise ValueError("an SRT URL is srt://host:port?streamid=…&passphrase=…")
    options: dict[str, int | bytes] = {}
    for pair in filter(None, query.split("&")):
        name, _, text = pair.partition("=")
        name, value = name.lower(), unquote_to_bytes(text)
        if name == "mode":
            if value.lower() != b"caller":
                raise ValueError(
                    "SRT's mode must be caller: falconet does not listen for incoming streams"
                )
        elif name in ("streamid", "passphrase"):
            least, most = (1, 512) if name == "streamid" else (10, 79)
            if not least <= len(value) <= most:
                raise ValueError(f"an SRT {name} has {least} to {most} characters")
            options[name] = value
        elif name == "pbkeylen" and value in (b"16", b"24", b"32"):
            options[name] = int(value)
        elif name == "latency" and re.fullmatch(rb"[0-9]{1,7}", value):
            # FFmpeg and OBS write microseconds here, and SRT's own tools milliseconds.
            options[name] = int(value) // (1000 if int(value) > LONGEST_SRT_LATENCY_MS else 1)
        else:
            raise ValueError(
                "an SRT URL takes only streamid, passphrase, pbkeylen (16, 24 or 32), latency "
                "(under 10 s) and mode=caller; write & in a value as %26"
            )
    return options
