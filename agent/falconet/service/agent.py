"""Builds the parts that a config names, and runs them."""

import asyncio
import time
from functools import partial

from falconet.cameras.camera import Camera, Health, Shot, Stamp, State
from falconet.config.schema import Config
from falconet.errors import CameraError, ConfigError, FalconetError, causes
from falconet.inference.loaded import Answer
from falconet.inference.runner import Runner, open_box
from falconet.inference.scheduler import Share
from falconet.inference.status import Status
from falconet.service import messages
from falconet.service.jsonl import ResultFile
from falconet.service.lane import Lane
from falconet.service.link import Link
from falconet.service.stats import Stats
from falconet.tasks import background, in_thread

DELIVERY_SECONDS = 20.0  # how long a run that must end waits for a silent broker


class Agent:
    """With `once`, files are read to their end with nothing dropped, and then `run` returns."""

    def __init__(self, config: Config, once: bool = False, jsonl: ResultFile | None = None) -> None:
        enabled = {name: camera for name, camera in config.cameras.items() if camera.enabled}
        self._finite = {n for n, camera in enabled.items() if once and not camera.address.is_live}
        if once and not self._finite:
            raise ConfigError("--once needs a camera whose url is a file or folder")
        self._config = config
        self._once = once
        self._jsonl = jsonl
        self._loop = asyncio.get_running_loop()
        self._stats = Stats()
        self._devices: object = None
        self._unreadable: list[str] = []
        self.link = Link(config)
        self._publisher = self.link.publisher
        self._box = open_box(config)
        self._box.inventory.listeners.append(self._devices_changed)
        self._runners = {
            name: Runner(
                name, model, config.agent.state_dir, self._box, partial(self._model_is, name)
            )
            for name, model in config.models.items()
        }
        self._lanes = {
            name: {model: self._lane(name, model) for model in config.models_of(name)}
            for name in enabled
        }
        self._cameras = {
            name: Camera(
                name,
                camera.address,
                camera.fps,
                partial(self._hand_out, name),
                partial(self._report_from_thread, name),
            )
            for name, camera in enabled.items()
        }

    async def run(self) -> None:
        self._retain("info", messages.info(self._config.agent, self.link.boot_id, time.time()))
        for name in self._config.cameras:
            self._camera_is(
                name, Health(State.CONNECTING if name in self._cameras else State.DISABLED)
            )
        runners = [self._keep_model(runner) for runner in self._runners.values()]
        endless = [self._watch(name) for name in self._cameras if name not in self._finite]
        chores = self._box.inventory.run(), self._keep_stats()
        async with self.link.running(), background(*runners, *endless, *chores):
            if not self._once:
                await asyncio.Event().wait()
            async with asyncio.TaskGroup() as files:
                for name in self._finite:
                    files.create_task(self._watch(name))
            self._send_stats()
            await self._publisher.flush(DELIVERY_SECONDS)
        if self._unreadable:
            raise CameraError("\n".join(self._unreadable))

    async def _keep_model(self, runner: Runner) -> None:
        try:
            await runner.run(patient=not self._once)
        except* FalconetError as errors:
            error = next(causes(errors))
            raise type(error)(f"model {runner.name}: {error}") from None

    async def _watch(self, name: str) -> None:
        camera, lanes = self._cameras[name], self._lanes[name].values()
        job = camera.run_once if name in self._finite else camera.run_forever
        async with asyncio.TaskGroup() as tasks:
            for lane in lanes:
                tasks.create_task(lane.run())
            try:
                await in_thread(f"camera {name}", job)
            except CameraError as error:
                self._unreadable.append(f"camera {name}: {error}")  # the others still finish
            finally:
                camera.stop()
                for lane in lanes:
                    lane.mailbox.close()

    def _hand_out(self, camera: str, shot: Shot) -> None:
        for lane in self._lanes[camera].values():
            lane.mailbox.put(shot)

    def _lane(self, camera: str, model: str) -> Lane:
        lossless = camera in self._finite
        wanted = messages.PublishFilter(self._config.cameras[camera].publish)
        share = Share(camera, self._config.cameras[camera].priority)
        topic = f"results/{camera}/{model}"

        async def emit(stamp: Stamp, answer: Answer, latency: float) -> None:
            passes = wanted.passes(answer.fields, 0 if lossless else self._publisher.mishaps)
            if not (passes or self._jsonl):
                return
            result = messages.result(self._config.agent.id, camera, model, stamp, answer, latency)
            payload = messages.encode(result)
            if passes and lossless:
                await self._publisher.deliver(topic, payload, DELIVERY_SECONDS)
            elif passes:
                self._publisher.send(topic, payload)
            if self._jsonl and self._once:
                await self._jsonl.write(payload)
            elif self._jsonl:
                self._jsonl.offer(payload)

        return Lane(self._runners[model], share, lossless, emit)

    def _report_from_thread(self, name: str, health: Health) -> None:
        self._loop.call_soon_threadsafe(self._camera_is, name, health)

    def _camera_is(self, name: str, health: Health) -> None:
        self._retain(f"cameras/{name}", health)

    def _devices_changed(self) -> None:
        inventory = self._box.inventory
        # Until the SDKs have answered, every device would be listed as having none.
        if inventory.has_settled and inventory.survey.devices != self._devices:
            self._devices = inventory.survey.devices
            self._retain("devices", self._devices)

    def _model_is(self, name: str, status: Status) -> None:
        self._retain(f"models/{name}", messages.model_state(status))

    def _retain(self, topic: str, payload: object) -> None:
        self._publisher.retain(topic, messages.encode(payload))

    async def _keep_stats(self) -> None:
        while True:
            await asyncio.sleep(self._config.agent.stats_interval)
            self._send_stats()

    def _send_stats(self) -> None:
        stats = self._stats.take(self._cameras, self._lanes, self._runners, self._publisher)
        self._publisher.send("stats", messages.encode(stats))
