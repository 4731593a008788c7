"""The text of a first config, and the credentials that it names."""

import itertools
import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import quote

from falconet.tools.cameras.detector import DetectorCost
from falconet.tools.cameras.found import Channel, OnvifDevice, has_secret_path
from falconet.urls import Url


@dataclass
class NewCamera:
    name: str
    url: Url | Path
    substream: Url | Path | None = None
    comments: list[str] = field(default_factory=list)
    enabled: bool = True
    decode_cores: float = 0.0


class Credentials:
    """Gives each secret a name. A stored credential is used again, and is never changed."""

    def __init__(self, stored: Mapping[str, str | None]) -> None:
        self._stored = stored
        self.used: dict[str, str] = {}

    def variable(self, stem: str, secret: str) -> str:
        known = {**self._stored, **self.used}
        name = next(name for name in _numbered(stem, "_") if known.get(name, secret) == secret)
        self.used[name] = secret
        return f"${{{name}}}"


def _numbered(stem: str, separator: str) -> Iterator[str]:
    return itertools.chain([stem], (f"{stem}{separator}{n}" for n in itertools.count(2)))


def camera_name(device: OnvifDevice, channel: Channel, taken: Collection[str]) -> str:
    """Such as `gate-64` for 192.168.1.64. Cameras of one make all have the same name at first."""
    host = device.url.host
    words = [(device.name or "camera")[:32], re.sub(r"^(\d+\.){3}", "", host)[:20]]
    if device.channel_count > 1:
        words.append(f"ch{channel.number}")
    stem = "-".join(re.findall(r"[^\W_]+", " ".join(words).lower()))
    folded = {name.casefold() for name in taken}
    return next(name for name in _numbered(stem, "-") if name.casefold() not in folded)


def _escaped(text: str) -> str:
    """So that the config's reader does not take a part of it for a variable."""
    return text.replace("${", "$${")


def _quoted(text: str) -> str:
    """JSON's strings are also YAML's."""
    if re.fullmatch(r"[a-z][a-z0-9_-]*", text) and text != "null":
        return text
    inner = json.dumps(text, ensure_ascii=False)
    return "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in inner)


def _comment(text: str, indent: int) -> str:
    return " " * indent + "# " + "".join(c if c.isprintable() else " " for c in text)


def _location(location: Url | Path, credentials: Credentials) -> str:
    if isinstance(location, Path):
        return _quoted(_escaped(str(location)))
    if has_secret_path(location, None):
        return _quoted(credentials.variable("CAMERA_URL", location.reveal()))
    text = _escaped(replace(location, password=None).reveal())
    if location.password is not None:
        # A variable is put into the URL as it is, so the credential must be percent-encoded.
        encoded = quote(location.password, safe="", errors="surrogateescape")
        text = text.replace("@", f":{credentials.variable('CAMERA_PASSWORD', encoded)}@", 1)
    return _quoted(text)


def config_text(
    cameras: Sequence[NewCamera],
    cost: DetectorCost,
    fps: int,
    http_port: int,
    credentials: Credentials,
    check_command: str,
) -> str:
    detector = cost.detector
    measured = f"on {cost.device} ({cost.backend}), a frame took {cost.seconds * 1000:.1f} ms"
    lines = [
        "# Written by falconet init. After a change, run:",
        _comment(f"  {check_command}", 0),
        "#",
        "# A variable such as CAMERA_PASSWORD is the file of that name in credentials/, beside",
        "# this one. It is a part of a URL, so write % / ? in a password as %25 %2F %3F.",
        "",
        "# Without this section, falconet starts its own broker on 127.0.0.1.",
        "# mqtt:",
        "#   url: mqtt://broker.example",
        "",
        "http:",
        f"  listen: 127.0.0.1:{http_port}  # the web page, for this box only",
        "  edit: true  # zones and lines may be drawn on the page",
        "",
        "# history: true  # keeps each event with a picture, for 14 days",
        "",
        "models:",
        *([_comment(detector.title, 2)] if detector.title else []),
        "  objects:",
        f"    source: {_quoted(_escaped(detector.source))}",
        *([f'    sha256: "{detector.sha256}"'] if detector.sha256 else []),
        _comment(f"auto picks the best device by measured speed; {measured}.", 4),
        "    devices: [auto]",
        "    # only: [person, car]  # drops the other classes",
        "",
        "camera_defaults:",
        f"  fps: {fps}  # frames a second to analyse, for each camera",
        "  # motion: true  # analyses frames only while something moves",
        "  # clips: true  # keeps a video of each event; needs history",
        "",
        "# A camera's name is a part of its MQTT topics, so rename it before others subscribe.",
        "# Detectors use the substream. The url is then decoded only for detail.",
        "cameras:",
    ]
    for camera in cameras:
        lines += [_comment(comment, 2) for comment in camera.comments]
        lines += [f"  {_quoted(camera.name)}:", f"    url: {_location(camera.url, credentials)}"]
        if camera.substream:
            lines.append(f"    substream: {_location(camera.substream, credentials)}")
        if not camera.enabled:
            lines.append("    enabled: false  # remove this line when the cause above is fixed")
    return "\n".join(lines) + "\n"
