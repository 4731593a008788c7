"""A camera's annotated pictures for the broker: of its events, and on request."""

import struct
import time
from collections.abc import Sequence

from falconet.analytics.events import Event
from falconet.config.camera import CameraConfig
from falconet.drawing import draw
from falconet.payloads import Payload, encode, timestamp
from falconet.pipeline.context import PipelineContext
from falconet.pipeline.detail import MAX_ENLARGEMENT, is_reduced, picture_enlargement
from falconet.pipeline.messages import EventSnapshot, Snapshot
from falconet.preprocess import crop_size
from falconet.token_bucket import TokenBucket
from falconet.video.metadata import CapturedFrame

EVENT_RATE = (1, 5)  # pictures a second, and in a burst
FRESH_SECONDS = 2.0


class Snapshots:
    def __init__(self, camera: str, context: PipelineContext, once: bool) -> None:
        self.on_request = False
        self.newest_frame: CapturedFrame | None = None
        self._camera = camera
        self._link = context.link
        self._topic = f"{context.topic_root}/snapshots/{camera}"
        self._once = once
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
        if wanted and (self._once or self._rate.take(time.monotonic())):
            for event in wanted:
                event["snapshot"] = self._topic

    def add_result(
        self, model: str, captured: CapturedFrame, fields: Payload, events: Sequence[Event]
    ) -> None:
        if self.on_request:
            self._newest_results[model] = captured, fields
        if any("snapshot" in event for event in events) and (
            snapshot := self._draw(captured, [fields])
        ):
            self._link.send(EventSnapshot(self._camera, snapshot.jpeg))

    def take(self) -> Snapshot | None:
        """The last frame that has a result, if that is recent; else the newest frame, plain."""
        if (newest := self.newest_frame) is None:
            return None
        since = newest.meta.arrived - FRESH_SECONDS
        fresh = [
            pair for pair in list(self._newest_results.values()) if pair[0].meta.arrived >= since
        ]
        captured = max((pair[0] for pair in fresh), key=lambda c: c.meta.number, default=newest)
        return self._draw(captured, [fields for _, fields in fresh])

    def _draw(self, captured: CapturedFrame, results: list[Payload]) -> Snapshot | None:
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
        return Snapshot(fields, with_comment(jpeg, encode(fields)))


def with_comment(jpeg: bytes, comment: bytes) -> bytes:
    """After the first segment, because JFIF wants its own header to follow the start."""
    end = 4 + int.from_bytes(jpeg[4:6])
    return jpeg[:end] + struct.pack(">HH", 0xFFFE, len(comment) + 2) + comment + jpeg[end:]
