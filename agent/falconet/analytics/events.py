"""What goes into a scene, and what comes out. The fields of events are a public contract."""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Detection = Mapping[str, Any]
Event = dict[str, Any]
Occupancy = dict[str, Any]


@dataclass(frozen=True, slots=True)
class SceneInput:
    """One model's result for one frame."""

    model: str
    scene_time: float
    """Seconds on a clock that never goes back: a monotonic one, or a file's running time."""
    time: str
    """The frame's wall time, in ISO 8601, as it is published."""
    frame: int
    width: int
    height: int
    detections: Sequence[Detection]
    idle_seconds: float = 0.0
    """The total time so far that the motion gate has skipped because nothing moved."""
    pixel_aspect: float = 1.0
    pts: float | None = None

    @property
    def aspect(self) -> float:
        return self.width * self.pixel_aspect / self.height


def new_event_id() -> str:
    return uuid.uuid4().hex


def left_id(entered_id: str) -> str:
    """A visit's `left` has the same ID whoever makes it, so a repeat after a crash can be told."""
    return uuid.uuid5(uuid.UUID(entered_id), "left").hex


def left_for(entered: Mapping[str, Any], reason: str = "restart") -> Event:
    """The `left` for an `entered` whose scene no longer exists. The duration is unknown."""
    fields = {key: value for key, value in entered.items() if key not in ("seq", "snapshot")}
    if "id" in entered:
        fields["id"] = left_id(entered["id"])
    return fields | {"type": "left", "reason": reason, "duration": None}
