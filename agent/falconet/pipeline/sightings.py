"""The best sighting of each track: the frame in which it was largest, surest and not cut off.

A picture is made only when an event needs it, so a sighting holds its whole frame. A car park has
more tracks than frames fit in memory. Its tracks then share a few frames, which show them all.
"""

import math
from collections.abc import Collection, Iterable
from typing import NamedTuple

from falconet.analytics.events import Detection
from falconet.video.metadata import CapturedFrame, FrameMeta

MAX_FRAMES = 12
MAX_PIXELS = 6 * 1920 * 1080  # of all held frames: about 19 MB
MIN_FRAMES = 2
EDGE_FRACTION = 0.01
CUT_OFF_WEIGHT = 0.25
MIN_GAIN = 1.1  # or the noise of a parked car's box would give each car a frame of its own


class Sighting(NamedTuple):
    captured: CapturedFrame
    detection: Detection
    quality: float

    @property
    def is_cut_off(self) -> bool:
        return _is_cut_off(self.detection, self.captured.meta)


class BestSightings:
    """For the tracks of one model."""

    def __init__(self) -> None:
        self.by_track: dict[int, Sighting] = {}

    def add(self, captured: CapturedFrame, detections: Iterable[Detection]) -> None:
        current = {
            found["track_id"]: Sighting(captured, found, _quality(found, captured.meta))
            for found in detections
            if found.get("track_id") is not None
        }
        for track, sighting in current.items():
            best = self.by_track.get(track)
            if best is None or sighting.quality > MIN_GAIN * best.quality:
                self.by_track[track] = sighting
        self._release_frames(captured, current)

    def keep_only(self, tracks: Collection[int | None]) -> None:
        self.by_track = {n: sighting for n, sighting in self.by_track.items() if n in tracks}

    def _release_frames(self, captured: CapturedFrame, current: dict[int, Sighting]) -> None:
        """Moves to the current frame those tracks that lose least by it."""
        fitting = MAX_PIXELS // (captured.meta.width * captured.meta.height)
        most = max(MIN_FRAMES, min(fitting, MAX_FRAMES))
        earlier: dict[int, list[int]] = {}
        for track, sighting in self.by_track.items():
            if sighting.captured is not captured:
                earlier.setdefault(id(sighting.captured), []).append(track)

        def loss(tracks: list[int]) -> tuple[int, float]:
            """A track that is not in the current frame would have no sighting at all."""
            seen = [track for track in tracks if track in current]
            worse = sum(self.by_track[track].quality - current[track].quality for track in seen)
            return len(tracks) - len(seen), worse

        if (excess := len(earlier) + 1 - most) > 0:
            for tracks in sorted(earlier.values(), key=loss)[:excess]:
                for track in tracks:
                    if track in current:
                        self.by_track[track] = current[track]
                    else:
                        del self.by_track[track]


def _quality(found: Detection, meta: FrameMeta) -> float:
    x1, y1, x2, y2 = found["box"]
    size = math.sqrt(max(0, (x2 - x1) * (y2 - y1)))
    return float(found["score"]) * size * (CUT_OFF_WEIGHT if _is_cut_off(found, meta) else 1)


def _is_cut_off(found: Detection, meta: FrameMeta) -> bool:
    x1, y1, x2, y2 = found["box"]
    return bool(min(x1, y1, meta.width - x2, meta.height - y2) < EDGE_FRACTION * meta.height)
