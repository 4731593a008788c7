"""The `crop`, `tiles` and `regions` keys: the regions of interest (ROI) for a camera's models."""

import re
from typing import Annotated

from pydantic import BeforeValidator, Field, PlainValidator

from falconet.config.section import Section
from falconet.config.values import number, switch

MAX_TILES = 64
SMALLEST_CROP = 0.01

Fractions = tuple[float, float, float, float]


def _crop(value: object) -> Fractions:
    try:
        x1, y1, x2, y2 = map(float, value if isinstance(value, list | tuple) else ())
    except (TypeError, ValueError):
        raise ValueError("must be left, top, right, bottom, such as [0.25, 0, 0.75, 0.5]") from None
    if not all(0 <= edge <= 1 for edge in (x1, y1, x2, y2)):
        raise ValueError("must be in fractions of the frame, from 0 to 1, not in pixels")
    if min(x2 - x1, y2 - y1) < SMALLEST_CROP:
        raise ValueError(
            f"is left, top, right, bottom, and must be at least {SMALLEST_CROP} wide and high"
        )
    return x1, y1, x2, y2


def _grid(value: object) -> tuple[int, int]:
    text = "x".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    match = re.fullmatch(r"\s*([0-9]{1,3})\s*[xX*,\N{MULTIPLICATION SIGN}]\s*([0-9]{1,3})\s*", text)
    if not match or not 0 < int(match[1]) * int(match[2]) <= MAX_TILES:
        raise ValueError(f"must be columns and rows, such as 3x2, and at most {MAX_TILES} tiles")
    return int(match[1]), int(match[2])


class RegionsConfig(Section):
    budget: int = Field(3, ge=2, le=16)
    """The most inferences for one frame. Most frames take one."""
    look_every: float = number(default=2.0, ge=0.1, le=600)
    """The whole frame, with its `tiles`, is analysed at least once in this many seconds."""


def _auto(value: object) -> object:
    if str(value).lower() == "auto":
        return {}
    try:
        return switch(value)
    except ValueError:
        raise ValueError("must be auto, false, or the keys budget and look_every") from None


Regions = Annotated[RegionsConfig | None, BeforeValidator(_auto)]
Crop = Annotated[Fractions, PlainValidator(_crop, list[float])]
Grid = Annotated[tuple[int, int], PlainValidator(_grid, str | list[int])]
