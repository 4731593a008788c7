"""From the `mqtt` section to a running publisher, with the embedded broker if it is needed."""

import asyncio
import uuid
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import orjson
import structlog

from falconet.config.schema import Config, MqttConfig, TlsConfig
from falconet.errors import BrokerError
from falconet.mqtt.address import PORTS, Broker, tls_context
from falconet.mqtt.embedded import EmbeddedBroker
from falconet.mqtt.publisher import Publisher
from falconet.tasks import background

LAST_WORDS_SECONDS = 1.0
LINGER_SECONDS = 0.3  # amqtt acknowledges a message before it has passed it on


def broker_of(config: MqttConfig) -> Broker | None:
    """None for the embedded one. Raises ConfigError for unusable TLS files."""
    url = config.url
    if url is None:
        return None
    tls = config.tls or (TlsConfig() if url.scheme == "mqtts" else None)
    context = None
    if tls:
        key_password = tls.key_password.get_secret_value() if tls.key_password else ""
        context = tls_context(tls.ca, tls.cert, tls.key, key_password)
    return Broker(
        url.host,
        url.port or PORTS["mqtts" if tls else "mqtt"],
        config.username or url.username,
        config.password.get_secret_value() if config.password else url.password,
        context,
    )


class Link:
    def __init__(self, config: Config) -> None:
        self.boot_id = uuid.uuid4().hex
        self.root = f"{config.mqtt.prefix}/{config.agent.id}"
        self._embedded: EmbeddedBroker | None = None
        self._twin: object = None
        broker = broker_of(config.mqtt)
        if broker is None:
            required = "embedded_port" in config.mqtt.model_fields_set
            self._embedded = EmbeddedBroker(config.mqtt.embedded_port, required)
            broker = self._embedded.address
        self.broker = broker
        # A broker evicts a client whose ID returns, so cloned boxes would take turns for ever.
        client_id = config.mqtt.client_id or f"falconet-{config.agent.id}-{self.boot_id[:8]}"
        self.publisher = Publisher(broker, self.root, client_id, self._hear_info)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            if self._embedded:
                await stack.enter_async_context(background(self._embedded.run()))
                stack.push_async_callback(asyncio.sleep, LINGER_SECONDS)
            await stack.enter_async_context(background(self.publisher.run()))
            stack.push_async_callback(self._last_words)
            yield

    async def _last_words(self) -> None:
        if self.publisher.connected or self._embedded:
            with suppress(BrokerError, TimeoutError):
                async with asyncio.timeout(LAST_WORDS_SECONDS):
                    await self.publisher.flush(LAST_WORDS_SECONDS)

    def _hear_info(self, payload: bytes) -> None:
        with suppress(ValueError, TypeError, KeyError):
            boot_id = orjson.loads(payload)["boot_id"]
            if boot_id not in (self.boot_id, self._twin):
                self._twin = boot_id
                structlog.get_logger().error(
                    "another agent publishes under this agent's ID; give each its own agent.id",
                    topics=self.root,
                )
                # The newcomer has overwritten ours, and learns of us only if we say it again.
                self.publisher.retain("info", self.publisher.backlog.retained["info"])
