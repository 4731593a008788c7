"""One model in one worker, from its load until it is unloaded."""

import asyncio
import itertools
from collections.abc import Callable
from contextlib import suppress

from falconet.devices.names import is_exclusive
from falconet.environments.environment import BackendEnvironment
from falconet.errors import BystanderError, InferenceError, UnusableModelError, WorkerError
from falconet.inference.messages import LoadedModel, ReplicaLoaded, ReplicaReport
from falconet.serving.context import InferenceContext
from falconet.serving.instance_config import InstanceConfig, initial_instance
from falconet.serving.loading import LOAD_SECONDS, ModelSpec, load_model
from falconet.serving.shadows import lower_priority
from falconet.serving.tunings import ActiveTuning
from falconet.tasks import background, wait_at_most
from falconet.workers.process import Worker
from falconet_drivers.inventory import Device

LAST_REPORT_SECONDS = 1.0  # after a crash; the reports tell whether the worker ever answered

LoadCheck = Callable[[ModelSpec, LoadedModel], None]

_ids = itertools.count()


class Replica:
    def __init__(
        self,
        deployment: int,
        device: Device,
        driver: BackendEnvironment,
        spec: ModelSpec,
        context: InferenceContext,
    ) -> None:
        self.id = next(_ids)
        self.device = device
        self.driver = driver
        self.spec = spec
        self.tuned: ActiveTuning | None = None
        self.worker: Worker | None = None
        self.model: LoadedModel | None = None
        self.instance = InstanceConfig()
        self.is_retired = False
        """It takes no more frames."""
        self.is_trial = False
        """It is loaded only for `auto` to measure it."""
        self.is_shadow = False
        """It gets only the time that the other models leave."""
        self.has_answered = False
        self._deployment = deployment
        self._context = context
        # A load pauses the other models on its worker too, so every deployment must be told.
        self._changed: Callable[[], None] = context.inventory.notify
        self._is_loading = False
        self._failure: WorkerError | UnusableModelError | None = None
        self._retired = asyncio.Event()

    @property
    def is_ready(self) -> bool:
        return bool(self.model and self.worker and not self.is_retired and not self.worker.failure)

    @property
    def is_paused(self) -> bool:
        """Its worker is loading another model."""
        return bool(self.model and self.worker and self.worker.loading.locked())

    @property
    def is_leaking(self) -> bool:
        return bool(self.model and self.worker and self.worker.is_leaking)

    def retire(self) -> None:
        """It finishes the frames that it has, and a load that is under way."""
        self.is_retired = True
        self._retired.set()

    def abort(self) -> None:
        if self.worker and self._is_loading:
            self.worker.fail(
                "was stopped, because the model that it was loading is no longer needed"
            )

    def receive_report(self, client: int, report: ReplicaReport) -> None:
        worker = self.worker
        assert worker
        assert self.model
        if report.inferences:
            self.has_answered = True
            worker.memory.note(client, report.inferences, report.peak_values)
            if self._context.workers.finds_leak(worker, self.device):
                self._changed()
        if report.failure:
            self._fail(report.failure)
        if report.loss:
            worker.note_loss(report.loss.kind, report.loss.detail, self.model.number)

    async def run(self, check: LoadCheck) -> None:
        """Returns when it has been retired and drained. Raises if it fails, or if `check` does."""
        instance = await asyncio.to_thread(
            initial_instance, self.spec.config, self.device.kind, self.spec.file.path
        )
        async with self._context.workers.use(self.device, self.driver) as worker:
            self.worker, number = worker, next(worker.model_numbers)
            try:
                await self._load(instance, worker, number, check)
                if self.model:
                    await self._serve(worker, self.model)
            except Exception as error:
                self.is_retired = True
                await self._unload(worker, number)
                # A faulty device counts against every model; a crash only against the running one.
                if type(error) is WorkerError and worker.failed_model not in (None, number):
                    raise BystanderError(f"{error}, while it ran another model") from None
                raise
            await self._unload(worker, number)

    async def _load(
        self, instance: InstanceConfig, worker: Worker, number: int, check: LoadCheck
    ) -> None:
        try:
            async with worker.loading, self._context.workers.booting(self.device, self.driver):
                if self.is_retired:
                    return
                self._is_loading = True
                self._changed()
                loaded = await load_model(self.spec, instance, worker, self.device.id, number)
                check(self.spec, loaded[0])
                self.model, self.instance = loaded
        finally:
            self._is_loading = False
            worker.memory.expect_growth()
            self._changed()

    async def _serve(self, worker: Worker, model: LoadedModel) -> None:
        clients = self._context.clients

        async def watch() -> None:
            try:
                await worker.watch()
            except WorkerError as error:
                self._fail(error)
                drained = clients.retire(self.id, error)
                await wait_at_most(drained, LAST_REPORT_SECONDS)
                drained.set()

        update = ReplicaLoaded(
            self.id,
            self._deployment,
            model,
            worker.id,
            self.driver.grace,
            on_cpu=self.device.kind == "cpu",
            report_timings=self._context.on_timings is not None,
            is_shadow=self.is_shadow,
        )
        if self.is_shadow and update.on_cpu:
            await lower_priority(worker.pid)
        clients.add(update, worker)
        try:
            async with background(watch()):
                await self._retired.wait()
                await clients.retire(self.id, None).wait()
        finally:
            clients.retire(self.id, WorkerError(f"the {self.driver.name} worker was stopped"))
            clients.remove(self.id)
        if self._failure:
            raise self._failure

    async def _unload(self, worker: Worker, number: int) -> None:
        if is_exclusive(self.device):  # any other worker ends with its model
            with suppress(WorkerError, InferenceError):
                await worker.request({"op": "unload", "model": number}, LOAD_SECONDS)

    def _fail(self, error: WorkerError | UnusableModelError) -> None:
        self._failure = self._failure or error
        self.retire()
        self._changed()
