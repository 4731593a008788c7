"""A camera's scene, shared by the threads of its branches. Its events go to the supervisor."""

import math
import threading
import time

from falconet.analytics.events import Detection, Event, SceneInput, left_id, new_event_id
from falconet.analytics.scene import Scene, SceneSetup, SceneUpdate
from falconet.analytics.visits import unpack_visits
from falconet.families.inputs import Box
from falconet.payloads import Payload, encode, pts_of, timestamp
from falconet.pipeline.context import PipelineContext
from falconet.pipeline.events import EventPublisher
from falconet.pipeline.messages import CameraSpec, DetectorsChanged
from falconet.video.metadata import FrameMeta

MOVE_CHECK_SECONDS = 1.5


class CameraAnalytics:
    def __init__(
        self, camera: str, context: PipelineContext, events: EventPublisher, spec: CameraSpec
    ) -> None:
        self.scene = Scene(camera, context.track_ids, spec.occupancy, allows_grace=not context.once)
        self._camera = camera
        self._link = context.link
        self._events = events
        self._lock = threading.Lock()
        """Also held while events are sent, which keeps them in order."""
        self._latest: FrameMeta | None = None
        self._valid_from = 0.0
        """A frame that arrived before this is still filtered, but makes no tracks or events."""
        self._scene_lead: float | None = None
        """How far the scene's time is ahead of the monotonic clock, at the latest result."""
        self._shift: float | None = 0.0
        """It is added to the source's scene time. None until a reopened source's first result."""
        self._left_ids: dict[str, str] = {}
        """By visit."""
        self._detectors: dict[str, bool] | None = None
        """As the supervisor knows them. None before the first config."""
        self._uncounted: list[str] = []
        self._moves_checked = 0.0

    def predict(self, model: str, meta: FrameMeta) -> list[Box]:
        """Where the model's tracks should be in this frame."""
        with self._lock:
            now = meta.scene_time + (self._shift or 0.0)
            return [track.box for track in self.scene.predict(model, now)]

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
        with self._lock:
            if meta.arrived < self._valid_from:
                kept = self.scene.filter(_scene_input(model, meta, fields["detections"]))
                return fields | {"detections": kept}
            if self._shift is None:
                self._shift = meta.arrived + (self._scene_lead or 0.0) - meta.scene_time
            given = _scene_input(model, meta, fields["detections"], self._shift)
            self._latest, self._scene_lead = meta, given.scene_time - meta.arrived
            return fields | {"detections": self.scene.track(given)}

    def apply_rules(self, model: str, meta: FrameMeta, fields: Payload) -> None:
        if self.scene.is_active and "detections" in fields:
            with self._lock:
                if meta.arrived >= self._valid_from:
                    self._send(self.scene.apply_rules(model, fields["detections"]))

    def configure(self, setup: SceneSetup, visits: bytes) -> None:
        """Only the first call takes `visits`, which an earlier process has left waiting."""
        with self._lock:
            waiting = unpack_visits(visits) if self._detectors is None else []
            self._left_ids |= {visit.id: visit.left["id"] for visit in waiting}
            events = self.scene.configure(setup, waiting).events
            self._publish(events, has_new_counts=True, with_snapshots=False)

    def reopen(self) -> None:
        """The source is opened again with other settings. Tracks and scene time continue."""
        with self._lock:
            if self._scene_lead is not None:
                self._valid_from, self._shift = max(self._valid_from, time.monotonic()), None

    def end_visits(self, reason: str, for_good: bool = False) -> None:
        """Frames that are still in flight may have another clock than the next ones.

        After an interruption, the visits in a zone with `grace` wait, and do not end.
        """
        with self._lock:
            now = math.inf if for_good else time.monotonic()
            self._send(self.scene.close(reason), with_snapshots=False)
            self._valid_from, self._latest = max(self._valid_from, now), None

    def tick(self, is_tampered: bool) -> None:
        """Call it about once a second."""
        with self._lock:
            now, self.scene.is_tampered = time.monotonic(), is_tampered
            if now - self._moves_checked >= MOVE_CHECK_SECONDS:
                self._moves_checked = now
                self.scene.note_moves()
            self._send(self.scene.tick(now + (self._scene_lead or 0.0)))

    def _send(self, update: SceneUpdate, with_snapshots: bool = True) -> None:
        self._publish(update.events, update.occupancy is not None, with_snapshots)

    def _publish(self, events: list[Event], has_new_counts: bool, with_snapshots: bool) -> None:
        """A zone becomes unknown before its count falls, and known after its count is right."""
        detectors, known = self.scene.detectors, self._detectors
        is_blind = not all(detectors.values())
        if detectors != known and is_blind:
            self._link.send(DetectorsChanged(self._camera, detectors))
        if visits := self.scene.take_unsaved():
            self._events.save_visits(visits)
        for event in events:
            if event["type"] == "entered":
                event["id"] = new_event_id()
                self._left_ids[event["visit"]] = left_id(event["id"])
            elif event["type"] == "left":
                event["id"] = self._left_ids.pop(event["visit"])
        before, self._uncounted = self._uncounted, self.scene.uncounted_zones
        occupancy = self._occupancy() if has_new_counts or self._uncounted != before else None
        if events or occupancy is not None:
            self._events.publish(events, self._latest, occupancy, with_snapshots)
        if detectors != known and not is_blind:
            self._link.send(DetectorsChanged(self._camera, detectors))
        self._detectors = detectors

    def _occupancy(self) -> bytes:
        """The supervisor adds the other reasons for `unknown`."""
        if counts := self.scene.occupancy:
            zones = counts["zones"]
            unknown = {name: zones[name] | {"unknown": "no_results"} for name in self._uncounted}
            counts = counts | {"zones": zones | unknown}
        return encode(counts)


def _scene_input(
    model: str, meta: FrameMeta, detections: list[Detection], shift: float = 0.0
) -> SceneInput:
    return SceneInput(
        model,
        meta.scene_time + shift,
        timestamp(meta.time),
        meta.number,
        meta.width,
        meta.height,
        detections,
        meta.idle_seconds,
        meta.pixel_aspect,
        pts_of(meta),
    )
