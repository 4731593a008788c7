"""A camera's scene, shared by the threads of its branches. Its events go to the supervisor."""

import math
import threading
import time

from falconet.analytics.events import Detection, Event, SceneInput
from falconet.analytics.scene import Scene, SceneSetup, SceneUpdate
from falconet.families.inputs import Box
from falconet.payloads import Payload, encode, pts_of, timestamp
from falconet.pipeline.context import PipelineContext
from falconet.pipeline.events import EventPublisher
from falconet.pipeline.messages import CameraSpec
from falconet.pipeline.snapshots import Snapshots
from falconet.video.metadata import FrameMeta


class CameraAnalytics:
    def __init__(
        self,
        camera: str,
        context: PipelineContext,
        snapshots: Snapshots,
        events: EventPublisher,
        spec: CameraSpec,
    ) -> None:
        self.scene = Scene(camera, context.track_ids, spec.occupancy)
        self._events = events
        self._snapshots = snapshots
        self._lock = threading.Lock()
        """Also held while events are sent, which keeps them in order."""
        self._latest: FrameMeta | None = None
        self._valid_from = 0.0
        """A frame that arrived before this is still filtered, but makes no tracks or events."""

    def predict(self, model: str, meta: FrameMeta) -> list[Box]:
        """Where the model's tracks should be in this frame."""
        with self._lock:
            return [track.box for track in self.scene.predict(model, meta.scene_time)]

    def track_ids(self, model: str) -> list[int | None]:
        with self._lock:
            return self.scene.track_ids(model)

    def filter(self, model: str, meta: FrameMeta, found: list[Detection]) -> list[Detection]:
        """Without the detections that filters and masks drop."""
        with self._lock:
            return self.scene.filter(_scene_input(model, meta, found))

    def track(self, model: str, meta: FrameMeta, fields: Payload) -> Payload:
        """The fields with track IDs, and without the detections that filters and masks drop."""
        if not (self.scene.is_active and "detections" in fields):
            return fields
        given = _scene_input(model, meta, fields["detections"])
        with self._lock:
            if meta.arrived < self._valid_from:
                return fields | {"detections": self.scene.filter(given)}
            self._latest = meta
            return fields | {"detections": self.scene.track(given)}

    def apply_rules(
        self, model: str, meta: FrameMeta, fields: Payload, has_frame: bool
    ) -> list[Event]:
        if not (self.scene.is_active and "detections" in fields):
            return []
        with self._lock:
            if meta.arrived < self._valid_from:
                return []
            update = self.scene.apply_rules(model, fields["detections"])
            if has_frame and update.events:
                self._snapshots.mark(update.events)
            self._send(update)
        return update.events

    def configure(self, setup: SceneSetup) -> None:
        with self._lock:
            events = self.scene.configure(setup).events
            self._events.publish(events, self._latest, encode(self.scene.occupancy))

    def end_visits(self, reason: str, for_good: bool = False) -> None:
        """Frames that are still in flight may have another clock than the next ones."""
        with self._lock:
            now = math.inf if for_good else time.monotonic()
            self._send(self.scene.close(reason))
            self._valid_from, self._latest = max(self._valid_from, now), None

    def end_stalled_tracks(self) -> None:
        with self._lock:
            if latest := self._latest:
                self._send(self.scene.tick(latest.scene_time + time.monotonic() - latest.arrived))

    def _send(self, update: SceneUpdate) -> None:
        if update.events or update.occupancy is not None:
            occupancy = None if update.occupancy is None else encode(update.occupancy)
            self._events.publish(update.events, self._latest, occupancy)


def _scene_input(model: str, meta: FrameMeta, detections: list[Detection]) -> SceneInput:
    return SceneInput(
        model,
        meta.scene_time,
        timestamp(meta.time),
        meta.number,
        meta.width,
        meta.height,
        detections,
        meta.idle_seconds,
        meta.pixel_aspect,
        pts_of(meta),
    )
