"""The keys for tracks, zones, lines, masks, motion, snapshots and Home Assistant."""

from typing import Annotated, Literal, TypeVar, get_args

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, model_validator

from falconet.config.section import Section
from falconet.config.shapes import Polygon, Segment
from falconet.config.values import (
    Name,
    Several,
    Size,
    ValidationContext,
    check_prefix,
    number,
    one_of,
    switch,
)
from falconet.spelling import choose

MAX_SHAPES = 256  # each of zones and lines, on one camera: a car park has a zone for each bay
MAX_MASKS_OR_FILTERS = 32  # each of filters, masks and motion masks
DAY = 86_400

_T = TypeVar("_T")
Anchor = Literal["bottom", "centre"]
EventType = Literal["entered", "left", "crossed", "dwelling", "alert"]


def model_name(name: str, info: ValidationInfo) -> str:
    assert isinstance(info.context, ValidationContext)
    return info.context.model(name)


def _none_if_off(value: object) -> object:
    return {} if str(value).lower() in ("false", "none", "[]") else value


def _anchor(value: object) -> str:
    word = str(value).lower()
    return "centre" if word == "center" else choose(word, get_args(Anchor), "anchor")


def _area(fraction: float) -> float:
    if not 0 <= fraction <= 1:
        raise ValueError("must be a fraction of the frame's area, from 0 to 1, not pixels")
    return fraction


class TrackConfig(Section):
    lost_after: float = number(default=2.0, ge=0.1, le=60)
    """A track ends when it has not been detected for this many seconds, and in two results."""
    still_lost_after: float = number(default=60.0, ge=0, le=DAY)
    """The longest time, in seconds, that a stationary object's track is kept without a
    detection."""


class FilterConfig(Section):
    labels: Several[Annotated[str, Field(min_length=1, max_length=256)]] | None = Field(
        None, min_length=1, max_length=100
    )
    """Only detections with one of these labels, in any letter case. Default: any."""
    models: Several[Annotated[str, AfterValidator(model_name)]] | None = Field(
        None, min_length=1, max_length=64
    )
    """Only detections of these models. Default: any."""
    min_score: float = number(default=0.0, ge=0, le=1)
    """Only detections with at least this score. The model's `threshold` is applied first."""
    min_area: Annotated[float, AfterValidator(_area)] = 0.0
    """Only boxes that cover at least this fraction of the frame, from 0 to 1."""
    max_area: Annotated[float, AfterValidator(_area)] = 1.0
    """Only boxes that cover at most this fraction, from 0 to 1."""

    @model_validator(mode="after")
    def _check_area_range(self) -> "FilterConfig":
        if self.min_area >= self.max_area:
            raise ValueError("min_area must be less than max_area")
        return self


class ShapeConfig(FilterConfig):
    anchor: Annotated[Anchor, BeforeValidator(_anchor)] = "bottom"
    """Which point of a box is tested: the middle of its bottom edge, or its centre. Use `centre`
    for a camera that looks straight down."""


class MaskConfig(ShapeConfig):
    points: Polygon
    """3 to 64 corners, each `[x, y]` in fractions of the frame from its top left."""


class ZoneConfig(ShapeConfig):
    points: Polygon
    """The corners, as for a mask."""
    enter_after: float = number(default=0.3, ge=0, le=DAY)
    """Seconds inside before `entered`."""
    leave_after: float = number(default=1.0, ge=0, le=DAY)
    """Seconds outside before `left`."""
    dwell_after: float = number(default=30.0, ge=0, le=DAY)
    """Seconds inside before `dwelling`; 0 for never."""
    grace: float = number(default=0.0, ge=0, le=DAY)
    """Seconds for which a visit waits while the camera is down or the agent restarts. It continues
    if the same object is then in the same place. With 0, it ends at once."""


class LineConfig(ShapeConfig):
    points: Segment
    """Its two ends, each `[x, y]` in fractions of the frame. For a line drawn from left to right,
    `in` is downwards."""
    cross_after: float = number(default=0.2, ge=0, le=60)
    """Seconds on the far side before `crossed`."""


class SnapshotsConfig(Section):
    events: Several[Annotated[EventType, one_of(get_args(EventType), "event")]] = Field(
        ("entered", "crossed", "dwelling", "alert"), max_length=8
    )
    """The events that publish a picture."""
    on_request: bool = False
    """Whether a picture can be requested over MQTT."""
    size: Size = (1280, 720)
    """The picture is shrunk to fit inside this."""


Named = Annotated[dict[Name, _T], BeforeValidator(_none_if_off)]


class MotionMaskConfig(Section):
    points: Polygon
    """Its corners, as x and y in fractions of the frame."""


class MotionConfig(Section):
    threshold: int = Field(20, ge=1, le=254)
    """How much the brightness (0 to 255) of a small area must change to count as motion."""
    min_area: Annotated[float, AfterValidator(_area)] = 0.0001
    """More than this fraction of the frame, or of the crop, must change."""
    linger: float = number(default=1.0, ge=0.1, le=3600)
    """Seconds for which analysis continues after the last motion. With tracking, it is at least
    as long as `lost_after`."""
    look_every: float = number(default=10.0, ge=0.1, le=600)
    """A scene without motion is still analysed once in this many seconds."""
    doze: bool = True
    """Whether only keyframes are decoded while there is no motion."""
    masks: Named[MotionMaskConfig] = Field({}, max_length=MAX_MASKS_OR_FILTERS)
    """Changes inside these areas are ignored. Use them for a clock or a tree."""


class HomeAssistantConfig(Section):
    enabled: bool = False
    """Whether to announce cameras, zones, lines, models and devices."""
    prefix: Annotated[str, AfterValidator(check_prefix)] = "homeassistant"
    """The discovery prefix of Home Assistant's MQTT integration."""


Track = Annotated[TrackConfig | None, BeforeValidator(switch)]
# Unlike other sections, an empty `motion` is off: stored configs may use it with that meaning.
Motion = Annotated[MotionConfig | None, BeforeValidator(lambda v: None if v == {} else switch(v))]
Snapshots = Annotated[SnapshotsConfig | None, BeforeValidator(switch)]
Filters = Annotated[
    tuple[FilterConfig, ...], BeforeValidator(lambda v: [v] if isinstance(v, dict) else v)
]
