"""A camera's annotated pictures for the broker: of its events, and on request."""

import struct
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field, replace

import numpy as np
import structlog
from numpy.typing import NDArray

from falconet.analytics.events import Event
from falconet.config.camera import CameraConfig
from falconet.drawing import draw
from falconet.errors import PrivacyError
from falconet.payloads import Payload, encode, pts_of, timestamp
from falconet.pipeline.context import PipelineContext
from falconet.pipeline.detail import MAX_ENLARGEMENT, is_reduced, picture_enlargement
from falconet.pipeline.messages import EventSnapshot, Snapshot
from falconet.pipeline.privacy import CameraPrivacy
from falconet.pipeline.sightings import Sighting
from falconet.preprocess import crop_size
from falconet.token_bucket import TokenBucket
from falconet.video.metadata import CapturedFrame

EVENT_RATE = (1, 5)  # pictures a second, and in a burst
FRESH_SECONDS = 2.0
FINISH_SECONDS = 0.3
MAX_WAITING = 10
MAX_EVENTS = 512  # of one picture: their IDs must fit in a JPEG comment


@dataclass
class PlannedSnapshot:
    captured: CapturedFrame
    fields: Payload
    is_earlier: bool = False
    """Whether it is a sighting from before its events."""
    events: list[Event] = field(default_factory=list)


class Snapshots:
    def __init__(
        self, camera: str, context: PipelineContext, privacy: CameraPrivacy, once: bool
    ) -> None:
        self.newest_frame: CapturedFrame | None = None
        self._camera = camera
        self._link = context.link
        self._topic = f"{context.topic_root}/snapshots/{camera}"
        self._privacy = privacy
        self._once = once
        self._encoder = ThreadPoolExecutor(1, f"camera {camera}: snapshots")
        """A picture may wait for a main stream, or for the model that finds what to blur."""
        self._latest_jobs: deque[Future[None]] = deque(maxlen=MAX_WAITING)
        self._config: CameraConfig | None = None
        self._rate = TokenBucket(*EVENT_RATE)
        self._newest_results: dict[str, tuple[CapturedFrame, Payload]] = {}

    def configure(self, config: CameraConfig) -> None:
        self._config, self._newest_results = config, {}

    def add_frame(self, captured: CapturedFrame) -> None:
        config = self._config
        is_needed = config and config.snapshots and (config.snapshots.on_request or config.tamper)
        self.newest_frame = captured if is_needed else None
        if self._once:
            self.finish()

    def add_result(self, model: str, captured: CapturedFrame, fields: Payload) -> None:
        """Before the result's events."""
        if self._config and self._config.snapshots:
            self._newest_results[model] = captured, fields

    def plan(
        self, events: Sequence[Event], sighting_of: Callable[[Event], Sighting | None]
    ) -> list[PlannedSnapshot]:
        """Gives the topic of their picture to those events that get one. The newest is last."""
        if not (settings := self._config and self._config.snapshots):
            return []
        wanted = [event for event in events if event["type"] in settings.events]
        if not wanted or self._privacy.problem:
            return []
        by_frame: dict[int, PlannedSnapshot] = {}
        for event in wanted[:MAX_EVENTS]:
            if found := self._picture_of(event, sighting_of(event)):
                picture = by_frame.setdefault(id(found.captured), found)
                picture.events.append(event)
                if picture.is_earlier and picture is not found:
                    picture.fields["detections"] += found.fields["detections"]
        planned = sorted(by_frame.values(), key=lambda picture: -picture.captured.meta.number)
        planned = [picture for picture in planned if self._once or self._has_room()]
        for picture in planned:
            for event in picture.events:
                event["snapshot"] = self._topic
        return planned[::-1]

    def publish(self, planned: Sequence[PlannedSnapshot]) -> None:
        """It does not wait."""
        for picture in planned:
            self._latest_jobs.append(self._encoder.submit(self._publish_or_log, picture))

    def finish(self) -> None:
        wait(list(self._latest_jobs)[-1:], None if self._once else FINISH_SECONDS)

    def take(self) -> Snapshot | None:
        """The last frame that has a result, if that is recent; else the newest frame, plain.

        Raises PrivacyError.
        """
        if problem := self._privacy.problem:
            raise PrivacyError(problem)
        if (newest := self.newest_frame) is None:
            return None
        since = newest.meta.arrived - FRESH_SECONDS
        fresh = [
            pair for pair in list(self._newest_results.values()) if pair[0].meta.arrived >= since
        ]
        captured = max((pair[0] for pair in fresh), key=lambda c: c.meta.number, default=newest)
        return self._draw(captured, [fields for _, fields in fresh])

    def _picture_of(self, event: Event, sighting: Sighting | None) -> PlannedSnapshot | None:
        """The event's own frame, unless its subject has gone from it."""
        if "model" not in event:
            return PlannedSnapshot(frame, {}) if (frame := self.newest_frame) else None
        own = None
        newest = self._newest_results.get(event["model"])
        if newest and newest[0].meta.number >= event["frame"]:
            own, track = PlannedSnapshot(*newest), event.get("track_id")
            if any(found.get("track_id") == track for found in own.fields.get("detections", ())):
                return own
        if sighting:
            return PlannedSnapshot(sighting.captured, {"detections": [sighting.detection]}, True)
        return None if event["type"] == "left" else own

    def _has_room(self) -> bool:
        is_behind = len(self._latest_jobs) == MAX_WAITING and not self._latest_jobs[0].done()
        return not is_behind and self._rate.take(time.monotonic())

    def _publish_or_log(self, picture: PlannedSnapshot) -> None:
        try:
            self._publish(picture)
        except Exception as error:  # a plugin's fields may have a known name and another form
            log = structlog.get_logger().bind(camera=self._camera)
            log.warning("a snapshot cannot be drawn", reason=type(error).__name__)

    def _publish(self, picture: PlannedSnapshot) -> None:
        captured, comment = picture.captured, dict[str, object]()
        if picture.is_earlier:  # or the picture of a car that was parked for days has expired
            comment["published"] = timestamp(time.time())
        comment["events"] = [event["id"] for event in picture.events]
        try:
            snapshot = self._draw(captured, [picture.fields], comment)
        except PrivacyError as error:
            # The events have promised a picture. Without one, an older picture would pass for it.
            withheld = replace(captured, main=None, redaction=_black_out)
            snapshot = self._draw(withheld, [], {"withheld": str(error)} | comment)
        if snapshot:
            self._link.send(EventSnapshot(self._camera, snapshot.jpeg))

    def _draw(
        self, captured: CapturedFrame, results: list[Payload], more_fields: Payload | None = None
    ) -> Snapshot | None:
        """None if snapshots have been turned off."""
        if not ((config := self._config) and config.snapshots):
            return None
        (width, height), meta = config.snapshots.size, captured.meta
        shape = crop_size(captured.frame)
        scale = min(width / shape[0], height / shape[1])
        longest, frame = max(1, int(scale * max(shape))), captured.frame
        needs_detail = picture_enlargement(frame, longest) > MAX_ENLARGEMENT
        if needs_detail:
            frame = captured.detailed()
        jpeg = draw(
            frame,
            *results,
            longest=longest,
            zones={name: zone.points for name, zone in config.zones.items()},
            lines={name: line.points for name, line in config.lines.items()},
            redaction=captured.redaction,
        )
        fields: Payload = {"frame": meta.number, "time": timestamp(meta.time)}
        if needs_detail and is_reduced(frame):
            fields["low_detail"] = True
        comment = fields | {"pts": pts_of(meta)} | (more_fields or {})
        if config.privacy.is_on:
            comment["privacy"] = config.privacy.digest
        return Snapshot(fields, with_comment(jpeg, encode(comment)))


def _black_out(picture: NDArray[np.uint8]) -> None:
    picture[:] = 0


def with_comment(jpeg: bytes, comment: bytes) -> bytes:
    """After the first segment, because JFIF wants its own header to follow the start."""
    end = 4 + int.from_bytes(jpeg[4:6])
    return jpeg[:end] + struct.pack(">HH", 0xFFFE, len(comment) + 2) + comment + jpeg[end:]
