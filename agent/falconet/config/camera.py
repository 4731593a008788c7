"""A camera's keys."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal, get_args

from pydantic import (
    AfterValidator,
    Field,
    PlainValidator,
    ValidationInfo,
    field_validator,
)

from falconet.config import area, scene, stages
from falconet.config.history import Clips
from falconet.config.privacy import PrivacyConfig
from falconet.config.rules import MAX_CODE_RULES, MAX_RULES, RuleConfig
from falconet.config.section import Section
from falconet.config.tamper import Tamper
from falconet.config.values import (
    Several,
    Size,
    from_text,
    number,
    one_of,
)
from falconet.path_allowlist import PathAllowlist
from falconet.spelling import choose
from falconet.urls import Url
from falconet.video.address import DECODER_MODES, Address, parse_location
from falconet.video.decoded import MAX_ASPECT
from falconet.video.stills import is_still

Publish = Literal["always", "detections", "changes", "never"]
Decoding = Literal["auto", "software", "hardware"]
Transport = Literal["tcp", "udp", "http"]

_DECODING_DEVICE = r"gpu:[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]|v4l2:[!-~]{1,128}"
_NUMBER = r"\s*([0-9]{1,5}(?:\.[0-9]{1,20})?)\s*"


def _rotation(value: object) -> int:
    if str(value).strip() not in ("0", "90", "180", "270"):
        raise ValueError("must be 90, 180 or 270 degrees clockwise, or 0")
    return int(str(value))


def _decoder(value: object) -> str:
    text = str(value)
    if re.fullmatch(_DECODING_DEVICE, text, re.IGNORECASE):
        return text
    if re.match(r"gpu|cuda|v4l2|vaapi|qsv|nvdec|/dev|.*:", text, re.IGNORECASE):
        raise ValueError(
            "a decoding device is named by its ID, such as gpu:0000:00:02.0 or "
            "v4l2:bcm2835-codec; falconet doctor lists them"
        )
    return choose(text, DECODER_MODES, "decoder")


def _aspect(value: object) -> float:
    match = re.fullmatch(rf"{_NUMBER}(?:[:/xX\N{{MULTIPLICATION SIGN}}]{_NUMBER})?", str(value))
    if not match:
        raise ValueError("must be the picture's width and height, such as 16:9")
    width, height = float(match[1]), float(match[2] or 1)
    if not 0 < max(width, height) <= MAX_ASPECT * min(width, height):
        raise ValueError(f'must be from 1:{MAX_ASPECT} to {MAX_ASPECT}:1, such as "16:9" in quotes')
    return width / height


def _without_login(location: Url | Path) -> object:
    """For comparing, where the outcome must not confirm a guess at a password."""
    return (str(location), location.rest) if isinstance(location, Url) else location


def _is_pictures(location: Url | Path) -> bool:
    # Unlike pathlib, `isdir` does not raise for lack of permission.
    return isinstance(location, Path) and (is_still(location) or os.path.isdir(location))  # noqa: PTH112


class CameraConfig(Section):
    url: Annotated[Url | Path, from_text(parse_location)]
    """An RTSP, HTTP, RTMP or SRT stream, a snapshot URL, a V4L2 device, a video, a picture or a
    folder of pictures."""
    substream: Annotated[Url | Path, from_text(parse_location)] | None = None
    """The camera's second, smaller stream. Detectors and `motion` use it, and `url` is decoded only
    for detail. Boxes stay in pixels of `url`'s picture."""
    enabled: bool = True
    """Whether it is opened."""
    fps: float | None = number(default=None, gt=0, le=1000)
    """Frames a second to analyse. Default: every frame, or one snapshot or picture a second."""
    motion: scene.Motion = None
    """`true`, or these keys: frames are analysed only while something moves. Default: off."""
    models: Several[Annotated[str, AfterValidator(scene.model_name)]] | None = None
    """The models that get its frames. A cascade's later models run with their first one.
    Default: every model that takes pictures."""
    durable: bool = False
    """Whether its results go through the outbox, as events do."""
    priority: float = number(default=1.0, ge=0.01, le=100)
    """When cameras want more than a device can give, they get its time in this proportion."""
    publish: Annotated[Publish, one_of(get_args(Publish), "value")] = "always"
    """Which results go to the broker: all, those that found something, those that differ from the
    one before, or none."""
    timeout: float = number(default=Address.timeout, ge=0.5, le=600)
    """Seconds of silence after which a live stream is opened again."""
    transport: Annotated[Transport, one_of(get_args(Transport), "transport")] = "tcp"
    """How RTSP carries the video."""
    decoder: Annotated[str, PlainValidator(_decoder, Decoding | str)] = "auto"
    """What decodes the video: `auto` (hardware where it works, else software), `software`,
    `hardware`, or the ID of one decoding device, such as `gpu:0000:00:02.0`."""
    size: Size | None = None
    """The mode of a V4L2 camera, such as `1280x720`. Default: as the camera is set."""
    format: Annotated[str, AfterValidator(str.lower)] | None = Field(None, pattern=r"^\w{1,32}$")
    """The format of a V4L2 camera: `mjpeg`, `yuyv422`, `h264`… Default: a raw one, or `mjpeg`
    where raw is slow."""
    rotate: Annotated[int, PlainValidator(_rotation, Literal[0, 90, 180, 270])] = 0
    """Degrees clockwise to turn the picture, after the stream's own flag: 90, 180 or 270. Boxes,
    zones and `crop` refer to the turned picture."""
    aspect: Annotated[float, PlainValidator(_aspect, str | float)] | None = None
    """The true shape of the turned picture, such as `"16:9"`. Boxes stay in stored pixels.
    Default: as the stream's flag says."""
    crop: area.Crop | None = None
    """Left, top, right and bottom, in fractions of the frame and at least 0.01 apart. Its models
    see only this. Default: the whole frame."""
    tiles: area.Grid | None = None
    """Columns and rows, such as `3x2`; at most 64 tiles. A detector sees each, and then the
    whole."""
    tile_overlap: float = number(default=0.2, ge=0, le=0.5)
    """The fraction of a tile's side that it shares with the next."""
    regions: area.Regions = None
    """`auto`, or these keys: a detector looks closer where things move or are tracked.
    Default: off."""
    track: scene.Track = None
    """`true`, or these keys: detections get a `track_id`. Default: on if there are zones, lines
    or rules."""
    filters: scene.Filters = Field((), max_length=scene.MAX_MASKS_OR_FILTERS)
    """A detection stays only if it passes one of these. Default: all stay."""
    masks: scene.Named[scene.MaskConfig] = Field({}, max_length=scene.MAX_MASKS_OR_FILTERS)
    """Detections inside these are dropped."""
    zones: scene.Named[scene.ZoneConfig] = Field({}, max_length=scene.MAX_SHAPES)
    """Areas whose visits are events, and are counted."""
    lines: scene.Named[scene.LineConfig] = Field({}, max_length=scene.MAX_SHAPES)
    """Lines whose crossings are events, and are counted."""
    rules: scene.Named[RuleConfig] = Field({}, max_length=MAX_RULES)
    """Rules that raise alerts. Up to 32 may run code, and only the local file can add or change
    those."""
    snapshots: scene.Snapshots = None
    """`true`, or these keys. Without it no picture goes to the broker."""
    clips: Clips = None
    """`true`, or these keys: the history keeps a short video of each event. It needs `history`."""
    privacy: PrivacyConfig = PrivacyConfig()
    """What is hidden in every picture and clip. Only the local file can weaken it."""
    tamper: Tamper = None
    """`true`, or these keys: a camera that is covered, black, frozen or turned away raises an
    alert. Default: off."""

    @field_validator("size", "format")
    @classmethod
    def _is_for_a_device(cls, value: object, info: ValidationInfo) -> object:
        if "url" in info.data and not Address(info.data["url"]).is_device:
            raise ValueError("applies only to a V4L2 camera such as /dev/video0")
        return value

    @field_validator("substream")
    @classmethod
    def _pairs_with_url(cls, value: Url | Path | None, info: ValidationInfo) -> Url | Path | None:
        if value and (url := info.data.get("url")):
            if _without_login(value) == _without_login(url):
                raise ValueError("is the same as url; it must be the camera's smaller stream")
            if Address(url).is_device or Address(value).is_device:
                raise ValueError("does not apply to a V4L2 camera, which has only one stream")
            if isinstance(value, Path) != isinstance(url, Path):
                raise ValueError("and url must be two live streams, or two files")
            if _is_pictures(value) or _is_pictures(url):
                raise ValueError("and url must be videos, not pictures or folders")
        return value

    @field_validator("rules")
    @classmethod
    def _name_shapes(cls, rules: dict[str, RuleConfig], info: ValidationInfo) -> object:
        if sum(rule.runs_code for rule in rules.values()) > MAX_CODE_RULES:
            raise ValueError(f"at most {MAX_CODE_RULES} rules may run code")
        if not {"zones", "lines"} <= info.data.keys():
            return rules  # they have errors of their own
        checked, problems = {}, list[stages.StageProblem]()
        for name, rule in rules.items():
            try:
                checked[name] = rule.for_shapes(info.data["zones"], info.data["lines"])
            except ValueError as error:
                problems.append(((name,), str(error)))
        stages.refuse(problems)
        return checked

    @property
    def address(self) -> Address:
        return self.restricted_address(None)

    @property
    def tracking(self) -> scene.TrackConfig | None:
        """`track`, or its defaults if something else needs tracks."""
        needed = self.zones or self.lines or self.rules
        return self.track or (scene.TrackConfig() if needed else None)

    def detection_filters(self) -> Iterator[tuple[tuple[str, str], scene.FilterConfig]]:
        """All that picks detections by label and model, with its key."""
        yield from ((("filters", str(n)), rule) for n, rule in enumerate(self.filters))
        for kind in ("masks", "zones", "lines"):
            yield from (((kind, name), rule) for name, rule in getattr(self, kind).items())

    def restricted_address(self, allowlist: PathAllowlist | None) -> Address:
        return Address(
            self.url,
            timeout=self.timeout,
            transport=self.transport,
            size=self.size,
            input_format=self.format,
            allowlist=allowlist,
            decoder=self.decoder,
            rotate=self.rotate,
            aspect=self.aspect,
            substream=self.substream,
        )
