"""A camera's `privacy` keys."""

from typing import Annotated

from pydantic import Field

from falconet.config.scene import MAX_MASKS_OR_FILTERS, Named
from falconet.config.section import Section
from falconet.config.shapes import Polygon
from falconet.config.values import Several


class PrivacyAreaConfig(Section):
    points: Polygon
    """Its corners, as x and y in fractions of the frame."""


class PrivacyConfig(Section):
    blur: Several[Annotated[str, Field(min_length=1, max_length=256)]] = Field((), max_length=100)
    """Detections with these labels are made unrecognisable in every picture and clip."""
    areas: Named[PrivacyAreaConfig] = Field({}, max_length=MAX_MASKS_OR_FILTERS)
    """These areas are black in every picture and clip."""

    @property
    def is_on(self) -> bool:
        return bool(self.blur or self.areas)
