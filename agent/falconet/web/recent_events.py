"""The latest events and `stats` messages, and the pictures of those events."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field

from falconet.config.camera import CameraConfig
from falconet.history.evidence import Evidence
from falconet.payloads import Payload
from falconet.sinks.retained_pictures import read_comment

MAX_EVENTS = 50
MAX_STATS = 120


@dataclass(eq=False)
class RecentEvent:
    event: Payload
    added: float
    """On the monotonic clock."""
    change: int
    """The number of its last change. A viewer is sent the changes that it has not had."""
    evidence: Payload = field(default_factory=dict)
    """In the form that the history gives."""
    picture: bytes | None = None


class RecentEvents:
    def __init__(self) -> None:
        self.stats: deque[tuple[int, bytes]] = deque(maxlen=MAX_STATS)
        self.last_change = 0
        self._entries: dict[str, RecentEvent] = {}

    def add_event(self, event: Payload, now: float, no_picture: str | None = None) -> None:
        """`no_picture` says why no picture will come."""
        evidence = {"snapshot": {"problem": no_picture}} if no_picture else {}
        self._entries.setdefault(event["id"], RecentEvent(event, now, self._change(), evidence))
        if len(self._entries) > MAX_EVENTS:
            del self._entries[next(iter(self._entries))]

    def add_stats(self, stats: bytes) -> None:
        self.stats.append((self._change(), stats))

    def add_evidence(self, evidence: Evidence) -> None:
        for event_id, offset in evidence.events.items():
            if (entry := self._entries.get(event_id)) is None:
                continue
            if evidence.content is None:
                summary: Payload = {"problem": evidence.problem}
            elif evidence.kind == "clip":
                summary = {"bytes": len(evidence.content), "offset": offset}
            else:
                summary, entry.picture = {"bytes": len(evidence.content)}, evidence.content
            entry.evidence[evidence.kind], entry.change = summary, self._change()

    def expire_pictures(self, added_before: float) -> None:
        for entry in self._entries.values():
            if entry.added < added_before:
                entry.picture = None

    def drop_revealing_pictures(self, cameras: Mapping[str, CameraConfig]) -> None:
        """Those that were drawn before their camera got its present `privacy`."""
        for entry in self._entries.values():
            camera = cameras.get(entry.event["camera"])
            if entry.picture and camera and camera.privacy.is_on:
                is_hidden = read_comment(entry.picture, 0).privacy == camera.privacy.digest
                entry.picture = entry.picture if is_hidden else None

    def changed_after(self, change: int) -> list[Payload]:
        """Oldest first."""
        return [
            entry.event | {"evidence": entry.evidence}
            for entry in self._entries.values()
            if entry.change > change
        ]

    def picture_of(self, event_id: str) -> bytes | None:
        entry = self._entries.get(event_id)
        return entry.picture if entry else None

    def _change(self) -> int:
        self.last_change += 1
        return self.last_change
