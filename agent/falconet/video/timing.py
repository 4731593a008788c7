"""When a file's frames are due, and which frames a rate limit lets through."""

LONGEST_STEP = 60.0  # a longer jump between timestamps is a splice, not a pause
PTS_ROUNDING = 0.001  # Matroska keeps timestamps to a millisecond


class Timeline:
    """A file's running time. It always rises, despite loops, splices and missing timestamps."""

    def __init__(self) -> None:
        self._position: float | None = None
        self._pts: float | None = None

    def copy(self) -> "Timeline":
        """Several times as fast as `copy.copy`; it runs for every packet when `fps` is set."""
        twin = Timeline()
        twin._position, twin._pts = self._position, self._pts
        return twin

    def advance(self, pts: float | None, interval: float) -> float:
        step = pts - self._pts if pts is not None and self._pts is not None else 0
        self._pts = pts
        if self._position is None:
            self._position = 0.0
        else:
            self._position += step if 0 < step <= LONGEST_STEP else interval
        return self._position


class Pacer:
    """Plays a file at its own speed."""

    MAX_LAG = 1.0  # seconds; after a longer delay, playing continues without catching up

    def __init__(self) -> None:
        self._origin: float | None = None

    def wait(self, position: float, now: float) -> float:
        if self._origin is None or now - position - self._origin > self.MAX_LAG:
            self._origin = now - position
        return max(0.0, self._origin + position - now)


class Sampler:
    """Lets `fps` frames a second through, evenly.

    Credit carries over, up to one frame's worth. A plain minimum gap would turn 25 frames a second
    into 8.3 when asked for 10, and would halve a jittery camera that runs at just the rate asked.
    """

    def __init__(self, fps: float | None) -> None:
        self._fps = fps
        self._credit = 1.0
        self._last: float | None = None

    def copy(self) -> "Sampler":
        twin = Sampler(self._fps)
        twin._credit, twin._last = self._credit, self._last
        return twin

    def takes(self, scene_time: float) -> bool:
        due = self.is_due(scene_time)
        self._credit, self._last = self._credit_at(scene_time) - due, scene_time
        return due

    def restart(self, scene_time: float, head_start: float) -> None:
        """Continue as if a frame was taken now, and was `head_start` intervals overdue."""
        self._credit, self._last = head_start, scene_time

    def is_due(self, scene_time: float, overdue: float = 0.0) -> bool:
        """`overdue` is in intervals of `fps`."""
        return (
            not self._fps or self._credit_at(scene_time) >= 1 + overdue - PTS_ROUNDING * self._fps
        )

    @property
    def next_due(self) -> float:
        """The scene time from which a frame is due."""
        if self._fps is None or self._last is None:
            return 0.0
        return self._last + (1 - self._credit) / self._fps - PTS_ROUNDING

    def _credit_at(self, scene_time: float) -> float:
        if self._fps is None or self._last is None:
            return 1.0
        return min(2.0, self._credit + (scene_time - self._last) * self._fps)
