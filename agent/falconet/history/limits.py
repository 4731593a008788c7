"""How much room the history may take, and what it deletes first."""

from collections.abc import Mapping
from typing import NamedTuple

MIB = 1 << 20
MAX_LOG_BYTES = 16 * MIB
FREE_MARGIN = 32 * MIB
"""For the outbox's log and ours, and for the config's revisions."""
SMALLEST_ROOM = MIB
"""Giving up the last events would not help the outbox."""


class Limits(NamedTuple):
    days: float
    max_bytes: int

    @property
    def seconds(self) -> float:
        return self.days * 86_400

    @property
    def log_bytes(self) -> int:
        """The part of `max_bytes` that is left for SQLite's write-ahead log."""
        return min(self.max_bytes // 4, MAX_LOG_BYTES)

    @property
    def data_bytes(self) -> int:
        return self.max_bytes - self.log_bytes


def room_on_disk(used: int, free: int, disk: int, outbox: int) -> int:
    """What the history may take of a disk of which it has `used` bytes now."""
    kept_free = min(outbox + FREE_MARGIN, disk // 4)
    return max(used + free - kept_free, SMALLEST_ROOM)


def first_to_delete(sizes: Mapping[str, int]) -> str | None:
    """The kind that takes the most room loses its oldest. That is nearly always the clips.

    If clips always went first, old pictures would in the end leave no room for the newest clip.
    """
    largest = max(sizes, key=lambda kind: sizes[kind])
    return largest if sizes[largest] else None
