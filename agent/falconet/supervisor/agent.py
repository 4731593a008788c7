"""The supervisor: it puts the service's parts together, and runs them. It never sees a frame."""

import asyncio
from contextlib import AbstractAsyncContextManager, nullcontext
from pathlib import Path

import structlog

from falconet import payloads
from falconet.errors import CameraError, ConfigError
from falconet.sinks.fanout import Sinks
from falconet.supervisor.caches import keep_pruned
from falconet.supervisor.detection_history import DetectionHistories
from falconet.supervisor.diagnostics import Diagnostics
from falconet.supervisor.request_handler import RequestHandler
from falconet.supervisor.runtime import Runtime
from falconet.supervisor.stats import stats_payload
from falconet.supervisor.status import StatusSnapshot, take_snapshot
from falconet.supervisor.updates.desired import DesiredConfig, LocalConfig
from falconet.supervisor.updates.reconciler import Reconciler
from falconet.systemd.notify import Notifier
from falconet.tasks import background

REPORT_SECONDS = 1.0


class Agent:
    """With `once`, files are read to their end with nothing dropped, and then `run` returns.

    Only with a `local` file does it take changes and requests.
    """

    def __init__(
        self,
        desired: DesiredConfig,
        local: LocalConfig | None = None,
        once: bool = False,
        jsonl: Path | None = None,
        revisions_folder: Path | None = None,
        notifier: Notifier | None = None,
    ) -> None:
        cameras = desired.config.cameras.values()
        if once and not any(camera.enabled and not camera.address.is_live for camera in cameras):
            raise ConfigError("--once needs a camera whose url is a file or folder")
        self._once = once
        self._prunes = revisions_folder is None  # the demo's config is not what this box needs
        self._notifier = notifier or Notifier()
        self.sinks = Sinks(desired.config, jsonl, once)
        self.runtime = Runtime(desired, self.sinks, once)
        self._requests: RequestHandler | None = None
        self.reconciler: Reconciler | None = None
        if local:
            folder = revisions_folder or desired.config.agent.own_folder
            self._requests = RequestHandler(self.runtime, self.sinks)
            self.reconciler = Reconciler(
                local, folder, self.runtime, self.sinks.mqtt, self._notifier.ready
            )
            diagnostics = Diagnostics(
                local, self.reconciler, self.runtime, self.sinks.mqtt, self.status
            )
            self._requests.serve_diagnostics(diagnostics.answer)
        self._detections = DetectionHistories()
        self._last_stats = self.status()
        self._started = self._last_stats.taken

    def status(self) -> StatusSnapshot:
        return take_snapshot(self.runtime, self.sinks, self.reconciler, self._requests)

    async def status_with_counters(self) -> StatusSnapshot:
        """As `status`, after asking the pipelines for their counters."""
        await self.runtime.pipelines.read_counters()
        return self.status()

    def reload(self) -> None:
        if self.reconciler:
            self._notifier.reloading()
            self.reconciler.reload()

    def record_clean_stop(self) -> None:
        """Call it before `run` is cancelled."""
        self._notifier.stopping()
        if self.reconciler:
            self.reconciler.store.record_clean_stop()

    async def run(self, page: AbstractAsyncContextManager[None] | None = None) -> None:
        """`page` is entered while the cameras run."""
        runtime, reconciler = self.runtime, self.reconciler
        desired, revision = await reconciler.first_config() if reconciler else (runtime.desired, 0)
        async with self.sinks.running(), runtime.running(desired, revision):
            updates = [reconciler.run()] if reconciler else []
            if reconciler and self._prunes:
                updates.append(keep_pruned(lambda: reconciler.plan))
            requests = self._requests.open() if self._requests else nullcontext()
            jobs = background(*updates, self._keep_sending_stats(), self._keep_notifying_systemd())
            async with requests, jobs, page or nullcontext():
                # Do not wait for the models: a first compile may take longer than any limit.
                self._notifier.ready()
                if not self._once:
                    await asyncio.Event().wait()
                files = [camera for camera in runtime.pipelines.cameras.values() if camera.once]
                for camera in files:
                    await camera.finished.wait()
                await self._send_stats()
                await self.sinks.flush()
        if failures := [f"camera {c.name}: {c.failure}" for c in files if c.failure]:
            raise CameraError("\n".join(failures))

    async def _keep_sending_stats(self) -> None:
        while True:
            await asyncio.sleep(self.runtime.desired.config.agent.stats_interval)
            await self._send_stats()

    async def _send_stats(self) -> None:
        now = await self.status_with_counters()
        payload = payloads.encode(
            stats_payload(now, self._last_stats, self._started, self._detections)
        )
        self._last_stats = now
        self.sinks.stats(payload)
        if on_stats := self.runtime.pipelines.observers.on_stats:
            on_stats(payload)

    async def _keep_notifying_systemd(self) -> None:
        """The watchdog is fed unless a restart would help. It would not bring back a camera, a
        device or the broker, and the supervisor itself replaces workers and pipelines that hang."""
        notifier, said = self._notifier, None
        pause = min(REPORT_SECONDS, (notifier.watchdog_seconds or 4 * REPORT_SECONDS) / 4)
        while True:
            status = self.status()
            if notifier.watchdog_seconds and not status.stall:
                notifier.ping_watchdog()
            if status.summary != said:
                notifier.status(said := status.summary)
                if status.stall:
                    structlog.get_logger().error("the agent needs a restart", reason=status.stall)
            await asyncio.sleep(pause)
