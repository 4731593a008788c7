"""What the supervisor knows of a camera. It outlives the camera's pipeline process."""

import asyncio
from collections import deque
from dataclasses import dataclass, field, fields, replace
from typing import Any

import orjson

from falconet.analytics.events import left_for
from falconet.payloads import Payload
from falconet.pipeline.messages import CameraCounters, SceneChanged
from falconet.sinks.fanout import Sinks
from falconet.supervisor.observers import Observers
from falconet.video.metadata import CameraHealth, CameraState, SourceCounters

LATENCY_SAMPLES = 2000

_SUMMED = [
    f.name for f in fields(SourceCounters) if f.name not in ("frames", "still", "held_bytes")
]


@dataclass(eq=False)
class BranchCounters:
    """Totals for one camera and model."""

    results: int = 0
    dropped: int = 0
    """Frames that got no result because the model was busy or absent."""
    failed: int = 0
    latencies: deque[float] = field(default_factory=lambda: deque(maxlen=LATENCY_SAMPLES))
    """Of the latest results."""


class SupervisedCamera:
    def __init__(
        self, name: str, pipeline: int, once: bool, sinks: Sinks, observers: Observers
    ) -> None:
        self.name = name
        self.pipeline = pipeline
        """The number of the pipeline that runs it."""
        self.avoids_hardware = False
        """After repeated crashes, `decoder: auto` means `software`."""
        self.once = once
        self.health = CameraHealth(CameraState.CONNECTING)
        self.counters = SourceCounters()
        self.branches: dict[str, BranchCounters] = {}
        self.occupancy: dict[str, Any] | None = None
        self.finished = asyncio.Event()
        self.failure: str | None = None
        """With `finished`, for a file under `--once`."""
        self._sinks = sinks
        self._observers = observers
        self._open_visits: dict[str, Payload] = {}
        self._earlier = CameraCounters(SourceCounters(), {})
        """The totals when its present process started."""
        self._has_crashed = False
        self._last_frame = -1
        sinks.state(f"cameras/{name}", self.health)

    @property
    def next_frame(self) -> int:
        return max(self.counters.frames, self._last_frame + 1)

    def count_result(self, model: str, frame: int, latency: float) -> None:
        self._last_frame = max(self._last_frame, frame)  # a slower model is at an earlier frame
        branch = self.branches[model]
        branch.results += 1
        branch.latencies.append(latency)

    def set_models(self, models: list[str]) -> None:
        self.branches = {model: self.branches.get(model) or BranchCounters() for model in models}
        kept = {model: n for model, n in self._earlier.branches.items() if model in models}
        self._earlier = self._earlier._replace(branches=kept)

    def set_health(self, health: CameraHealth) -> None:
        # After a crash, the reason stays on the topic until the camera has something new to say.
        if not (self._has_crashed and health.state is CameraState.CONNECTING):
            self.health, self._has_crashed = health, False
            self._sinks.state(f"cameras/{self.name}", health)

    def set_counters(self, counted: CameraCounters) -> None:
        source, earlier = counted.source, self._earlier
        totals = {name: getattr(source, name) + getattr(earlier.source, name) for name in _SUMMED}
        self.counters = replace(source, **totals)
        for model, (dropped, failed) in counted.branches.items():
            if branch := self.branches.get(model):
                dropped_earlier, failed_earlier = earlier.branches.get(model, (0, 0))
                branch.dropped, branch.failed = dropped_earlier + dropped, failed_earlier + failed

    def publish_scene(self, change: SceneChanged) -> None:
        for event in change.events:
            self._publish_event(orjson.loads(event))
        if change.occupancy is not None:
            self.set_occupancy(orjson.loads(change.occupancy))

    def set_occupancy(self, occupancy: dict[str, Any] | None) -> None:
        self.occupancy = occupancy
        self._sinks.state(f"occupancy/{self.name}", occupancy)

    def finish(self, failure: str | None) -> None:
        if not self.finished.is_set():
            self.failure = failure
            self.finished.set()

    def end_visits(self, reason: str) -> None:
        """For visits that its process can no longer end. Nobody knows how long they lasted."""
        for entered in list(self._open_visits.values()):
            self._publish_event(left_for(entered, reason))
        if self.occupancy:
            zones = {
                name: {"total": 0, "labels": dict.fromkeys(counts["labels"], 0)}
                for name, counts in self.occupancy["zones"].items()
            }
            self.set_occupancy(self.occupancy | {"zones": zones})

    def lose_process(self, reason: str) -> None:
        if self.finished.is_set():
            return
        self.end_visits("restart")
        self.set_health(CameraHealth(CameraState.DOWN, reason))
        self._has_crashed = True
        self.counters = replace(self.counters, failures=self.counters.failures + 1, held_bytes=0)
        branches = {model: (b.dropped, b.failed) for model, b in self.branches.items()}
        self._earlier = CameraCounters(self.counters, branches)
        if self.once:  # its tracks are lost, so going on would give other events than a whole run
            self.finish(reason)

    def _publish_event(self, event: Payload) -> None:
        if event["type"] == "entered":
            self._open_visits[event["visit"]] = event
        elif event["type"] == "left":
            self._open_visits.pop(event["visit"], None)
        self._sinks.event(event)
        if self._observers.on_event:
            self._observers.on_event(event)
