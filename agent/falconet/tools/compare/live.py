"""Listens to the shadows of a running agent."""

import asyncio
from contextlib import suppress

import orjson

from falconet.config.camera_defaults import cameras_with_defaults
from falconet.errors import ConfigError
from falconet.mqtt.connection import Incoming
from falconet.supervisor.updates.documents import Json, at
from falconet.tools.compare.comparison import Comparison
from falconet.tools.fleet.reports import StatusReport
from falconet.tools.remote.connection import OperatorConnection

_NO_MESSAGES = (
    "If nothing comes, check that the camera streams, that the shadow has idle time (see the "
    "agent's log), and that the broker's ACL allows the topic shadows/+/+."
)


class ShadowListener:
    def __init__(self, connection: OperatorConnection, root: str, comparison: Comparison) -> None:
        self._connection = connection
        self._root = root
        self._comparison = comparison
        self._states: dict[str, bytes] = {}
        self._wanted = {"status", "config/state"}
        connection.message_handler = self._receive

    async def read_config(self) -> bool:
        """False if the broker knows no such agent. Raises FalconetError."""
        await self._connection.subscribe([f"{self._root}/{topic}" for topic in self._wanted])
        if "status" not in self._states:
            return False
        if self._states["status"] != b"online":
            raise ConfigError("the agent is offline")
        config: Json = None
        with suppress(KeyError, ValueError):
            config = cameras_with_defaults(at(orjson.loads(self._states["config/state"]), "config"))
        if not isinstance(config, dict):  # under `--once`, or if this user may not read it
            return True
        models, cameras = (_keys(config.get(section)) for section in ("models", "cameras"))
        reals = {name: at(config, "models", name, "shadow_of") for name in models}
        comparison = self._comparison
        comparison.expect({n: real for n, real in reals.items() if isinstance(real, str)}, cameras)
        comparison.notes += [
            f"Camera {name} is left out, because it has `publish: never`."
            for name in cameras
            if comparison.camera in (None, name)
            and str(at(config, "cameras", name, "publish")).lower() == "never"
        ]
        return True

    async def listen(self, seconds: float) -> None:
        """It may be cancelled. The comparison is complete in either case."""
        models = [f"models/{name}" for name in self._comparison.tallies]
        self._wanted.update(models)
        try:
            await self._connection.subscribe(
                [f"{self._root}/{t}" for t in ("shadows/+/+", *models)]
            )
            since = self._connection.since
            try:
                await asyncio.sleep(seconds)
            finally:
                if self._connection.since != since or not self._connection.is_connected:
                    self._comparison.notes.append("The broker was out of reach for some time.")
        finally:
            self._explain()

    def _explain(self) -> None:
        comparison = self._comparison
        for name in comparison.tallies:
            with suppress(KeyError, ValueError):
                status = StatusReport.model_validate_json(self._states[f"models/{name}"])
                if status.state != "ready":
                    comparison.problems[name] = f"{name} is {status}."
        if self._states["status"] != b"online":
            comparison.notes.append("The agent has gone offline.")
        if not all(tally["frames"] for tally in comparison.report()["shadows"] or [{"frames": 0}]):
            comparison.notes.append(_NO_MESSAGES)

    def _receive(self, message: Incoming) -> None:
        topic = message.topic.removeprefix(f"{self._root}/")
        if topic in self._wanted:
            self._states[topic] = message.payload
        elif topic.startswith("shadows/") and not message.retained:
            self._comparison.add(message.payload)


def _keys(section: Json) -> list[str]:
    return list(section) if isinstance(section, dict) else []
