"""A camera's keys."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal, get_args

from pydantic import (
    AfterValidator,
    Field,
    ValidationInfo,
    field_validator,
)

from falconet.cameras.address import Address, parse_place
from falconet.config import area, scene
from falconet.config.section import Section
from falconet.config.values import (
    Several,
    Size,
    from_text,
    number,
    one_of,
)
from falconet.fence import Fence
from falconet.urls import Url

Publish = Literal["always", "detections", "changes", "never"]
Transport = Literal["tcp", "udp", "http"]


class CameraConfig(Section):
    reserved = ("motion",)

    url: Annotated[Url | Path, from_text(parse_place)]
    enabled: bool = True
    fps: float | None = number(default=None, gt=0, le=1000)
    models: Several[Annotated[str, AfterValidator(scene.model_name)]] | None = None
    durable: bool = False
    priority: float = number(default=1.0, ge=0.01, le=100)
    publish: Annotated[Publish, one_of(get_args(Publish), "value")] = "always"
    timeout: float = number(default=Address.timeout, ge=0.5, le=600)
    transport: Annotated[Transport, one_of(get_args(Transport), "transport")] = "tcp"
    size: Size | None = None
    format: Annotated[str, AfterValidator(str.lower)] | None = Field(None, pattern=r"^\w{1,32}$")
    crop: area.Crop | None = None
    tiles: area.Grid | None = None
    tile_overlap: float = number(default=0.2, ge=0, le=0.5)
    track: scene.Track = None
    filters: scene.Filters = Field((), max_length=scene.MAX_SHAPES)
    masks: scene.Named[scene.MaskConfig] = Field({}, max_length=scene.MAX_SHAPES)
    zones: scene.Named[scene.ZoneConfig] = Field({}, max_length=scene.MAX_SHAPES)
    lines: scene.Named[scene.LineConfig] = Field({}, max_length=scene.MAX_SHAPES)
    snapshots: scene.Snapshots = None

    @field_validator("size", "format")
    @classmethod
    def _is_for_a_device(cls, value: object, info: ValidationInfo) -> object:
        if "url" in info.data and not Address(info.data["url"]).is_device:
            raise ValueError("applies only to a V4L2 camera such as /dev/video0")
        return value

    @property
    def address(self) -> Address:
        return self.fenced(None)

    def rules(self) -> Iterator[tuple[tuple[str, str], scene.FilterConfig]]:
        """All that picks detections by label and model, with its key."""
        yield from ((("filters", str(n)), rule) for n, rule in enumerate(self.filters))
        for kind in ("masks", "zones", "lines"):
            yield from (((kind, name), rule) for name, rule in getattr(self, kind).items())

    def fenced(self, fence: Fence | None) -> Address:
        return Address(self.url, self.timeout, self.transport, self.size, self.format, fence)
