"""Pictures for the web page. While nobody has the page open, nothing here runs.

Each view holds only its newest frame, with that frame's own result. A JPEG is made only when a
viewer asks, so a slow viewer gets fewer pictures and delays nobody.
"""

import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar

from falconet.analytics.events import Occupancy
from falconet.config.camera import CameraConfig
from falconet.drawing import trace
from falconet.errors import PrivacyError
from falconet.families.inputs import Box
from falconet.payloads import Payload, encode, shapes_of, timestamp
from falconet.pipeline.detail import ViewerDetail, is_reduced
from falconet.pipeline.link import SupervisorLink
from falconet.pipeline.messages import (
    PreviewEncoded,
    PreviewPicture,
    TakePreview,
    View,
)
from falconet.pipeline.trails import Trail, Trails
from falconet.preprocess import Frame
from falconet.video.metadata import CapturedFrame

QUALITY = 80
# After each picture, the encoder pauses for the processor time that the picture took, and so uses
# at most half a core. The first picture's time includes importing OpenCV.
LONGEST_PAUSE = 0.25

_T = TypeVar("_T")
_Reply = Future[PreviewPicture | None]


@dataclass(frozen=True, eq=False)
class _AnnotatedFrame:
    captured: CapturedFrame
    config: CameraConfig
    occupancy: Occupancy | None
    model: str | None = None
    fields: Payload = field(default_factory=dict)
    trails: Mapping[int, Trail] = field(default_factory=dict)
    pictures: dict[int, PreviewPicture] = field(default_factory=dict)
    """By size, for the next viewer."""


@dataclass(eq=False)
class ViewState:
    camera: str
    expects_results: bool = True
    """If not, it shows the frames as they come."""
    newest: _AnnotatedFrame | None = None
    trails: Trails = field(default_factory=Trails)
    waiting: list[tuple[int, _Reply]] = field(default_factory=list)


class Preview:
    def __init__(self, link: SupervisorLink) -> None:
        self.is_open = False
        self.views: Mapping[View, ViewState] = {}
        """Replaced and never changed, for the cameras' threads."""
        self._link = link
        self._lock = threading.Lock()
        self._encoder = ThreadPoolExecutor(1, "preview")
        self._detail = ViewerDetail()
        self._detail_encoder = ThreadPoolExecutor(1, "preview with detail")
        """It waits for a main stream, which must not delay the pictures of other cameras."""
        self._blur_encoder = ThreadPoolExecutor(1, "preview with blur")
        """Likewise: it may wait for the model that finds what to blur."""
        self._paused_until = 0.0

    def show(self, views: frozenset[View] | None) -> None:
        before, self.is_open = self.views, views is not None
        self.views = {view: before.get(view) or ViewState(view[0]) for view in views or ()}
        for view in before.keys() - self.views.keys():
            self._give_up(before[view])

    def add_frame(
        self, camera: str, captured: CapturedFrame, config: CameraConfig, counts: Occupancy | None
    ) -> None:
        for state in self.views.values():
            if state.camera == camera and not state.expects_results:
                self._replace(state, _AnnotatedFrame(captured, config, counts))

    def add_result(
        self,
        view: View,
        captured: CapturedFrame,
        config: CameraConfig,
        counts: Occupancy | None,
        fields: Payload,
    ) -> None:
        if state := self.views.get(view):
            state.expects_results = True
            trails = state.trails.follow(fields.get("detections", ()), captured.meta.scene_time)
            self._replace(state, _AnnotatedFrame(captured, config, counts, view[1], fields, trails))

    def forget_pictures(self, camera: str) -> None:
        """After a change of its privacy. A camera that is down has no new frame to replace them."""
        with self._lock:
            for state in self.views.values():
                if state.camera == camera and state.newest:
                    state.newest = replace(state.newest, pictures={})

    def take(self, command: TakePreview) -> _Reply:
        reply: _Reply = Future()
        if (state := self.views.get(command.view)) is None:
            reply.set_result(None)
            return reply
        with self._lock:
            if state.newest and state.newest.captured.meta.arrived != command.after:
                self._submit(state, state.newest, command.size, reply)
            else:
                state.waiting.append((command.size, reply))
        return reply

    def end_waits(self) -> None:
        """Call it regularly, or the requests of viewers who have left would add up."""
        for state in self.views.values():
            self._give_up(state)

    def _give_up(self, state: ViewState) -> None:
        with self._lock:
            waiting, state.waiting = state.waiting, []
        for _, reply in waiting:
            reply.set_result(None)

    def _replace(self, state: ViewState, frame: _AnnotatedFrame) -> None:
        with self._lock:
            state.newest, waiting, state.waiting = frame, state.waiting, []
            for size, reply in waiting:
                self._submit(state, frame, size, reply)

    def _submit(self, state: ViewState, frame: _AnnotatedFrame, size: int, reply: _Reply) -> None:
        captured = frame.captured
        detailed = bool(captured.main) and self._detail.grants(state.camera, captured.frame, size)
        encoder = self._blur_encoder if frame.config.privacy.blur else self._encoder
        if detailed:
            encoder = self._detail_encoder
        encoder.submit(self._answer, state, size, detailed, reply)

    def _answer(self, state: ViewState, size: int, detailed: bool, reply: _Reply) -> None:
        try:
            frame = state.newest
            assert frame
            if size not in frame.pictures:
                self._pause()
                frame = state.newest or frame
                make_picture = partial(_picture, state.camera, frame, size, detailed)
                frame.pictures[size] = self._timed(make_picture)
            reply.set_result(frame.pictures[size])
        except Exception as error:
            reply.set_exception(error)

    def _pause(self) -> None:
        time.sleep(max(0, self._paused_until - time.monotonic()))

    def _timed(self, make_picture: Callable[[], _T]) -> _T:
        began = time.thread_time()
        picture = make_picture()
        cost = time.thread_time() - began
        self._paused_until = max(self._paused_until, time.monotonic()) + min(cost, LONGEST_PAUSE)
        self._link.send(PreviewEncoded(cost))
        return picture


def _picture(camera: str, annotated: _AnnotatedFrame, size: int, detailed: bool) -> PreviewPicture:
    captured, meta = annotated.captured, annotated.captured.meta
    frame = captured.detailed() if detailed else captured.frame
    if low_detail := is_reduced(frame) and size > max(frame.resolution):
        size = max(frame.resolution)  # the browser enlarges it
    withheld = None
    try:
        jpeg, marks = _trace(annotated, frame, size)
    except PrivacyError as error:
        jpeg, marks, withheld = b"", [], str(error)
    header = {
        "type": "frame",
        "camera": camera,
        "model": annotated.model,
        "frame": meta.number,
        "time": timestamp(meta.time),
        "marks": marks,
        "shapes": shapes_of(annotated.config),
        "crop": annotated.config.crop,
        "regions": _regions(annotated),
        "occupancy": annotated.occupancy,
        "low_detail": low_detail,
        "withheld": withheld,
    }
    return PreviewPicture(meta.arrived, encode(header), jpeg)


def _trace(annotated: _AnnotatedFrame, frame: Frame, size: int) -> tuple[bytes, list[Payload]]:
    redaction = annotated.captured.redaction
    try:
        return trace(frame, annotated.fields, annotated.trails, size, QUALITY, redaction)
    except (AttributeError, LookupError, TypeError, ValueError, OverflowError, RecursionError):
        # A plugin's fields may have a known name and another form.
        return trace(frame, {}, {}, size, QUALITY, redaction)


def _regions(annotated: _AnnotatedFrame) -> list[Box] | None:
    """In fractions of the frame. Only a detector's result has regions, and only with that key."""
    fields, frame = annotated.fields, annotated.captured.frame
    if not (annotated.config.regions and "detections" in fields and "regions" in fields):
        return None
    width, height = frame.width, frame.height
    return [
        (x1 / width, y1 / height, x2 / width, y2 / height) for x1, y1, x2, y2 in fields["regions"]
    ]
