"""The models and cameras that run, and the switch from one config to the next."""

import asyncio
import itertools
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial

import structlog

from falconet import payloads
from falconet.analytics.double_counting import double_counting
from falconet.analytics.labels import unknown_answers, unknown_labels
from falconet.config.privacy import detected_labels
from falconet.errors import FalconetError, causes
from falconet.serving.context import InferenceContext
from falconet.serving.deployment import Deployment
from falconet.serving.model import ServedModel
from falconet.serving.status import ModelState, ModelStatus
from falconet.serving.tunings import tunings_dir
from falconet.sinks.fanout import Sinks
from falconet.supervisor.pipelines import Pipelines, RunningConfig
from falconet.supervisor.shadows import wrong_kinds
from falconet.supervisor.track_ids import TrackIds
from falconet.supervisor.updates.desired import DesiredConfig
from falconet.tasks import background
from falconet_drivers.inventory import Device

RETIRE_SECONDS = 3.0


class Runtime:
    def __init__(self, desired: DesiredConfig, sinks: Sinks, once: bool) -> None:
        self.desired = desired
        self.revision = 0
        self.models: dict[str, ServedModel] = {}
        self.devices: Sequence[Device] | None = None
        self.inference = InferenceContext(desired.config)
        self._track_ids = itertools.count(1) if once else TrackIds(desired.config.agent.own_folder)
        self.pipelines = Pipelines(desired, self.inference, sinks, self._track_ids, once)
        self.listeners: list[Callable[[], None]] = []
        """Called when any deployment's status has changed."""
        self.wrong_shadows: dict[str, str] = {}
        """The shadows that give another kind of result than their model, with the reason."""
        self._sinks = sinks
        self._once = once
        self._started = time.time()
        self._labels_unchecked: set[str] = set()
        self._deployment_tasks: dict[Deployment, asyncio.Task[None]] = {}
        self.inference.inventory.listeners.append(self._devices_changed)

    @asynccontextmanager
    async def running(self, desired: DesiredConfig, revision: int) -> AsyncIterator[None]:
        jobs = [self.inference.inventory.run()]
        if isinstance(self._track_ids, TrackIds):
            jobs.append(self._track_ids.keep_reserved())
        async with background(*jobs), asyncio.TaskGroup() as self._tasks:
            async with self.pipelines.running():
                models = {name: self.launch(name, desired) for name in desired.config.models}
                self._swap(desired, revision, models)
                yield
            for task in self._deployment_tasks.values():
                task.cancel()

    def launch(self, name: str, desired: DesiredConfig) -> Deployment:
        """It loads beside what runs, and is neither used nor published until a switch."""
        config = desired.config
        allowlists = desired.model_allowlists(name)
        state_dir, tunings = config.agent.state_dir, tunings_dir(config.agent)
        deployment = Deployment(
            name, config.models[name], state_dir, self.inference, allowlists, tunings
        )
        deployment.listener = partial(self._model_changed, deployment)
        deployment.ordinary_models = lambda: [
            other.status for other in self._deployment_tasks if not other.config.shadow_of
        ]
        task = self._deployment_tasks[deployment] = self._tasks.create_task(self._run(deployment))
        task.add_done_callback(lambda _: self._deployment_tasks.pop(deployment))
        return deployment

    async def retire(self, deployments: list[Deployment], to_the_end: bool = False) -> None:
        """A load that does not end soon is aborted. Any other slow one ends in the background."""
        for deployment in deployments:
            deployment.close()
        if tasks := [self._deployment_tasks[d] for d in deployments if d in self._deployment_tasks]:
            await asyncio.wait(tasks, timeout=RETIRE_SECONDS)
            for deployment in deployments:
                deployment.abort()
            await asyncio.wait(tasks, timeout=None if to_the_end else RETIRE_SECONDS)

    async def prepare(
        self, desired: DesiredConfig, revision: int, fresh: Mapping[str, Deployment]
    ) -> None:
        """Builds all that `switch` will swap in. Raises FalconetError, and changes nothing."""
        await self.pipelines.prepare(self._running_config(desired, revision, fresh))

    async def switch(
        self, desired: DesiredConfig, revision: int, fresh: Mapping[str, Deployment]
    ) -> None:
        """It cannot fail. It returns when all cameras have switched, and old models are retired."""
        unused, replies = self._swap(desired, revision, fresh)
        await self.pipelines.settle(replies)
        await self.retire(unused)

    def _swap(
        self, desired: DesiredConfig, revision: int, fresh: Mapping[str, Deployment]
    ) -> "tuple[list[Deployment], list[asyncio.Future[None]]]":
        config, running = desired.config, self._running_config(desired, revision, fresh)
        self.desired, self.revision = desired, revision
        self._sinks.state("info", payloads.info(config, self._sinks.mqtt.boot_id, self._started))
        self._sinks.configure(config)
        unused = [self.models[name].deployment for name in fresh if name in self.models]
        for name in self.models.keys() - config.models.keys():
            unused.append(self.models.pop(name).deployment)
            self._sinks.state(f"models/{name}", None)
        for name, deployment in fresh.items():
            if model := self.models.get(name):
                model.switch_to(deployment)
            else:
                self.models[name] = ServedModel(deployment)
        self._labels_unchecked = set(running.cameras)
        self._check_labels()
        self._check_shadows()
        for deployment in fresh.values():
            self._model_changed(deployment)
        return unused, self.pipelines.apply(running)

    def _running_config(
        self, desired: DesiredConfig, revision: int, fresh: Mapping[str, Deployment]
    ) -> RunningConfig:
        deployments = {
            name: (fresh.get(name) or self.models[name].deployment).id
            for name in desired.config.models
        }
        return RunningConfig(revision, desired, deployments)

    async def _run(self, deployment: Deployment) -> None:
        try:
            await deployment.run(self._once)
        except* FalconetError as errors:
            error = next(causes(errors))
            if not deployment.config.shadow_of:
                raise type(error)(f"model {deployment.name}: {error}") from None
            log = structlog.get_logger().bind(model=deployment.name)
            log.error("shadow model is not used", reason=str(error))

    def _model_changed(self, deployment: Deployment) -> None:
        model = self.models.get(deployment.name)
        if model and model.deployment is deployment:
            self._sinks.state(f"models/{model.name}", _model_payload(model.status))
            self.pipelines.set_models_down(
                {name for name, m in self.models.items() if m.status.state is not ModelState.READY}
            )
        self._check_labels()
        self._check_shadows()
        for other in self._deployment_tasks:
            if other.config.shadow_of:
                other.wake()
        for listener in self.listeners:
            listener()

    def _check_shadows(self) -> None:
        deployments = {name: model.deployment for name, model in self.models.items()}
        known, self.wrong_shadows = (
            self.wrong_shadows,
            wrong_kinds(self.desired.config, deployments),
        )
        for name, reason in self.wrong_shadows.items() - known.items():
            structlog.get_logger().error("shadow model is not used", model=name, reason=reason)

    def _check_labels(self) -> None:
        """Labels are known only when all of a camera's models have loaded."""
        config = self.desired.config
        for name in list(self._labels_unchecked):
            camera = config.cameras[name]
            first = [self.models[model] for model in config.models_of(name)]
            later = [self.models[r.answer.model] for r in camera.rules.values() if r.answer]
            if any(model.labels is None for model in first + later):
                continue
            self._labels_unchecked.remove(name)
            later = [m for m in later if all(s.kind != "text" for s in m.status.serving)]
            for reason in [
                *unknown_labels(camera, {model.name: model.labels or () for model in first}),
                *unknown_answers(camera, {model.name: model.labels or () for model in later}),
            ]:
                structlog.get_logger().error("unknown label", camera=name, reason=reason)
            for problem, fix in self.counted_twice(name):
                log = structlog.get_logger().bind(camera=name)
                log.warning("objects are counted twice", reason=problem, fix=fix)

    def counted_twice(self, camera: str) -> list[tuple[str, str]]:
        """Each problem with its fix, among the camera's models that have loaded."""
        config = self.desired.config
        detected = {
            name: detected_labels(model.deployment.config, where.kind, model.labels or ())
            for name in config.models_of(camera)
            if (model := self.models.get(name))
            for where in model.status.serving[:1]
        }
        return list(double_counting(config.cameras[camera], detected))

    def _devices_changed(self) -> None:
        # Until the SDKs have answered, every device would be listed as having none.
        inventory = self.inference.inventory
        if inventory.has_settled and inventory.survey.devices != self.devices:
            self.devices = inventory.survey.devices
            self._sinks.state("devices", [device.to_message() for device in self.devices])


def _model_payload(status: ModelStatus) -> payloads.Payload:
    first = status.serving[0] if status.serving else None
    return {
        "state": status.state,
        "reason": status.reason,
        "sha256": status.sha256,
        "family": first and first.family,
        "devices": [identity.device for identity in status.serving],
        "backend": first and first.backend,
        "backend_version": first and first.backend_version,
        "placements": status.placements,
        "tuning": status.tuning,
        "measured_ms": status.measured_ms,
        "slower_than": status.slower_than,
    }
