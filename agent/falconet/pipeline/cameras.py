"""All cameras of one pipeline process, and the switch from one revision to the next."""

import math
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from threading import Thread, get_ident

import structlog

from falconet.errors import ConfigError
from falconet.inference.client import InferenceClient
from falconet.pipeline.camera import CameraPipeline, CameraSetup
from falconet.pipeline.camera_loop import start_decoding
from falconet.pipeline.context import PipelineContext
from falconet.pipeline.messages import (
    CameraCounters,
    FileFinished,
    HealthChanged,
    PipelineSpec,
    ThreadAssigned,
)
from falconet.pipeline.on_demand import OnDemandInference, RunningModels
from falconet.pipeline.tamper_reference import delete_unused_references
from falconet.retry import Retry
from falconet.video.metadata import CameraHealth, CameraState

PREVIEW_AWAKE_SECONDS = 3.0

_Built = tuple[CameraPipeline, CameraSetup | ConfigError]


class CameraSet:
    """`prepare`, `apply`, `tick` and `stop` are all called on one thread."""

    def __init__(self, context: PipelineContext, client: InferenceClient) -> None:
        self.cameras: Mapping[str, CameraPipeline] = {}
        """Replaced and never changed, for the other threads."""
        self.on_demand = OnDemandInference()
        self._context = context
        self._client = client
        self._running: PipelineSpec | None = None
        self._prepared: tuple[PipelineSpec, dict[str, _Built]] | None = None
        self._retries: dict[str, Retry] = {}
        """For the cameras that could not be built."""
        self._retry_at = math.inf

    def prepare(self, spec: PipelineSpec) -> None:
        """Raises ConfigError, except for a camera that is already down with the same config."""
        # If this crashes, the new config is the cause, and no running camera.
        built = {name: self._build(name, spec) for name in spec.cameras}
        self._prepared = spec, built
        before = self._running.config.cameras if self._running else {}
        for name, (camera, setup) in built.items():
            is_known = camera.setup is None and before.get(name) == spec.config.cameras[name]
            if isinstance(setup, ConfigError) and not is_known:
                raise setup

    def apply(self, spec: PipelineSpec) -> None:
        """It cannot fail. A camera that cannot be built is down, and `tick` tries it again."""
        prepared, self._prepared, self._running = self._prepared, None, spec
        built = prepared[1] if prepared and prepared[0].is_like(spec) else {}
        for name in [name for name in spec.cameras if name not in built]:
            with self._working_for(name):
                built[name] = self._build(name, spec)
        before = self.cameras
        self.cameras = {n: c for n, (c, setup) in built.items() if isinstance(setup, CameraSetup)}
        refused = built.keys() - self.cameras.keys()
        self._retries = {name: retry for name, retry in self._retries.items() if name in refused}
        self._retry_at = math.inf
        for name in before.keys() - self.cameras.keys():
            with self._working_for(name):
                before[name].stop("removed")
            self._client.forget(name)
        for name, (camera, setup) in built.items():
            with self._working_for(name):
                if isinstance(setup, ConfigError):
                    self._refuse(camera, setup)
                elif source := camera.apply(setup, spec.cameras[name]):
                    start_decoding(camera, source)
        self.on_demand.switch_to(self._models(spec))
        if not self._context.once:  # on its own thread, as a disk may be slow
            Thread(target=delete_unused_references, args=[spec.config], daemon=True).start()
        self.update_preview()

    def stop(self) -> None:
        self._retry_at = math.inf
        for camera in self.cameras.values():
            camera.stop("stopped")

    def tick(self) -> None:
        """Call it about once a second."""
        if self._running and time.monotonic() >= self._retry_at:
            self.apply(self._running)
        for name, camera in self.cameras.items():
            if camera.analytics.scene.is_active and not camera.once:
                with self._working_for(name):
                    camera.analytics.tick(camera.tamper.is_tampered)
            camera.clips.tick()
            camera.report_privacy()
        self.update_preview()
        self._context.preview.end_waits()

    def keep_awake(self) -> None:
        """A model that has just come up has seen nothing of a scene that stands still."""
        for camera in self.cameras.values():
            if camera.source and not self._context.once:
                camera.source.keep_awake()

    def counters(self) -> dict[str, CameraCounters]:
        return {name: c for name, camera in self.cameras.items() if (c := camera.counters())}

    def update_preview(self) -> None:
        preview = self._context.preview
        for name, camera in self.cameras.items():
            has_events = preview.is_open and camera.analytics.scene.is_active
            for model, branch in camera.branches.items():
                branch.is_previewed = has_events or (name, model) in preview.views
        for (name, shown), state in preview.views.items():
            if (viewed := self.cameras.get(name)) and viewed.source:
                shown_branch = viewed.branches.get(shown or "")
                client = shown_branch.config.client if shown_branch else None
                identity = client.identity if client and not client.unavailable_reason else None
                state.expects_results = bool(identity and identity.takes != "text")
                viewed.source.keep_awake(PREVIEW_AWAKE_SECONDS)

    def _models(self, spec: PipelineSpec) -> RunningModels:
        clients = {name: self._client.model(number) for name, number in spec.deployments.items()}
        return RunningModels(spec.revision, spec.config, clients)

    def _build(self, name: str, spec: PipelineSpec) -> _Built:
        camera = self.cameras.get(name) or CameraPipeline(name, spec.cameras[name], self._context)
        try:
            return camera, camera.prepare(spec.config, spec.revision, self._models(spec).clients)
        except ConfigError as error:
            return camera, error

    @contextmanager
    def _working_for(self, camera: str) -> Iterator[None]:
        """Users' rules run on this thread too. A crash, hang or error here names the camera."""
        self._context.link.send(ThreadAssigned(get_ident(), camera))
        yield
        self._context.link.send(ThreadAssigned(get_ident(), None))

    def _refuse(self, camera: CameraPipeline, error: ConfigError) -> None:
        log, reason = structlog.get_logger().bind(camera=camera.name), str(error)
        delay = self._retries.setdefault(camera.name, Retry(log, "camera is down")).failed(error)
        self._context.link.send(HealthChanged(camera.name, CameraHealth(CameraState.DOWN, reason)))
        if camera.once:
            self._context.link.send(FileFinished(camera.name, reason))
        elif not self._context.once:  # a retry would also start the files that have failed
            self._retry_at = min(self._retry_at, time.monotonic() + delay)
