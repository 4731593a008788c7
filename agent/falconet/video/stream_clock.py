"""One connection's timestamps as a steady time, and how that time relates to other clocks."""

import math
from collections import deque

MAX_STEP = 5.0  # seconds; B-frames and network delays stay below this
ORIGIN_SECONDS = 10.0  # long enough to see an undelayed packet, and too short for clocks to drift
MIN_INTERVAL, MAX_INTERVAL = 1 / 240, 2.0
INTERVAL_STEPS = 64


class StreamClock:
    """Its time is the stream's timestamps in seconds, continued across gaps and jumps in them.

    One thread calls `advance`. Any thread may read.
    """

    def __init__(self, interval: float, start: float | None = None) -> None:
        """`interval` is a first guess. `start` is the timestamp of a file's first frame."""
        self.newest = -math.inf
        self.shift = -(start or 0.0)
        """The time minus the timestamp."""
        self.has_jumped = False
        self.exact_from = -math.inf
        """Earlier times do not fit later ones. RTSP's first packet has no timestamp."""
        self.sender_origin: float | None = None
        """The sender's wall clock at time 0, by its RTCP sender reports."""
        self._guess = interval
        self._has_timestamps = False
        self._count = 0
        self._steps: deque[tuple[int, float]] = deque(maxlen=INTERVAL_STEPS)
        """For each step of `newest`: how many packets came before it, and the time before it."""
        self._arrived = self._window_start = 0.0
        self._origins = math.inf, math.inf  # in the window before, and in this one

    @property
    def origin(self) -> float:
        """Live only: time 0 on the monotonic clock, by the recent packet with the least delay."""
        return min(self._origins)

    @property
    def interval(self) -> float:
        """Seconds from one frame to the next. A live stream's own statement is often wrong."""
        found, steps = self._guess, self._steps
        if len(steps) > 4:
            (first, start), (last, end) = steps[0], steps[-1]
            found = (end - start) / (last - first)
        return min(max(found, MIN_INTERVAL), MAX_INTERVAL)

    def advance(self, pts: float | None, is_keyframe: bool, arrived: float = 0.0) -> float:
        """The time of the next packet. `arrived` is 0 for a file."""
        waited, self._arrived = arrived - self._arrived, arrived
        is_first = not self._count
        if pts is None:
            time = 0.0 if is_first else self.newest + (waited if arrived else self._guess)
        else:
            time = pts + self.shift
            step = time - self.newest
            # A keyframe is shown after all frames that came before it.
            is_jump = step < (0 if is_keyframe else -MAX_STEP) or step > waited + MAX_STEP
            if not is_first and (is_jump or not self._has_timestamps):
                time = self.newest + max(waited, self.interval)
                self.shift = time - pts
                if not self._has_timestamps:
                    self.exact_from = time
                self.has_jumped, self.sender_origin = self._has_timestamps, None
            self._has_timestamps = True
        if time > self.newest:
            if not is_first:
                self._steps.append((self._count, self.newest))
            self.newest = time
            if arrived:
                self._note_origin(arrived - time, arrived)
        self._count += 1
        return time

    def _note_origin(self, origin: float, now: float) -> None:
        before, current = self._origins
        if now - self._window_start > ORIGIN_SECONDS:
            self._window_start, self._origins = now, (current, origin)
        elif origin < current:
            self._origins = before, origin
