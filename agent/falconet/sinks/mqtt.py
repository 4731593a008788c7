"""The MQTT sink: which messages go to which topic, and with which guarantee.

With each `entered`, the outbox stores a `left` for the case that the agent crashes. The next run
resumes the visit or publishes that event: see supervisor/visit_store.py. A published `left` deletes
the stored one in the same transaction, so every visit ends exactly once.
"""

from collections import Counter
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any

import orjson

from falconet.analytics.events import left_for
from falconet.config.camera import Publish
from falconet.config.schema import Config
from falconet.encoding import encode
from falconet.errors import BrokerError
from falconet.sinks.base import BuiltinSink, ResultMessage
from falconet.sinks.mqtt_service import DELIVERY_SECONDS, MqttService
from falconet.sinks.outbox.crash_events import CrashEvent
from falconet.sinks.outbox.table import Priority

MAX_UNDELIVERED = 100  # under --once, in memory and in the outbox each
MAX_BACKLOG_FOR_SHADOWS = 20  # on a slow link, the real results go first


class PublishFilter:
    """A camera's `publish` rule, for the results of one model."""

    def __init__(self, rule: Publish) -> None:
        self.rule = rule
        self._last: tuple[Counter[str], int] | None = None

    def passes(self, payload: bytes, losses: int = 0) -> bool:
        """When `losses` has grown, the last change may have been lost, so it is sent again."""
        if self.rule in ("always", "never") or (labels := _count_labels(payload)) is None:
            return self.rule != "never"
        last, self._last = self._last, (labels, losses)
        return last != self._last if self.rule == "changes" else bool(labels)


def _count_labels(payload: bytes) -> Counter[str] | None:
    """What was found, without scores or positions. None if the result has no labels or text."""
    result = orjson.loads(payload)
    if "text" in result or "angle" in result:
        return Counter(filter(None, [str(result.get("text", result.get("angle")))]))
    if not result.keys() & {"detections", "classes", "segments"}:
        return None
    found = result.get("detections") or result.get("classes") or result.get("segments") or []
    try:
        # The order of a classifier's lower classes changes all the time, so only the best counts.
        return Counter(item["label"] for item in (found[:1] if "classes" in result else found))
    except (LookupError, TypeError):  # a user's family may put anything under these keys
        return None


@dataclass(slots=True)
class _ResultTopic:
    name: str
    durable: bool
    filter: PublishFilter


class MqttSink(BuiltinSink):
    def __init__(self, mqtt: MqttService, is_optional: bool = False) -> None:
        """If it `is_optional`, `--once` goes on without a broker, and fails at its end."""
        self._is_optional = is_optional
        self._failure: BrokerError | None = None
        self._mqtt = mqtt
        self._publisher = mqtt.publisher
        self._outbox = mqtt.outbox
        self._topics: dict[tuple[str, str], _ResultTopic] = {}
        self._previous_topics = self._topics
        """For results that were in flight when their camera or model was removed."""
        self._silent_cameras: set[str] = set()

    def configure(self, config: Config) -> None:
        self._mqtt.pictures.configure(config)
        self._silent_cameras = {n for n, c in config.cameras.items() if c.publish == "never"}
        self._previous_topics, self._topics = self._topics, {}
        for name, camera in config.cameras.items():
            if not camera.enabled:
                continue
            for model in config.models_of(name):
                old = self._previous_topics.get((name, model))
                same_rule = old and old.filter.rule == camera.publish
                rule = old.filter if old and same_rule else PublishFilter(camera.publish)
                topic = _ResultTopic(f"results/{name}/{model}", camera.durable, rule)
                self._topics[name, model] = topic

    def result(self, message: ResultMessage) -> None:
        camera, model, payload, once = message
        topic = self._topics.get((camera, model)) or self._previous_topics.get((camera, model))
        if topic is None:  # it is two configs late, and its `publish` rule may have been `never`
            self._publisher.backlog.dropped += 1
            return
        if topic.filter.rule != "always":
            losses = self._outbox.losses if topic.durable else self._publisher.possible_losses
            if not topic.filter.passes(payload, 0 if once else losses):
                return
        if topic.durable:
            self._outbox.put(Priority.RESULTS, topic.name, payload)
        elif once and not self._failure:
            self._publisher.send_reliably(topic.name, payload)
        else:
            self._publisher.send(topic.name, payload)

    def shadow(self, message: ResultMessage) -> None:
        if message.camera in self._silent_cameras:
            return
        topic = f"shadows/{message.camera}/{message.model}"
        if message.once and not self._failure:
            self._publisher.send_reliably(topic, message.payload)
        elif len(self._publisher.backlog) < MAX_BACKLOG_FOR_SHADOWS:
            self._publisher.send(topic, message.payload)
        else:
            self._publisher.backlog.dropped += 1

    def event(self, event: dict[str, Any]) -> None:
        topic, visit, crash_event = f"events/{event['camera']}", event.get("visit"), None
        if isinstance(visit, str) and event["type"] == "entered":
            crash_event = CrashEvent(visit, topic, encode(left_for(event)))
        elif isinstance(visit, str) and event["type"] == "left":
            crash_event = CrashEvent(visit, topic, None)
        self._outbox.put(Priority.EVENTS, topic, encode(event), crash_event)

    def state(self, topic: str, payload: Any) -> None:
        if payload is None:
            self._publisher.clear(topic)
        else:
            self._mqtt.retain(topic, payload)

    @property
    def problems(self) -> list[str]:
        found = [
            None if self._publisher.connected else "the broker is not connected",
            self._outbox.problem,
            self._mqtt.duplicate_id.problem,
            *self._publisher.limits.describe(),
        ]
        return list(filter(None, found))

    @property
    def is_full(self) -> bool:
        undelivered = max(self._publisher.undelivered, self._outbox.undelivered)
        return undelivered >= MAX_UNDELIVERED and not self._failure

    async def drain(self) -> None:
        try:
            await self._publisher.until_fewer_than(MAX_UNDELIVERED, DELIVERY_SECONDS)
            await self._mqtt.drain_outbox(MAX_UNDELIVERED)
        except BrokerError as error:
            if not self._is_optional:
                raise
            self._failure = error

    async def flush(self) -> None:
        if self._failure:
            raise self._failure
        await self._mqtt.flush()
        if lost := self._outbox.losses:
            reason = "the outbox was full; increase mqtt.outbox_mb"
            raise self._publisher.delivery_error(f"{reason} (messages not delivered: {lost})")

    def running(self) -> AbstractAsyncContextManager[None]:
        return self._mqtt.running()
