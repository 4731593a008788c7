"""Answers `history/<what>/get`: an event by its ID, or a part of its picture or clip."""

import asyncio
import base64
import time
from collections.abc import Callable
from functools import partial

from falconet.config.schema import Config
from falconet.errors import InvalidInputError
from falconet.history.evidence import EvidenceKind
from falconet.history.reader import UNKNOWN_EVENT, StoredEvent
from falconet.mqtt.publisher import Publisher
from falconet.payloads import Payload
from falconet.sinks.history import HistorySink, allows_broker
from falconet.supervisor.requests import HistoryRequest, Sender
from falconet.tasks import in_thread
from falconet.token_bucket import TokenBucket

MAX_PART_BYTES = 1 << 20
"""Events wait while a message is sent, so a large clip goes in parts."""
BYTES_A_SECOND = 2 << 20
ENVELOPE_BYTES = 1024  # the answer's other fields, the topic's root, and MQTT's header


class HistoryRequests:
    def __init__(
        self, history: HistorySink, publisher: Publisher, config: Callable[[], Config]
    ) -> None:
        self._history = history
        self._publisher = publisher
        self._config = config
        self._bytes = TokenBucket(BYTES_A_SECOND, 2 * BYTES_A_SECOND)
        self._one_at_a_time = asyncio.Lock()

    async def event(self, request: HistoryRequest, _: Sender) -> Payload:
        return {"event": await self._find(request.event)}

    async def evidence(
        self, kind: EvidenceKind, request: HistoryRequest, sender: Sender
    ) -> Payload:
        if kind == "snapshot":
            await self._history.wait_for_picture(request.event)
        event, reader = await self._find(request.event), self._history.reader
        free = self._publisher.max_message_bytes - ENVELOPE_BYTES - sender.reply(b"").size
        if (length := min(request.length or MAX_PART_BYTES, MAX_PART_BYTES, free * 3 // 4)) < 1:
            raise InvalidInputError("the broker's limit on the size of a message is too low")
        async with self._one_at_a_time:
            was_allowed = await in_thread("history", partial(reader.was_for_broker, event["id"]))
            self._check_allowed(event, was_allowed)
            read = partial(reader.part, event["id"], kind, request.offset, length)
            part, size = await in_thread("history", read)
            while not self._bytes.take(time.monotonic(), len(part)):  # noqa: ASYNC110
                await asyncio.sleep(0.05)
        end = request.offset + len(part)
        return {
            "event": event,
            "offset": request.offset,
            "data": base64.b64encode(part).decode(),
            "next": end if end < size else None,
        }

    async def _find(self, event_id: str) -> StoredEvent:
        await self._history.catch_up()
        if event := await in_thread("history", partial(self._history.reader.event, event_id)):
            return event
        raise InvalidInputError(UNKNOWN_EVENT)

    def _check_allowed(self, event: StoredEvent, was_allowed: bool) -> None:
        """A message can give a camera's name to another stream, so the name is no proof."""
        if not allows_broker(self._config(), event):
            raise InvalidInputError(
                "this event's pictures may not go to the broker; its camera needs "
                "snapshots.on_request, or this type of event in snapshots.events"
            )
        if not was_allowed:
            raise InvalidInputError(
                "when this event happened, its pictures were not allowed to go to the broker"
            )
