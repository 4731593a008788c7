"""A camera's `tamper` keys."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from falconet.config.section import Section
from falconet.config.values import number, switch


class TamperConfig(Section):
    after: float = number(default=10.0, ge=1, le=3600)
    """Seconds for which the picture must be wrong before the alert."""
    view: int = Field(1, ge=0, le=1 << 62)
    """Change this number to accept what the camera shows now as its right view."""


Tamper = Annotated[TamperConfig | None, BeforeValidator(switch)]
