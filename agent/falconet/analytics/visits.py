"""What is needed to resume a visit after an interruption, or to end it without its track.

A zone with `grace` keeps its visits while it is blind. Tracks do not outlast that, so the visit
waits for a new track with the same label and nearly the same box. Appearance is not compared.

Times here are on the monotonic clock, which the supervisor and the pipelines share. Scene time
would not do: a file's starts again in each process.
"""

import re
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import orjson

from falconet.analytics.events import Event
from falconet.config.camera import CameraConfig
from falconet.config.scene import FilterConfig, ZoneConfig
from falconet.encoding import encode
from falconet.families.inputs import Box
from falconet.urls import Url

_LOGIN_IN_PATH = re.compile(
    r"(user(name)?|usr|pass(w(or)?d|phrase)?|pwd|token)=[^&/]*?(?=[&/]|_[a-z]+=|$)", re.IGNORECASE
)


@dataclass(frozen=True)
class SavedVisit:
    left: Event
    """The event that ends it if it is not resumed."""
    shape: int
    """From `shape_of`."""
    place: Box
    """The object's box, in frame heights."""
    track_label: str
    """It may differ from the visit's label, which never changes."""
    started: float
    still_since: float
    has_dwelt: bool
    waits_since: float | None = None
    """None while a track has the visit."""
    alerts: tuple[str, ...] = ()
    """The rules that have raised their alert for it. The supervisor fills this in."""

    @property
    def id(self) -> str:
        return str(self.left["visit"])

    @property
    def last_seen(self) -> float:
        return self.started + float(self.left["duration"])

    def seen_until(self, moment: float, timestamp: str) -> "SavedVisit":
        """A visit that a track has is not saved at each result, so its `left` is out of date."""
        if moment <= self.last_seen:
            return self
        fields = {"duration": round(moment - self.started, 3), "time": timestamp}
        return replace(self, left=self.left | fields)

    def fits(self, zone: ZoneConfig, view: str) -> bool:
        """False if the zone is somewhere else now, or is no longer for this object."""
        is_wanted = covers(zone, self.left["model"], self.left["label"])
        return is_wanted and self.shape == shape_of(zone, view)


def pack_visits(visits: Iterable[SavedVisit]) -> bytes:
    return encode(list(visits))


def unpack_visits(packed: bytes) -> list[SavedVisit]:
    return [SavedVisit(**fields) for fields in orjson.loads(packed)]


def covers(config: FilterConfig, model: str, label: str) -> bool:
    has_label = not config.labels or label.casefold() in map(str.casefold, config.labels)
    return has_label and (not config.models or model in config.models)


def view_of(camera: CameraConfig) -> str:
    """If this changes, a place in the picture may be another place. A login is no part of it."""
    streams = [without_login(stream) for stream in (camera.url, camera.substream) if stream]
    return encode([streams, camera.crop, camera.rotate, camera.aspect, camera.size]).decode()


def shape_of(zone: ZoneConfig, view: str) -> int:
    """A checksum, because it is stored with each visit, and a URL's path may hold a secret."""
    return zlib.crc32(encode([view, zone.points, zone.anchor]))


def without_login(stream: Url | Path) -> str:
    path = _LOGIN_IN_PATH.sub("", stream.rest) if isinstance(stream, Url) else ""
    return f"{stream}{path}"
