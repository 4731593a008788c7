"""The MQTT outbox. It takes messages at once, and sends them to the broker when it can.

Its sender runs beside the one for live messages, and keeps only a `SendWindow` in flight. So a
day's backlog hardly delays a live result. Events and answers pass a backlog of results and
pictures.

A refused message is never deleted. A topic that the broker refuses waits, in order, while the
other topics go on. A single message that it refuses is skipped, and tried again later.

A network may be too slow for a picture, which must not block the other messages. So a picture that
was in flight at the end of several connections is postponed. The first pause is short, because the
network may only be unstable.
"""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from falconet.mqtt.backlog import Message
from falconet.mqtt.connection import MAX_IN_FLIGHT
from falconet.mqtt.limits import TOO_LARGE, TOPIC_REFUSALS
from falconet.mqtt.publisher import PublishBatch
from falconet.sinks.outbox.send_cursor import SendCursor
from falconet.sinks.outbox.store import OutboxStore
from falconet.sinks.outbox.table import Priority, StoredMessage
from falconet.sinks.outbox.window import SendWindow
from falconet.tasks import wait_at_most

REFUSED_SECONDS = 5.0
SKIPPED_SECONDS = 300.0
MAX_INTERRUPTIONS = 3
POSTPONED_SECONDS = (5.0, 20.0, 80.0, 300.0)  # after that many interruptions, and after each more


@dataclass
class _SendPass:
    """One pass through the outbox, starting at its oldest message."""

    refused_before: set[str]
    """Topics that were refused in the last pass."""
    held: set[str] = field(default_factory=set)
    """Topics that were refused in this pass."""
    postponed: set[int] = field(default_factory=set)
    has_delivered_a_picture: bool = False
    ends: float = math.inf


class Outbox(OutboxStore):
    """A payload that is not a picture must be a JSON object. It gets a `seq` when it is sent."""

    def __init__(self, folder: Path, limit: int) -> None:
        super().__init__(folder, limit)
        self._refusals = Counter[int]()
        self._interruptions = Counter[int]()
        self._postponed_until = 0.0
        self._skipped: set[int] = set()
        self._skipped_until = math.inf
        self._newest_picture: dict[str, int] = {}
        self._room = asyncio.Event()
        self.picture_seconds_left: Callable[[str, bytes], float | None] = lambda topic, jpeg: None
        """With 0, a picture is deleted and not sent. With None, it never expires."""

    @property
    def skipped(self) -> int:
        """How many of the waiting messages the broker does not accept."""
        return len(self._skipped)

    @property
    def undelivered(self) -> int:
        """How many messages wait, without the skipped ones."""
        return len(self) - self.skipped

    async def until_fewer_than(self, count: int, stall_seconds: float) -> None:
        """Waits on `undelivered`. Raises TimeoutError after `stall_seconds` without progress."""
        while self.undelivered >= count:
            self._progress.clear()
            async with asyncio.timeout(stall_seconds):
                await self._progress.wait()

    async def delete_expired_pictures(self) -> None:
        """Also while there is no connection."""
        seq = 0
        while batch := await self._on_disk(partial(self._spool.pictures_after, seq)):
            self._without_expired(batch)
            seq = batch[-1].seq

    def _without_expired(self, batch: list[StoredMessage]) -> list[StoredMessage]:
        expired = {message.seq for message in batch if self._seconds_left(message) == 0}
        if expired:
            for seq in expired.difference(self._delivered):
                self._skipped.discard(seq)
                self.delete(seq)
            self._to_write.set()
        return [message for message in batch if message.seq not in expired]

    def _seconds_left(self, message: StoredMessage) -> float | None:
        if message.priority == Priority.PICTURES and message.payload:
            return self.picture_seconds_left(message.topic, message.payload)
        return None

    async def send(self, publish_batch: PublishBatch, max_in_flight: int = MAX_IN_FLIGHT) -> None:
        """Runs for as long as one connection."""
        window, refused = SendWindow(max_in_flight), set[str]()
        self._skipped, self._skipped_until = set(), math.inf
        while True:
            if time.monotonic() >= self._skipped_until:
                self._skipped, self._skipped_until = set(), math.inf
            if len(self._refusals) + len(self._interruptions) > 2 * len(self):
                self._refusals.clear()  # most are of messages that were dropped for lack of room
                self._interruptions.clear()
            current = _SendPass(refused)
            if time.monotonic() < self._postponed_until:
                current.postponed = {
                    s for s, n in self._interruptions.items() if n >= MAX_INTERRUPTIONS
                }
                current.ends = self._postponed_until
            await self._one_pass(publish_batch, window, current)
            refused = current.held | current.refused_before

    async def _one_pass(
        self, publish_batch: PublishBatch, window: SendWindow, current: _SendPass
    ) -> None:
        """Runs until it is time to try refused messages again."""
        cursor, openings = SendCursor(self._spool), self._spool.openings
        left_out = {*self._delivered, *current.postponed}
        async with asyncio.TaskGroup() as in_flight:
            while openings == self._spool.openings:
                now = time.monotonic()
                if (left := min(current.ends, self._skipped_until) - now) <= 0:
                    return
                self._room.clear()
                self._written.clear()
                if not any(room := window.room(now)):
                    await self._room.wait()
                    continue
                take = partial(cursor.take, set(current.held), set(current.refused_before), *room)
                if not (batch := await self._on_disk(take)):
                    await wait_at_most(self._written, left if left < math.inf else None)
                    continue
                batch = [
                    m
                    for m in self._without_expired(batch)
                    if not (m.seq in self._skipped or m.seq in left_out or m.topic in current.held)
                ]
                window.sent(len(batch), _size(batch))
                # Tasks start in the order in which they are made, so the messages stay in order.
                sending = in_flight.create_task(
                    self._deliver(batch, publish_batch, window, current)
                )
                if any(message.topic in current.refused_before for message in batch):
                    await asyncio.wait([sending])

    async def _deliver(
        self,
        batch: list[StoredMessage],
        publish_batch: PublishBatch,
        window: SendWindow,
        current: _SendPass,
    ) -> None:
        sent_at, accepted = time.monotonic(), []
        try:
            refusals = await publish_batch(list(map(self._outgoing, batch)))
        except BaseException:
            if not current.has_delivered_a_picture:
                self._note_interruption([m.seq for m in batch if m.priority == Priority.PICTURES])
            raise
        for message, refusal in zip(batch, refusals, strict=True):
            current.refused_before.discard(message.topic)
            if refusal:
                self._note_refusal(message, refusal, current)
            else:
                accepted.append(message)
                self._note_delivery(message)
                current.has_delivered_a_picture |= message.priority == Priority.PICTURES
        window.answered(len(batch), _size(batch))
        if accepted:
            window.accepted(len(accepted), _size(accepted), sent_at, time.monotonic())
        self._room.set()

    def _note_delivery(self, message: StoredMessage) -> None:
        self.delete(message.seq)
        self._refusals.pop(message.seq, None)
        self._interruptions.pop(message.seq, None)
        if message.priority == Priority.PICTURES and not self._is_outdated(message):
            self._newest_picture[message.topic] = message.seq

    def _note_interruption(self, pictures: list[int]) -> None:
        self._interruptions.update(pictures)
        further = max((self._interruptions[seq] for seq in pictures), default=0) - MAX_INTERRUPTIONS
        if further >= 0 and (now := time.monotonic()) >= self._postponed_until:
            pause = POSTPONED_SECONDS[min(further, len(POSTPONED_SECONDS) - 1)]
            self._postponed_until = now + pause

    def _note_refusal(self, message: StoredMessage, reason: str, current: _SendPass) -> None:
        self._refusals[message.seq] += 1
        self._interruptions.pop(message.seq, None)  # the network was not the cause
        # A reason such as "Quota exceeded" may be temporary, or may be about this one message.
        is_repeated = self._refusals[message.seq] > 1 and reason not in TOPIC_REFUSALS
        if reason == TOO_LARGE or is_repeated:
            self._skip(message.seq)
        else:
            current.held.add(message.topic)
            current.ends = min(current.ends, time.monotonic() + REFUSED_SECONDS)
        self._written.set()  # the pass now has an end to wait for

    def _skip(self, seq: int) -> None:
        self._skipped.add(seq)
        self._skipped_until = min(self._skipped_until, time.monotonic() + SKIPPED_SECONDS)
        self._progress.set()

    def _is_outdated(self, picture: StoredMessage) -> bool:
        return picture.seq < self._newest_picture.get(picture.topic, 0)

    def _outgoing(self, stored: StoredMessage) -> Message:
        was_refused = stored.seq in self._refusals
        if stored.priority == Priority.PICTURES:
            # One that was skipped must not replace a newer one on the broker.
            retain = not self._is_outdated(stored)
            expiry = self._seconds_left(stored)
            return Message(stored.topic, stored.payload, 1, retain, None, was_refused, expiry)
        payload = b'%b,"seq":%d}' % (stored.payload[:-1], stored.seq)
        return Message(stored.topic, payload, 1, was_refused=was_refused)


def _size(batch: list[StoredMessage]) -> int:
    return sum(len(message.payload) for message in batch)
