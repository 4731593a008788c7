"""Not decoding the frames that `fps` would throw away.

A frame that no other refers to can be left out at no cost to the rest: any in MJPEG, and the plain
B-frames of H.264. Only the decoder knows which those are, so it is told for each packet that it may
leave it out. What it did shows when a later frame comes out without it.

H.265 is decoded whole: its "non-reference" pictures may be needed by a higher temporal layer.
"""

import bisect
import time
from collections.abc import Sequence
from typing import Protocol

MAX_PENDING = 64  # far more than a decoder holds back; only broken timestamps get here
LONGEST_BLIND_SECONDS = 0.5  # only a picture shows that the camera is well


class Appetite(Protocol):
    """Frames are given by their timestamps. `interval` is the usual time between two."""

    def wants(self, coming: Sequence[float | None], interval: float, exact: bool) -> bool:
        """Whether the last of these is to be analysed. Unless `exact`, the next may do too."""

    def missed(self, pts: float | None, interval: float) -> None:
        """Called in the order in which frames are shown."""


class WholeFrames:
    """For a codec whose every frame stands alone."""

    def __init__(self, appetite: Appetite, interval: float) -> None:
        self._appetite = appetite
        self._interval = interval
        self._look_at = 0.0

    def skips(self, pts: float | None) -> bool:
        now = time.monotonic()
        if now >= self._look_at or self._appetite.wants([pts], self._interval, True):
            self._look_at = now + LONGEST_BLIND_SECONDS
            return False
        self._appetite.missed(pts, self._interval)
        return True


class SpareFrames:
    """For H.264."""

    def __init__(self, appetite: Appetite, interval: float) -> None:
        self._appetite = appetite
        self._interval = interval
        self._pending: list[tuple[float, bool]] = []
        self._trusted = False
        self._broken = False

    def may_skip(self, pts: float | None) -> bool:
        """For each packet, in the order of decoding."""
        self._broken |= len(self._pending) >= MAX_PENDING and self._trusted
        if pts is None or self._broken:
            return False
        # A frame that nothing refers to comes after all those that are shown before it.
        place = bisect.bisect(self._pending, (pts, True))
        coming = [*(earlier for earlier, _ in self._pending[:place]), pts]
        spare = self._trusted and not self._appetite.wants(coming, self._interval, False)
        self._pending.insert(place, (pts, spare))
        del self._pending[:-MAX_PENDING]  # as before a live stream's first key frame
        return spare

    def came_out(self, pts: float | None, interlaced: bool) -> None:
        # Fields may come in packets of their own, which would be counted as frames.
        self._broken |= interlaced
        place = 0 if pts is None else bisect.bisect(self._pending, (pts, True))
        settled, self._pending = self._pending[:place], self._pending[place:]
        self._trusted = bool(settled) and settled[-1][0] == pts
        for earlier, spare in settled:
            if spare and earlier != pts:
                self._appetite.missed(earlier, self._interval)
