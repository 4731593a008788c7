"""`falconet demo`: the whole service, its page, and a subscriber that prints what reaches it."""

import asyncio
import json
import math
import sys
from argparse import Namespace
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import aiomqtt

from falconet.cli import demo_samples
from falconet.cli.arguments import DEMO_SECONDS, model_settings
from falconet.cli.demo_output import PlainOutput, TerminalOutput
from falconet.cli.signals import run_until_signalled
from falconet.config.load import from_flags, load_or_default
from falconet.config.schema import Config
from falconet.errors import BrokerError, CameraError, ConfigError, ModelError
from falconet.mqtt.failures import ClientLogger
from falconet.sinks.mqtt_service import MqttService
from falconet.supervisor.agent import Agent
from falconet.supervisor.updates.desired import LocalConfig
from falconet.supervisor.updates.documents import Json, map_leaves
from falconet.tasks import background
from falconet.web.server import Server

KINDS = ("cameras", "models", "occupancy", "events", "results")


def main(arguments: Namespace) -> int:
    given = load_or_default(arguments.config)
    try:
        settings = _settings(arguments, given.agent.state_dir / "demo")
    except OSError as error:
        raise ConfigError(f"cannot store the demo's samples: {error}") from None
    own = {"agent": given.agent.model_copy(update={"id": "demo"}), "drivers": given.drivers}
    own |= {"servers": given.servers}
    own |= {"http": given.http} if given.http.listen else {}
    rest = {"http": {"listen": "on", "edit": True}, "on_demand": "false"}
    config = from_flags(Config, settings | rest, given).model_copy(update=own)
    for name, camera in given.cameras.items():
        if camera.privacy.is_on and config.cameras["camera"].url in (camera.url, camera.substream):
            raise ConfigError(f"camera {name} has privacy, which the demo would not hide")
    local = LocalConfig(Path("demo"), config, _as_written(settings))
    seconds = arguments.seconds or (math.inf if sys.stdout.isatty() else DEMO_SECONDS)

    async def demonstrate() -> int:
        # Zones that are drawn on the page are not kept after the demo.
        with TemporaryDirectory(prefix="falconet-demo-") as scratch:
            agent = Agent(local.desired, local, revisions_folder=Path(scratch))
            page = Server(agent, any_port=not given.http.listen)
            async with background(agent.run(page.running())):
                await _listen(agent.sinks.mqtt, page.listener.url, seconds)
        return 0

    return run_until_signalled(demonstrate(), stop_is_success=True)


def _settings(arguments: Namespace, folder: Path) -> Json:
    """The model and the camera that the flags name, and samples for what they leave out."""
    model = {key: value for key, value in model_settings(arguments).items() if value is not None}
    if not arguments.model:
        # FastestDet takes only one size.
        wants_detr = bool(arguments.size) or (arguments.family or "").lower() == "detr"
        model = demo_samples.detector(folder, wants_detr) | model
    camera = {"url": arguments.camera} if arguments.camera else demo_samples.camera(folder)
    if arguments.model or arguments.only:
        camera.pop("filters", None)  # the user may want to detect other objects than people
    return {"models": {"detector": model}, "cameras": {"camera": camera | {"track": True}}}


def _as_written(settings: Json) -> Json:
    """Escapes `${`, because the shell has already expanded any variables."""
    return map_leaves(settings, lambda _, v: v.replace("${", "$${") if isinstance(v, str) else v)


async def _listen(mqtt: MqttService, page: str, seconds: float) -> None:
    broker, count = mqtt.broker, 0
    command = f"mosquitto_sub -p {broker.port} -v -t '{mqtt.root}/#'"
    print(f"See it at {page} or subscribe to its messages with: {command}", flush=True)
    output = TerminalOutput(page) if sys.stdout.isatty() else PlainOutput(mqtt.root)
    try:
        with closing(output):
            async with (
                aiomqtt.Client(broker.host, broker.port, logger=ClientLogger()) as client,
                asyncio.timeout(None) as end,
            ):
                await client.subscribe([(f"{mqtt.root}/{kind}/#", 0) for kind in KINDS])
                async for message in client.messages:
                    topic = message.topic.value.removeprefix(f"{mqtt.root}/")
                    kind = topic.partition("/")[0]
                    # amqtt also sends the retained messages of other clients' subscriptions.
                    if kind not in KINDS or not message.payload:
                        continue
                    body = json.loads(message.payload)
                    if kind == "results":
                        if not count and math.isfinite(seconds):
                            end.reschedule(asyncio.get_running_loop().time() + seconds)
                        count += 1
                    elif kind in ("cameras", "models") and not count:
                        _check_start(body)
                    output.show(topic, body)
    except TimeoutError:
        print(f"{count} results arrived in {seconds:g} s.")
    except aiomqtt.MqttError as error:
        raise BrokerError(f"the connection to the embedded broker was lost: {error}") from None


def _check_start(state: dict[str, Any]) -> None:
    """The service would retry for ever, but a user at a terminal needs the error."""
    if state["state"] == "down":
        raise CameraError(state["reason"])
    if state["state"] in ("failed", "waiting"):
        raise ModelError(state["reason"])
