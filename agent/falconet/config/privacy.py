"""A camera's `privacy` keys."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Annotated

from pydantic import Field

from falconet.config.model import ModelConfig
from falconet.config.scene import MAX_MASKS_OR_FILTERS, Named
from falconet.config.section import Section
from falconet.config.shapes import Point, Polygon
from falconet.config.stages import takes_text, with_stages
from falconet.config.values import Several
from falconet.spelling import suggest, unknown
from falconet_drivers.servers import REMOTE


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

    @property
    def labels(self) -> frozenset[str]:
        return frozenset(map(str.casefold, self.blur))

    @property
    def polygons(self) -> frozenset[tuple[Point, ...]]:
        return frozenset(area.points for area in self.areas.values())

    @property
    def digest(self) -> str | None:
        """Names what is hidden. A retained picture carries it, so that a change can be noticed."""
        hidden = repr((sorted(self.labels), sorted(self.polygons)))
        return hashlib.sha256(hidden.encode()).hexdigest()[:16] if self.is_on else None

    def hides_all_of(self, other: "PrivacyConfig") -> bool:
        return self.labels >= other.labels and self.polygons >= other.polygons

    def remote_problem(
        self, listed: Sequence[str] | None, models: Mapping[str, ModelConfig]
    ) -> str | None:
        """`listed` is the camera's `models`. `auto` never picks a server, so it needs no check."""
        if not self.is_on or self.allow_remote_devices:
            return None
        first = [n for n in (models if listed is None else listed) if not takes_text(models[n])]
        for name, model in with_stages(first, models).items():
            for device in (*model.devices, *model.fallback):
                if device.partition(":")[0].lower() == REMOTE:
                    return (
                        f"model {name} would send this camera's clear pixels to {device}; to allow "
                        "that, set privacy.allow_remote_devices in the local config file"
                    )
        return None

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
