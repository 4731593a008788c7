"""One snapshot of the agent's state, for `stats`, `/metrics`, `/healthz`, the page and systemd."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, Literal

from falconet.payloads import Payload
from falconet.serving.model import Work
from falconet.serving.status import ModelState, ModelStatus
from falconet.sinks.fanout import Sinks
from falconet.supervisor.cameras import BranchCounters
from falconet.supervisor.request_handler import RequestHandler
from falconet.supervisor.runtime import Runtime
from falconet.supervisor.updates.reconciler import Reconciler
from falconet.video.metadata import CameraHealth, CameraState, SourceCounters
from falconet_drivers.inventory import Device


@dataclass(frozen=True)
class CameraSnapshot:
    health: CameraHealth
    counters: SourceCounters
    branches: Mapping[str, BranchCounters]
    occupancy: Mapping[str, Any] | None

    @property
    def stream_problem(self) -> str | None:
        """Why a camera with a substream goes on with only one of its two streams."""
        return self.health.substream.reason if self.health.substream else None


@dataclass(frozen=True)
class ModelSnapshot:
    status: ModelStatus
    work: Mapping[str, Work]
    errors: int
    not_finite: int
    restarts: int


@dataclass(frozen=True)
class StatusSnapshot:
    taken: float
    """On the monotonic clock."""
    revision: int
    on_probation: bool
    cameras: Mapping[str, CameraSnapshot]
    disabled_cameras: Sequence[str]
    models: Mapping[str, ModelSnapshot]
    devices: Sequence[Device]
    broker_failure: str | None
    """None while it is connected."""
    counters: Payload
    """The other sections of `stats`: `mqtt`, `outbox`, `config`, `requests` and so on."""
    stall: str | None
    """What only a restart of the service can fix."""
    other_problems: Sequence[str]
    """Those that are not about one camera or model."""

    @property
    def problems(self) -> list[str]:
        cameras = {name: camera.health.state for name, camera in self.cameras.items()}
        models = {name: model.status.state for name, model in self.models.items()}
        return [
            *([self.stall] if self.stall else []),
            *(f"camera {n} is {s}" for n, s in cameras.items() if s is not CameraState.STREAMING),
            *self._tampered_cameras,
            *self._withheld_pictures,
            *self._stream_problems,
            *(
                f"model {n} is not ready ({s})"
                for n, s in models.items()
                if s is not ModelState.READY
            ),
            *self._slower_devices,
            *self.other_problems,
        ]

    @property
    def _tampered_cameras(self) -> list[str]:
        return [
            f"camera {name} is {camera.health.tamper}"
            for name, camera in self.cameras.items()
            if camera.health.tamper
        ]

    @property
    def _withheld_pictures(self) -> list[str]:
        return [
            f"camera {name} shows no pictures: {camera.health.privacy}"
            for name, camera in self.cameras.items()
            if camera.health.privacy
        ]

    @property
    def _stream_problems(self) -> list[str]:
        return [
            f"camera {name}: {camera.stream_problem}"
            for name, camera in self.cameras.items()
            if camera.stream_problem
        ]

    @property
    def _slower_devices(self) -> list[str]:
        return [
            f"model {name} runs on {', '.join(where.device for where in model.status.serving)}, "
            f"which is slower than {model.status.slower_than}"
            for name, model in self.models.items()
            if model.status.slower_than
        ]

    @property
    def health(self) -> Literal["ok", "degraded", "stalled"]:
        if self.stall:
            return "stalled"
        return "degraded" if self.problems else "ok"

    @property
    def summary(self) -> str:
        """One line, for `systemctl status`."""
        waiting = self.counters["outbox"]["waiting"]
        parts = [
            f"revision {self.revision}",
            _tally("cameras", [camera.health.state for camera in self.cameras.values()]),
            _tally("models", [model.status.state for model in self.models.values()]),
            f"broker: {self.broker_failure or 'connected'}",
            f"{waiting} in the outbox" if waiting and self.broker_failure else None,
            *self._tampered_cameras,
            *self._stream_problems,
            *self._slower_devices,
            *self.other_problems,
        ]
        return self.stall or "; ".join(filter(None, parts))


def take_snapshot(
    runtime: Runtime, sinks: Sinks, reconciler: Reconciler | None, requests: RequestHandler | None
) -> StatusSnapshot:
    """The cameras' counters are as the pipelines last gave them."""
    counters, problems, publisher = sinks.counters(), sinks.problems, sinks.mqtt.publisher
    problems += [f"shadow model {n} is not used: {why}" for n, why in runtime.wrong_shadows.items()]
    if reconciler:
        counters["config"] = {"refused": reconciler.queue.refused}
        problems += filter(None, [reconciler.store.problem])
    if requests:
        counters["requests"] = {"answered": requests.answered, "refused": requests.refused}
    cameras = {
        name: CameraSnapshot(
            camera.health, camera.counters, _copies(camera.branches), camera.occupancy
        )
        for name, camera in runtime.pipelines.cameras.items()
    }
    models = {
        name: ModelSnapshot(m.status, _copies(m.work), m.errors, m.not_finite, m.restarts)
        for name, m in runtime.models.items()
    }
    history = reconciler.store.history if reconciler else None  # empty until the first config runs
    return StatusSnapshot(
        taken=time.monotonic(),
        revision=runtime.revision,
        on_probation=bool(history and history.revisions and not history.revision.proven),
        cameras=cameras,
        disabled_cameras=[name for name in runtime.desired.config.cameras if name not in cameras],
        models=models,
        devices=runtime.devices or (),
        broker_failure=None if publisher.connected else str(publisher.failure),
        counters=counters,
        stall=runtime.pipelines.stall,
        other_problems=problems,
    )


def _copies(counters: Mapping[str, Any]) -> dict[str, Any]:
    return {name: copy(counter) for name, counter in counters.items()}


def _tally(kind: str, states: list[str]) -> str:
    counts = ", ".join(f"{count} {state}" for state, count in Counter(states).items())
    return f"{kind}: {counts or 'none'}"
