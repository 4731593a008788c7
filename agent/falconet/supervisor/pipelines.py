"""The pipeline processes: starting them, restarting them, and passing on what they send."""

import asyncio
import itertools
import time
from collections import deque
from collections.abc import AsyncIterator, Collection, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import structlog

from falconet import logs
from falconet.analytics.visits import pack_visits, unpack_visits
from falconet.config.schema import Config
from falconet.errors import PipelineError
from falconet.history.evidence import Evidence
from falconet.pipeline import messages
from falconet.pipeline.track_ids import BLOCK
from falconet.retry import Retry
from falconet.serving.context import ClientConnection, InferenceContext
from falconet.sinks.base import ResultMessage
from falconet.sinks.fanout import Sinks
from falconet.supervisor import assignment
from falconet.supervisor.assignment import PipelineCrash
from falconet.supervisor.cameras import SupervisedCamera
from falconet.supervisor.observers import Observers
from falconet.supervisor.occupancy import count_visits, mark_unknown
from falconet.supervisor.pipeline_child import PipelineChild
from falconet.supervisor.pipeline_process import PipelineFailure, PipelineProcess
from falconet.supervisor.updates.desired import DesiredConfig
from falconet.supervisor.visit_store import InheritedVisit, VisitStore
from falconet.tasks import background
from falconet.video.metadata import CameraHealth, CameraState
from falconet_drivers.cores import usable_cores

QUICK_RESTARTS = 5  # in a row, with no backoff
QUICK_RESTART_SECONDS = 0.1
MAX_FAILED_STARTS = 3
SWITCH_SECONDS = 15.0  # longer than it takes to find a hang
COUNTERS_SECONDS = 0.5
STOP_SECONDS = 1.0
READ_VISITS_SECONDS = 10.0  # a disk that hangs must not keep the cameras from starting
VISITS_TICK_SECONDS = 1.0
MAX_REMEMBERED_CRASHES = 256

_SceneMessage = messages.SceneChanged | messages.VisitsSaved | messages.DetectorsChanged


@dataclass(frozen=True)
class RunningConfig:
    """A config, with the deployment ID of each of its models."""

    revision: int
    desired: DesiredConfig
    deployments: Mapping[str, int]

    @property
    def cameras(self) -> list[str]:
        return [name for name, camera in self.desired.config.cameras.items() if camera.enabled]


@dataclass(eq=False)
class _Pipeline:
    """One place for a process, which is replaced when it fails."""

    number: int
    process: PipelineProcess
    connection: ClientConnection
    task: "asyncio.Task[None] | None" = None
    failed_starts: int = 0


class Pipelines:
    def __init__(
        self,
        desired: DesiredConfig,
        inference: InferenceContext,
        sinks: Sinks,
        track_ids: Iterator[int],
        once: bool,
    ) -> None:
        self.cameras: dict[str, SupervisedCamera] = {}
        self.observers = Observers()
        self.crashes: deque[PipelineCrash] = deque(maxlen=MAX_REMEMBERED_CRASHES)
        self._running = RunningConfig(0, desired, {})
        self._inference = inference
        self._sinks = sinks
        self._track_ids = track_ids
        self._once = once
        self._has_only_files = False
        """Whether every camera is a file under `--once`, so that no result is urgent."""
        self._shared = assignment.shared_pipelines(
            desired.config.agent.pipelines, usable_cores(), len(desired.config.cameras)
        )
        self._pipelines: dict[int, _Pipeline] = {}
        self._adopted: PipelineChild | None = None
        self._leaving: dict[str, SupervisedCamera] = {}
        """Removed cameras, until their last events have come."""
        self._previews: frozenset[messages.View] | None = None
        self._sinks_are_full = asyncio.Event()
        self._visit_store = VisitStore(desired.config.agent.own_folder, sinks.mqtt.outbox)
        self._inherited: list[InheritedVisit] | None = None
        """The last run's visits, until the first config. None if they have not been read."""
        self._models_down: Collection[str] = ()

    @property
    def stall(self) -> str | None:
        """What only a restart of the service can fix, such as an upgrade of its files."""
        is_stuck = any(p.failed_starts >= MAX_FAILED_STARTS for p in self._pipelines.values())
        return "a pipeline process cannot start" if is_stuck else None

    def adopt(self, child: PipelineChild) -> None:
        """The next pipeline uses this process, which has started already."""
        self._adopted = child

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        with suppress(TimeoutError):
            async with asyncio.timeout(READ_VISITS_SECONDS):
                await self._visit_store.read_clock()
                self._inherited = await self._visit_store.inherited()
        jobs = [self._apply_backpressure(), self._keep_visits()]
        if self._inherited is None:
            jobs.append(self._end_late_visits())
        try:
            async with background(*jobs), asyncio.TaskGroup() as self._tasks:
                try:
                    yield
                finally:
                    await _wait_for(self._call_all(messages.StopCameras()).values(), STOP_SECONDS)
                await self._stop(list(self._pipelines))
        finally:
            self._visit_store.flush()

    def process_of(self, camera: str | None) -> PipelineProcess:
        """Without a camera, or for an unknown one: the first, which always runs."""
        known = self.cameras.get(camera or "")
        return self._pipelines[known.pipeline if known else 0].process

    async def prepare(self, running: RunningConfig) -> None:
        """Builds the revision's cameras beside the running ones. Raises FalconetError."""
        assigned = self._assign(running)
        processes = {number: self._start(number).process for number in set(assigned.values())}
        replies = {
            process: process.start_call(messages.Prepare(self._spec(running, number, assigned)))
            for number, process in processes.items()
            if not process.has_ended
        }
        for process, reply in replies.items():
            try:
                await reply
            except PipelineError:
                # If a running camera has crashed its process, the new config may be the fix.
                failure = process.failure
                if not (failure and (failure.suspects or failure.is_external)):
                    raise

    def apply(self, running: RunningConfig) -> "list[asyncio.Future[None]]":
        """It cannot fail. Await `settle` with what it returns."""
        before, self._running = self._running.desired.config, running
        config, assigned = running.desired.config, self._assign(running)
        for name in self.cameras.keys() - assigned.keys():
            self._leaving[name] = self.cameras.pop(name)
            self._leaving[name].remove()
        self._publish_absent_cameras(before, config)
        for name, camera in before.cameras.items():
            if camera.enabled and camera.snapshots and not self._takes_snapshots(name):
                self._sinks.picture(name, b"")
        for name, number in assigned.items():
            if name not in self.cameras:
                once = self._once and not running.desired.address(name).is_live
                store = None if self._once else self._visit_store
                self.cameras[name] = SupervisedCamera(
                    name, number, once, self._sinks, self.observers, store
                )
                self.cameras[name].set_models_down(self._models_down)
            self.cameras[name].set_models(list(config.models_of(name)))
        self._inherit_visits()
        for name, supervised in self.cameras.items():
            supervised.configure(config.cameras[name])
        self._has_only_files = all(camera.once for camera in self.cameras.values())
        for number in {0, *assigned.values()}:
            self._start(number)
        return [self._send_spec(pipeline) for pipeline in self._pipelines.values()]

    async def settle(self, replies: "Iterable[asyncio.Future[None]]" = ()) -> None:
        """Waits until every process has switched, and ends those that have no camera."""
        await _wait_for(replies, SWITCH_SECONDS)
        leaving, self._leaving = self._leaving, {}
        for camera in leaving.values():
            camera.end_visits("removed")
        used = {0, *(camera.pipeline for camera in self.cameras.values())}
        await self._stop(self._pipelines.keys() - used)
        # A crash may have moved a camera to one of them meanwhile.
        for number in {c.pipeline for c in self.cameras.values()} - self._pipelines.keys():
            self._send_spec(self._start(number))

    async def read_counters(self) -> None:
        """The counters of a process that does not answer at once stay as they were."""
        replies = self._call_all(messages.ReadCounters())
        await _wait_for(replies.values(), None if self._once else COUNTERS_SECONDS)
        for process, reply in replies.items():
            # The totals of a process that has ended meanwhile are final, and must not count twice.
            if reply.done() and not (reply.exception() or process.has_ended):
                for name, counters in reply.result().items():
                    if camera := self.cameras.get(name):
                        camera.set_counters(counters)

    def set_models_down(self, models: Collection[str]) -> None:
        if models != self._models_down:
            self._models_down = models
            for camera in self.cameras.values():
                camera.set_models_down(models)

    def set_previews(self, views: frozenset[messages.View] | None) -> None:
        if views != self._previews:
            self._previews = views
            for pipeline in self._pipelines.values():
                pipeline.process.send(messages.SetPreview(views))

    def _call_all(
        self, command: messages.Command[Any]
    ) -> "dict[PipelineProcess, asyncio.Future[Any]]":
        started = [p.process for p in self._pipelines.values() if p.process.has_started]
        return {process: process.start_call(command) for process in started}

    def _assign(self, running: RunningConfig) -> dict[str, int]:
        current = {name: camera.pipeline for name, camera in self.cameras.items()}
        return assignment.assign(running.cameras, current, self._shared)

    def _spec(
        self, running: RunningConfig, number: int, assigned: Mapping[str, int]
    ) -> messages.PipelineSpec:
        specs = {}
        for name in (name for name in assigned if assigned[name] == number):
            address, camera = running.desired.address(name), self.cameras.get(name)
            if camera and camera.avoids_hardware and address.decoder == "auto":
                address = replace(address, decoder="software")
            if camera is None:
                specs[name] = messages.CameraSpec(address)
            elif not camera.finished.is_set():
                visits = pack_visits(camera.visits.saved.values())
                specs[name] = messages.CameraSpec(
                    address, camera.next_frame, camera.occupancy, visits
                )
        config = running.desired.config
        return messages.PipelineSpec(running.revision, config, running.deployments, specs)

    def _send_spec(self, pipeline: _Pipeline) -> "asyncio.Future[None]":
        spec = self._spec(self._running, pipeline.number, self._assign(self._running))
        return pipeline.process.start_call(messages.Apply(spec))

    def _takes_snapshots(self, name: str) -> bool:
        camera = self._running.desired.config.cameras.get(name)
        return bool(camera and camera.enabled and camera.snapshots)

    def _publish_absent_cameras(self, before: Config, config: Config) -> None:
        for name in before.cameras.keys() - config.cameras.keys():
            self._sinks.state(f"cameras/{name}", None)
            self._sinks.state(f"occupancy/{name}", None)
        disabled = CameraHealth(CameraState.DISABLED)
        for name, camera in config.cameras.items():
            if not camera.enabled:
                self._sinks.state(f"cameras/{name}", disabled)
                counts = count_visits(camera) if camera.zones else None
                occupancy = mark_unknown(counts, camera.zones, disabled, {})
                self._sinks.state(f"occupancy/{name}", occupancy)

    # Visits that outlast a process.

    def _inherit_visits(self) -> None:
        """Each open visit of the last run waits in its camera, or ends, for every sink."""
        for left, saved in self._inherited or ():
            camera = self.cameras.get(left["camera"])
            if saved and camera and not self._once:
                camera.visits.adopt(saved)
            else:
                self._sinks.event(left | {"reason": "removed"} if saved and not camera else left)
        self._inherited = None

    async def _end_late_visits(self) -> None:
        """The outbox could not be read at the start, so the objects have new visits by now."""
        while (visits := await self._visit_store.inherited()) is None:  # noqa: ASYNC110
            await asyncio.sleep(VISITS_TICK_SECONDS)
        for visit in visits:
            self._sinks.event(visit.left)

    async def _keep_visits(self) -> None:
        while not self._once:
            configs = self._running.desired.config.cameras
            waiting = [camera for camera in self.cameras.values() if camera.visits.saved]
            for camera in waiting:
                camera.end_unresumable_visits()
            graces = (zone.grace for name in self.cameras for zone in configs[name].zones.values())
            await self._visit_store.tick(min(filter(None, graces), default=None), bool(waiting))
            await asyncio.sleep(VISITS_TICK_SECONDS)

    # The life of a pipeline.

    def _start(self, number: int) -> _Pipeline:
        if number not in self._pipelines:
            pipeline = self._pipelines[number] = _Pipeline(number, *self._new_process(number))
            pipeline.task = self._tasks.create_task(self._keep_running(pipeline))
        return self._pipelines[number]

    async def _stop(self, numbers: Iterable[int]) -> None:
        if tasks := [task for number in list(numbers) if (task := self._pipelines[number].task)]:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    def _new_process(self, number: int) -> tuple[PipelineProcess, ClientConnection]:
        child, self._adopted = self._adopted or PipelineChild(), None
        process, mqtt = PipelineProcess(child, partial(self._receive, number)), self._sinks.mqtt
        index = self._inference.clients.free_index()
        process.send(messages.Start(mqtt.agent, mqtt.root, index, self._once, logs.level()))
        process.send(messages.SetPreview(self._previews))
        return process, self._inference.clients.connect(
            lambda update, descriptors: process.send(messages.UpdateClient(update), descriptors)
        )

    async def _keep_running(self, pipeline: _Pipeline) -> None:
        log = structlog.get_logger().bind(pipeline=pipeline.number)
        retry = Retry(log, "a pipeline process is restarted")
        try:
            while True:
                failure = await pipeline.process.run()
                pipeline.connection.close()
                reason = self._report_failure(pipeline, failure)
                is_quick = self._isolate(pipeline, failure, reason) or retry.streak < QUICK_RESTARTS
                delay = QUICK_RESTART_SECONDS if is_quick else None
                await asyncio.sleep(retry.failed(PipelineError(reason), delay))
                pipeline.process, pipeline.connection = self._new_process(pipeline.number)
                self._send_spec(pipeline)
                retry.succeeded()
        finally:
            pipeline.connection.close()
            del self._pipelines[pipeline.number]
            for camera in self._cameras_in(pipeline).values():
                camera.stop()

    def _cameras_in(self, pipeline: _Pipeline) -> dict[str, SupervisedCamera]:
        return {
            n: camera for n, camera in self.cameras.items() if camera.pipeline == pipeline.number
        }

    def _report_failure(self, pipeline: _Pipeline, failure: PipelineFailure) -> str:
        """Tells the log and each camera's topic. Returns the reason."""
        cameras = self._cameras_in(pipeline)
        pipeline.failed_starts += not pipeline.process.has_started
        reason = f"the pipeline process {failure.reason}"
        if known := cameras.keys() & (failure.suspects or ()):
            reason += f", while it worked for camera {' or '.join(sorted(known))}"
        for name, camera in cameras.items():
            structlog.get_logger().error("camera is down", camera=name, reason=reason)
            camera.lose_process(reason)
        return reason

    def _isolate(self, pipeline: _Pipeline, failure: PipelineFailure, reason: str) -> bool:
        """Records the crash, and moves cameras that keep crashing. True if any has moved."""
        if not pipeline.process.has_started:
            return False
        cameras, now = frozenset(self._cameras_in(pipeline)), time.monotonic()
        while self.crashes and now - self.crashes[0].time > assignment.CRASH_MEMORY_SECONDS:
            self.crashes.popleft()
        suspects = cameras if failure.suspects is None else cameras & failure.suspects
        self.crashes.append(PipelineCrash(now, suspects, reason, failure.is_external))
        for name in assignment.repeated_suspects(self.crashes):
            self._avoid_hardware(name)
        assigned = {name: camera.pipeline for name, camera in self.cameras.items()}
        moves = assignment.isolate(cameras, self.crashes, assigned, self._shared)
        for name, number in moves.items():
            structlog.get_logger().warning(
                "camera is moved to a separate pipeline process, because of repeated crashes",
                camera=name,
                pipeline=number,
            )
            self.cameras[name].pipeline = number
        for number in set(moves.values()):
            self._send_spec(self._start(number))
        return bool(moves)

    def _avoid_hardware(self, name: str) -> None:
        """A video driver may be the cause, and `auto` would choose it again in the new process."""
        camera = self.cameras[name]
        if not camera.avoids_hardware and self._running.desired.address(name).decoder == "auto":
            camera.avoids_hardware = True
            structlog.get_logger().warning(
                "camera will not use any hardware decoder from now on, because of repeated crashes",
                camera=name,
            )

    # What the pipelines send.

    def _receive(self, number: int, message: Any) -> None:
        if type(message) is tuple:
            self._receive_result(number, message)
        else:
            self._receive_other(self._pipelines[number], message)
        if self._once and self._sinks.is_full:
            self._sinks_are_full.set()

    def _receive_result(self, number: int, result: messages.EncodedResult) -> None:
        name, model, payload, frame, latency, _ = result
        camera = self.cameras.get(name)
        self._sinks.result(ResultMessage(name, model, payload, bool(camera and camera.once)))
        if self._has_only_files:
            self._pipelines[number].process.defer_reading()
        if camera and model in camera.branches:
            camera.count_result(model, frame, latency)
            if self.observers.on_result:
                self.observers.on_result(result)

    def _receive_other(self, pipeline: _Pipeline, message: object) -> None:
        match message:
            case messages.Heartbeat(report):
                pipeline.failed_starts = 0
                if report:
                    pipeline.connection.receive_report(report)
            case messages.NeedTrackIds():
                ids = list(itertools.islice(self._track_ids, BLOCK))
                pipeline.process.send(messages.TrackIdBlock(ids))
            case messages.LogRecord(event):
                logs.write(event)
            case messages.SceneChanged() | messages.VisitsSaved() | messages.DetectorsChanged():
                self._receive_from_scene(message)
            case _:
                self._receive_from_camera(message)

    def _receive_from_scene(self, message: _SceneMessage) -> None:
        if not (camera := self._leaving.get(message.camera) or self.cameras.get(message.camera)):
            return
        match message:
            case messages.SceneChanged():
                camera.publish_scene(message)
            case messages.VisitsSaved(_, visits):
                camera.visits.update(unpack_visits(visits))
            case messages.DetectorsChanged(_, detectors):
                camera.set_detectors(detectors)

    def _receive_from_camera(self, message: object) -> None:
        match message:
            case messages.HealthChanged(name, health) if name in self.cameras:
                self.cameras[name].set_health(health)
            case messages.PicturesWithheld(name, reason) if name in self.cameras:
                self.cameras[name].set_privacy_problem(reason)
            case messages.FileFinished(name, failure):
                self.cameras[name].finish(failure)
            case messages.EventSnapshot(name, jpeg) if self._takes_snapshots(name):
                self._sinks.picture(name, jpeg)
            case messages.ShadowResult(name, model, payload) if name in self.cameras:
                self._sinks.shadow(ResultMessage(name, model, payload, self.cameras[name].once))
                if self.observers.on_shadow:
                    self.observers.on_shadow(message)
            case Evidence():
                self._sinks.evidence(message)
                if self.observers.on_evidence:
                    self.observers.on_evidence(message)
            case messages.PreviewEncoded() if self.observers.on_preview:
                self.observers.on_preview(message)

    async def _apply_backpressure(self) -> None:
        """Under `--once`, the pipelines wait for a slow output. Raises if an output fails."""
        while True:
            await self._sinks_are_full.wait()
            processes = [pipeline.process for pipeline in self._pipelines.values()]
            for process in processes:
                process.pause_reading()
            try:
                while self._sinks.is_full:
                    await self._sinks.drain()
            finally:
                self._sinks_are_full.clear()
                for process in processes:
                    process.resume_reading()


async def _wait_for(replies: "Iterable[asyncio.Future[Any]]", seconds: float | None) -> None:
    with suppress(ValueError):  # there are none
        await asyncio.wait(list(replies), timeout=seconds)
