"""`falconet watch`: an agent's results, events and changes of state, a line for each."""

import asyncio
import math
import sys
from argparse import Namespace
from contextlib import suppress
from datetime import datetime
from typing import Any

import orjson

from falconet.cli.formatting import format_event, format_result, terminal_safe
from falconet.cli.operator import named_agent, named_broker, unknown_agent
from falconet.cli.signals import run_until_signalled
from falconet.errors import ConfigError
from falconet.mqtt.connection import Incoming
from falconet.mqtt.limits import is_valid_topic
from falconet.spelling import suggest
from falconet.tools.remote.connection import OperatorConnection

MAX_UNREAD = 2000


def main(arguments: Namespace) -> int:
    broker, prefix = named_broker(arguments)
    watcher = _Watcher(
        OperatorConnection(broker, math.inf), named_agent(arguments, prefix), arguments
    )
    return run_until_signalled(watcher.run(), stop_is_success=True)


class _Watcher:
    def __init__(self, connection: OperatorConnection, root: str, arguments: Namespace) -> None:
        self._connection = connection
        self._root = root
        self._arguments = arguments
        self._unread: asyncio.Queue[tuple[str, bytes]] = asyncio.Queue(MAX_UNREAD)
        self._states: dict[str, bytes] = {}
        self._missed = 0
        connection.message_handler = self._receive

    async def run(self) -> int:
        options, root = self._arguments, self._root
        async with self._connection.open():
            await self._connection.subscribe(
                [f"{root}/{t}" for t in ("status", "cameras/+", "models/+")]
            )
            if "status" not in self._states:
                raise unknown_agent(f"{root}/status")
            # AWS IoT Core gives retained messages only to a filter without a wildcard.
            kinds = {"cameras": options.camera, "models": options.model}
            named = [f"{kind}/{name}" for kind, name in kinds.items() if name]
            unseen = [f"{root}/{topic}" for topic in named if topic not in self._states]
            await self._connection.fetch(list(filter(is_valid_topic, unseen)))
            camera, model = (
                self._level("camera", options.camera),
                self._level("model", options.model),
            )
            await self._connection.subscribe([f"{root}/events/{camera}"], assured=True)
            if not options.events:
                await self._connection.subscribe([f"{root}/results/{camera}/{model}"])
            with suppress(TimeoutError):
                async with asyncio.timeout(
                    options.seconds if math.isfinite(options.seconds) else None
                ):
                    while True:
                        self._show(*await self._unread.get())
        return 0

    def _level(self, kind: str, name: str | None) -> str:
        known = [t.partition("/")[2] for t in self._states if t.startswith(f"{kind}s/")]
        if name is not None and name not in known:
            raise ConfigError(
                terminal_safe(f"the agent has no {kind} {name!r}; {suggest(name, known)}")
            )
        return name or "+"

    def _receive(self, message: Incoming) -> None:
        topic = message.topic.removeprefix(f"{self._root}/")
        kind = topic.partition("/")[0]
        # amqtt also sends the retained messages of other clients' subscriptions.
        if kind not in ("status", "cameras", "models", "events", "results"):
            return
        if kind in ("status", "cameras", "models"):
            if self._states.get(topic) == message.payload:  # repeated after a reconnect
                return
            if topic in self._states or len(self._states) < MAX_UNREAD:
                self._states[topic] = message.payload
        try:
            self._unread.put_nowait((topic, message.payload))
        except asyncio.QueueFull:
            self._missed += 1

    def _show(self, topic: str, payload: bytes) -> None:
        options = self._arguments
        if self._missed:
            print(f"falconet: {self._missed} messages came too fast to show", file=sys.stderr)
            self._missed = 0
        try:
            body = payload.decode() if topic == "status" else orjson.loads(payload or b"null")
            if not _is_wanted(topic, body, options.camera, options.model, options.events):
                return
            as_json = orjson.dumps({"topic": topic, "payload": body}).decode()
            line = as_json if options.json else terminal_safe(format_message(topic, body))
        except (ValueError, LookupError, TypeError, AttributeError):
            print(terminal_safe(f"falconet: cannot read a message on {topic}"), file=sys.stderr)
        else:
            print(line, flush=True)


def _is_wanted(topic: str, body: Any, camera: str | None, model: str | None, events: bool) -> bool:
    match topic.split("/"):
        case ["cameras", name]:
            return camera in (None, name)
        case ["models", name]:
            return model in (None, name)
        case ["events", _]:
            return model in (None, body.get("model", model))  # tampering concerns every model
        case ["results", _, _]:
            return not events
    return topic == "status"


def format_message(topic: str, body: Any) -> str:
    """One line. It shows the agent's time if the message has one, in the local time zone."""
    when = datetime.now()
    match topic.split("/"):
        case ["results", camera, model]:
            when, text = (
                datetime.fromisoformat(body["time"]),
                f"{camera}/{model} {format_result(body)}",
            )
        case ["events", camera]:
            when = datetime.fromisoformat(body["time"])
            text = f"{camera} EVENT {format_event(body)}"
        case [kind, name]:
            state = ": ".join(filter(None, [body["state"], body["reason"]])) if body else "removed"
            text = f"{kind[:-1]} {name} is {state}"
            if tamper := body and body.get("tamper"):
                text += f", and {tamper}"
            if substream := body and body.get("substream"):
                text += f"; {substream['reason'] or 'its substream is ' + substream['state']}"
        case _:
            text = f"the agent is {body}"
    return f"{when.astimezone():%H:%M:%S.%f}"[:-3] + f" {text}"
