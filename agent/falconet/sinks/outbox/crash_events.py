"""Events for the next run, in case this run ends first, such as the `left` of an open visit."""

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
        self._only_in_memory: set[str] = set()
        """Of the keys in `unrecorded`, those of which the disk has no earlier version."""

    def note(self, crash_event: CrashEvent) -> None:
        key = crash_event.key
        if not self.unrecorded:  # the spool has written them
            self._only_in_memory.clear()
        if crash_event.payload is not None:
            if key not in self._active and key not in self.unrecorded:
                self._only_in_memory.add(key)
            self._active[key] = self.unrecorded[key] = crash_event
            return
        self._active.pop(key, None)
        if key in self._only_in_memory:
            self._only_in_memory.remove(key)
            del self.unrecorded[key]
        else:
            self.unrecorded[key] = crash_event

    def opened(self, found: Iterable[CrashEvent]) -> None:
        """Takes the events of a newly opened database. Those of the last run stay until deleted."""
        stored = {crash_event.key: crash_event for crash_event in found}
        if self.inherited is None:
            others = (event for key, event in stored.items() if key not in self._active)
            self.inherited = [event for event in others if isinstance(event.payload, bytes)]
            self._active |= {event.key: event for event in self.inherited}
        wanted = {key: event._replace(payload=None) for key, event in stored.items()} | self._active
        self.unrecorded = {key: event for key, event in wanted.items() if event != stored.get(key)}
        self._only_in_memory = self.unrecorded.keys() - stored.keys()
