"""Gives each result, event and state to every sink. This is all that the supervisor calls."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

from falconet.config.schema import Config
from falconet.history.evidence import Evidence
from falconet.history.reader import folder_of
from falconet.sinks.base import BuiltinSink, ResultMessage
from falconet.sinks.counts import CountsSink
from falconet.sinks.history import HistorySink
from falconet.sinks.homeassistant.sink import HomeAssistantSink
from falconet.sinks.jsonl import JsonlSink
from falconet.sinks.mqtt import MqttSink
from falconet.sinks.mqtt_service import MqttService
from falconet.sinks.output_kinds import output_sink
from falconet.sinks.webhook.folders import AbandonedOutboxes


class Sinks:
    """Use it on the event loop. Only the coroutines wait or raise."""

    def __init__(self, config: Config, jsonl: Path | None, once: bool) -> None:
        self.mqtt = MqttService(config)
        self._once = once
        self._mqtt_sink = MqttSink(self.mqtt, config.history.enabled)
        self._sinks: list[BuiltinSink] = [self._mqtt_sink]
        self.history = HistorySink(config, once) if config.history.enabled else None
        if self.history:
            self._sinks.append(self.history)
        elif not once and os.path.isdir(folder_of(config)):  # noqa: PTH112 (it never raises)
            self._sinks.append(HistorySink(config, once))  # an earlier run's must still expire
        if any(isinstance(sink, HistorySink) for sink in self._sinks):
            self._sinks.append(CountsSink(self.history, self.mqtt.publisher, self.state))
        if jsonl:
            self._sinks.append(JsonlSink(jsonl, self.mqtt.outbox, once))
        # Also for `enabled: false`, which removes what an earlier run has announced.
        if "homeassistant" in config.model_fields_set:
            self._sinks.append(HomeAssistantSink(config, self.mqtt))
        self._outputs = [output_sink(config, name, once) for name in config.outputs]
        self._sinks += [*self._outputs, AbandonedOutboxes(config)]

    def result(self, message: ResultMessage) -> None:
        for sink in self._sinks:
            sink.result(message)

    def shadow(self, message: ResultMessage) -> None:
        """Only for the broker: any other sink would take it for a real result."""
        self._mqtt_sink.shadow(message)

    def event(self, event: dict[str, Any]) -> None:
        """`event` is the whole payload, with its `camera`."""
        for sink in self._sinks:
            sink.event(event)

    def evidence(self, evidence: Evidence) -> None:
        for sink in self._sinks:
            sink.evidence(evidence)

    def state(self, topic: str, payload: object | None) -> None:
        """None removes the topic."""
        for sink in self._sinks:
            sink.state(topic, payload)

    def stats(self, payload: bytes) -> None:
        self.mqtt.publisher.send("stats", payload)

    def picture(self, camera: str, jpeg: bytes) -> None:
        """Empty bytes remove the camera's picture from the broker."""
        self.mqtt.put_picture(camera, jpeg)

    def configure(self, config: Config) -> None:
        """Call it for each config that starts to run, before that config's first result."""
        for sink in self._sinks:
            sink.configure(config)

    def counters(self) -> dict[str, Any]:
        """The sinks' sections of the `stats` message."""
        history = {"history": self.history.counters()} if self.history else {}
        outputs = {"outputs": {p.name: p.counters() for p in self._outputs}}
        return self.mqtt.stats() | outputs | history

    @property
    def problems(self) -> list[str]:
        return [problem for sink in self._sinks for problem in sink.problems]

    @property
    def is_full(self) -> bool:
        """Only under `--once`: the caller should stop reading, and await `drain`."""
        return self._once and any(sink.is_full for sink in self._sinks)

    async def drain(self) -> None:
        """Waits for each sink that is full. Raises FalconetError if one cannot deliver."""
        for sink in self._sinks:
            if sink.is_full:
                await sink.drain()

    async def flush(self) -> None:
        """Waits until everything is delivered. Raises FalconetError if anything is not."""
        await _run_all(sink.flush() for sink in self._sinks)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            for sink in self._sinks:
                await stack.enter_async_context(sink.running())
            try:
                yield
            finally:
                await _run_all(sink.finish() for sink in self._sinks)


async def _run_all(jobs: Iterable[Awaitable[None]]) -> None:
    """Raises the first error only at the end, so that one sink cannot cut the others short."""
    for outcome in await asyncio.gather(*jobs, return_exceptions=True):
        if outcome:
            raise outcome
