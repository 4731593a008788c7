"""When an accelerator is next needed, so that a shadow model can use the time before that.

An inference cannot be interrupted. Starting a shadow whenever the device is free would delay the
next frame, by up to a whole inference. But cameras are regular, so that frame can be predicted, and
a shadow starts only if it will end in time. A frame that cannot be predicted, such as the first
after a still scene, waits for at most one shadow.
"""

from collections import deque
from collections.abc import Hashable
from itertools import pairwise

REMEMBERED_FRAMES = 8
BUSY_SECONDS = 5.0  # a process that dies during an inference must not block shadows for ever
LATE_SECONDS = 0.1  # a frame is waited for as long as its interval, and this much longer
FIRST_INTERVAL = 1.0  # assumed until a second frame has come


class DeviceDemand:
    """The live frames that one process gives to one device."""

    def __init__(self) -> None:
        self._frames: dict[Hashable, deque[float]] = {}
        self._expected: dict[Hashable, tuple[float, float]] = {}

    def add_frame(self, stream: Hashable, now: float) -> None:
        """`stream` stands for one camera and one model."""
        times = self._frames.setdefault(stream, deque(maxlen=REMEMBERED_FRAMES))
        times.append(now)
        intervals = [later - earlier for earlier, later in pairwise(times)]
        latest = 2 * max(intervals, default=FIRST_INTERVAL) + LATE_SECONDS
        self._expected[stream] = now + min(intervals, default=0.0), now + latest

    def next_need(self, now: float, is_busy: bool) -> tuple[float, float]:
        """From when the device may be needed, and until when that holds."""
        if is_busy:
            return now, now + BUSY_SECONDS
        for stream in [stream for stream, (_, until) in self._expected.items() if until < now]:
            del self._expected[stream], self._frames[stream]
        return min(self._expected.values(), default=(0.0, 0.0))
