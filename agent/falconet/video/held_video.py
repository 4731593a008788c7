"""The packets that a camera holds for clips, and the place of each analysed frame among them.

The packets are always those of a MainStream. A live camera with a substream has one already. For
any other live camera, the demux thread puts each packet into one on its way to the decoder. A file
is opened a second time: under `--once` the decoder may be minutes ahead of the events, and the
file is then read only as far as a clip needs it.
"""

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from av.video.stream import VideoStream

from falconet.errors import CameraError
from falconet.video.address import Address
from falconet.video.decoded import DecodedFrame, FrameTiming, SkippedFrame
from falconet.video.decoder import DEFAULT_RATE, DetachedStream
from falconet.video.demux import Packets
from falconet.video.main_stream import MainFile, MainStream
from falconet.video.metadata import FrameMeta
from falconet.video.packet_buffer import HELD_SECONDS, MAX_CLIP_PACKETS, TimedPacket
from falconet.video.stream_clock import StreamClock
from falconet.video.stream_matcher import MatchedFrame, StreamMatcher
from falconet.video.stream_pair import StreamPair

# Substream pictures that are kept until the offset between the streams is confirmed. Under `--once`
# an event may come this many frames late.
MAX_UNCONFIRMED_LIVE, MAX_UNCONFIRMED_ONCE = 4, 48
REORDER_FRAMES = 16  # the most that H.264 and H.265 allow
LATE_EVENT_SECONDS = 15.0  # for how long the packets of a connection outlive it

_PICTURES = "the camera gives single pictures, and no video"
_RAW = "the camera's raw video is too large to hold; set its format to mjpeg or h264"
_MAIN_DOWN = "the main stream is down"
_NOT_HELD = "the video of this moment is no longer held"


class StreamOffset:
    """The main stream's time minus that of the stream which frames come from.

    It is read when a clip is cut, as the pictures may have corrected it since a frame was analysed.
    """

    def __init__(self, matcher: StreamMatcher | None) -> None:
        self.matcher = matcher
        self._seconds = 0.0
        self._has_agreed = matcher is None

    @property
    def seconds(self) -> float:
        return matcher.offset[0] if (matcher := self.matcher) else self._seconds

    @property
    def is_checked(self) -> bool:
        """Whether pictures of both streams have agreed at this offset."""
        return self._has_agreed or bool((matcher := self.matcher) and matcher.is_confirmed)

    def check(self, frame: MatchedFrame) -> None:
        """It decodes frames of the main stream, and may wait for them."""
        self._has_agreed = frame.confirm()

    def detach(self) -> None:
        """The value stays, and the matcher's decoder is freed."""
        self._seconds, self._has_agreed, self.matcher = self.seconds, self.is_checked, None


@dataclass(slots=True)
class FramePosition:
    number: int
    scene_time: float
    moment: float
    offset: StreamOffset
    pts: float | None = None
    """For a file that the frame itself is from. After a splice, `time` is only close."""

    @property
    def time(self) -> float:
        """On the clock of the held stream."""
        return self.moment + self.offset.seconds


class Segment:
    """One connection, or one play of a file. A clip never goes from one segment into the next."""

    def __init__(self, stream: MainStream) -> None:
        self.stream = stream
        self.frames: deque[FramePosition] = deque(maxlen=MAX_CLIP_PACKETS)
        self.offset = StreamOffset(None)
        self.ended_at: float | None = None

    def frame_up_to(self, number: float) -> FramePosition | None:
        frames = self.frames
        # By index, because iterating fails if the camera's thread appends at that moment.
        newest_first = (frames[-index] for index in range(1, len(frames) + 1))
        return next((frame for frame in newest_first if frame.number <= number), None)


class _TappedStream(MainStream):
    def __init__(self, address: Address, stream: VideoStream) -> None:
        clock = StreamClock(float(1 / (stream.guessed_rate or DEFAULT_RATE)))
        super().__init__(address, clock, stream.codec_context)
        self._parameters = DetachedStream.of(stream).unused_copy()
        # FFmpeg invents the timestamps of MJPEG over HTTP.
        self._has_timestamps = "jpeg" not in stream.container.format.name
        self._tick = float(stream.time_base or 0)

    def new_stream(self) -> DetachedStream:
        return self._parameters.unused_copy()

    def fill(self, moment: float, is_enough: Callable[[], object]) -> bool:
        return bool(is_enough())

    def passing(self, packets: Packets, is_wanted: Callable[[], bool]) -> Packets:
        with closing(packets):
            for packet in packets:
                if is_wanted():
                    now, pts, is_keyframe = time.monotonic(), packet.pts, packet.is_keyframe
                    seconds = pts * self._tick if pts is not None and self._has_timestamps else None
                    shown = self.clock.advance(seconds, is_keyframe, now)
                    self.hold([TimedPacket(packet, shown, now, packet.size, is_keyframe)])
                elif self.buffer.bytes:
                    self.buffer.clear()
                yield packet

    def packet_of(self, timing: FrameTiming) -> TimedPacket | None:
        if timing.pts is None:
            arrived = timing.arrival_time or 0
            return self.buffer.newest_where(
                lambda one: one.packet.pts is None and one.arrived <= arrived
            )
        ticks = round(timing.pts / self._tick)
        return self.buffer.newest_where(lambda one: one.packet.pts == ticks)


class HeldVideo:
    """The camera's thread adds to it. Any thread may read it, and set `before`."""

    def __init__(self, address: Address, pair: StreamPair | None, once: bool) -> None:
        self.before: float | None = None
        """Seconds that a clip starts before its event. None if the camera has no clips."""
        self.problem = _NOT_HELD
        """Why the last frame has no position."""
        self._address = address.streams[0]
        self._pair = pair
        self._once = once
        self._segment: Segment | None = None
        self._previous: Segment | None = None
        self._stream: _TappedStream | MainFile | None = None
        self._has_tried_file = False
        self._file_clock: StreamClock | None = None
        self._file_time = 0.0
        self._file_frames = 0
        self._unconfirmed: deque[tuple[int, MatchedFrame]] = deque(
            maxlen=MAX_UNCONFIRMED_ONCE if once else MAX_UNCONFIRMED_LIVE
        )

    @property
    def bytes(self) -> int:
        return stream.buffer.bytes if (stream := self._stream) else 0

    def find(self, number: float) -> tuple[Segment, FramePosition] | None:
        """This frame, or else the last one before it that has a position."""
        for segment in self._segment, self._previous:
            if segment and (position := segment.frame_up_to(number)):
                return segment, position
        return None

    def unconfirmed_frame(self, number: int) -> MatchedFrame | None:
        """The nearest frame that can check the offset between the streams, if that is needed."""
        kept = self._unconfirmed.copy()
        return min(kept, key=lambda one: abs(one[0] - number))[1] if kept else None

    def expire(self, now: float) -> None:
        previous = self._previous
        if previous and not self._once and now - (previous.ended_at or now) > LATE_EVENT_SECONDS:
            self._previous = None

    # For the camera's thread.

    @contextmanager
    def one_pass(self) -> Iterator[None]:
        try:
            yield
        finally:
            self._end_segment()
            self._stream, self._has_tried_file = None, False
            self._file_clock, self._file_frames = None, 0

    def tap(self, stream: VideoStream, packets: Packets) -> Packets:
        if stream.codec_context.name == "rawvideo":
            self.problem = _RAW
            return packets
        self._stream = tapped = _TappedStream(self._address, stream)
        return tapped.passing(packets, lambda: self.before is not None)

    def advance(self, item: DecodedFrame | SkippedFrame) -> None:
        """For every frame. A file's clock also runs without clips, which may be turned on later."""
        if self._address.is_live:
            return
        timing = item.timing
        self._file_clock = self._file_clock or StreamClock(timing.interval, timing.pts)
        self._file_time = self._file_clock.advance(timing.pts, is_keyframe=True)
        self._file_frames += 1
        if segment := self._segment:
            self._read_file(segment)

    def add_frame(self, decoded: DecodedFrame, meta: FrameMeta, main: MatchedFrame | None) -> None:
        """For each frame that will be analysed."""
        if (before := self.before) is None:
            if segment := self._segment:
                segment.stream.buffer.seconds = HELD_SECONDS
                self._end_segment()
                if not self._address.is_live:
                    self._stream, self._has_tried_file = None, False
            return
        if not (stream := self._stream_of(decoded)):
            self._end_segment()
            return
        stream.buffer.seconds = 0 if self._once else before + HELD_SECONDS
        if not (segment := self._segment) or segment.stream is not stream:
            self._end_segment()
            segment = self._segment = Segment(stream)
        moment, pts = self._played(stream), None
        if pair := self._pair:
            moment = pair.moment
            self._follow_matcher(segment, pair.matcher, meta.number, main)
        elif isinstance(stream, _TappedStream):
            if not (packet := stream.packet_of(decoded.timing)):
                return
            moment = packet.time
        elif isinstance(stream, MainFile) and stream.has_timestamps:
            pts = decoded.pts
        segment.frames.append(
            FramePosition(meta.number, meta.scene_time, moment, segment.offset, pts)
        )
        self.problem = _NOT_HELD
        self._read_file(segment)

    def _stream_of(self, decoded: DecodedFrame) -> MainStream | None:
        if decoded.decoder == "opencv":
            self.problem = _PICTURES
            return None
        if self._pair and not self._pair.main:
            self.problem = _MAIN_DOWN
            return None
        if self._address.is_live:
            return self._pair.main if self._pair else self._stream
        if not self._has_tried_file:
            self._has_tried_file = True
            self._open_file()
        return self._stream

    def _open_file(self) -> None:
        try:
            if not Path(str(self._address.location)).is_file():  # a pipe can be read only once
                raise CameraError(f"{self._address} is not a regular file")
            self._stream = MainFile(self._address)
        except (CameraError, OSError) as error:
            self.problem = str(error)

    def _played(self, stream: MainStream) -> float:
        """For a file: the time of its last frame."""
        if isinstance(stream, MainFile) and not (stream.has_timestamps or self._pair):
            return (self._file_frames - 1) * stream.interval
        return self._file_time

    def _read_file(self, segment: Segment) -> None:
        """A file that plays at its own speed is held as a live stream is."""
        if not self._once and isinstance(stream := segment.stream, MainFile):
            played = self._played(stream) + segment.offset.seconds
            played += REORDER_FRAMES * stream.interval
            stream.read_until(lambda: stream.buffer.newest >= played)

    def _follow_matcher(
        self,
        segment: Segment,
        matcher: StreamMatcher | None,
        number: int,
        main: MatchedFrame | None,
    ) -> None:
        if matcher is not segment.offset.matcher:
            segment.offset.detach()
            segment.offset = StreamOffset(matcher)
            self._unconfirmed.clear()
        if main and matcher and not matcher.is_confirmed:
            self._unconfirmed.append((number, main))
        else:
            self._unconfirmed.clear()

    def _end_segment(self) -> None:
        if segment := self._segment:
            segment.ended_at = time.monotonic()
            self._previous, self._segment = segment, None
            if not self._once:  # where the last frames are still to be analysed
                segment.offset.detach()
                self._unconfirmed.clear()
