"""An outbox's storage, for the event loop. All work on the disk runs on a thread of its own.

MQTT and each webhook have one, in a folder of their own.
"""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from falconet.sinks.outbox.crash_events import CrashEvent
from falconet.sinks.outbox.spool import MEMORY_BYTES, RETRY_SECONDS, NewMessage, Spool
from falconet.sinks.outbox.table import Priority, StoredMessage
from falconet.tasks import wait_at_most

STUCK_SECONDS = 30.0
DELETE_AT_ONCE = 200

_T = TypeVar("_T")


class OutboxStore:
    def __init__(self, folder: Path, limit: int) -> None:
        self._spool = Spool(folder, limit)
        self._disk = ThreadPoolExecutor(1, "outbox")
        self._busy_since: float | None = None
        self._new_messages: list[tuple[NewMessage, asyncio.Future[None]]] = []
        self._crash_events: list[CrashEvent] = []
        self._last_put: asyncio.Future[None] | None = None
        self._new_bytes = 0
        self._unwritten = 0
        self._overflow = dict.fromkeys(Priority, 0)
        self._delivered: list[int] = []
        self._to_write = asyncio.Event()
        self._written = asyncio.Event()
        self._progress = asyncio.Event()

    def __len__(self) -> int:
        return max(0, self._unwritten + self._spool.count - len(self._delivered))

    @property
    def problem(self) -> str | None:
        if self._busy_since and time.monotonic() - self._busy_since > STUCK_SECONDS:
            return "the disk does not answer"
        return self._spool.problem

    @property
    def openings(self) -> int:
        """When this grows, older messages may have appeared than those that were read so far."""
        return self._spool.openings

    @property
    def losses(self) -> int:
        return self._spool.dropped.total() + sum(self._overflow.values())

    def stats(self) -> dict[str, Any]:
        dropped = self._spool.dropped
        return {
            "waiting": len(self),
            "bytes": self._spool.bytes,
            "dropped": {r.name.lower(): dropped[r] + self._overflow[r] for r in Priority},
            "damaged": self._spool.damaged,
            "problem": self.problem,
        }

    def put(
        self, priority: Priority, topic: str, payload: bytes, crash_event: CrashEvent | None = None
    ) -> "asyncio.Future[None]":
        """Returns a future that is done when the message is stored. Awaiting it is optional."""
        stored: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        # This happens only while the disk hangs. Half of the room is kept for events and answers.
        if self._new_bytes > (MEMORY_BYTES // 2 if priority <= Priority.RESULTS else MEMORY_BYTES):
            self._overflow[priority] += 1
            stored.set_result(None)
            return stored
        self._new_messages.append(((priority, topic, payload), stored))
        self._last_put = stored
        self._crash_events += [crash_event] if crash_event else []
        self._new_bytes += len(payload)
        self._unwritten += 1
        self._to_write.set()
        return stored

    def note_crash_event(self, crash_event: CrashEvent) -> None:
        """It is stored together with the messages that were just put."""
        self._crash_events.append(crash_event)
        self._to_write.set()

    async def inherited_crash_events(self) -> list[CrashEvent] | None:
        """Those that the last run left. None while the disk cannot be read."""
        return await self._on_disk(self._spool.inherited_crash_events)

    def call_when_stored(self, callback: Callable[[], None]) -> None:
        """Calls it when all messages so far are stored. Callbacks keep their order."""
        if self._last_put:
            self._last_put.add_done_callback(lambda _: callback())
        else:
            callback()

    async def count_at_start(self) -> int:
        """How many messages an earlier run has left. Call it before the first `put`."""
        await self._written.wait()
        return self._spool.count

    async def first_after(self, seq: int) -> StoredMessage | None:
        """The oldest waiting message with a higher number."""
        while batch := await self._on_disk(partial(self._spool.read, seq, (), 1, 1)):
            if (seq := batch[0].seq) not in self._delivered:
                return batch[0]
        return None

    def delete(self, seq: int) -> None:
        """Call it for a message that was delivered."""
        self._delivered.append(seq)
        self._progress.set()
        if len(self._delivered) >= DELETE_AT_ONCE:
            self._to_write.set()

    async def run(self) -> None:
        """Runs until cancelled. Messages that come during a write are stored together."""
        try:
            while True:
                await self._write()
                # Deleting can wait for the next write, which halves the wear of a flash disk.
                # With nothing to write, the spool only checks that its file is still there.
                await wait_at_most(self._to_write, RETRY_SECONDS)
        finally:
            await self._write()
            await self._on_disk(self._spool.close)
            self._disk.shutdown(wait=False)

    async def _write(self) -> None:
        self._to_write.clear()
        batch, self._new_messages, self._new_bytes = self._new_messages, [], 0
        delivered, self._delivered = self._delivered, []
        crash_events, self._crash_events = self._crash_events, []
        new_messages = [new_message for new_message, _ in batch]
        await asyncio.shield(
            self._on_disk(lambda: self._spool.write(new_messages, delivered, crash_events))
        )
        self._unwritten -= len(batch)
        for _, stored in batch:
            if not stored.done():
                stored.set_result(None)
        self._written.set()
        if delivered:
            self._progress.set()

    async def _on_disk(self, job: Callable[[], _T]) -> _T:
        def timed() -> _T:
            self._busy_since = time.monotonic()
            try:
                return job()
            finally:
                self._busy_since = None

        return await asyncio.get_running_loop().run_in_executor(self._disk, timed)
