"""Builds and runs the MQTT publisher, its outbox and, if needed, the embedded broker."""

import asyncio
import uuid
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import orjson

from falconet.config.broker import MqttConfig, MqttTlsConfig
from falconet.config.schema import MAX_CAMERAS, Config
from falconet.config.values import check_name
from falconet.errors import BrokerError
from falconet.mqtt.address import PORTS, SECURE, Broker, tls_context
from falconet.mqtt.connection import Incoming
from falconet.mqtt.embedded import EmbeddedBroker
from falconet.mqtt.publisher import Publisher
from falconet.payloads import Payload, encode
from falconet.sinks.duplicate_id import DuplicateIdDetector
from falconet.sinks.outbox.outbox import Outbox
from falconet.sinks.retained_pictures import RetainedPictures
from falconet.tasks import background

DELIVERY_SECONDS = 20.0  # how long --once waits for a broker that acknowledges nothing
FINAL_FLUSH_SECONDS = 1.0
LINGER_SECONDS = 0.3  # amqtt acknowledges a message before it has passed it on


def broker_of(config: MqttConfig) -> Broker | None:
    """None for the embedded broker. Raises ConfigError for unusable TLS files."""
    url = config.url
    if url is None:
        return None
    tls = config.tls or (MqttTlsConfig() if url.scheme in SECURE.values() else None)
    context = None
    if tls:
        key_password = tls.key_password.get_secret_value() if tls.key_password else ""
        context = tls_context(tls.ca, tls.cert, tls.key, key_password)
        if tls.alpn:
            context.set_alpn_protocols([tls.alpn])
    path = None
    if url.scheme in ("ws", "wss"):
        path = url.rest if url.rest.startswith("/") else f"/mqtt{url.rest}"
    return Broker(
        url.host,
        url.port or PORTS[SECURE.get(url.scheme, url.scheme) if tls else url.scheme],
        config.username or url.username,
        config.password.get_secret_value() if config.password else url.password,
        context,
        config.protocol,
        path,
    )


class MqttService:
    def __init__(self, config: Config) -> None:
        self.agent = config.agent.id
        self.boot_id = uuid.uuid4().hex
        self.root = f"{config.mqtt.prefix}/{config.agent.id}"
        self._embedded: EmbeddedBroker | None = None
        broker = broker_of(config.mqtt)
        if broker is None:
            required = "embedded_port" in config.mqtt.model_fields_set
            self._embedded = EmbeddedBroker(config.mqtt.embedded_port, required)
            broker = self._embedded.address
        self.broker = broker
        # With a fixed client ID, cloned boxes would disconnect each other for ever.
        client_id = config.mqtt.client_id or f"falconet-{config.agent.id}-{self.boot_id[:8]}"
        self.publisher = Publisher(broker, self.root, client_id)
        self.outbox = Outbox(config.agent.own_folder, int(config.mqtt.outbox_mb * (1 << 20)))
        self.duplicate_id = DuplicateIdDetector(self.boot_id, self.publisher)
        self.publisher.listeners["info"] = self._on_info
        self.pictures = RetainedPictures(config, self.publisher, self.outbox)
        self.publisher.senders.append(self.outbox.send)

    def retain(self, topic: str, payload: object) -> None:
        """Publishes the payload only if it has changed."""
        if (encoded := encode(payload)) != self.publisher.backlog.retained.get(topic):
            self.publisher.retain(topic, encoded)

    def put_picture(self, camera: str, jpeg: bytes) -> None:
        """Empty bytes clear the topic."""
        self.pictures.put(camera, jpeg)

    def _on_info(self, message: Incoming) -> None:
        """The last run's `info` lists the cameras that may have left a picture on the broker."""
        self.duplicate_id.on_info(message)
        with suppress(ValueError, TypeError, KeyError):
            ours = orjson.loads(self.publisher.backlog.retained["info"])["snapshots"]
            theirs = (
                orjson.loads(message.payload)["snapshots"][:MAX_CAMERAS] if message.retained else ()
            )
            for camera in theirs:
                if camera not in ours:
                    self.put_picture(check_name(str(camera)), b"")

    def stats(self) -> Payload:
        publisher = self.publisher
        mqtt = {
            "protocol": publisher.protocol,
            "connections": publisher.connections,
            "dropped": publisher.backlog.dropped,
            "refused": publisher.refused,
            "limits": publisher.limits.describe(),
            "problem": self.duplicate_id.problem,
        }
        return {"mqtt": mqtt, "outbox": self.outbox.stats()}

    async def drain_outbox(self, below: int = 1) -> None:
        """Waits for the outbox to drain. Raises BrokerError if it does not."""
        try:
            await self.outbox.until_fewer_than(below, DELIVERY_SECONDS)
        except TimeoutError:
            raise self.publisher.delivery_error() from None

    async def flush(self) -> None:
        """Waits for all durable and reliable messages. Raises BrokerError if any is left."""
        publisher = self.publisher
        await publisher.flush(DELIVERY_SECONDS)
        await self.drain_outbox()
        if count := publisher.rejected + self.outbox.skipped:
            reason = publisher.last_refusal or publisher.failure
            raise publisher.delivery_error(f"{reason} (messages not delivered: {count})")

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            if self._embedded:
                await stack.enter_async_context(background(self._embedded.run()))
                stack.push_async_callback(asyncio.sleep, LINGER_SECONDS)
            await stack.enter_async_context(background(self.outbox.run()))
            await stack.enter_async_context(background(self.publisher.run(), self.pictures.run()))
            stack.push_async_callback(self._final_flush)
            yield

    async def _final_flush(self) -> None:
        if self.publisher.connected or self._embedded:
            with suppress(BrokerError, TimeoutError):
                async with asyncio.timeout(FINAL_FLUSH_SECONDS):
                    await self.flush()
