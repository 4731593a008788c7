"""falconet's tracker and lines, for boxes that do not come from its own pipeline."""

import itertools
from pathlib import Path
from typing import Any

from falconet.analytics.events import SceneInput
from falconet.analytics.scene import Scene
from falconet.config.camera import CameraConfig
from falconet.config.load import from_flags

from . import pets
from .runs import Settings, crossings_among
from .scenes import PETS
from .score import Crossing
from .video import Size


class LineCounter:
    def __init__(self, lines: Settings, size: Size) -> None:
        self.crossings: list[Crossing] = []
        self._size = size
        self._scene = Scene("c", itertools.count(1))
        camera = from_flags(CameraConfig, {"url": ".", "lines": lines})
        self._scene.configure(self._scene.prepare(camera))

    def add(self, frame: int, detections: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Returns the detections with their `track_id`."""
        given = SceneInput("m", frame / pets.RATE, "", frame, *self._size, detections)
        tracked = self._scene.track(given)
        self.crossings += crossings_among(self._scene.apply_rules("m", tracked).events)
        return [dict(detection) for detection in tracked]


def count_labelled_boxes(data: Path) -> list[Crossing]:
    """What a perfect detector would count in PETS: the errors of the tracker and lines alone."""
    counter = LineCounter(PETS.lines(), PETS.size)
    for frame, boxes in itertools.groupby(sorted(pets.boxes(data)), lambda box: box.frame):
        counter.add(frame, [{"label": "person", "score": 1.0, "box": box[2:]} for box in boxes])
    return counter.crossings
