"""The sink that stores events, pictures and clips. One thread does all its work on the disk."""

import asyncio
import math
import time
from collections import Counter, deque
from collections.abc import AsyncIterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from typing import Any

import structlog

from falconet.config.schema import Config
from falconet.errors import OutputError, StorageError
from falconet.history.evidence import NO_FRAME, Evidence
from falconet.history.limits import MIB, Limits
from falconet.history.reader import HistoryReader, folder_of
from falconet.history.store import HistoryStore, Item, size_of
from falconet.history.tables import NewEvent, Total
from falconet.payloads import Payload
from falconet.retry import reason_of
from falconet.sinks.base import FINISH_SECONDS, BuiltinSink
from falconet.tasks import background, wait_at_most

BATCH_SECONDS = 2.0
"""An event after a pause is written at once. Those that follow share a write, to spare SD cards."""
MAX_WAITING = 20_000
MAX_WAITING_BYTES = 64 * MIB
EVENT_BYTES = 16 * MIB
"""Events may use this much more, so that clips never take their place."""
STALL_SECONDS = 30.0
DAMAGE_SECONDS = 600.0  # for how long a failed read is reported
ONCE_SECONDS = 20.0  # how long --once waits for a history that stores nothing
PICTURE_SECONDS = 5.0
"""How long after its event a picture is awaited. None comes from a process that has crashed."""
TOO_SLOW = "the disk was too slow, or failed"


def allows_broker(config: Config, event: Mapping[str, Any]) -> bool:
    """Whether the event's picture and clip may be requested over MQTT."""
    camera = config.cameras.get(event["camera"])
    snapshots = camera and camera.snapshots
    return bool(snapshots and (snapshots.on_request or event["type"] in snapshots.events))


class HistorySink(BuiltinSink):
    """With `history` off, it stores nothing, and only lets what an earlier run stored expire."""

    def __init__(self, config: Config, once: bool) -> None:
        history, folder = config.history, folder_of(config)
        self.reader = HistoryReader(folder)
        self._is_on = history.enabled
        self._once = once
        self._config = self._previous_config = config
        limits = Limits(history.days, int(history.max_mb * MIB))
        outbox_bytes = int(config.mqtt.outbox_mb * MIB)
        self._store = HistoryStore(folder, limits, outbox_bytes, keeps_last_limits=not self._is_on)
        self._thread = ThreadPoolExecutor(1, "history")
        self._log = structlog.get_logger()
        self._waiting: deque[Item] = deque()
        self._writing: deque[Item] = deque()
        """The thread's, while it works. It removes what it has stored."""
        self._without_picture: dict[str, tuple[float, str]] = {}
        """By ID, oldest first: when the event's picture is overdue, and its camera."""
        self._bytes = 0
        self.accepted = self.stored = 0
        """How many events and files so far. They are stored in order."""
        self._dropped = Counter[str]()
        self._failure: str | None = None
        self._last_drop = self._last_write = float("-inf")
        self._busy_since: float | None = None
        self._wake = asyncio.Event()
        self._progress = asyncio.Condition()

    def configure(self, config: Config) -> None:
        self._previous_config, self._config = self._config, config

    def event(self, event: dict[str, Any]) -> None:
        if not self._is_on:
            return
        for_broker = allows_broker(self._config, event)
        if event.get("reason") == "changed":  # its picture is from before the change
            for_broker &= allows_broker(self._previous_config, event)
        try:
            new = NewEvent.of(event, for_broker)
        except (LookupError, TypeError, ValueError) as error:
            self._dropped["event"] += 1
            self._log.error("an event is not valid, and is not stored", reason=repr(error))
            return
        is_taken = self._put(new, "event", MAX_WAITING_BYTES + EVENT_BYTES)
        if is_taken and event["type"] != "rule_error":
            overdue = time.monotonic() + PICTURE_SECONDS
            self._without_picture.setdefault(new.id.hex(), (overdue, event["camera"]))

    def evidence(self, evidence: Evidence) -> None:
        if evidence.kind == "snapshot":
            for event_id in evidence.events:
                self._without_picture.pop(event_id, None)
        if not self._is_on or self._put(evidence, evidence.kind, MAX_WAITING_BYTES):
            return
        if self.accepted - self.stored < MAX_WAITING:
            self._append(replace(evidence, content=None, problem=TOO_SLOW))

    def _put(self, item: Item, kind: str, max_bytes: int) -> bool:
        count = self.accepted - self.stored
        if self._once or (count < MAX_WAITING and self._bytes + size_of(item) <= max_bytes):
            self._append(item)
            return True
        if time.monotonic() > self._last_drop + STALL_SECONDS:
            self._log.error("the history cannot keep up, and drops what is new", kind=kind)
        self._dropped[kind] += 1
        self._last_drop = time.monotonic()
        return False

    def _append(self, item: Item) -> None:
        self._waiting.append(item)
        self.accepted += 1
        self._bytes += size_of(item)
        is_due = time.monotonic() >= self._last_write + BATCH_SECONDS
        if (is_due or self._is_half_full) and not self._failure:
            self._wake.set()

    @property
    def _is_half_full(self) -> bool:
        count = self.accepted - self.stored
        return count > MAX_WAITING // 2 or self._bytes > MAX_WAITING_BYTES // 2

    @property
    def is_full(self) -> bool:
        return self._is_half_full

    @property
    def problems(self) -> list[str]:
        now, found = time.monotonic(), list(self._store.problems)
        if self._failure:
            found.append(f"the history is not written: {self._failure}")
        elif self._busy_since is not None and now > self._busy_since + STALL_SECONDS:
            found.append("the history is not written: the disk does not answer")
        elif now < self._last_drop + STALL_SECONDS:
            found.append("the history cannot keep up, and drops what is new")
        if now < self.reader.found_damage_at + DAMAGE_SECONDS:
            found.append("a part of the history is damaged, and cannot be read")
        return found

    def counters(self) -> Payload:
        store, kinds = self._store, ("event", "snapshot", "clip")
        return {
            **{f"{kind}s": store.totals.get(kind, Total(0, 0)).number for kind in kinds},
            "bytes": store.bytes,
            "waiting": self.accepted - self.stored,
            "dropped": {f"{kind}s": self._dropped[kind] for kind in kinds},
            "evicted": {f"{kind}s": store.evicted[kind] for kind in kinds},
            "damaged": store.damaged,
            "problem": "; ".join(self.problems) or None,
        }

    async def catch_up(self, seconds: float = BATCH_SECONDS) -> bool:
        """Stores what has come so far without delay, so that `reader` finds it.

        Returns False if that takes longer than `seconds`.
        """
        wanted = self.accepted
        if self.stored < wanted:
            self._wake.set()
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds), self._progress:
                    await self._progress.wait_for(lambda: self.stored >= wanted)
        return self.stored >= wanted

    async def wait_for_picture(self, event_id: str) -> None:
        """A subscriber may ask for the picture as soon as it has the event."""
        overdue, _ = self._without_picture.get(event_id := event_id.lower(), (0.0, ""))
        while event_id in self._without_picture and time.monotonic() < overdue:  # noqa: ASYNC110
            await asyncio.sleep(0.02)
        self._give_up_pictures(time.monotonic())

    def _give_up_pictures(self, now: float) -> None:
        """A picture that comes later is still stored."""
        for event_id, (overdue, camera) in list(self._without_picture.items()):
            if overdue <= now:
                self.evidence(Evidence(camera, "snapshot", {event_id: None}, None, NO_FRAME))

    async def drain(self) -> None:
        await self.flush()

    async def flush(self) -> None:
        while True:
            left = len(self._waiting) + len(self._writing)
            if await self.catch_up(ONCE_SECONDS):
                return
            if len(self._waiting) + len(self._writing) >= left:
                reason = self._failure or "the disk does not answer"
                raise OutputError(f"the history is not written: {reason}")

    async def finish(self) -> None:
        self._give_up_pictures(math.inf)
        # A run with --once that fails, as when the broker is away, still keeps its events.
        patient = self._once and not self._failure
        if not await self.catch_up(ONCE_SECONDS if patient else FINISH_SECONDS):
            lost = len(self._waiting) + len(self._writing)
            self._log.error("the agent stops before the history is written", lost=lost)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        if not self._is_on:
            self._log.warning(
                "history is off, and what is stored expires as before; to remove it now, delete "
                "its folder",
                folder=str(self.reader.folder),
            )
        try:
            async with background(self._keep_writing()):
                yield
        finally:
            closed = asyncio.wrap_future(self._thread.submit(self._store.close))
            await asyncio.wait([closed], timeout=FINISH_SECONDS)
            self._thread.shutdown(wait=False)

    async def _keep_writing(self) -> None:
        while True:
            self._give_up_pictures(time.monotonic())
            self._wake.clear()
            if self._waiting:
                self._last_write = time.monotonic()
            self._writing.extend(self._waiting)
            self._waiting.clear()
            self._busy_since = time.monotonic()
            has_more, failure = False, None
            try:
                has_more = await asyncio.wrap_future(self._thread.submit(self._write))
            except Exception as error:  # not even a bug may stop the cameras
                failure = reason_of(error)
                if failure != self._failure:
                    trace = None if isinstance(error, StorageError) else error
                    self._log.error("the history is not written", reason=failure, exc_info=trace)
            if self._failure and not failure:
                self._log.info("the history is written again")
            self._failure, self._busy_since = failure, None
            left = [*self._writing, *self._waiting]
            self.stored, self._bytes = self.accepted - len(left), sum(map(size_of, left))
            async with self._progress:
                self._progress.notify_all()
            if not has_more:
                await wait_at_most(self._wake, BATCH_SECONDS)

    def _write(self) -> bool:
        """On the thread. Returns whether there is more to do."""
        if not (self._is_on or self.reader.folder.exists()):
            return False
        before = self._store.problems
        try:
            if self._writing:
                self._store.write(self._writing)
        except StorageError:
            if self._store.maintain():  # it is making room on a full disk
                return True
            raise
        has_more = self._store.maintain()
        for problem in set(self._store.problems) - set(before):
            self._log.warning("the history has a problem", reason=problem)
        return has_more
