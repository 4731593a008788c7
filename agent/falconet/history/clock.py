"""Measures the age of stored events on a box whose clock may be wrong.

By the date alone, one jump into the future would delete everything, and an event that is dated in
the future would stay for ever. So an event has two ages, and expires when either is too high:
the time that has passed by the kernel's timer, and the difference of the dates. The date is used
only when the clock agrees with the timer, or has disagreed for a whole day.

While the agent is stopped there is no timer. A wrong clock then looks like a long stop.
"""

from typing import NamedTuple

DAY = 86_400
MAX_STOP = 31 * DAY
"""A longer stop is treated as a jump of the clock."""
MAX_STEP = DAY
"""A larger step of the clock while the agent runs is a jump."""
DOUBT_SECONDS = DAY
EARLIEST_DATE = 1_735_689_600  # 2025: a clock that is earlier has not been set


class HistoryClock(NamedTuple):
    elapsed: float
    """Seconds since the history was created. It never jumps, and never goes back."""
    expected: float
    """What the system's clock should show."""
    shown: float
    """What the system's clock showed."""
    doubted: float = 0.0
    """For how many seconds the two have disagreed."""

    @property
    def earliest(self) -> float:
        """The date for deleting."""
        return min(self.expected, self.shown)

    @property
    def latest(self) -> float | None:
        """The date for storing. None if it is unknown."""
        return max(self.expected, self.shown) if self.shown >= EARLIEST_DATE else None

    def after_stop(self, shown: float) -> "HistoryClock":
        gap = shown - self.shown
        return self.after(gap if 0 <= gap <= MAX_STOP else 0.0, shown)

    def after(self, seconds: float, shown: float) -> "HistoryClock":
        """`seconds` have passed by the timer, and the system's clock is now at `shown`."""
        elapsed, expected = self.elapsed + seconds, self.expected + seconds
        if shown < EARLIEST_DATE:
            return HistoryClock(elapsed, expected, shown, self.doubted)
        # A box without a battery learns only now for how long it was off.
        limit = MAX_STOP if self.shown < EARLIEST_DATE else MAX_STEP
        is_plausible = -MAX_STEP <= shown - expected <= limit or expected < EARLIEST_DATE
        if is_plausible or self.doubted >= DOUBT_SECONDS:
            return HistoryClock(elapsed, shown, shown)
        return HistoryClock(elapsed, expected, shown, self.doubted + seconds)
