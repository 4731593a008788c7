"""A camera's `privacy` keys."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from falconet.config.model import ModelConfig
from falconet.config.scene import MAX_MASKS_OR_FILTERS, Named
from falconet.config.section import Section
from falconet.config.shapes import Polygon
from falconet.config.values import Several
from falconet.spelling import suggest, unknown


class PrivacyAreaConfig(Section):
    points: Polygon
    """Its corners, as x and y in fractions of the frame."""


class PrivacyConfig(Section):
    blur: Several[Annotated[str, Field(min_length=1, max_length=256)]] = Field((), max_length=100)
    """Detections with these labels are made unrecognisable in every picture and clip."""
    areas: Named[PrivacyAreaConfig] = Field({}, max_length=MAX_MASKS_OR_FILTERS)
    """These areas are black in every picture and clip."""
    allow_remote_devices: bool = False
    """Whether the camera's models may run on a `remote:` device, which gets the clear pixels."""

    @property
    def is_on(self) -> bool:
        return bool(self.blur or self.areas)

    def label_problem(self, detected: Sequence[str]) -> str | None:
        """`detected` has the `detected_labels` of all of the camera's first models."""
        for label in unknown(self.blur, detected):
            hint = f"; {suggest(label, detected)}" if detected else ""
            return f"privacy.blur: no first model of the camera detects {label!r}{hint}"
        return None


def detected_labels(model: ModelConfig, kind: str, labels: Sequence[str]) -> Sequence[str]:
    """Those of a loaded model's labels for which it can give a box."""
    if kind != "detections":
        return ()
    left_out = set(unknown(labels, model.only)) if model.only else ()
    return [label for label in labels if label not in left_out]
