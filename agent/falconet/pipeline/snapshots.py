"""A camera's annotated pictures for the broker: of its events, and on request."""

import struct
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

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
from falconet.preprocess import crop_size
from falconet.token_bucket import TokenBucket
from falconet.video.metadata import CapturedFrame

EVENT_RATE = (1, 5)  # pictures a second, and in a burst
FRESH_SECONDS = 2.0
MAX_EVENTS = 512  # of one picture: their IDs must fit in a JPEG comment


class Snapshots:
    def __init__(
        self, camera: str, context: PipelineContext, privacy: CameraPrivacy, once: bool
    ) -> None:
        self.on_request = False
        self.newest_frame: CapturedFrame | None = None
        self._camera = camera
        self._link = context.link
        self._topic = f"{context.topic_root}/snapshots/{camera}"
        self._privacy = privacy
        self._once = once
        self._blur_encoder = ThreadPoolExecutor(1, f"camera {camera}: snapshots")
        """A blurred picture may wait for another model, which must not delay its own model."""
        self._config: CameraConfig | None = None
        self._rate = TokenBucket(*EVENT_RATE)
        self._newest_results: dict[str, tuple[CapturedFrame, Payload]] = {}

    def configure(self, config: CameraConfig) -> None:
        self._config, self._newest_results = config, {}
        self.on_request = bool(config.snapshots and config.snapshots.on_request)

    def mark(self, events: Sequence[Event]) -> None:
        """Gives the topic of their picture to those events of one frame that get a picture."""
        if not (settings := self._config and self._config.snapshots):
            return
        wanted = [event for event in events if event["type"] in settings.events]
        if not wanted or self._privacy.problem:
            return
        if self._once or self._rate.take(time.monotonic()):
            for event in wanted[:MAX_EVENTS]:
                event["snapshot"] = self._topic

    def add_result(
        self, model: str, captured: CapturedFrame, fields: Payload, events: Sequence[Event]
    ) -> None:
        if self.on_request:
            self._newest_results[model] = captured, fields
        if not (marked := [event for event in events if "snapshot" in event]):
            return
        if self._privacy.blurs and not self._once:
            self._blur_encoder.submit(self._publish_or_log, captured, fields, marked)
        else:
            self._publish(captured, fields, marked)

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

    def _publish_or_log(
        self, captured: CapturedFrame, fields: Payload, events: Sequence[Event]
    ) -> None:
        try:
            self._publish(captured, fields, events)
        except Exception as error:  # a plugin's fields may have a known name and another form
            log = structlog.get_logger().bind(camera=self._camera)
            log.warning("a snapshot cannot be drawn", reason=type(error).__name__)

    def _publish(self, captured: CapturedFrame, fields: Payload, events: Sequence[Event]) -> None:
        try:
            snapshot = self._draw(captured, [fields], events)
        except PrivacyError as error:
            # The events have promised a picture. Without one, an older picture would pass for it.
            withheld = replace(captured, main=None, redaction=_black_out)
            snapshot = self._draw(withheld, [], events, {"withheld": str(error)})
        if snapshot:
            self._link.send(EventSnapshot(self._camera, snapshot.jpeg))

    def _draw(
        self,
        captured: CapturedFrame,
        results: list[Payload],
        events: Sequence[Event] = (),
        more_fields: Payload | None = None,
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
        if events:
            comment["events"] = [event["id"] for event in events]
        if config.privacy.is_on:
            comment["privacy"] = config.privacy.digest
        return Snapshot(fields, with_comment(jpeg, encode(comment)))


def _black_out(picture: NDArray[np.uint8]) -> None:
    picture[:] = 0


def with_comment(jpeg: bytes, comment: bytes) -> bytes:
    """After the first segment, because JFIF wants its own header to follow the start."""
    end = 4 + int.from_bytes(jpeg[4:6])
    return jpeg[:end] + struct.pack(">HH", 0xFFFE, len(comment) + 2) + comment + jpeg[end:]
