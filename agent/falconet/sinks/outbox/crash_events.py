"""Events that the next run must send if this run crashes, such as the `left` of an open visit."""

from collections.abc import Iterable
from typing import NamedTuple


class CrashEvent(NamedTuple):
    """A payload of None deletes the event that is stored under the key."""

    key: str
    topic: str
    payload: bytes | None


class CrashEvents:
    def __init__(self) -> None:
        self.unrecorded: dict[str, CrashEvent] = {}
        """Additions and deletions that are not on the disk yet."""
        self.inherited: list[CrashEvent] | None = None
        """Those that the last run left. None until a database has been opened."""
        self._active: dict[str, CrashEvent] = {}
        self._has_read_last_run = False

    def note(self, crash_event: CrashEvent) -> None:
        if crash_event.payload is not None:
            self._active[crash_event.key] = self.unrecorded[crash_event.key] = crash_event
        elif not (
            self._active.pop(crash_event.key, None) and self.unrecorded.pop(crash_event.key, None)
        ):
            self.unrecorded[crash_event.key] = crash_event

    def opened(self, found: Iterable[CrashEvent]) -> list[CrashEvent]:
        """Takes the events of a newly opened database. Returns those that the last run left."""
        found = [crash_event for crash_event in found if crash_event.key not in self._active]
        due = [] if self._has_read_last_run else [p for p in found if isinstance(p.payload, bytes)]
        self._has_read_last_run = True
        self.unrecorded = {p.key: p._replace(payload=None) for p in found} | self._active
        return due
