"""Keeps the agent connected, and sends what is in its backlog.

aiomqtt does not reconnect, and its client cannot be used twice. So each try has a new client.

The agent subscribes to its own retained topics, and corrects what is wrong there. This clears the
topics of cameras that have left the config. It also replaces the `offline` that a broker publishes
late, as the will of the connection from before a power cut.

When a message or the will may have ended a connection, a `Diagnosis` runs before the next one.
"""

import asyncio
import time
import traceback
from collections.abc import Callable, Coroutine
from contextlib import AbstractAsyncContextManager, suppress
from copy import deepcopy
from dataclasses import replace
from typing import Any

import aiomqtt
import structlog
from paho.mqtt.client import topic_matches_sub

from falconet.errors import BrokerError
from falconet.mqtt.address import Broker, Protocol
from falconet.mqtt.backlog import Backlog, Message
from falconet.mqtt.connection import (
    Connection,
    Incoming,
    connect,
    may_be_the_will,
    raise_if_cancelled,
)
from falconet.mqtt.diagnosis import Diagnosis
from falconet.mqtt.failures import ClientLogger, explain
from falconet.mqtt.limits import TOO_LARGE, TOPIC_REFUSALS, Limits
from falconet.retry import Retry
from falconet.spelling import replace_unprintable
from falconet.tasks import background

MAX_BATCH = 100
MIN_BATCH = 20
MAX_LOGGED_CHARACTERS = 512
RECHECK_SECONDS = (600.0, 86400.0)  # the first and the longest time until a limit is tried again
OFFLINE_SECONDS = 0.5
REPEAT_SECONDS = 1.0
FETCH_SECONDS = 2.0  # a broker does not say when it has sent the retained messages
BATCH_DELAY_SECONDS = 0.1  # a file's results are not urgent, and cost less CPU time in batches
ONLINE, OFFLINE = b"online", b"offline"
_OWN_TOPICS = ("status", "cameras/+", "models/+", "occupancy/+")

PublishBatch = Callable[[list[Message]], Coroutine[Any, Any, list[str | None]]]
"""Sends a batch. For each message, it returns the broker's reason for refusing it, or None."""


class Publisher:
    """A topic is relative to `root`, unless it begins with a slash."""

    def __init__(self, broker: Broker, root: str, client_id: str) -> None:
        self.backlog = Backlog()
        self.listeners: dict[str, Callable[[Incoming], None]] = {}
        """By topic filter. They are called on the event loop, and must be quick."""
        self.request_handlers: dict[str, Callable[[Incoming], None]] = {}
        """The same for requests, which come at least once."""
        self.senders: list[Callable[[PublishBatch, int], Coroutine[Any, Any, None]]] = []
        """Each runs while a connection lasts, and gets the limit on messages in flight."""
        self.protocol: str | None = None
        self.connections = 0
        self.refused = 0
        self.rejected = 0
        """The number of messages from `send_reliably` that the broker will never accept."""
        self.last_refusal: str | None = None
        self.limits = Limits()
        self.failure = "it has not answered yet"
        self._broker = broker
        self._root = root
        self._client_id = client_id
        self._log = structlog.get_logger().bind(broker=str(broker))
        self._retry = Retry(self._log, "broker is unreachable")
        self._logged: set[tuple[str, str]] = set()
        self._last_version: Protocol | None = None
        self._suspects: tuple[list[Message], list[Message]] = [], []
        self._is_will_suspected = False
        self._last_size_limit = 0
        self._recheck_seconds = RECHECK_SECONDS[0]
        self._connection: Connection | None = None
        """Set once the retained topics have been published on it."""
        self._fetching: dict[str, Callable[[Incoming], None]] = {}
        self._sending = 0
        self._is_batch_delayed = False
        self._work = asyncio.Event()
        self._progress = asyncio.Event()
        self._status_is_wrong = asyncio.Event()
        self.retain("status", ONLINE)

    @property
    def connected(self) -> bool:
        return self.protocol is not None

    @property
    def undelivered(self) -> int:
        return len(self.backlog) + self._sending

    @property
    def max_message_bytes(self) -> int:
        """The largest `Message.size` that the broker takes, as far as that is known."""
        return self._connection.max_message_bytes if self._connection else self.limits.max_size

    @property
    def possible_losses(self) -> int:
        """Grows whenever a message that was sent at most once may have been lost."""
        return max(0, self.connections - 1) + self.backlog.dropped

    def retain(self, topic: str, payload: bytes) -> None:
        self.backlog.retain(topic, payload)
        self._work.set()

    def clear(self, topic: str, even_if_unknown: bool = False) -> None:
        """Removes a retained topic. One that this run has not published needs `even_if_unknown`."""
        known = self.backlog.retained.pop(topic, None) is not None
        # Without a connection, the topic is found and cleared on the next one.
        if (known or even_if_unknown) and self.connected:
            self.republish(topic)

    def send(self, topic: str, payload: bytes) -> None:
        """At most once: what the broker cannot take now is dropped and counted."""
        # This is the path of every live result. It must not pass a message that still waits.
        connection = None if self._sending or self.backlog else self._connection
        if not (connection and connection.send_now(self._full_topic(topic), payload)):
            self.send_message(Message(topic, payload))

    def send_message(self, message: Message) -> None:
        self.backlog.add_live(message, time.monotonic())
        self._work.set()

    def send_reliably(self, topic: str, payload: bytes) -> None:
        """At least once, while this process lives. The caller must limit `undelivered`."""
        self.backlog.add_reliable(topic, payload)
        if len(self.backlog) >= MIN_BATCH:
            self._work.set()
        elif not self._is_batch_delayed:
            self._is_batch_delayed = True
            asyncio.get_running_loop().call_later(BATCH_DELAY_SECONDS, self._end_batch_delay)

    def _end_batch_delay(self) -> None:
        self._is_batch_delayed = False
        self._work.set()

    async def fetch(self, topics: list[str], listener: Callable[[Incoming], None]) -> bool:
        """For a sender: gives `listener` the retained messages. False if the broker refuses.

        The subscription ends again, or the broker would send back all that the agent publishes.
        """
        connection, filters = self._connection, list(map(self._full_topic, topics))
        if not (connection and filters):
            return bool(connection)
        self._fetching = dict.fromkeys(topics, listener)
        refused = await connection.subscribe_all(filters)
        await asyncio.sleep(FETCH_SECONDS)
        await connection.unsubscribe_all(filters)
        return not refused

    async def flush(self, stall_seconds: float) -> None:
        await self.until_fewer_than(1, stall_seconds)

    def delivery_error(self, reason: str | None = None) -> BrokerError:
        return BrokerError(f"cannot deliver to {self._broker}: {reason or self.failure}")

    async def until_fewer_than(self, count: int, stall_seconds: float) -> None:
        """Raises BrokerError if nothing is delivered for `stall_seconds`."""
        while self.undelivered >= count:
            self._progress.clear()
            try:
                async with asyncio.timeout(stall_seconds):
                    await self._progress.wait()
            except TimeoutError:
                raise self.delivery_error() from None

    async def run(self) -> None:
        """Runs until cancelled, and then publishes `offline`."""
        while True:
            client_log = ClientLogger()
            try:
                async with self._connect(self._broker, client_log, with_will=True) as connection:
                    await self._use(connection)
            except Exception as error:
                failure = explain(error, client_log)
                raise_if_cancelled()
                self.failure = str(failure)
                delay = self._retry.failed(failure)
                retry_at = time.monotonic() + delay
                if not await self._finds_a_limit(error):
                    await asyncio.sleep(retry_at - time.monotonic())

    def _connect(
        self, broker: Broker, client_log: ClientLogger, with_will: bool
    ) -> AbstractAsyncContextManager[Connection]:
        limits, will = self.limits, None
        if with_will and limits.supports_will:
            qos = int(limits.supports_qos_1)
            will = aiomqtt.Will(f"{self._root}/status", OFFLINE, qos, limits.supports_retained)
        used_mqtt_5 = self._last_version == "5"
        return connect(
            broker, client_log, used_mqtt_5, identifier=self._client_id, will=will, limits=limits
        )

    async def _finds_a_limit(self, error: Exception) -> bool:
        """Whether the connection failed because of a broker's limit that the agent can avoid."""
        (by_topic, by_size), self._suspects = self._suspects, ([], [])
        before, broker = deepcopy(self.limits), self._broker
        if self._last_version and (by_topic or by_size):
            broker = replace(broker, protocol=self._last_version)
        diagnosis = Diagnosis(
            self.limits,
            self._full_topic("probe"),
            lambda with_will: self._connect(broker, ClientLogger(), with_will),
            self._last_size_limit,
        )
        if may_be_the_will(error):
            # A plain second try comes first. Behind a load balancer with one dead broker, the
            # diagnosis would otherwise use up each turn of the good one.
            if self._is_will_suspected:
                await diagnosis.test_will()
                self.refused += self.limits != before
            self._is_will_suspected = not self._is_will_suspected or self.limits != before
        else:
            # Without a will, `online` could stay after the agent has gone.
            status = self._full_topic("status")
            harmless = [replace(m, payload=OFFLINE) if m.topic == status else m for m in by_topic]
            await diagnosis.test_messages(harmless, by_size)
        self._last_size_limit = diagnosis.last_size
        if self.limits == before:
            # The broker may have restarted with other settings, or a bad link may have misled us.
            self.limits = Limits()
            return False
        for message in {*by_topic, *by_size}:
            # Messages at QoS 1 are sent again, and are counted then.
            if not message.qos and (refusal := self.limits.refusal(message)):
                self._note_refusal(
                    replace(message, topic=self._relative_topic(message.topic)), refusal
                )
        return True

    async def _use(self, connection: Connection) -> None:
        self.protocol, self.failure = connection.version, "it does not acknowledge messages"
        self._last_version = connection.version
        self._is_will_suspected = False
        self.connections += 1
        self._retry.succeeded()
        self._log.info("connected to the broker", topics=f"{self._root}/#", mqtt=self.protocol)
        for limit in self.limits.describe():
            if self._is_first_time("limit", limit):
                self._log.warning(limit)
        connection.message_handler = self._on_message
        connection.unreadable_handler = self._note_unreadable
        try:
            async with background(connection.watch(), self._correct_status(), self._recheck()):
                await self._publish_forever(connection)
        finally:
            self.protocol = self._connection = None
            self._suspects = connection.suspects()
            # After a clean disconnect, the broker does not publish the will.
            offline = self._as_sent(Message("status", OFFLINE, 1, True))
            with suppress(BrokerError, TimeoutError):
                async with asyncio.timeout(OFFLINE_SECONDS):
                    await connection.publish_batch([offline])

    async def _recheck(self) -> None:
        """A broker's rules may change while it keeps the connection."""
        await asyncio.sleep(self._recheck_seconds)
        before = deepcopy(self.limits)
        self.limits.forget_sizes_and_topics()
        if self.limits != before:
            self._recheck_seconds = min(4 * self._recheck_seconds, RECHECK_SECONDS[1])
            for topic in self.backlog.retained:
                self.republish(topic)

    async def _publish_forever(self, connection: Connection) -> None:
        async def publish_batch(batch: list[Message]) -> list[str | None]:
            refusals = await connection.publish_batch(list(map(self._as_sent, batch)))
            for message, refusal in zip(batch, refusals, strict=True):
                if refusal:
                    self._note_refusal(message, refusal)
            return refusals

        # Subscribe before `online` is published: a client that sees it may send a request at once.
        for requests, topics in ((False, self.listeners), (True, self.request_handlers)):
            filters = list(map(self._full_topic, topics))
            if filters and (refused := await connection.subscribe_all(filters, requests)):
                self._log.warning("the broker does not let this agent subscribe", topics=refused)
        for topic in self.backlog.retained:
            self.backlog.republish(topic)
        await self._send_backlog(publish_batch)
        # Subscribe only now, when the broker has our state and no correction is needed.
        self._connection = connection
        await connection.subscribe_all([f"{self._root}/{topic}" for topic in _OWN_TOPICS])
        async with background(
            *(send(publish_batch, connection.max_in_flight) for send in self.senders)
        ):
            while True:
                await self._work.wait()
                await self._send_backlog(publish_batch)

    async def _send_backlog(self, publish_batch: PublishBatch) -> None:
        self._work.clear()
        batch = self.backlog.take(MAX_BATCH, time.monotonic())
        self._sending = len(batch)
        try:
            refusals = await publish_batch(batch)
        except BaseException:
            self.backlog.requeue(batch)
            raise
        finally:
            self._sending = 0
        again = []
        for message, refusal in zip(batch, refusals, strict=True):
            if refusal and message.qos and not message.retain:
                if refusal in (TOO_LARGE, *TOPIC_REFUSALS):
                    self.rejected += 1
                else:
                    again.append(replace(message, was_refused=True))
        self.backlog.requeue(again)
        if again:
            await asyncio.sleep(REPEAT_SECONDS)
        else:
            self._progress.set()
        if again or len(batch) == MAX_BATCH:
            self._work.set()

    def _full_topic(self, topic: str) -> str:
        return topic[1:] if topic.startswith("/") else f"{self._root}/{topic}"

    def _relative_topic(self, topic: str) -> str:
        ours = topic.startswith(f"{self._root}/")
        return topic.removeprefix(f"{self._root}/") if ours else f"/{topic}"

    def _as_sent(self, message: Message) -> Message:
        retain = message.retain and self.limits.supports_retained
        return replace(message, topic=self._full_topic(message.topic), retain=retain)

    def _note_refusal(self, message: Message, reason: str) -> None:
        self.refused += not message.was_refused
        topic = replace_unprintable(self._full_topic(message.topic)[:MAX_LOGGED_CHARACTERS])
        self.failure = self.last_refusal = f"it refuses {topic}: {reason}"
        if self._is_first_time(message.topic.partition("/")[0], reason):
            size = len(message.payload)
            self._log.warning("the broker refuses messages", topic=topic, reason=reason, bytes=size)

    def _note_unreadable(self, error: Exception) -> None:
        if self._is_first_time("incoming", kind := type(error).__name__):
            self._log.warning(
                "a message from the broker cannot be read, and is ignored", reason=kind
            )
            self._log.debug("it failed here", place=traceback.extract_tb(error.__traceback__)[-1])

    def _is_first_time(self, subject: str, reason: str) -> bool:
        is_new = (subject, reason) not in self._logged
        self._logged.add((subject, reason))
        return is_new

    def _on_message(self, message: Incoming) -> None:
        # amqtt sends a new client the retained messages of other clients' subscriptions too.
        topic = self._relative_topic(message.topic)
        for pattern, listener in (*self.listeners.items(), *self.request_handlers.items()):
            if topic_matches_sub(pattern, topic):
                listener(replace(message, topic=topic))
        if topic in self._fetching:
            self._fetching[topic](replace(message, topic=topic))
        if not (self._connection and any(topic_matches_sub(own, topic) for own in _OWN_TOPICS)):
            return
        if topic == "status" and message.payload != ONLINE:
            self._status_is_wrong.set()
        elif message.retained and message.payload and topic not in self.backlog.retained:
            self.republish(topic)

    async def _correct_status(self) -> None:
        while True:
            await self._status_is_wrong.wait()
            self._status_is_wrong.clear()
            self.republish("status")
            await asyncio.sleep(REPEAT_SECONDS)

    def republish(self, topic: str) -> None:
        self.backlog.republish(topic)
        self._work.set()
