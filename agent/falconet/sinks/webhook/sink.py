"""Sends a webhook's events from its outbox, one at a time and oldest first.

A refused event must not block the others. But it cannot be deleted either, because many receivers
also answer 400 to a wrong secret. So it stays in the outbox, and the next event is sent.

If a receiver refuses everything for a while, new events must not overtake the old ones when it
recovers. So the first event of a series of refusals is tried before each new one, and once more
after a new one is accepted. When a refused event is accepted, sending starts again at the oldest.
"""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from falconet.config.outputs import OutputConfig
from falconet.encoding import encode
from falconet.errors import OutputError
from falconet.retry import Retry, reason_of
from falconet.sinks.base import FINISH_SECONDS
from falconet.sinks.outbox.spool import RETRY_SECONDS
from falconet.sinks.outbox.store import OutboxStore
from falconet.sinks.outbox.table import Priority, StoredMessage
from falconet.sinks.output import MAX_UNDELIVERED, OutputSink
from falconet.sinks.webhook.client import WebhookClient
from falconet.sinks.webhook.protocol import REFUSALS, AnswerError
from falconet.tasks import background, wait_at_most

REFUSED_SECONDS = 60.0  # between two tries of refused events, while other events are accepted
PAUSE_SECONDS = 0.05  # after a refusal, so that a refused backlog is not a flood of requests


class WebhookSink(OutputSink):
    def __init__(self, name: str, config: OutputConfig, once: bool, folder: Path) -> None:
        super().__init__(name, config, once)
        self._outbox = OutboxStore(folder, config.max_bytes)
        self._client = WebhookClient(name, config)
        self._refusal_retry = Retry(self._log, "output refuses an event, which is kept")
        self._has_started = False
        self._openings = 0
        self._position = 0
        """The `seq` of the newest event that was accepted or refused."""
        self._refused: deque[int] = deque()
        """The `seq` of each refused event, in order."""
        self._first_refused: int | None = None
        """The `seq` that began the series of refusals, while all events may be refused."""
        self._has_just_accepted = False
        self._refusal = ""
        self._refused_turn = 0
        self._refused_due = 0.0

    def event(self, event: dict[str, Any]) -> None:
        if self._config.takes(event):
            # The stored topic is the event's ID.
            stored = self._outbox.put(Priority.EVENTS, event["id"], encode(event))
            stored.add_done_callback(self._on_stored)

    def _on_stored(self, _stored: object) -> None:
        self._work.set()
        if lost := self._outbox.losses - self._dropped["events"]:
            self._count_drop("events", self._outbox.problem or "its outbox is at max_mb", lost)

    @property
    def _waiting(self) -> int:
        return len(self._outbox)

    @property
    def _untried(self) -> int:
        return self._waiting - len(self._refused)

    @property
    def problems(self) -> list[str]:
        found = super().problems + (self._recent_drop if self._failure else [])
        if self._refused:
            found.append(f"output {self.name} keeps refused events: {self._refusal}")
        if problem := self._outbox.problem:
            found.append(f"output {self.name} has its events only in memory: {problem}")
        return found

    def counters(self) -> dict[str, Any]:
        return super().counters() | {"refused": len(self._refused)}

    @property
    def is_full(self) -> bool:
        return self._untried >= MAX_UNDELIVERED or self._fatal is not None

    async def flush(self) -> None:
        await self._wait_until(lambda: self._has_started and self._untried <= 0)
        if self._refused:
            raise OutputError(
                f"cannot deliver to output {self.name}: {self._refusal} "
                f"(events not delivered: {len(self._refused)})"
            )

    async def finish(self) -> None:
        with suppress(TimeoutError, OutputError):
            async with asyncio.timeout(FINISH_SECONDS):
                await self._wait_until(lambda: self._untried <= 0 or bool(self._failure))
        if self._waiting and self._outbox.problem:
            self._log.error("output loses its events that are in memory", waiting=self._waiting)
        elif self._waiting:
            self._log.warning("output keeps events for the next start", waiting=self._waiting)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with background(self._outbox.run()), background(self._run()):
            yield

    async def _run(self) -> None:
        if count := await self._outbox.count_at_start():
            self._log.warning(
                "output sends the events of an earlier run",
                waiting=count,
                to=str(self._config.webhook),
            )
        self._has_started = True
        try:
            while True:
                try:
                    await self._send_next()
                except Exception as error:  # not even a bug here may stop the cameras
                    self._failure = reason_of(error)
                    await asyncio.sleep(self._retry.failed(error))
        finally:
            await self._client.close()

    async def _send_next(self) -> None:
        """Raises FalconetError if the receiver is down."""
        self._work.clear()
        await self._client.open()  # so that wrong TLS files show before the first event
        if self._openings != self._outbox.openings:
            self._start_at_oldest()
        await self._forget_dropped()
        message = await self._outbox.first_after(self._position)
        if self._openings != self._outbox.openings or await self._try_refused(bool(message)):
            return
        if message is None:
            self._failure = None
            if self._untried <= 0:
                self._progress.set()
            # A disk that works again may bring older events, with no new one to say so.
            await wait_at_most(self._work, RETRY_SECONDS)
            return
        is_accepted = await self._post(message)
        self._position = message.seq
        if not is_accepted:
            self._refused.append(message.seq)
            self._first_refused = self._first_refused or message.seq
        self._progress.set()

    async def _try_refused(self, has_new: bool) -> bool:
        """Tries a refused event, if it is time. Returns whether sending starts at the oldest."""
        is_due, is_last_try = time.monotonic() >= self._refused_due, self._has_just_accepted
        if self._first_refused is not None and (has_new or is_due or is_last_try):
            starts_again = await self._try_again(self._first_refused)
            if is_last_try:  # the receiver works, so it objects to no more than that event
                self._first_refused = None
            return starts_again
        if self._refused and is_due:
            self._refused_turn = (self._refused_turn + 1) % len(self._refused)
            return await self._try_again(self._refused[self._refused_turn])
        return False

    async def _try_again(self, seq: int) -> bool:
        message = await self._outbox.first_after(seq - 1)
        if not message or message.seq != seq:  # a damaged database has lost it
            self._start_at_oldest()
            return True
        if is_accepted := await self._post(message):
            self._start_at_oldest()
        elif self._first_refused is None:
            self._refused_due = time.monotonic() + REFUSED_SECONDS
        return is_accepted

    async def _post(self, message: StoredMessage) -> bool:
        """Whether the event was accepted. Raises FalconetError if the receiver is down."""
        try:
            await self._client.post(message.topic, message.payload)
        except AnswerError as error:
            if error.status not in REFUSALS:
                raise
            self._has_just_accepted = False
            self._failure, self._refusal = None, f"for event {message.topic}, {error}"
            self._refused_due = time.monotonic() + self._refusal_retry.failed(error)
            await asyncio.sleep(error.retry_after or PAUSE_SECONDS)
            return False
        self._outbox.delete(message.seq)
        self._delivered += 1
        self._failure, self._has_just_accepted = None, True
        self._retry.succeeded()
        self._progress.set()
        return True

    def _start_at_oldest(self) -> None:
        self._openings, self._position, self._first_refused = self._outbox.openings, 0, None
        self._refused.clear()
        self._refusal_retry.succeeded()

    async def _forget_dropped(self) -> None:
        """A full outbox drops its oldest events, which are the refused ones."""
        if self._refused and (oldest := await self._outbox.first_after(0)):
            while self._refused and self._refused[0] < oldest.seq:
                self._refused.popleft()
            if self._first_refused is not None and self._first_refused < oldest.seq:
                self._first_refused = self._refused[0] if self._refused else None
