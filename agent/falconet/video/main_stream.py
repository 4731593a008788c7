"""A camera's main stream as held packets: for the detail that a substream lacks, and for clips."""

import copy
import math
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import islice
from typing import Self

import av
import structlog
from av.video.codeccontext import VideoCodecContext

from falconet.errors import CameraError
from falconet.retry import Retry
from falconet.video import demux, diagnosis
from falconet.video.address import Address
from falconet.video.decoder import DEFAULT_RATE, DetachedStream
from falconet.video.live_stream import LiveStream
from falconet.video.nal import NalParser
from falconet.video.opening import open_container
from falconet.video.packet_buffer import PacketBuffer, TimedPacket
from falconet.video.stream_clock import StreamClock

MAX_DELAY_SECONDS = 3.0
"""How much later than the other either stream may be."""
LATE_SECONDS = 1.0  # how long after its usual time a packet is still waited for
MIN_WAIT_SECONDS = 0.25  # for a reader that has paused, on a busy CPU
FILE_BATCH_PACKETS = 4


class MainStream(ABC):
    """One connection, or one file."""

    def __init__(self, address: Address, clock: StreamClock, codec: VideoCodecContext) -> None:
        self.address = address
        self.clock = clock
        self.buffer = PacketBuffer()
        self.format_changed = -math.inf
        """The time of the last keyframe that brought other parameters, such as a new size."""
        self.codec: str = codec.name
        self.nal_parser = NalParser(codec.name, codec.extradata)
        self._parameter_sets = self.nal_parser.stated_parameter_sets()
        self._has_keyframe = False

    def hold(self, packets: Sequence[TimedPacket]) -> None:
        for one in packets:
            if one.is_keyframe:
                before = self._parameter_sets
                found = self.nal_parser.parameter_sets(memoryview(one.packet), before)
                if self._has_keyframe and found.sps != before.sps:
                    self.format_changed = one.time
                self._parameter_sets = one.parameter_sets = found
                self._has_keyframe = True
        self.buffer.extend(packets)

    def without_packets(self) -> Self:
        """For a clip that waits: it must not keep all the packets of a lost connection alive."""
        twin = copy.copy(self)
        twin.buffer = PacketBuffer()
        return twin

    @abstractmethod
    def new_stream(self) -> DetachedStream:
        """For a new decoder."""

    @abstractmethod
    def fill(self, moment: float, is_enough: Callable[[], object]) -> bool:
        """Adds to the buffer until `is_enough`, for the frame at this time. False if it cannot."""


class MainFile(MainStream):
    """It is read only as far as somebody needs it, by one thread at a time."""

    def __init__(self, address: Address) -> None:
        """Raises CameraError."""
        self.address = address
        self._first = 0
        """The buffer's number for the file's first packet."""
        self._packets: Iterator[TimedPacket] = iter(())
        codec = self._open()
        super().__init__(address, self.clock, codec)

    def new_stream(self) -> DetachedStream:
        """From the file again, because only that gives a decoder the rotation flag."""
        self.address.check_allowlist()
        with open_container(self.address) as container:
            return DetachedStream.of(demux.video_stream(container, self.address))

    def fill(self, moment: float, is_enough: Callable[[], object]) -> bool:
        buffer = self.buffer
        if buffer.end > self._first and not (
            buffer.get(self._first) or buffer.keyframe_before(moment)
        ):
            self._packets = iter(())
            self._container.close()
            self._open()
            buffer.clear()
            self._first, self._parameter_sets = buffer.end, self.nal_parser.stated_parameter_sets()
            self._has_keyframe = False
        return self.read_until(is_enough)

    def read_until(self, is_enough: Callable[[], object]) -> bool:
        """As `fill`, but it never goes back."""
        while not is_enough():
            if not (batch := list(islice(self._packets, FILE_BATCH_PACKETS))):
                return False
            self.hold(batch)
        return True

    def _open(self) -> VideoCodecContext:
        self.address.check_allowlist()
        self._container = container = open_container(self.address)
        try:
            stream = demux.video_stream(container, self.address)
        except CameraError:
            container.close()
            raise
        tick = float(stream.time_base or 0)
        interval = float(1 / (stream.guessed_rate or DEFAULT_RATE))
        self.clock = clock = StreamClock(interval, (stream.start_time or 0) * tick)
        self.seconds = (stream.duration or 0) * tick or (container.duration or 0) / av.time_base
        """0 if the file does not state its length."""
        # AVI has no timestamps. FFmpeg numbers its packets, which is wrong for B-frames.
        is_avi = container.format.name == "avi"
        self.has_timestamps = has_timestamps = not (is_avi and stream.codec_context.has_b_frames)
        self.interval = interval

        def read() -> Iterator[TimedPacket]:
            with suppress(av.FFmpegError):  # what follows the damage has no detail
                for packet in container.demux(stream):
                    if packet.size:
                        if not has_timestamps:
                            packet.pts = None
                        pts = None if packet.pts is None else packet.pts * tick
                        shown = clock.advance(pts, packet.is_keyframe)
                        yield TimedPacket(packet, shown, 0.0, packet.size, packet.is_keyframe)

        self._packets = read()
        return stream.codec_context


class MainConnection(MainStream):
    def __init__(self, address: Address, stream: LiveStream) -> None:
        super().__init__(address, stream.clock, stream.parameters.codec_context)
        self.stream = stream
        self.last_packet = time.monotonic()
        self.has_ended = False
        self.is_followed = False
        """Every packet is wanted at once."""
        self._waiting = 0
        self._grown = threading.Condition()
        self._woken = threading.Event()

    def new_stream(self) -> DetachedStream:
        return self.stream.parameters.unused_copy()

    def fill(self, moment: float, is_enough: Callable[[], object]) -> bool:
        due_in = moment + self.clock.origin - time.monotonic()
        if due_in > MAX_DELAY_SECONDS + LATE_SECONDS:
            return bool(is_enough())
        return self.wait(is_enough, max(due_in + LATE_SECONDS, MIN_WAIT_SECONDS))

    def wait(self, is_enough: Callable[[], object], seconds: float) -> bool:
        if is_enough():
            return True
        with self._grown:
            self._waiting += 1
            self._woken.set()
            self._grown.wait_for(lambda: self.has_ended or is_enough(), seconds)
            self._waiting -= 1
        return bool(is_enough())

    def read(self, on_first_packet: Callable[[], None]) -> None:
        """Returns after `end`, or raises CameraError."""
        with closing(self.stream.batches(self._needed_at, self._pause)) as batches:
            for batch in batches:
                if self.has_ended:
                    return
                is_first = not self.buffer.end
                with self._grown:
                    self.hold(batch)
                    self._grown.notify_all()
                self.last_packet = time.monotonic()
                if is_first:
                    on_first_packet()

    def end(self) -> None:
        with self._grown:
            self.has_ended = True
            self._grown.notify_all()
        self._woken.set()

    def _needed_at(self) -> float:
        return 0.0 if self._waiting or self.is_followed else math.inf

    def _pause(self, seconds: float) -> None:
        self._woken.clear()
        if self._needed_at():
            self._woken.wait(seconds)


class MainReader:
    """Keeps a live main stream connected, on a thread of its own, until `close`."""

    def __init__(self, address: Address, camera: str, socket_timeout: bool) -> None:
        self.connection: MainConnection | None = None
        self.failure: Exception | None = None
        """Why there is no connection. None during the first attempt."""
        self.has_tried = threading.Event()
        self._address = address
        self._thread_name = f"camera {camera}: main stream"
        log = structlog.get_logger().bind(camera=camera, source=str(address))
        self._retry = Retry(log, "main stream is down")
        self._start(socket_timeout)

    def check(self, now: float) -> None:
        """Call it regularly. It replaces a thread whose read has no end: see `open_container`.

        That happens at most once, because the new thread uses the timeout that always ends.
        """
        connection = self._newest
        if not connection or connection.has_ended:
            return
        if now - connection.last_packet > (connection.stream.max_silence or math.inf):
            self.close()
            self._fail(diagnosis.silence(self._address))
            self._start(socket_timeout=False)

    def close(self) -> None:
        """The thread ends when its current read returns."""
        self._closed.set()
        if self._newest:
            self._newest.end()

    def _start(self, socket_timeout: bool) -> None:
        self._closed, self.has_socket_timeout = threading.Event(), socket_timeout
        self._newest: MainConnection | None = None
        arguments = self._closed, socket_timeout
        threading.Thread(None, self._run, self._thread_name, arguments, daemon=True).start()

    def _run(self, closed: threading.Event, socket_timeout: bool) -> None:
        while not closed.is_set():
            try:
                stream = LiveStream(self._address, socket_timeout)
                connection = self._newest = MainConnection(self._address, stream)
                if closed.is_set():
                    connection.end()
                try:
                    connection.read(self._note_connected)
                finally:
                    connection.end()
            except Exception as error:
                if not closed.is_set():
                    closed.wait(self._fail(error))

    def _note_connected(self) -> None:
        self._retry.succeeded()
        self.connection, self.failure = self._newest, None
        self.has_tried.set()

    def _fail(self, error: Exception) -> float:
        self.failure, self.connection, self._newest = error, None, None
        self.has_tried.set()
        return self._retry.failed(error)
