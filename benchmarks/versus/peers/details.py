"""A peer's detail work: a second model on each new track, and a snapshot of each visit to a zone.

The tracker is the simplest that works here: a box continues the track that it overlaps most.
"""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from itertools import count

import cv2

from .detectors import DETECTORS, Array, Found
from .job import HEIGHT, TABLE, WIDTH, Job
from .publisher import Publisher
from .runtimes import on_openvino

PERSON = 0
LOST_SECONDS = 1.0
RESULTS_TO_ENTER = 3  # as falconet's `enter_after` at 5 frames a second
JPEG_QUALITY = 85  # as falconet's
SECOND = DETECTORS["picodet"]

Picture = Callable[[], Array]
"""Gives the full picture in BGR. It costs nothing unless it is called."""
Examine = Callable[[Array], Found]
"""Runs the second model on a crop of that model's size."""


def second_model(job: Job) -> Examine:
    """On OpenVINO, which runs PicoDet more than twice as fast as ONNX Runtime does."""
    infer, in_use = on_openvino(job.second_model, threads=1), threading.Lock()

    def examine(small: Array) -> Found:
        with in_use:
            return SECOND.detections(infer(SECOND.tensor(small)))

    return examine


@dataclass
class PeerTrack:
    box: list[float]
    id: int | None = None
    """Given at the second detection, so that a single false one costs no crop."""
    answer: Found = field(default_factory=list)
    seen: float = 0.0
    results_inside: int = 0


class DetailPublisher:
    """For one camera. Without a second model, it only passes the results on."""

    def __init__(self, camera: int, publisher: Publisher, examine: Examine | None) -> None:
        self._camera, self._publisher, self._examine = camera, publisher, examine
        self._tracks: list[PeerTrack] = []
        self._ids = count(1)

    def send(self, frame: int, found: Found, picture: Picture, gated: bool = False) -> None:
        if not self._examine:
            self._publisher.send(self._camera, frame, found, gated)
            return
        now, picture = time.monotonic(), cache(picture)
        self._tracks = [track for track in self._tracks if now - track.seen < LOST_SECONDS]
        people, tracks = [one for one in found if one[0] == PERSON], []
        for _, _, box in people:
            track = max(self._tracks, key=lambda t: _shared_area(t.box, box), default=None)
            if not (track and _shared_area(track.box, box)):
                self._tracks.append(track := PeerTrack(box))
            elif track.id is None:
                left, top, right, bottom = map(int, box)
                crop = picture()[top : bottom + 1, left : right + 1]
                track.id, track.answer = next(self._ids), self._examine(SECOND.shrink(crop))
            track.box, track.seen = box, now
            tracks.append((track.id, track.answer))
            if _is_at_table(box):
                track.results_inside += 1
                if track.results_inside == RESULTS_TO_ENTER:
                    self._publisher.send_entry(self._camera, _snapshot(picture(), people))
        self._publisher.send(self._camera, frame, people, gated, tracks)


def publishers(job: Job) -> list[DetailPublisher]:
    """One for each camera, for a peer that is one process."""
    publisher, examine = Publisher(job), second_model(job) if job.second_model else None
    return [DetailPublisher(camera, publisher, examine) for camera in range(len(job.sources))]


def _shared_area(a: list[float], b: list[float]) -> float:
    width, height = min(a[2], b[2]) - max(a[0], b[0]), min(a[3], b[3]) - max(a[1], b[1])
    return max(width, 0) * max(height, 0)


def _is_at_table(box: list[float]) -> bool:
    left, top, right, bottom = TABLE
    return left <= (box[0] + box[2]) / 2 / WIDTH <= right and top <= box[3] / HEIGHT <= bottom


def _snapshot(bgr: Array, people: Found) -> bytes:
    for _, _, box in people:
        left, top, right, bottom = map(int, box)
        cv2.rectangle(bgr, (left, top), (right, bottom), (0, 0, 255), 3)
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1].tobytes()
