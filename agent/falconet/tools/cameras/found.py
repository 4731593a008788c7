"""What ONVIF devices say about their streams, and the decisions that follow from it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import unquote

from falconet.errors import ConfigError
from falconet.urls import Url, parse_url, scheme_of

DEVICE_PATH = "/onvif/device_service"  # fixed by the ONVIF core specification
MAX_TEXT_CHARACTERS = 100
MIN_SUBSTREAM_WIDTH = 416  # the input of the small detectors
MIN_HIDDEN_CHARACTERS = 4  # a shorter password is a part of many other words

_SECRET_IN_PATH = re.compile(r"(pass\w*|pwd|pw|token|secret|auth\w*|key|streamid)=", re.IGNORECASE)


@dataclass(frozen=True)
class Login:
    user: str
    password: str = field(repr=False)

    def added_to(self, url: Url) -> Url:
        # In a config, an @ in the path could not be told from the one that ends the password.
        rest = url.rest.replace("@", "%40")
        return replace(url, rest=rest, username=self.user, password=self.password)


@dataclass(frozen=True)
class Profile:
    """An ONVIF media profile. Its figures are the camera's settings, and are not measured."""

    token: str
    source: str = ""
    """The sensor, or the recorder's channel."""
    view: str = ""
    """The token of the video source configuration."""
    codec: str = ""
    width: int = 0
    height: int = 0
    fps: int = 0

    @property
    def pixels(self) -> int:
        return self.width * self.height


@dataclass(frozen=True)
class Stream:
    url: Url
    """It has no user name or password, but its path may hold a secret."""
    profile: Profile


@dataclass(frozen=True)
class Channel:
    number: int
    main: Stream
    substream: Stream | None


@dataclass
class OnvifDevice:
    """A camera or a recorder."""

    url: Url
    name: str = ""
    model: str = ""
    channel_count: int = 0
    channels: list[Channel] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def plain(text: str, login: Login | None = None) -> str:
    """A device's text as one short line, with no control character and no password."""
    if login and len(login.password) >= MIN_HIDDEN_CHARACTERS:
        text = text.replace(login.password, "…")
    line = "".join(c if c.isprintable() else " " for c in text[: 10 * MAX_TEXT_CHARACTERS])
    return " ".join(line.split())[:MAX_TEXT_CHARACTERS]


def has_secret_path(url: Url, login: Login | None) -> bool:
    password = url.password or (login.password if login else "")
    is_quoted = len(password) >= MIN_HIDDEN_CHARACTERS and any(
        password in text for text in (url.rest, unquote(url.rest))
    )
    return is_quoted or bool(_SECRET_IN_PATH.search(url.rest))


def shown(url: Url, login: Login | None) -> str:
    """With its path, which the user needs, unless that may hold a secret."""
    return f"{url}/…" if has_secret_path(url, login) else f"{url}{url.rest}"


def device_url(address: str) -> Url:
    """From `host`, `host:port` or the URL of the device service."""
    text = address.strip()
    if text.count(":") > 1 and re.fullmatch(r"[0-9A-Fa-f:]+", text):
        text = f"[{text}]"
    try:
        url = parse_url(text if scheme_of(text) else f"http://{text}")
    except ValueError as error:
        raise ConfigError(f"an address is HOST, HOST:PORT or an HTTP URL: {error}") from None
    if url.scheme not in ("http", "https"):
        raise ConfigError(
            f"{url} is not an ONVIF address; give a stream's URL to falconet cameras probe, "
            "or to falconet init --camera NAME URL"
        )
    if url.username is not None:
        raise ConfigError(f"leave the login out of the address {url}, and give --user")
    if re.fullmatch(r"/\d+", url.rest):
        raise ConfigError(f"{url.host}{url.rest} is a network; name each camera's own address")
    return url if url.rest.strip("/") else replace(url, rest=DEVICE_PATH)


def url_from_device(text: str, schemes: Sequence[str]) -> Url | None:
    """Without any login that the device has put into it. None if it cannot be used."""
    try:
        url = parse_url(text)
    except ValueError:
        return None
    return replace(url, username=None, password=None) if url.scheme in schemes else None


def service_url(named: Url, named_device: Url | None, reached: Url) -> Url:
    """Where to ask a service. The host is always the one that was reached.

    Behind a forwarded port, a device names its inner port for all its services.
    """
    if named_device and (named.scheme, named.port) != (named_device.scheme, named_device.port):
        return replace(named, host=reached.host)
    return replace(reached, rest=named.rest)


def profile_of(parsed: Mapping[str, Any]) -> Profile | None:
    """From onveef's dictionary. None for a profile without video."""
    source, encoder = parsed.get("video_source", {}), parsed.get("video_encoder")
    if not encoder:
        return None

    def number(key: str) -> int:
        value = encoder.get(key)
        return value if isinstance(value, int) and 0 < value < 100_000 else 0

    return Profile(
        parsed["token"],
        source.get("source_token", ""),
        source.get("token", ""),
        re.sub(r"[^a-z0-9-]", "", encoder["encoding"][:16].lower()),
        number("width"),
        number("height"),
        number("fps_limit"),
    )


def by_channel(profiles: Sequence[Profile]) -> list[list[Profile]]:
    """One list for each picture that the device has, in the device's order."""
    channels: list[list[Profile]] = []
    for source in dict.fromkeys(profile.source for profile in profiles):
        own = [profile for profile in profiles if profile.source == source]
        views = [[p for p in own if p.view == v] for v in dict.fromkeys(p.view for p in own)]
        # Views with several streams each are different pictures. A view for each stream is not.
        channels += views if all(len(view) > 1 for view in views) else [own]
    return channels


def main_and_substream(profiles: Sequence[Profile]) -> tuple[Profile, Profile | None]:
    """The largest stream, and the smallest that is still wide enough for a detector."""
    # JPEG costs far more bandwidth, and RTP carries it only up to 2040 pixels.
    video = [profile for profile in profiles if profile.codec != "jpeg"] or profiles
    main = max(video, key=lambda profile: profile.pixels)
    for candidates in (video, profiles):
        smaller = sorted(
            (p for p in candidates if 0 < p.pixels < main.pixels), key=lambda p: p.pixels
        )
        if smaller:
            return main, next((p for p in smaller if p.width >= MIN_SUBSTREAM_WIDTH), smaller[-1])
    return main, None
