"""The clips of a camera's events: which events are waiting for one, and when it is complete.

An event pins the held packets from `before` it. Its clip is cut when no later event can overlap it,
or when no more packets will come. Under `--once` the results say how far the file has got, and
never the clock, so that every run gives the same clips.
"""

import math
import threading
import time
from collections.abc import Sequence

import structlog

from falconet.analytics.events import Event
from falconet.config.history import ClipsConfig
from falconet.config.schema import Config
from falconet.pipeline.clip_writer import ClipWriter
from falconet.pipeline.context import PipelineContext
from falconet.pipeline.privacy import CameraPrivacy
from falconet.video.clip_cutting import ClipEvent, Cut, Window, cut, windows
from falconet.video.held_video import REORDER_FRAMES, FramePosition, HeldVideo, Segment
from falconet.video.main_stream import MainFile
from falconet.video.metadata import FrameMeta
from falconet.video.source import VideoSource

RESULT_SECONDS = 2.0  # for the results of a clip's last frames, which bring events and what to blur
LAST_EVENTS_SECONDS = 0.5  # from the end of a connection to the events that it causes

_Complete = list[tuple[Segment, Cut]]


class ClipRecorder:
    def __init__(
        self, camera: str, context: PipelineContext, privacy: CameraPrivacy, once: bool
    ) -> None:
        self._camera = camera
        self._once = once
        self._writer = ClipWriter(camera, context.link, privacy, once)
        self._config: ClipsConfig | None = None
        self._held: HeldVideo | None = None
        self._waiting: dict[Segment, list[ClipEvent]] = {}
        self._analysed: dict[str, int] = {}
        """Under `--once`: the number of the last frame that each model has finished."""
        self._check: threading.Thread | None = None
        self._lock = threading.Lock()

    def configure(self, config: Config, source: VideoSource) -> None:
        """At every revision. A new source has not started to read yet."""
        camera = config.cameras[self._camera]
        clips = camera.clips if config.history.enabled else None
        if camera.clips and not clips:  # a stored revision must still run
            structlog.get_logger().warning(
                "no clips are kept, as history is off", camera=self._camera
            )
        self._writer.configure(camera.privacy, source.address)
        with self._lock:
            complete = self._cut_all() if not clips or source.held is not self._held else []
            self._config, self._held = clips, source.held
            self._analysed = {m: self._analysed.get(m, -1) for m in config.models_of(self._camera)}
            source.held.before = clips.before if clips else None
        self._write(complete)

    def add_events(self, events: Sequence[Event], latest: FrameMeta | None) -> None:
        """From any thread, under the scene's lock."""
        if not (self._config and (held := self._held)):
            return
        missing = []
        for event in events:
            number = event.get("frame", latest.number if latest else None)
            shows_end = event.get("reason") == "camera_lost"
            found = held.find(math.inf if number is None else number)
            if not found or not (number in (None, found[1].number) or shows_end):
                missing.append(event)
                continue
            segment, frame = found
            with self._lock:
                waiting = self._waiting.setdefault(segment, [])
                waiting.append(ClipEvent(event["id"], event.get("pts"), frame, shows_end))
                self._pin(segment, [waiting[-1]])
            self._check_offset(held, frame)
        self.refuse(missing, held.problem)

    def refuse(self, events: Sequence[Event], problem: str) -> None:
        if events and self._config:
            self._writer.refuse((event["id"] for event in events), problem)

    def add_result(self, model: str, meta: FrameMeta) -> None:
        """After the result's events."""
        if not (self._once and self._config and self._held):
            return
        with self._lock:
            self._analysed[model] = meta.number
            found = self._held.find(min(self._analysed.values())) if self._waiting else None
            complete = self._cut(found[0], found[1].time) if found else []
        self._write(complete)

    def tick(self) -> None:
        """About once a second."""
        if self._once or not self._held:
            return
        now, complete = time.monotonic(), []
        self._held.expire(now)
        with self._lock:
            for segment in list(self._waiting):
                buffer = segment.stream.buffer
                has_ended = now - (segment.ended_at or now) >= LAST_EVENTS_SECONDS
                is_over = has_ended or buffer.is_nearly_full
                complete += self._cut(segment, math.inf if is_over else buffer.newest)
        self._write(complete)

    def finish(self) -> None:
        """The camera is stopped or removed, or its file has ended. Its last events have come."""
        with self._lock:
            complete = self._cut_all()
        self._write(complete)
        self._writer.finish()

    def _check_offset(self, held: HeldVideo, frame: FramePosition) -> None:
        """An event's picture most likely shows motion, which tells the two streams' offset."""
        if not (picture := held.unconfirmed_frame(frame.number)):
            return
        if self._once:
            frame.offset.check(picture)
        elif not (self._check and self._check.is_alive()):
            name = f"camera {self._camera}: matching"
            self._check = threading.Thread(None, frame.offset.check, name, [picture], daemon=True)
            self._check.start()

    def _pin(self, segment: Segment, events: Sequence[ClipEvent]) -> None:
        buffer, before = segment.stream.buffer, self._config.before if self._config else 0
        for event in events:
            buffer.clip_start = min(buffer.clip_start, event.frame.time - before)

    def _cut_all(self) -> _Complete:
        return [one for segment in list(self._waiting) for one in self._cut(segment, math.inf)]

    def _cut(self, segment: Segment, reached: float) -> _Complete:
        """The clips that are complete when the stream has `reached` this time."""
        config, complete = self._config or ClipsConfig(), []
        still_open: list[ClipEvent] = []
        for window in windows(self._waiting.pop(segment, []), config.before, config.after):
            if reached >= window.end + config.before + RESULT_SECONDS:
                complete += [(segment, clip) for clip in self._cut_window(segment, window, config)]
            else:
                still_open += window.events
        if still_open:
            self._waiting[segment] = still_open
        starts = (event.frame.time - config.before for event in still_open)
        segment.stream.buffer.clip_start = min(starts, default=math.inf)
        return complete

    def _cut_window(self, segment: Segment, window: Window, config: ClipsConfig) -> list[Cut]:
        stream, events, clips = segment.stream, window.events, []
        # More than one round is needed only under `--once`, when a clip's size limit is reached.
        while events:
            first = events[0].frame.time
            if self._once and isinstance(stream, MainFile):
                _read_file(stream, first - config.before, first, window.end)
            packets = stream.buffer.from_keyframe(first - config.before)
            found, events = cut(packets, events, config.before, config.after)
            clips += found
            if not (found and self._once):
                break
        if events:
            problem = "the video of this moment, or the keyframe before it, is not held"
            self._writer.refuse((event.id for event in events), problem)
        return clips

    def _write(self, complete: _Complete) -> None:
        for segment, clip in complete:
            self._writer.write(clip, segment.stream, segment.frames.copy())


def _read_file(stream: MainFile, start: float, first_event: float, end: float) -> None:
    buffer, margin = stream.buffer, REORDER_FRAMES * stream.interval
    buffer.clip_start = start
    buffer.extend([])  # drops the packets of the clip before
    stream.read_until(lambda: buffer.newest >= first_event + margin)
    stream.read_until(lambda: buffer.newest >= end + margin or buffer.is_nearly_full)
