"""The latest events and `stats` messages, and the pictures of those events."""

import itertools
from collections import deque
from dataclasses import dataclass

from falconet.history.evidence import Evidence
from falconet.payloads import Payload

MAX_EVENTS = 50
MAX_STATS = 120


@dataclass(eq=False)
class RecentEvent:
    number: int
    event: Payload
    picture: bytes | None = None


class RecentEvents:
    def __init__(self) -> None:
        self.entries: deque[RecentEvent] = deque(maxlen=MAX_EVENTS)
        self.stats: deque[tuple[int, bytes]] = deque(maxlen=MAX_STATS)
        self._numbers = itertools.count(1)

    def add_event(self, event: Payload) -> None:
        self.entries.append(RecentEvent(next(self._numbers), event))

    def add_stats(self, stats: bytes) -> None:
        self.stats.append((next(self._numbers), stats))

    def add_picture(self, evidence: Evidence) -> None:
        for entry in self.entries:
            if evidence.kind == "snapshot" and entry.event.get("id") in evidence.events:
                entry.picture = evidence.content
