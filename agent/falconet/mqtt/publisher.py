"""The connection to the broker.

aiomqtt neither reconnects nor survives reuse, so each try has a new client. A waiting `publish` is
not woken by a lost connection, only the message iterator is, so one always runs beside the sender.

The agent also listens to its own retained topics and puts right what it hears. That clears cameras
which have left the config, and undoes the `offline` that a broker publishes late for the
connection from before a power cut.
"""

import asyncio
import socket
import time
from collections.abc import Callable
from contextlib import suppress

import aiomqtt
import structlog

from falconet.errors import BrokerError
from falconet.mqtt.address import Broker
from falconet.mqtt.backlog import Backlog, Message
from falconet.mqtt.failures import Remarks, explain
from falconet.retry import Retry
from falconet.tasks import background

KEEPALIVE_SECONDS = 15  # a broker sends the will after one and a half of these
BATCH = 20  # what paho keeps in flight
MAX_ASSURED = 100
MAX_INCOMING = 1000
FAREWELL_SECONDS = 0.5
REPEAT_SECONDS = 1.0
ONLINE, OFFLINE = b"online", b"offline"
_OWN_TOPICS = ("status", "info", "cameras/+", "models/+")


class Publisher:
    """Topics are given without the `root` that they are published under."""

    def __init__(
        self, broker: Broker, root: str, client_id: str, hear_info: Callable[[bytes], None]
    ) -> None:
        self.backlog = Backlog()
        self.connected = False
        self.connections = 0
        self.failure = "it has not answered yet"
        self._broker = broker
        self._root = root
        self._client_id = client_id
        self._hear_info = hear_info
        self._log = structlog.get_logger().bind(broker=str(broker))
        self._retry = Retry(self._log, "broker is out of reach")
        self._subscribed = False
        self._sending = 0
        self._work = asyncio.Event()
        self._progress = asyncio.Event()
        self.retain("status", ONLINE)

    @property
    def mishaps(self) -> int:
        """Grows whenever a message that was sent at most once may have been lost."""
        return max(0, self.connections - 1) + self.backlog.dropped

    def retain(self, topic: str, payload: bytes) -> None:
        self.backlog.retain(topic, payload)
        self._work.set()

    def send(self, topic: str, payload: bytes) -> None:
        """At most once: what the broker cannot take now is dropped and counted."""
        self.backlog.add_live(topic, payload, time.monotonic())
        self._work.set()

    async def deliver(self, topic: str, payload: bytes, patience: float) -> None:
        """At least once. Waits while too much is unsent."""
        await self._until_fewer_than(MAX_ASSURED, patience)
        self.backlog.add_assured(topic, payload)
        self._work.set()

    async def flush(self, patience: float) -> None:
        await self._until_fewer_than(1, patience)

    async def _until_fewer_than(self, count: int, patience: float) -> None:
        """Raises BrokerError when nothing has got through for `patience` seconds."""
        while len(self.backlog) + self._sending >= count:
            self._progress.clear()
            try:
                async with asyncio.timeout(patience):
                    await self._progress.wait()
            except TimeoutError:
                raise BrokerError(f"cannot deliver to {self._broker}: {self.failure}") from None

    async def run(self) -> None:
        """Runs until cancelled, and then says `offline`."""
        while True:
            remarks = Remarks()
            try:
                await self._connection(remarks)
            except Exception as error:
                failure = explain(error, remarks)
                _raise_if_cancelled()
                self.failure = str(failure)
                await asyncio.sleep(self._retry.failed(failure))

    async def _connection(self, remarks: Remarks) -> None:
        client = aiomqtt.Client(
            self._broker.host,
            self._broker.port,
            username=self._broker.username,
            password=self._broker.password,
            tls_context=self._broker.tls,
            identifier=self._client_id,
            logger=remarks,
            keepalive=KEEPALIVE_SECONDS,
            will=aiomqtt.Will(f"{self._root}/status", OFFLINE, qos=1, retain=True),
            max_queued_incoming_messages=MAX_INCOMING,
            socket_options=[(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],
        )
        async with client:
            try:
                _raise_if_cancelled()
                self.connected, self.failure = True, "it does not acknowledge messages"
                self.connections += 1
                self._retry.succeeded()
                self._log.info("connected to the broker", topics=f"{self._root}/#")
                for topic in self.backlog.retained:
                    self.backlog.repeat(topic)
                async with background(self._listen(client)):
                    await self._send_all(client)
            finally:
                # Leaving the block disconnects politely, for which a broker drops the will.
                self.connected = self._subscribed = False
                with suppress(aiomqtt.MqttError):
                    topic = f"{self._root}/status"
                    await client.publish(topic, OFFLINE, 1, True, timeout=FAREWELL_SECONDS)

    async def _send_all(self, client: aiomqtt.Client) -> None:
        await self._send_backlog(client)
        # Only now, so that what the broker holds is ours and need not be put right.
        self._subscribed = True
        await client.subscribe([(f"{self._root}/{topic}", 0) for topic in _OWN_TOPICS])
        _raise_if_cancelled()
        while True:
            await self._work.wait()
            await self._send_backlog(client)

    async def _send_backlog(self, client: aiomqtt.Client) -> None:
        self._work.clear()
        batch = self.backlog.take(BATCH, time.monotonic())
        self._sending = len(batch)
        try:
            await asyncio.gather(*(self._publish(client, message) for message in batch))
        except BaseException:
            self.backlog.give_back(batch)
            raise
        finally:
            self._sending = 0
        self._progress.set()
        if self.backlog:
            self._work.set()

    async def _publish(self, client: aiomqtt.Client, message: Message) -> None:
        topic = f"{self._root}/{message.topic}"
        await client.publish(topic, message.payload, message.qos, message.retain)

    async def _listen(self, client: aiomqtt.Client) -> None:
        corrected = 0.0
        async for message in client.messages:
            # amqtt sends a new client the retained messages of other clients' subscriptions.
            ours = any(message.topic.matches(f"{self._root}/{own}") for own in _OWN_TOPICS)
            if not (ours and self._subscribed):
                continue
            topic = message.topic.value.removeprefix(f"{self._root}/")
            if topic == "info":
                self._hear_info(message.payload)
            left_over = message.retain and message.payload and topic not in self.backlog.retained
            if topic == "status" and message.payload != ONLINE:
                await asyncio.sleep(corrected + REPEAT_SECONDS - time.monotonic())
                corrected = time.monotonic()
            elif not left_over:
                continue
            self.backlog.repeat(topic)
            self._work.set()


def _raise_if_cancelled() -> None:
    """Before Python 3.12, aiomqtt's `wait_for` swallows a cancellation that meets a result."""
    task = asyncio.current_task()
    if task and task.cancelling():
        raise asyncio.CancelledError
