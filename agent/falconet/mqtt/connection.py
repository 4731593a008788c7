"""One connection to the broker, which can distinguish a refusal from an acknowledgement.

aiomqtt takes every PUBACK for a success, ignores the limits in a CONNACK, and queues what comes in
without regard to its size. It has no hooks for these, so its paho callbacks are overridden.

Only MQTT 5 has refusals: under 3.1.1 a broker acknowledges what its rules make it drop, or closes
the connection. Neither version answers a message at QoS 0. So a message goes at QoS 1 until the
broker has accepted its topic and its size on this connection. If the connection then ends, such
messages are the `suspects`.
"""

import asyncio
import math
import os
import socket
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import Any, Self

import aiomqtt
import paho.mqtt.client as paho
from aiomqtt.exceptions import MqttConnectError
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode
from paho.mqtt.subscribeoptions import SubscribeOptions

from falconet.errors import BrokerError
from falconet.mqtt.address import Broker, Protocol
from falconet.mqtt.backlog import Message
from falconet.mqtt.failures import ClientLogger
from falconet.mqtt.limits import BAD_TOPIC, MAX_PACKET_BYTES, TOO_LARGE, Limits, is_valid_topic

KEEPALIVE_SECONDS = 15  # a broker sends the will after one and a half of these
SILENCE_SECONDS = 10.0  # with messages in flight and none acknowledged
SLOWEST_BYTES_A_SECOND = 8000  # what is in flight adds to that time, at this speed
MAX_IN_FLIGHT = 500  # 5,000 messages a second over a round trip of 100 ms
MAX_FILTERS = 8  # in one SUBSCRIBE: the limit of AWS IoT Core. Azure Event Grid's is 10
MAX_KNOWN_TOPICS = 10_000  # each request may name a new one
MAX_INCOMING_BYTES = 32 << 20  # an MQTT 5 broker does not forward larger messages
NO_FILTER = "falconet-none"  # unsubscribing from it is a round trip that changes nothing
_HEADER_BYTES = 16
_QOS_BITS = 0b110
_PUBLISH = b"\x30"  # at QoS 0, not retained
_NO_COMMAND = 0  # for bytes that paho must only write
_UNSUPPORTED_VERSION, _BAD_PASSWORD, _KEEPALIVE_TIMEOUT = 132, 134, 141
_CODE_TOO_LARGE, _CODE_UNSPECIFIED = b"\x95", b"\x80"


@dataclass(frozen=True, slots=True)
class Incoming:
    topic: str
    payload: bytes
    retained: bool
    response_topic: str | None = None
    correlation: bytes | None = None


class _NoAnswerError(aiomqtt.MqttError):
    """The broker accepted the TCP connection, and then closed it or sent nothing."""


class _ClosedError(_NoAnswerError):
    """The broker closed the connection."""


_PublishOutcome = asyncio.Future[str | None]
"""The reason for a refusal, or None."""


class Connection(aiomqtt.Client):
    def __init__(
        self, broker: Broker, use_mqtt_5: bool, limits: Limits | None = None, **settings: Any
    ) -> None:
        ours = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
        ours.MaximumPacketSize = MAX_INCOMING_BYTES
        super().__init__(
            broker.host,
            broker.port,
            username=broker.username,
            password=broker.password,
            tls_context=broker.tls,
            protocol=aiomqtt.ProtocolVersion.V5 if use_mqtt_5 else aiomqtt.ProtocolVersion.V311,
            properties=ours if use_mqtt_5 else None,
            keepalive=KEEPALIVE_SECONDS,
            transport="websockets" if broker.websocket_path else "tcp",
            websocket_path=broker.websocket_path,
            **settings,
        )
        self.version: Protocol = "5" if use_mqtt_5 else "3.1.1"
        self.message_handler: Callable[[Incoming], None] = lambda _: None
        self.unreadable_handler: Callable[[Exception], None] = lambda _: None
        self.limits = limits or Limits()
        self.max_in_flight = MAX_IN_FLIGHT
        self.timed_out = False
        self._max_packet_size = MAX_PACKET_BYTES
        self._is_publishing = False
        self._unacknowledged: dict[int, tuple[Message, _PublishOutcome]] = {}
        self._unacknowledged_bytes = 0
        self._accepted_topics: dict[str, bytes] = {}
        """Each with its bytes in a PUBLISH packet: a length, the name and no properties."""
        self._accepted_size = {False: 0, True: 0}
        """The largest accepted message without and with the retain flag."""
        self._read_publish = self._client._handle_publish
        self._client._handle_publish = self._on_incoming  # type: ignore[method-assign]
        # asyncio logs a traceback for an exception that no task retrieves.
        self._disconnected.add_done_callback(lambda end: end.cancelled() or end.exception())
        self._read_ack = self._client._handle_pubackcomp
        self._client._handle_pubackcomp = self._on_ack  # type: ignore[method-assign]

    async def __aenter__(self) -> Self:
        try:
            return await super().__aenter__()
        except aiomqtt.MqttError as error:
            silent = type(error) is aiomqtt.MqttError and self._client.socket() is not None
            # aiomqtt leaves the socket open, and a late CONNACK would start a second session.
            self._client._sock_close()
            if silent:
                raise _NoAnswerError("it does not answer") from None
            raise

    async def __aexit__(self, *how: Any) -> None:
        try:
            await super().__aexit__(*how)
        finally:
            self._client._sock_close()  # still open if DISCONNECT could not be sent

    async def subscribe_all(self, topics: Sequence[str], requests: bool = False) -> list[str]:
        """Returns the filters that the broker refused.

        With `requests`, an MQTT 5 broker keeps the retain flag on live messages too.
        """
        options = SubscribeOptions(1, retainAsPublished=True)
        how: Any = options if requests and self.version == "5" else int(requests)
        answers = await asyncio.gather(
            *(
                self.subscribe([(topic, how) for topic in topics[start : start + MAX_FILTERS]])
                for start in range(0, len(topics), MAX_FILTERS)
            )
        )
        raise_if_cancelled()
        refusals = zip(topics, (code for codes in answers for code in codes), strict=False)
        return [t for t, code in refusals if isinstance(code, ReasonCode) and code.is_failure]

    async def unsubscribe_all(self, topics: Sequence[str]) -> None:
        for start in range(0, len(topics), MAX_FILTERS):
            # The answer may come after large messages. The keepalive notices a dead link.
            await self.unsubscribe(list(topics[start : start + MAX_FILTERS]), timeout=math.inf)
        raise_if_cancelled()

    async def publish_batch(self, batch: Sequence[Message]) -> list[str | None]:
        """Sends in order. For each message, returns the broker's reason for refusing, or None."""
        # Write now: aiomqtt's way takes three more loop iterations and five system calls.
        self._is_publishing = True
        try:
            confirmed: set[str] = set()
            outcomes = [self._publish_one(message, confirmed) for message in batch]
            self._write()
        finally:
            self._is_publishing = False
        if self._client.want_write() and (sock := self._client.socket()):
            self._on_socket_register_write(self._client, None, sock)
        for outcome in outcomes:
            if not outcome.done():
                seconds = SILENCE_SECONDS + self._unacknowledged_bytes // SLOWEST_BYTES_A_SECOND
                await asyncio.wait([outcome], timeout=seconds)
                if not outcome.done():
                    self.timed_out = True
                    raise BrokerError(f"it has not acknowledged a message for {seconds:g} s")
        return [outcome.result() for outcome in outcomes]

    def send_now(self, topic: str, payload: bytes) -> bool:
        """Writes a message at QoS 0 straight to the socket. False if it must be queued.

        paho's `publish` builds several objects for each message, which costs more than the write.
        """
        client, head = self._client, self._accepted_topics.get(topic)
        if head is None or client._out_packet:
            return False
        length = len(head) + len(payload)
        size = length - (3 if self.version == "5" else 2)  # as `Message.size`
        if size > self._accepted_size[False] and size > self._accepted_size[True]:
            return False
        packet = bytearray(_PUBLISH)
        while length > 0x7F:  # MQTT 5, section 1.5.5: Variable Byte Integer
            packet.append(length & 0x7F | 0x80)
            length >>= 7
        packet.append(length)
        packet += head
        packet += payload
        try:
            written = client._sock_send(packet)
        except BlockingIOError:
            written = 0
        except OSError:
            return False  # `publish_batch` meets the same error, and ends the connection
        if written < len(packet):
            # TLS and WebSocket may have taken some of it, and need the same bytes again.
            client._packet_queue(_NO_COMMAND, packet[written:], 0, 0)
        return True

    def suspects(self) -> tuple[list[Message], list[Message]]:
        """The unacknowledged messages that may have ended the connection.

        These are the oldest of each new topic, and the largest of those with a new size. Silence
        after a large message is more likely a slow link, so then the size is not suspected.
        """
        oldest: dict[str, Message] = {}
        largest: dict[bool, Message] = {}
        for message, _ in self._unacknowledged.values():
            if message.topic not in self._accepted_topics:
                oldest.setdefault(message.topic, message)
            if self._has_new_size(message):
                before = largest.get(message.retain, message)
                largest[message.retain] = max(before, message, key=lambda m: m.size)
        if self.timed_out:
            return [m for m in oldest.values() if m.size < SLOWEST_BYTES_A_SECOND], []
        return list(oldest.values()), list(largest.values())

    async def watch(self) -> None:
        """Raises as soon as the connection is lost. No other call notices that at once."""
        async for _ in self.messages:
            pass

    def _has_new_size(self, message: Message) -> bool:
        return message.size > max(self._accepted_size[True], self._accepted_size[message.retain])

    def _publish_one(self, message: Message, confirmed: set[str]) -> _PublishOutcome:
        """`confirmed` are the topics that have a message at QoS 1 earlier in the batch."""
        outcome: _PublishOutcome = self._loop.create_future()
        is_new = message.topic not in self._accepted_topics
        if is_new and not is_valid_topic(message.topic):
            refusal: str | None = BAD_TOPIC
        elif message.size + _HEADER_BYTES > self._max_packet_size:
            refusal = TOO_LARGE
        else:
            refusal = self.limits.refusal(message)
        if refusal:  # the broker would close the connection, at every try
            outcome.set_result(refusal)
            return outcome
        # paho holds QoS 1 back while too many are in flight, and QoS 0 would overtake it.
        confirm = message.qos or is_new or self._has_new_size(message) or message.topic in confirmed
        extra = _properties(message) if self.version == "5" else None
        qos = int(bool(confirm) and self.limits.supports_qos_1)
        sent = self._client.publish(message.topic, message.payload, qos, message.retain, extra)
        code, number = sent.rc, sent.mid
        if confirm and not qos and code == paho.MQTT_ERR_SUCCESS:
            # The answer to the next packet shows that the broker has read this one.
            code, unsubscription = self._client.unsubscribe(NO_FILTER)
            number = unsubscription or 0
        if code != paho.MQTT_ERR_SUCCESS:
            raise BrokerError(paho.error_string(code))
        if confirm:
            confirmed.add(message.topic)
        self._unacknowledged[number] = message, outcome
        self._unacknowledged_bytes += message.size
        return outcome

    def _settle(self, number: int, refusal: str | None) -> bool:
        """False if the packet number is not that of a message."""
        if number not in self._unacknowledged:
            return False
        message, outcome = self._unacknowledged.pop(number)
        self._unacknowledged_bytes -= message.size
        if refusal is None:
            if len(self._accepted_topics) >= MAX_KNOWN_TOPICS:
                self._accepted_topics.clear()
            if message.topic not in self._accepted_topics:
                name, properties = message.topic.encode(), b"\0" if self.version == "5" else b""
                self._accepted_topics[message.topic] = len(name).to_bytes(2) + name + properties
            if self._has_new_size(message):
                self._accepted_size[message.retain] = message.size
        elif refusal != TOO_LARGE:
            self._accepted_topics.pop(message.topic, None)
        outcome.set_result(refusal)
        return True

    def _on_ack(self, cmd: Any) -> Any:
        """mosquitto gives a code that MQTT forbids here, for which paho would disconnect."""
        # It does so for a message over its `message_size_limit`.
        incoming = self._client._in_packet
        if (packet := incoming["packet"])[2:3] == _CODE_TOO_LARGE:
            incoming["packet"] = packet[:2] + _CODE_UNSPECIFIED + packet[3:]
            self._settle(int.from_bytes(packet[:2]), TOO_LARGE)
        return self._read_ack(cmd)

    def _on_publish(self, client: Any, userdata: Any, mid: int, code: Any, properties: Any) -> None:
        """paho calls it for an acknowledgement, and when a message at QoS 0 has been written."""
        self._settle(mid, str(code) if code.is_failure else None)
        super()._on_publish(client, userdata, mid, code, properties)

    def _on_unsubscribe(
        self, client: Any, userdata: Any, mid: int, codes: Any, properties: Any = None
    ) -> None:
        if not self._settle(mid, None):
            super()._on_unsubscribe(client, userdata, mid, codes, properties)

    def _on_incoming(self) -> Any:
        """A message that cannot be read or handled is acknowledged and ignored.

        Otherwise paho ends the connection, and a retained message would do that at every try.
        paho rejects more than brokers do: a byte order mark in a property, for example.
        """
        try:
            return self._read_publish()
        except Exception as error:
            self.unreadable_handler(error)
        incoming = self._client._in_packet
        if not incoming["command"] & _QOS_BITS:
            return paho.MQTT_ERR_SUCCESS
        start = 2 + int.from_bytes(incoming["packet"][:2])  # the packet's number follows its topic
        return self._client._send_puback(int.from_bytes(incoming["packet"][start : start + 2]))

    def _on_message(self, client: Any, userdata: Any, message: paho.MQTTMessage) -> None:
        reply_properties = (
            getattr(message.properties, n, None) for n in ("ResponseTopic", "CorrelationData")
        )
        self.message_handler(
            Incoming(message.topic, bytes(message.payload), bool(message.retain), *reply_properties)
        )

    @property
    def max_message_bytes(self) -> int:
        return min(self._max_packet_size - _HEADER_BYTES, self.limits.max_size)

    def _on_connect(
        self, client: Any, userdata: Any, flags: Any, code: Any, properties: Any = None
    ) -> None:
        self._max_packet_size = getattr(properties, "MaximumPacketSize", self._max_packet_size)
        # paho's setter refuses once the socket is open, and the limit is not known before.
        allowed = getattr(properties, "ReceiveMaximum", MAX_IN_FLIGHT)
        self._client._max_inflight_messages = self.max_in_flight = min(MAX_IN_FLIGHT, allowed)
        if not code.is_failure:
            self.limits.supports_retained &= bool(getattr(properties, "RetainAvailable", True))
            self.limits.supports_qos_1 &= bool(getattr(properties, "MaximumQoS", 1))
        super()._on_connect(client, userdata, flags, code, properties)

    def _on_disconnect(
        self, client: Any, userdata: Any, flags: Any, code: Any, properties: Any = None
    ) -> None:
        if not self._connected.done():
            self._connected.set_exception(_ClosedError("it closed the connection"))
        self.timed_out |= code == _KEEPALIVE_TIMEOUT
        super()._on_disconnect(client, userdata, flags, code, properties)

    def _on_socket_open(self, client: Any, userdata: Any, sock: Any) -> None:
        # aiomqtt's `socket_options` do not reach the socket under a WebSocket.
        with socket.socket(fileno=os.dup(sock.fileno())) as same:
            same.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        super()._on_socket_open(client, userdata, sock)

    def _on_socket_register_write(self, client: Any, userdata: Any, sock: Any) -> None:
        def watch() -> None:
            # By now, the data may be written or the socket closed. paho would never end that watch.
            if client._registered_write and sock.fileno() >= 0:
                self._loop.add_writer(sock.fileno(), self._write)

        if not self._is_publishing:
            self._loop.call_soon_threadsafe(watch)

    def _write(self) -> None:
        try:
            self._client.loop_write()
        except Exception as error:
            if not self._disconnected.done():
                self._disconnected.set_exception(error)


def _properties(message: Message) -> Properties | None:
    if message.correlation is None and message.expiry is None:
        return None
    properties = Properties(PacketTypes.PUBLISH)  # type: ignore[no-untyped-call]
    if message.correlation is not None:
        properties.CorrelationData = message.correlation
    if message.expiry is not None:
        properties.MessageExpiryInterval = max(1, math.ceil(message.expiry))
    return properties


@asynccontextmanager
async def connect(
    broker: Broker, client_log: ClientLogger, used_mqtt_5: bool = False, **settings: Any
) -> AsyncIterator[Connection]:
    """Tries MQTT 5 first. An older broker refuses it, disconnects, or (amqtt) stays silent.

    With `used_mqtt_5`, only an explicit refusal leads to 3.1.1. A short network failure must not,
    because 3.1.1 hides refused messages.
    """
    async with AsyncExitStack() as stack:
        try:
            first = Connection(broker, broker.protocol != "3.1.1", logger=client_log, **settings)
            connection = await stack.enter_async_context(first)
        except (MqttConnectError, _NoAnswerError) as error:
            said = isinstance(error, MqttConnectError)
            older = getattr(error, "rc", None) == _UNSUPPORTED_VERSION if said else not used_mqtt_5
            if not older or broker.protocol != "auto":
                raise
            raise_if_cancelled()
            second = Connection(broker, False, logger=client_log, **settings)
            connection = await stack.enter_async_context(second)
        raise_if_cancelled()
        yield connection


def may_be_the_will(error: BaseException) -> bool:
    """Whether connecting has failed in a way in which brokers refuse a will."""
    if isinstance(error, MqttConnectError):
        return error.rc not in (_UNSUPPORTED_VERSION, _BAD_PASSWORD)
    return isinstance(error, _ClosedError)


def raise_if_cancelled() -> None:
    """Before Python 3.12, aiomqtt's `wait_for` loses a cancellation that comes with a result."""
    task = asyncio.current_task()
    if task and task.cancelling():
        raise asyncio.CancelledError
