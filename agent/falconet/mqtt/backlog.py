"""What is still to be published, and in which order."""

from collections import deque
from dataclasses import dataclass

MAX_MESSAGES = 1000
MAX_BYTES = 16 << 20
STALE_SECONDS = 5.0


@dataclass(frozen=True, slots=True)
class Message:
    topic: str
    payload: bytes
    qos: int = 0
    retain: bool = False
    correlation: bytes | None = None
    was_refused: bool = False
    """It has been counted as refused, and this is another try."""
    expiry: float | None = None
    """Seconds after which an MQTT 5 broker deletes it."""

    @property
    def size(self) -> int:
        """Bytes, without MQTT's own headers."""
        topic = self.topic.encode(errors="replace")
        return len(topic) + len(self.payload) + len(self.correlation or b"")


class Backlog:
    """Three kinds of message, each with a limit.

    A retained topic keeps only its latest value. Live messages are dropped when there are too many,
    or when they are too old. Reliable messages are never dropped: their sender must wait for room.
    """

    def __init__(self) -> None:
        self.retained: dict[str, bytes] = {}
        self.dropped = 0
        self._changed: dict[str, None] = {}
        self._live: deque[tuple[float, Message]] = deque()
        self._live_bytes = 0
        self._reliable: deque[Message] = deque()

    def __len__(self) -> int:
        return len(self._changed) + len(self._live) + len(self._reliable)

    def retain(self, topic: str, payload: bytes) -> None:
        self.retained[topic] = payload
        self._changed[topic] = None

    def republish(self, topic: str) -> None:
        """Publishes a retained topic again, or clears it if it has no value here."""
        self._changed[topic] = None

    def add_live(self, message: Message, now: float) -> None:
        self._live.append((now, message))
        self._live_bytes += len(message.payload)
        while len(self._live) > MAX_MESSAGES or self._live_bytes > MAX_BYTES:
            self._pop_live()
            self.dropped += 1

    def add_reliable(self, topic: str, payload: bytes) -> None:
        self._reliable.append(Message(topic, payload, qos=1))

    def take(self, count_limit: int, now: float) -> list[Message]:
        batch: list[Message] = []
        while self._changed and len(batch) < count_limit:
            topic = next(iter(self._changed))
            del self._changed[topic]
            batch.append(Message(topic, self.retained.get(topic, b""), qos=1, retain=True))
        while self._reliable and len(batch) < count_limit:
            batch.append(self._reliable.popleft())
        while self._live and len(batch) < count_limit:
            since, message = self._pop_live()
            if now - since <= STALE_SECONDS:
                batch.append(message)
            else:
                self.dropped += 1
        return batch

    def requeue(self, batch: list[Message]) -> None:
        """Takes back an unconfirmed batch. Retained topics are sent after a reconnect anyway."""
        self._reliable.extendleft(m for m in reversed(batch) if m.qos and not m.retain)
        self.dropped += sum(not message.qos for message in batch)

    def _pop_live(self) -> tuple[float, Message]:
        entry = self._live.popleft()
        self._live_bytes -= len(entry[1].payload)
        return entry
