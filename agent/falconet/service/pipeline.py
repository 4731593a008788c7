"""The cameras and models that run, and the switch from one config to the next."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from functools import partial

from falconet.cameras.camera import Health, State
from falconet.changes.desired import Desired
from falconet.errors import FalconetError, causes
from falconet.inference.deployment import Deployment
from falconet.inference.runner import Runner, open_box
from falconet.inference.scheduler import Share
from falconet.service import messages
from falconet.service.feed import Feed
from falconet.service.jsonl import ResultFile
from falconet.service.lane import Terms
from falconet.service.link import Link
from falconet.service.outlet import Outlet
from falconet.tasks import background


class Pipeline:
    def __init__(self, desired: Desired, link: Link, jsonl: ResultFile | None, once: bool) -> None:
        self.desired = desired
        self.revision = 0
        self.runners: dict[str, Runner] = {}
        self.feeds: dict[str, Feed] = {}
        self.box = open_box(desired.config)
        self.listeners: list[Callable[[], None]] = []
        """Called when any deployment's status has changed."""
        self._link = link
        self._jsonl = jsonl
        self._once = once
        self._started = time.time()
        self._outlets: dict[tuple[str, str], Outlet] = {}
        self._lives: dict[Deployment, asyncio.Task[None]] = {}
        self.box.inventory.listeners.append(self._devices_changed)

    @asynccontextmanager
    async def running(self, desired: Desired, revision: int) -> AsyncIterator[None]:
        async with background(self.box.inventory.run()), asyncio.TaskGroup() as self._tasks:
            models = {name: self.launch(name, desired) for name in desired.config.models}
            self.switch(desired, revision, models)
            yield
            for feed in self.feeds.values():
                feed.stop()
            for life in self._lives.values():
                life.cancel()

    def launch(self, name: str, desired: Desired) -> Deployment:
        """It loads beside what runs, unseen and unused until a switch."""
        config = desired.config
        model, fence = config.models[name], desired.model_fence(name)
        deployment = Deployment(name, model, config.agent.state_dir, self.box, fence)
        deployment.listener = partial(self._model_changed, deployment)
        self._lives[deployment] = life = self._tasks.create_task(self._keep(deployment))
        life.add_done_callback(lambda _: self._lives.pop(deployment))
        return deployment

    async def retire(self, deployments: list[Deployment], patience: float | None) -> None:
        for deployment in deployments:
            deployment.close()
        if lives := [self._lives[d] for d in deployments if d in self._lives]:
            await asyncio.wait(lives, timeout=patience)

    def switch(
        self, desired: Desired, revision: int, fresh: Mapping[str, Deployment]
    ) -> list[Deployment]:
        """It takes one step of the event loop, and cannot fail. Returns what is now to retire."""
        config, before, self.desired = desired.config, self.desired.config, desired
        self.revision = revision
        self._link.retain("info", messages.info(config.agent, self._link.boot_id, self._started))
        unused = [self.replace(deployment) for deployment in fresh.values()]
        for name in self.runners.keys() - config.models.keys():
            unused.append(self.runners.pop(name).deployment)
            self._link.publisher.clear(f"models/{name}")
        enabled = [name for name, camera in config.cameras.items() if camera.enabled]
        for name in self.feeds.keys() - enabled:
            self.feeds.pop(name).stop()
            self.box.scheduler.forget(name)
        for name in before.cameras.keys() - config.cameras.keys():
            self._link.publisher.clear(f"cameras/{name}")
        for name in config.cameras.keys() - enabled:
            self._link.retain(f"cameras/{name}", Health(State.DISABLED))
        outlets, self._outlets = self._outlets, {}
        for name in enabled:
            self._route(self._feed(name), outlets)
        return list(filter(None, unused))

    def replace(self, deployment: Deployment) -> Deployment | None:
        """Makes it the one that serves under its name. Returns the one that did."""
        runner = self.runners.get(deployment.name)
        old = runner.deployment if runner else None
        if runner:
            runner.switch_to(deployment)
        else:
            self.runners[deployment.name] = Runner(deployment, self.box)
        self._model_changed(deployment)
        return old

    def _feed(self, name: str) -> Feed:
        address, fps = self.desired.address(name), self.desired.config.cameras[name].fps
        if name in self.feeds:
            self.feeds[name].aim(address, fps)
        else:
            report = partial(self._link.retain, f"cameras/{name}")
            finite = self._once and not address.is_live
            self.feeds[name] = Feed(name, address, fps, finite, report, self._tasks)
        return self.feeds[name]

    def _route(self, feed: Feed, outlets: Mapping[tuple[str, str], Outlet]) -> None:
        config, routes = self.desired.config.cameras[feed.name], {}
        for model in self.desired.config.models_of(feed.name):
            key = feed.name, model
            outlet = outlets.get(key) or Outlet(*key, self._link, self._jsonl, self._once)
            self._outlets[key] = outlet
            emit = partial(outlet.emit, config, self.revision, feed.finite)
            routes[model] = self.runners[model], Terms(Share(feed.name, config.priority), emit)
        feed.connect(routes)

    async def _keep(self, deployment: Deployment) -> None:
        try:
            await deployment.run(patient=not self._once)
        except* FalconetError as errors:
            error = next(causes(errors))
            raise type(error)(f"model {deployment.name}: {error}") from None

    def _model_changed(self, deployment: Deployment) -> None:
        runner = self.runners.get(deployment.name)
        if runner and runner.deployment is deployment:
            self._link.retain(f"models/{runner.name}", messages.model_state(runner.status))
        for listener in self.listeners:
            listener()

    def _devices_changed(self) -> None:
        # Until the SDKs have answered, every device would be listed as having none.
        if self.box.inventory.has_settled:
            self._link.retain("devices", self.box.inventory.survey.devices)
