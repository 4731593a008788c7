"""A camera's `tamper` keys."""

from typing import Annotated

from pydantic import BeforeValidator

from falconet.config.section import Section
from falconet.config.values import number, switch


class TamperConfig(Section):
    after: float = number(default=10.0, ge=1, le=3600)
    """Seconds for which the picture must be wrong before the alert."""


Tamper = Annotated[TamperConfig | None, BeforeValidator(switch)]
