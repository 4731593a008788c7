"""What the supervisor knows of a camera. It outlives the camera's pipeline process."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields, replace

import orjson

from falconet.analytics.events import Occupancy
from falconet.config.camera import CameraConfig
from falconet.payloads import Payload, timestamp
from falconet.pipeline.detection_counter import DetectionTotals
from falconet.pipeline.messages import CameraCounters, SceneChanged
from falconet.sinks.fanout import Sinks
from falconet.supervisor.observers import Observers
from falconet.supervisor.occupancy import count_visits, mark_unknown, without_reversed_lines
from falconet.supervisor.visit_store import VisitStore
from falconet.supervisor.visits import OpenVisits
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
    detections: DetectionTotals | None = None
    """Of the present pipeline process."""


class SupervisedCamera:
    def __init__(
        self,
        name: str,
        pipeline: int,
        once: bool,
        sinks: Sinks,
        observers: Observers,
        store: VisitStore | None = None,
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
        self.occupancy: Occupancy | None = None
        """As it is published."""
        self.visits = OpenVisits(self._publish_event, store)
        self.finished = asyncio.Event()
        self.failure: str | None = None
        """With `finished`, for a file under `--once`."""
        self._sinks = sinks
        self._observers = observers
        self._store = store
        self._config: CameraConfig | None = None
        self._counts: Occupancy | None = None
        self._detectors: Mapping[str, bool] | None = None
        """Whose results are coming. None while no pipeline has taken the camera and its visits."""
        self._models_down: Collection[str] = ()
        self._last_result = -math.inf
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
        self._last_result = time.monotonic() - latency

    def configure(self, config: CameraConfig) -> None:
        if self._counts and self._config:
            self._counts = without_reversed_lines(self._counts, self._config, config)
        self._config = config
        self.end_unresumable_visits()
        self._publish_occupancy()

    def set_models(self, models: list[str]) -> None:
        self.branches = {model: self.branches.get(model) or BranchCounters() for model in models}
        kept = {model: n for model, n in self._earlier.branches.items() if model in models}
        self._earlier = self._earlier._replace(branches=kept)

    def set_health(self, health: CameraHealth) -> None:
        # After a crash, the reason stays on the topic until the camera has something new to say.
        if not (self._has_crashed and health.state is CameraState.CONNECTING):
            self.health, self._has_crashed = replace(health, privacy=self.health.privacy), False
            self._sinks.state(f"cameras/{self.name}", self.health)
            self._publish_occupancy()

    def set_detectors(self, detectors: Mapping[str, bool]) -> None:
        self._detectors = detectors
        self._publish_occupancy()

    def set_models_down(self, models: Collection[str]) -> None:
        self._models_down = models
        self._publish_occupancy()

    def set_privacy_problem(self, reason: str | None) -> None:
        self.health = replace(self.health, privacy=reason)
        self._sinks.state(f"cameras/{self.name}", self.health)

    def set_counters(self, counted: CameraCounters) -> None:
        source, earlier = counted.source, self._earlier
        totals = {name: getattr(source, name) + getattr(earlier.source, name) for name in _SUMMED}
        self.counters = replace(source, **totals)
        for model, (dropped, failed) in counted.branches.items():
            if branch := self.branches.get(model):
                dropped_earlier, failed_earlier = earlier.branches.get(model, (0, 0))
                branch.dropped, branch.failed = dropped_earlier + dropped, failed_earlier + failed
                branch.detections = counted.detections.get(model)

    def publish_scene(self, change: SceneChanged) -> None:
        for event in change.events:
            self.visits.publish(orjson.loads(event))
        if change.occupancy is not None and self._config:
            self._counts = orjson.loads(change.occupancy)
            self._publish_occupancy(even_if_same=self._counts is None)

    def remove(self) -> None:
        """Only its last events are published from now on."""
        self._config = None

    def finish(self, failure: str | None) -> None:
        if not self.finished.is_set():
            self.failure = failure
            self.finished.set()

    def end_visits(self, reason: str) -> None:
        """For visits that its process can no longer end."""
        self._interrupt_visits(reason)
        self.visits.end_waiting(reason)

    def stop(self) -> None:
        """The agent stops. Visits with `grace` wait for the next run, if they can be stored."""
        self._interrupt_visits("stopped")
        if not (self._store and self._store.is_working):
            self.visits.end_waiting()
        self.end_unresumable_visits()

    def end_unresumable_visits(self) -> None:
        """A pipeline that has the camera does this itself."""
        if self._detectors is None and self._config:
            self.visits.end_unresumable(self._config, time.monotonic())
            self._counts = count_visits(self._config, self.visits.lefts.values(), self._counts)
            self._publish_occupancy()

    def lose_process(self, reason: str) -> None:
        if self.finished.is_set():
            return
        self.health = replace(self.health, privacy=None)  # the next process starts with none
        self.set_health(CameraHealth(CameraState.DOWN, reason))
        self._interrupt_visits("restart")
        self.end_unresumable_visits()
        self._has_crashed = True
        self.counters = replace(self.counters, failures=self.counters.failures + 1, held_bytes=0)
        branches = {model: (b.dropped, b.failed) for model, b in self.branches.items()}
        self._earlier = CameraCounters(self.counters, branches)
        if self.once:  # its tracks are lost, so going on would give other events than a whole run
            self.finish(reason)

    def _interrupt_visits(self, reason: str) -> None:
        self._detectors, now = None, time.monotonic()
        seen_time = timestamp(max(0, time.time() - (now - self._last_result)))
        self.visits.interrupt(reason, self._last_result, seen_time, now)

    def _publish_occupancy(self, even_if_same: bool = False) -> None:
        if not self._config:
            return
        detectors = self._detectors or {}
        # A model that has answered without detections, such as a classifier, serves no zone.
        down = [
            model
            for model, branch in self.branches.items()
            if model in self._models_down and (model in detectors or not branch.results)
        ]
        occupancy = mark_unknown(self._counts, self._config.zones, self.health, detectors, down)
        if even_if_same or occupancy != self.occupancy:
            self.occupancy = occupancy
            self._sinks.state(f"occupancy/{self.name}", occupancy)

    def _publish_event(self, event: Payload) -> None:
        self._sinks.event(event)
        if self._observers.on_event:
            self._observers.on_event(event)
