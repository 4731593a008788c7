"""One config of one model: it is fetched, and kept on its devices until it is closed.

Every event (a device, a load, a crash, a timer) leads to the same step, `_reconcile`: it compares
the desired devices with the actual ones, starts and retires replicas, and says which of them serve.
A replica that has to go, because a better device has come or its worker leaks memory, serves until
its successor is ready.
"""

import asyncio
import itertools
import math
import time
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

import structlog

from falconet.config.model import ModelConfig
from falconet.devices.names import is_exclusive
from falconet.errors import (
    BystanderError,
    DeviceError,
    FalconetError,
    ModelError,
    UnusableModelError,
    WorkerError,
)
from falconet.inference.messages import DeploymentState, ReplicaReport
from falconet.model_store.store import REREAD_SECONDS
from falconet.retry import Retry, reason_of
from falconet.serving import placement
from falconet.serving.auto import AutoMeasurements
from falconet.serving.context import InferenceContext
from falconet.serving.failure_history import RETURN_SECONDS, FailureHistory
from falconet.serving.loading import ModelSpec
from falconet.serving.placement import LoadChoice, PlacementRole, PlacementState, Target
from falconet.serving.replica import Replica
from falconet.serving.shadows import ShadowDevices
from falconet.serving.sources import Allowlists, FixedSource, ModelSources
from falconet.serving.status import ModelState, ModelStatus, PlacementStatus, summarise
from falconet.serving.tunings import Tunings
from falconet.tasks import Interruptible, background, wait_at_most
from falconet_drivers.inventory import READY, Device
from falconet_drivers.servers import REMOTE

_ids = itertools.count()


class Deployment:
    def __init__(
        self,
        name: str,
        config: ModelConfig,
        state_dir: Path,
        context: InferenceContext,
        allowlists: Allowlists | None = None,
        tunings_dir: Path | None = None,
    ) -> None:
        """Without `tunings_dir`, nothing that `falconet tune` has stored is used."""
        self.id = next(_ids)
        self.name = name
        self.config = config
        self.allowlists = allowlists or {}
        self.status = ModelStatus(ModelState.LOADING)
        self.replicas: list[Replica] = []
        self.serving: list[Replica] = []
        self.restarts = 0
        self.listener: Callable[[], None] = lambda: None
        """Called whenever `status` has changed."""
        self.on_report: Callable[[ReplicaReport], None] = lambda report: None
        self.ordinary_models: Callable[[], Sequence[ModelStatus]] = list
        """For a shadow: the models that it must leave room for. Call `wake` when they change."""
        self._shadow = ShadowDevices(config) if config.shadow_of else None
        self._sources = ModelSources(name, config, state_dir, allowlists)
        self._sources.on_progress = self._show_progress
        self._tunings_dir = tunings_dir
        self._context = context
        self._log = structlog.get_logger().bind(model=name)
        self._once = False
        self._until_closed = Interruptible()
        self._wake = asyncio.Event()
        self._downloads: dict[int, asyncio.Task[None]] = {}
        self._download_steps: dict[int, str] = {}
        """Both are by the file's position in `source`."""
        self._waiting_for_file: dict[str, tuple[Device, LoadChoice]] = {}
        self._has_served: dict[str, Device] = {}
        # The rest is reset whenever the model's files have changed.
        self._auto: AutoMeasurements
        self._tunings = Tunings(self._log)
        self._histories: dict[str, FailureHistory] = {}
        self._is_starting = True
        """No replica has served or failed yet."""
        self._is_draining = False

    def close(self) -> None:
        """`run` returns when the frames in flight are done and the devices are free."""
        self._until_closed.interrupt()
        self._drain()

    def wake(self) -> None:
        self._wake.set()

    def abort(self) -> None:
        """Ends the loads that are under way, with their workers."""
        for replica in self.replicas:
            replica.abort()

    async def run(self, once: bool) -> None:
        """Runs until closed. With `once`, it raises an error that a retry would not fix."""
        self._once = once
        inventory, clients = self._context.inventory, self._context.clients
        inventory.listeners.append(self._wake.set)
        clients.listeners[self.id] = self._receive_report
        try:
            self._set_status(self.status)
            while not self._until_closed.interrupted:
                async with self._until_closed.block():
                    await self._prepare()
                if self._until_closed.interrupted:
                    return
                async with background(self._watch_files()):
                    await self._keep_placed()
        finally:
            self.serving = []
            inventory.listeners.remove(self._wake.set)
            del clients.listeners[self.id]
            clients.set_state(DeploymentState(self.id, "closed", ended=True))

    # The model's files

    async def _prepare(self) -> None:
        retry = Retry(self._log, "model is down")
        while True:
            try:
                await self._sources.prepare()
                break
            except Exception as error:
                self._set_status(ModelStatus(ModelState.FAILED, reason_of(error)))
                if self._once:
                    raise
                await asyncio.sleep(retry.failed(error))
        for reason in self._sources.unusable:
            self._log.warning("a file of the model is unusable", reason=reason)
        self._tunings, self._histories = Tunings(self._log), {}
        self._is_starting, self._is_draining = True, False
        if self._tunings_dir:
            await asyncio.to_thread(self._tunings.read, self._tunings_dir, self.name)
        self._auto = AutoMeasurements(self._sources, self._context, self._log)
        await self._auto.read()
        names = [*self.config.devices, *self.config.fallback]
        await self._context.inventory.first_answers(self._sources.formats, names)

    async def _watch_files(self) -> None:
        """The operator may correct the files of a model that was refused."""
        while True:
            await asyncio.sleep(REREAD_SECONDS)
            if self.status.state is ModelState.FAILED and await self._sources.any_has_changed():
                self._drain()

    async def _download(self, index: int) -> None:
        """A failure counts against the devices that wait for this file, and no others."""
        try:
            await self._sources.fetch(index)
        except Exception as error:
            for device, choice in self._waiting_for_file.values():
                if choice.source == index:
                    self._count_failure(device, choice, error, answered=False)
        finally:
            del self._downloads[index]
            self._download_steps.pop(index, None)
            self._wake.set()

    def _show_progress(self, index: int, step: str) -> None:
        if index in self._downloads:
            self._download_steps[index] = step
            self._wake.set()
        else:
            self._set_status(ModelStatus(ModelState.LOADING, step))

    # Its replicas

    async def _keep_placed(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                while not self._is_draining:
                    began = time.monotonic()
                    self._set_status(self._reconcile(tasks))
                    if self._once and (error := self._final_error()):
                        raise error
                    dues = [self._auto.due, *(history.due for history in self._histories.values())]
                    waits = [due - time.monotonic() for due in dues if began < due < math.inf]
                    await wait_at_most(self._wake, min(waits, default=None))
                    self._wake.clear()
                for replica in self.replicas:
                    replica.retire()
                for download in self._downloads.values():
                    download.cancel()
        finally:
            self._downloads.clear()  # a task that is cancelled before its start runs no `finally`
            self.serving = []
            self._set_status(self.status)

    def _drain(self) -> None:
        """Retires all replicas. Unless it is closed, `run` then fetches the model again."""
        self._is_draining = True
        self._wake.set()

    def _reconcile(self, tasks: asyncio.TaskGroup) -> ModelStatus:
        config, survey = self.config, self._context.inventory.survey
        for replica in self.replicas:
            if replica.is_leaking and is_exclusive(replica.device):
                replica.retire()  # its successor can start only when it has gone
            if (held := self._held_back(replica.device)) and held[0] not in placement.UNDER_WAY:
                replica.retire()
        self._forget_unplugged_devices()
        skipped = [device.id for device in survey.devices if self._is_unusable(device)]
        seconds = self._auto.seconds
        wanted = placement.targets(config.devices, config.fallback, survey, skipped, seconds)
        usable = [device for device in survey.devices if device.id not in skipped]
        # A command would end before a measurement is of use. A shadow's would delay other models.
        unmeasured = [] if self._once or self._shadow else self._auto.unmeasured(usable)
        self._waiting_for_file = {}
        for target in wanted:
            if target.device and self._needs_replica(target.device):
                self._start_replica(target, target.device, tasks)
        trials = self._measure(unmeasured, wanted, tasks)

        placements = [self._placement(target) for target in wanted]
        states = {r.device.id: PlacementState.READY for r in self.replicas if r.is_ready}
        states |= {entry.device: entry.state for entry in placements}
        before = [replica.device.id for replica in self.serving]
        waiting = [device.id for device in unmeasured]
        names = placement.serving(wanted, states, before, self._is_starting, waiting)
        self._is_starting &= not names
        present = {device.id for device in survey.devices}
        self._retire_all_but({*names, *trials, *(t.name for t in wanted)} & present)
        self._serve(list(filter(None, map(self._ready_on, names))))
        for target in wanted:
            if target.device and target.name in names and target.role is not PlacementRole.FALLBACK:
                self._has_served[target.name] = target.device
        identities = [replica.model.identity for replica in self.serving if replica.model]
        tuned = [replica.tuned for replica in self.serving if replica.tuned]
        faster = self._faster_device(wanted, skipped)
        return summarise(self._sha256(), identities, placements, tuned, seconds, faster)

    def _measure(
        self, unmeasured: Sequence[Device], wanted: Sequence[Target], tasks: asyncio.TaskGroup
    ) -> list[str]:
        """Returns the device that has the model only on trial, if there is one."""
        names = {target.name for target in wanted}
        for replica in self.replicas:
            replica.is_trial &= replica.device.id not in names
        self._auto.start(unmeasured, self.replicas, tasks)
        others = [device for device in unmeasured if device.id not in names]
        if (device := self._auto.next_trial(others, self.replicas)) is None:
            return []
        if self._needs_replica(device):
            self._start_replica(Target(device.id, PlacementRole.AUTO, device), device, tasks)
            for replica in self._on(device.id):
                replica.is_trial = True
        return [device.id]

    def _forget_unplugged_devices(self) -> None:
        """Plugging a device in again is the operator's way to give it another chance."""
        present = {device.id for device in self._context.inventory.survey.devices}
        present |= {replica.device.id for replica in self.replicas}
        for name, history in list(self._histories.items()):
            if name not in present and time.monotonic() > history.failed_at + RETURN_SECONDS:
                del self._histories[name]

    def _on(self, device: str) -> list[Replica]:
        """The oldest first. A retired replica is included until it has ended."""
        return [replica for replica in self.replicas if replica.device.id == device]

    def _ready_on(self, device: str) -> Replica | None:
        """The newest."""
        return next((replica for replica in self._on(device)[::-1] if replica.is_ready), None)

    def _choices(self, device: Device) -> list[LoadChoice]:
        able = self._sources.choices(device, self._context.inventory.survey)
        holder = self._context.workers.holder_of(device)
        return [choice for choice in able if choice.driver == holder] or able

    def _is_unusable(self, device: Device) -> bool:
        if self._ready_on(device.id):
            return False
        history = self._histories.get(device.id)
        if history and history.error:
            return True
        if (held := self._held_back(device)) and held[0] not in placement.UNDER_WAY:
            return True
        is_loading = any(not replica.is_retired for replica in self._on(device.id))
        return not is_loading and not (device.state == READY and self._choices(device))

    def _held_back(self, device: Device) -> tuple[PlacementState, str] | None:
        return self._shadow.obstacle(device, self.ordinary_models()) if self._shadow else None

    def _needs_replica(self, device: Device) -> bool:
        history = self._histories.get(device.id)
        return (
            all(replica.is_leaking and replica.is_ready for replica in self._on(device.id))
            and device.state == READY
            and bool(self._choices(device))
            and not self._held_back(device)
            and (history is None or history.due <= time.monotonic())
            and not (self._once and history and history.is_final)
        )

    def _start_replica(self, target: Target, device: Device, tasks: asyncio.TaskGroup) -> None:
        choices = self._choices(device)
        choice = self._history(device).choose(choices)
        if not self._sources.is_fetched(index := choice.source):
            self._waiting_for_file[device.id] = device, choice
            if index not in self._downloads:
                self._downloads[index] = tasks.create_task(self._download(index))
            return
        spec, tuned_for, tuned = self._sources.spec(index), None, None
        # A tuning that is not for this file may be for a later one.
        if self._tunings.is_for(spec, device) or index == choices[-1].source:
            able = [other.driver for other in choices if other.source == index]
            tuned_for = self._tunings.driver(spec, device, able, self._context.inventory.survey)
        driver = tuned_for or choice.driver
        spec = placement.spec_for(spec, target, driver)
        if tuned_for:
            spec, tuned = self._tunings.apply(spec, device.id)
        replica = Replica(self.id, device, driver, spec, self._context)
        replica.tuned = tuned
        if self._shadow:
            self._shadow.note_load(device, self.ordinary_models())
            replica.is_shadow = not self._once  # a run of files must wait for it anyway
        self.replicas.append(replica)
        self._context.replicas.add(replica)
        tasks.create_task(self._run_replica(replica))

    async def _run_replica(self, replica: Replica) -> None:
        try:
            # A worker reads the files as they are now, which may not be what was hashed.
            if await self._sources.has_changed(replica.spec.source):
                self._drain()
                return
            await replica.run(self._sources.check_loaded)
            self.restarts += replica.is_leaking
        except Exception as error:
            if replica.device.kind == REMOTE:  # a server's outage must not roll a revision back
                self._context.inventory.reprobe(replica.device)
            elif not replica.is_trial:  # nor must a device that was only tried
                self.restarts += isinstance(error, WorkerError)
            self._note_failure(replica, error)
            if self._shadow and not isinstance(error, BystanderError):
                self._shadow.note_failure(replica.device, error)
        finally:
            self.replicas.remove(replica)
            self._context.replicas.remove(replica)
            self._context.inventory.notify()

    def _note_failure(self, replica: Replica, error: Exception) -> None:
        """A tuning is ignored if it never answered, gives bad outputs, or keeps failing."""
        device, history = replica.device, self._history(replica.device)
        answered = replica.has_answered and not isinstance(error, UnusableModelError)
        suspect = (
            replica.tuned is not None
            and type(error) in (UnusableModelError, WorkerError)
            and not self._is_draining
        )
        if answered or not suspect:
            choice = LoadChoice(replica.spec.source, replica.driver)
            if isinstance(error, UnusableModelError):
                error = self._sources.refusal_of(choice.source, error)
            self._count_failure(device, choice, error, answered)
        if suspect and (not answered or history.state is PlacementState.QUARANTINED):
            self._tunings.ignore(device.id, f"the model fails with it: {error}")

    def _count_failure(
        self, device: Device, choice: LoadChoice, error: Exception, answered: bool
    ) -> None:
        history = self._history(device)
        history.failed(error, choice, self._choices(device), answered)
        self._is_starting &= history.error is None

    def _history(self, device: Device) -> FailureHistory:
        return self._histories.setdefault(device.id, FailureHistory(device.id, self._log))

    def _retire_all_but(self, keep: set[str]) -> None:
        for replica in [replica for replica in self.replicas if replica.is_ready]:
            name = replica.device.id
            if name not in keep or self._ready_on(name) is not replica:
                replica.retire()
            else:
                self._histories[name].loaded()

    def _serve(self, replicas: list[Replica]) -> None:
        for replica in replicas:
            if replica not in self.serving and (model := replica.model):
                self._log.info(
                    "model is ready",
                    device=model.identity.device,
                    backend=model.identity.backend,
                    family=model.identity.family,
                    **({"source": replica.spec.source} if self.config.lists_sources else {}),
                    **({"tuned": replica.tuned.precision} if replica.tuned else {}),
                )
                for warning in filter(None, [model.assumption, model.normalization_warning]):
                    self._log.warning("model's results may be wrong", reason=warning)
        self.serving = replicas

    def _receive_report(self, client: int, report: ReplicaReport) -> None:
        self.on_report(report)
        if on_timings := self._context.on_timings:
            for timings in report.timings:
                on_timings(self.name, report.device, *timings)
        for replica in self.replicas:
            if replica.id == report.replica:
                replica.receive_report(client, report)

    # Its status

    def _set_status(self, status: ModelStatus) -> None:
        """The clients are updated first, so that a listener can use a model that is ready."""
        serving = tuple(replica.id for replica in self.serving)
        paused = tuple(replica.id for replica in self.serving if replica.is_paused)
        state = DeploymentState(self.id, status.state.value, serving, paused)
        self._context.clients.set_state(state)
        if status != self.status:
            if status.state is ModelState.WAITING and status.reason != self.status.reason:
                self._log.warning("model is waiting for a device", reason=status.reason)
            if status.slower_than not in (None, self.status.slower_than):
                self._log.warning("model is on a slower device", slower_than=status.slower_than)
            self._log_pick(status)
            self.status = status
            self.listener()

    def _log_pick(self, status: ModelStatus) -> None:
        old = self.status
        is_new = (status.serving, status.measured_ms) != (old.serving, old.measured_ms)
        if is_new and len(status.measured_ms) > 1 and (status.reason or "").startswith("auto"):
            self._log.info("auto picked a device", reason=status.reason)

    def _sha256(self) -> str | None:
        """Of the file on the first device that serves, or else of the model's only file."""
        if self.serving:
            return self.serving[0].spec.file.sha256
        return None if self.config.lists_sources else self._sources.spec(0).file.sha256

    def _faster_device(self, wanted: Sequence[Target], unusable: Collection[str]) -> str | None:
        """One that has served, or one that is present and cannot. A machine that never had the
        listed kind of device is not slower than it was."""
        seconds = self._auto.last_known_seconds
        expected = {t.name for t in wanted if t.role is PlacementRole.POOL} | seconds.keys()
        present = self._context.inventory.survey.devices
        missing = [d for d in present if d.id in expected and d.id in unusable]
        missing += [d for d in self._has_served.values() if not self._ready_on(d.id)]
        return placement.slower_than([r.device for r in self.serving], missing, seconds)

    def _placement(self, target: Target) -> PlacementStatus:
        name, role, device = target.name, target.role, target.device
        survey = self._context.inventory.survey
        if device is None:
            return PlacementStatus(name, role, PlacementState.ABSENT, survey.absent(name))
        if ready := self._ready_on(name):
            state, reason = PlacementState.READY, None
            if ready.is_paused:
                state, reason = PlacementState.PAUSED, f"{name} is loading another model"
            elif device.kind == REMOTE and ready.model:  # `sha256` is of the local file
                runtime = ready.model.identity.backend_version
                reason = f"{name} is {runtime}: its ports match, its weights cannot be checked"
            return _status_of(ready, role, state, reason)
        replicas, history = self._on(name), self._histories.get(name)
        if not replicas and (held := self._held_back(device)):
            return PlacementStatus(name, role, *held)
        # A quarantine stays during retries, so that the retained topic does not keep changing.
        is_quarantined = history and history.state is PlacementState.QUARANTINED
        if history and history.error and (is_quarantined or not replicas):
            return PlacementStatus(name, role, history.state, history.reason)
        if replicas:
            driver = replicas[-1].driver.name
            step = "is being checked" if device.kind == REMOTE else f"is compiling for {name}"
            return _status_of(replicas[-1], role, PlacementState.LOADING, f"{driver} {step}")
        if name in self._waiting_for_file:
            index = self._waiting_for_file[name][1].source
            reason = f"source.{index} is {self._download_steps.get(index, 'being fetched')}"
            return PlacementStatus(name, role, PlacementState.LOADING, reason)
        reason = f"{name}: {device.reason}"
        if device.state == READY:
            reason = self._sources.no_driver(device, survey)
        return PlacementStatus(name, role, PlacementState.UNAVAILABLE, reason)

    def _final_error(self) -> FalconetError | None:
        """For `once`: why no device is left to wait for."""
        if self._context.inventory.survey.pending and not self._histories:
            return None
        absent = [
            entry.reason
            for entry in self.status.placements
            if entry.state is PlacementState.ABSENT and entry.role is PlacementRole.POOL
        ]
        if absent and self._is_starting and not self.config.fallback:
            return DeviceError("; ".join(filter(None, absent)))
        now = time.monotonic()
        is_held_back = self._shadow and self.status.state is ModelState.LOADING
        is_working = self.replicas or self._waiting_for_file or is_held_back
        if is_working or any(h.may_recover(now) for h in self._histories.values()):
            return None
        kind = DeviceError if self.status.state is ModelState.WAITING else ModelError
        return kind(self.status.reason)


def _status_of(
    replica: Replica, role: PlacementRole, state: PlacementState, reason: str | None
) -> PlacementStatus:
    device, driver, file = replica.device.id, replica.driver.name, replica.spec.file
    return PlacementStatus(device, role, state, reason, driver, file.format, file.sha256)


class FixedDeployment(Deployment):
    """Deploys a given ModelSpec, and ignores the source in its config."""

    def __init__(self, name: str, spec: ModelSpec, context: InferenceContext) -> None:
        super().__init__(name, spec.config, spec.state_dir, context)
        self._sources = FixedSource(name, spec)
