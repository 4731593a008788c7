"""A camera with a substream, as one series of frames.

The frames come from the substream, with the size of the main stream's picture. While the substream
fails or shows another view, they come from the main stream, and the substream is tried again.
"""

import math
from abc import ABC, abstractmethod

import structlog

from falconet.errors import CameraError
from falconet.preprocess import Frame
from falconet.retry import Retry, reason_of
from falconet.video.address import Address
from falconet.video.decoded import DecodedFrame, Items
from falconet.video.frame_selector import FrameSelector
from falconet.video.main_stream import MAX_DELAY_SECONDS, MainStream
from falconet.video.metadata import SubstreamHealth, SubstreamState
from falconet.video.on_demand_decoder import DetailCounters
from falconet.video.stream_matcher import MatchedFrame, PictureFormat, StreamMatcher


class OtherViewError(CameraError):
    retry_after = 60.0


class StreamPair(ABC):
    """What the two kinds of pair share. The camera's thread calls it; any thread may count."""

    def __init__(self, address: Address, selector: FrameSelector, camera: str) -> None:
        self.counters = DetailCounters()
        self.size = 0, 0
        """Of the last frame that `read` gave, once it is captured."""
        self.health: SubstreamHealth | None = None
        """At the last frame that `read` gave."""
        self.moment = 0.0
        """Of the last frame that `read` gave, on the clock of the stream that it is from."""
        self._main_address, self._sub_address = address.streams
        self._selector = selector
        self._camera = camera
        self._log = structlog.get_logger().bind(camera=camera, source=str(self._sub_address))
        self._retry = Retry(self._log, "substream cannot be used, so the main stream is decoded")
        self._main: MainStream | None = None
        self._matcher: StreamMatcher | None = None
        self._format: PictureFormat | None = None  # of the main stream, as last known
        self._is_from_substream = False

    @property
    def held_bytes(self) -> int:
        main = self._main
        return main.buffer.bytes if main else 0

    @property
    def main(self) -> MainStream | None:
        """None if the last frame has no known place in the main stream."""
        return None if self._is_from_substream and not self._matcher else self._main

    @property
    def matcher(self) -> StreamMatcher | None:
        """None if the last frame is from the main stream."""
        return self._matcher if self._is_from_substream else None

    @abstractmethod
    def read(self) -> Items:
        """One play of the files. Live, it raises CameraError when neither stream works."""

    def capture(self, decoded: DecodedFrame) -> tuple[Frame, MatchedFrame | None]:
        """For the last frame that `read` gave."""
        frame, matcher = decoded.frame, self._matcher
        if not self._is_from_substream or not self._format:
            return frame, None
        frame = frame.with_size(*self.size)
        if self._format.pixel_aspect != 1:
            frame = frame.with_pixel_aspect(self._format.pixel_aspect)
        return frame, MatchedFrame(matcher, frame, self.moment) if matcher else None

    def _compare(self, frame: Frame, moment: float) -> None:
        """Raises OtherViewError."""
        if not (matcher := self._matcher):
            return
        matcher.watch(frame, moment)
        self._format = matcher.format or self._format
        if matcher.has_same_view is False:
            raise OtherViewError(
                "it does not show the same view as the main stream; "
                "it may be cropped, have black bars, or be another camera"
            )

    def _note_substream(self, frame: Frame, moment: float, failure: Exception | None) -> None:
        """`failure` is the main stream's."""
        matcher, own = self._matcher, (frame.width, frame.height)
        self.moment, self._is_from_substream = moment, True
        self.size = self._format[:2] if self._format else own
        state, reason, matched_by = SubstreamState.MATCHING, None, None
        if failure := failure or (matcher.failure if matcher else None):
            state, reason = (
                SubstreamState.MAIN_DOWN,
                f"the main stream gives no detail: {reason_of(failure)}",
            )
        elif matcher:
            matched_by = matcher.offset[1]
            if matcher.doubts_view:
                reason = "the substream may not show the same view as the main stream"
            elif matcher.keeps_missing:
                reason = (
                    "the main stream gives no detail: it has no frames that agree with the "
                    f"substream's within {MAX_DELAY_SECONDS:g} s"
                )
            elif matcher.is_confirmed:
                state = SubstreamState.MATCHED
            if math.prod(own) > math.prod(self.size):
                reason = "the substream is larger than the main stream; swap url and substream"
        if not self._format:
            reason = (
                f"{reason or 'the main stream has given no picture yet'}; "
                "boxes are in pixels of the substream"
            )
        self._set_health(SubstreamHealth(state, reason, *own, matched_by))

    def _note_main(self, frame: Frame, moment: float, failure: Exception) -> None:
        """`failure` is the substream's."""
        self.moment, self._is_from_substream = moment, False
        self.size = frame.width, frame.height
        self._format = PictureFormat.of(frame)
        is_other = isinstance(failure, OtherViewError)
        state = SubstreamState.DIFFERENT if is_other else SubstreamState.DOWN
        reason = (
            f"the substream cannot be used, so detection uses the main stream: {reason_of(failure)}"
        )
        self._set_health(SubstreamHealth(state, reason))

    def _set_health(self, health: SubstreamHealth) -> None:
        if health == (before := self.health):
            return
        self.health = health
        if before and before.reason and not health.reason:
            self._log.info("both streams work again")
        elif health.reason and health.width and health.reason != (before and before.reason):
            self._log.warning("detection goes on with the substream", reason=health.reason)


def both_failed(main: Exception, substream: Exception) -> CameraError:
    error = CameraError(f"main stream: {reason_of(main)}; substream: {reason_of(substream)}")
    # Both are opened again together, so a refused login of either sets the wait.
    waits = [one.retry_after or 0 for one in (main, substream) if isinstance(one, CameraError)]
    if not isinstance(substream, OtherViewError):
        error.retry_after = max(waits, default=0) or None
    return error
