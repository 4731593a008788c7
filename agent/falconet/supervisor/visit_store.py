"""Keeps open visits across a restart of the agent.

The outbox stores a `left` for each open visit, in the same transaction as the visit's events. For a
zone with `grace`, that row also gets a field `resume`, with the rest of its `SavedVisit`. A row is
written only when its visit changes, so a full car park writes nothing.

The next run must know when this one ended, and how long ago that was. A small file says so. It also
ties the wall clock to the clock of the rows, which goes on from run to run and never jumps.
"""

import time
import uuid
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import orjson
import structlog
from pydantic import TypeAdapter

from falconet.analytics.events import Event
from falconet.analytics.visits import SavedVisit
from falconet.config.scene import DAY
from falconet.files import locked, replace_file
from falconet.payloads import encode, timestamp
from falconet.sinks.outbox.crash_events import CrashEvent
from falconet.sinks.outbox.store import OutboxStore
from falconet.tasks import in_thread
from falconet.token_bucket import TokenBucket

FILE_NAME = "visit-clock.json"
FORMAT = 1
HEARTBEATS_IN_GRACE = 4
HEARTBEAT_SECONDS = (2.0, 60.0)
CLOCK_JUMP_SECONDS = 1.0
REWRITES = (
    1 / 30,
    10,
)  # a second, and in a burst: a camera that keeps failing must not wear a disk


class InheritedVisit(NamedTuple):
    left: Event
    saved: SavedVisit | None
    """None if it cannot be resumed."""


class Heartbeat(NamedTuple):
    """The agent was running at this moment, and meant to write again after `interval`."""

    clock: float
    time: float
    interval: float


class VisitStore:
    def __init__(self, folder: Path, outbox: OutboxStore) -> None:
        self._path = folder / FILE_NAME
        self._outbox = outbox
        self._log = structlog.get_logger().bind(file=str(self._path))
        self._lead = time.time() - time.monotonic()
        """How far the rows' clock is ahead of the monotonic clock."""
        self._last_run: Heartbeat | None = None
        self._written: Heartbeat | None = None
        self._is_newer = self._has_failed = False
        self._unwritten: dict[str, SavedVisit] = {}
        self._rewrites = TokenBucket(*REWRITES)

    @property
    def is_working(self) -> bool:
        return not (self._outbox.problem or self._is_newer or self._has_failed)

    async def read_clock(self) -> None:
        """Call it before anything else."""
        if last := await in_thread("visit clock", self._read):
            gap = time.time() - last.time
            # If the clock has gone back, nobody knows the gap, so it is longer than any `grace`.
            self._lead = last.clock + (gap if gap >= 0 else 2 * DAY) - time.monotonic()
            self._last_run = last

    async def inherited(self) -> list[InheritedVisit] | None:
        """The visits that the last run left open. None while the outbox cannot be read."""
        if (rows := await self._outbox.inherited_crash_events()) is None:
            return None
        visits = []
        for row in rows:
            try:
                visits.append(self._parse(row))
            except (ValueError, TypeError, KeyError, AttributeError):
                self._log.error("a stored visit is damaged, and gets no `left`", visit=row.key)
                self._outbox.note_crash_event(row._replace(payload=None))
        return visits

    def save(self, visit: SavedVisit, with_event: bool = False) -> None:
        """`with_event` stores it together with the event that was just published."""
        self._unwritten[visit.id] = visit
        if with_event:
            self._write_row(self._unwritten.pop(visit.id))

    def forget(self, visit: str) -> None:
        """The `left` itself deletes the row."""
        self._unwritten.pop(visit, None)

    def flush(self) -> None:
        while self._unwritten:
            self._write_row(self._unwritten.popitem()[1])

    async def tick(self, grace: float | None, has_visits: bool) -> None:
        """Call it about once a second. `grace` is the shortest that any zone has."""
        if self._unwritten and self._rewrites.take(time.monotonic()):
            self.flush()
        if grace is None or self._is_newer:
            return
        least, most = HEARTBEAT_SECONDS
        interval = min(max(grace / HEARTBEATS_IN_GRACE, least), most)
        now = Heartbeat(time.monotonic() + self._lead, time.time(), interval)
        if (last := self._written) and last.interval == interval:
            elapsed = now.clock - last.clock
            has_jumped = abs(now.time - last.time - elapsed) > CLOCK_JUMP_SECONDS
            if not (has_jumped or (elapsed >= interval and (has_visits or self._has_failed))):
                return
        self._written = now
        await in_thread("visit clock", lambda: self._write(now))

    def _write_row(self, visit: SavedVisit) -> None:
        fields = vars(_shifted(visit, self._lead)).copy()
        left = fields.pop("left")
        payload = encode(left | {"resume": {"format": FORMAT, **fields}})
        self._outbox.note_crash_event(CrashEvent(visit.id, f"events/{left['camera']}", payload))

    def _parse(self, row: CrashEvent) -> InheritedVisit:
        left = orjson.loads(row.payload or b"")
        resume = left.pop("resume", None)
        left |= {"visit": row.key, "camera": row.topic.removeprefix("events/")}
        if left["type"] != "left":
            raise ValueError(left["type"])
        # Earlier releases gave events no ID.
        left.setdefault("id", uuid.uuid5(uuid.NAMESPACE_URL, f"{row.key} {left['time']}").hex)
        if not (resume and resume.pop("format") == FORMAT and (last := self._last_run)):
            return InheritedVisit(left, None)
        saved = TypeAdapter(SavedVisit).validate_python(resume | {"left": left})
        if not all(isinstance(left[key], str) for key in ("zone", "model", "label", "reason")):
            raise TypeError(row.key)
        if saved.waits_since is None:
            # The agent ended at some time before its next heartbeat was due.
            ended = max(last.clock, saved.last_seen) + last.interval
            saved = saved.seen_until(last.clock, timestamp(last.time))
            saved = replace(saved, waits_since=min(ended, time.monotonic() + self._lead))
        return InheritedVisit(saved.left, _shifted(saved, -self._lead))

    def _read(self) -> Heartbeat | None:
        try:
            data = orjson.loads(self._path.read_bytes())
            if data["format"] > FORMAT:
                self._is_newer = True
                self._log.warning("a later release wrote this file, so no visit outlasts a restart")
                return None
            heartbeat = Heartbeat(*(float(data[name]) for name in Heartbeat._fields))
            timestamp(heartbeat.time)  # it must be a date
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, ValueError, TypeError, KeyError, OverflowError):
            self._log.warning("this file cannot be read, so the last run's visits end")
            return None
        return heartbeat

    def _write(self, heartbeat: Heartbeat) -> None:
        try:
            with locked(self._path.parent):
                replace_file(self._path, encode({"format": FORMAT, **heartbeat._asdict()}))
        except OSError as error:
            if not self._has_failed:
                self._log.warning("visits will not outlast a restart", reason=error.strerror)
            self._has_failed = True
        else:
            self._has_failed = False


def _shifted(visit: SavedVisit, seconds: float) -> SavedVisit:
    return replace(
        visit,
        started=visit.started + seconds,
        still_since=visit.still_since + seconds,
        waits_since=None if visit.waits_since is None else visit.waits_since + seconds,
    )
