"""A live camera's two streams, and the change from one to the other when one fails."""

import math
import threading
import time
from collections.abc import Callable, Generator
from contextlib import closing
from itertools import chain
from typing import Any

from falconet.errors import CameraError
from falconet.retry import reason_of
from falconet.video import demux, diagnosis
from falconet.video.address import Address
from falconet.video.decoded import DecodedFrame, Items, KeepAlive, SkippedFrame
from falconet.video.frame_selector import FrameSelector
from falconet.video.live_stream import LiveStream
from falconet.video.main_stream import MAX_DELAY_SECONDS, MainConnection, MainReader
from falconet.video.packet_buffer import TimedPacket
from falconet.video.packet_queue import MAX_LAG_SECONDS, PacketQueue
from falconet.video.stream_matcher import PictureFormat, StreamMatcher
from falconet.video.stream_pair import OtherViewError, StreamPair, both_failed

POLL_SECONDS = 0.1


class _EndlessReadError(CameraError):
    """The demux thread is left behind. Later connections use the timeout that always ends."""


class _Substream:
    """One connection to a live substream. One thread at a time may iterate `items`."""

    def __init__(
        self, address: Address, selector: FrameSelector, camera: str, socket_timeout: bool
    ) -> None:
        self.stream = LiveStream(address, socket_timeout)
        self._selector = selector
        self.queue = PacketQueue(self._packets(), f"camera {camera}: demux")
        self.queue.can_wait = selector.can_wait
        self.queue.max_silence = self.stream.max_silence
        self.items = self._decode(address)

    def close(self) -> None:
        self.items.close()
        self.queue.close()

    def _packets(self) -> Generator[TimedPacket, None, None]:
        with closing(self.stream.batches(self._selector.needed_at)) as batches:
            yield from chain.from_iterable(batches)

    def _decode(self, address: Address) -> Items:
        with closing(self.queue):
            stream = self.stream.parameters.unused_copy()
            decoder = demux.selective_decoder(stream, address, self._selector)
            arrivals = ((one.packet, one.arrived, dropped) for one, _, dropped in self.queue)
            try:
                yield from demux.decode_live(arrivals, decoder, address)
            except TimeoutError:
                raise _EndlessReadError(str(diagnosis.silence(address))) from None


class _Reconnection:
    """Opens the substream on another thread, and reads it up to its first picture."""

    def __init__(self) -> None:
        self.outcome: tuple[_Substream, DecodedFrame] | Exception | None = None
        self._cancelled = threading.Event()
        self._lock = threading.Lock()

    def run(self, delay: float, connect: Callable[[], _Substream]) -> None:
        if self._cancelled.wait(delay):
            return
        try:
            substream = connect()
            for item in substream.items:
                with self._lock:
                    if self._cancelled.is_set():
                        substream.close()
                        return
                    if isinstance(item, DecodedFrame):
                        self.outcome = substream, item
                        return
        except Exception as error:
            self.outcome = error

    def cancel(self) -> None:
        with self._lock:
            self._cancelled.set()
            if isinstance(self.outcome, tuple):
                self.outcome[0].close()


class LivePair(StreamPair):
    _main: MainConnection | None

    def __init__(self, address: Address, selector: FrameSelector, camera: str) -> None:
        super().__init__(address, selector, camera)
        self._main_socket_timeout = self._sub_socket_timeout = True
        self._started = 0.0
        self._seen = -math.inf
        """The main stream's time up to which frames have been given."""
        self._failure: Exception | None = None
        """The substream's."""
        self._other_view: OtherViewError | None = None
        """It stays, also when either stream fails, until the pictures prove the same view."""
        self._last_arrival = 0.0
        """Of the substream's last picture."""
        self._is_catching_up = False

    def read(self) -> Items:
        reader = MainReader(self._main_address, self._camera, self._main_socket_timeout)
        self._reader, self._started, self._seen = reader, time.monotonic(), -math.inf
        substream: _Substream | None = None
        try:
            if self._other_view:
                substream = yield from self._from_main()
            while True:
                try:
                    substream = substream or self._connect()
                    with closing(substream):
                        yield from self._from_substream(substream)
                except CameraError as error:
                    self._note_failure(error)
                substream = yield from self._from_main()
        finally:
            reader.close()
            self._main_socket_timeout = reader.has_socket_timeout
            self._main = self._matcher = None

    def _connect(self) -> _Substream:
        return _Substream(self._sub_address, self._selector, self._camera, self._sub_socket_timeout)

    def _note_failure(self, failure: Exception) -> None:
        if isinstance(failure, CameraError):
            failure.__traceback__ = None  # it would keep the decoders and held packets alive
        self._failure = failure
        if isinstance(failure, OtherViewError):
            self._other_view = failure
        self._sub_socket_timeout &= not isinstance(failure, _EndlessReadError)

    def _from_substream(self, substream: _Substream) -> Items:
        """Ends by raising CameraError.

        At a change of stream, an object must not take the same steps again: it would cross a line
        twice. So the pictures decide where the other stream goes on.
        """
        stream, last, is_located = substream.stream, None, False
        try:
            for item in substream.items:
                if isinstance(item, SkippedFrame) and not last:
                    continue
                if isinstance(item, DecodedFrame):
                    moment = stream.time_of(item.timing)
                    # A guessed time would give a wrong offset between the streams.
                    is_guess = item.pts is None and stream.is_rtsp
                    if not last and (is_guess or self._waits_for_size()):
                        continue
                    self._update_matcher(stream)
                    if not last and (matcher := self._matcher) and self._seen > -math.inf:
                        if not is_located:
                            matcher.locate(item.frame, moment)
                            is_located = True
                        if moment + matcher.offset[0] <= self._seen:
                            continue
                    self._retry.succeeded()
                    self._take(item, moment, substream)
                    last = item.frame, moment
                yield item
        except CameraError:
            if last and self._matcher and self._main and not self._main.has_ended:
                self._seen = self._matcher.locate(*last)
            raise

    def _take(self, decoded: DecodedFrame, moment: float, substream: _Substream) -> None:
        stream = substream.stream
        self._compare(decoded.frame, moment)
        if matcher := self._matcher:
            self._seen = moment + matcher.offset[0]
            # A caller that wants the detail of every frame waits for a main stream that is later.
            later = self._seen + matcher.main.clock.origin - moment - stream.clock.origin
            substream.queue.extra_lag = min(max(later, 0), MAX_DELAY_SECONDS)
        self._last_arrival = decoded.timing.arrival_time or 0.0
        decoded.late |= (decoded.arrived or math.inf) < stream.paused_until - stream.clock.interval
        self._note_substream(decoded.frame, moment, None if matcher else self._reader.failure)

    def _waits_for_size(self) -> bool:
        """Before the first frame, so that coordinates do not change when the main stream comes."""
        if self._format or self._reader.failure:
            return False
        if main := self._reader.connection:
            self._note_stated_size(main)
            if self._format or main.buffer.keyframe_near(0):  # decoding it will give the size
                return False
        return time.monotonic() - self._started < 2 * self._main_address.first_timeout

    def _note_stated_size(self, main: MainConnection) -> None:
        """RTSP states the size when it connects, long before a keyframe may come."""
        address, codec = self._main_address, main.stream.parameters.codec_context
        width, height = codec.width, codec.height
        if not (width and height):
            return
        pixel_aspect = float(main.stream.parameters.sample_aspect_ratio or 1)
        if address.rotate % 180:
            width, height, pixel_aspect = height, width, 1 / pixel_aspect
        if address.aspect:
            pixel_aspect = address.aspect * height / width
        self._format = PictureFormat(width, height, pixel_aspect)

    def _update_main(self) -> MainConnection | None:
        self._reader.check(time.monotonic())
        if (main := self._reader.connection) is not self._main:
            self._main, self._matcher, self._seen = main, None, -math.inf
        return main

    def _update_matcher(self, stream: LiveStream) -> None:
        main = self._update_main()
        if main and not (self._matcher and self._matcher.substream is stream):
            self._matcher = StreamMatcher(main, stream, self.counters)

    def _from_main(self) -> Generator[Any, None, _Substream]:
        """Until the substream works again. Raises CameraError if the main stream fails too."""
        self._matcher = None
        reconnection = self._reconnect()
        try:
            with closing(self._main_items()) as items:
                for item in items:
                    yield item
                    if reconnection.outcome and not self._is_catching_up:
                        if substream := self._accept(reconnection.outcome):
                            reconnection.outcome = None
                            return substream
                        reconnection.cancel()
                        reconnection = self._reconnect()
            raise AssertionError("a live stream has no end")
        except CameraError as error:
            assert self._failure
            raise both_failed(error, self._failure) from None
        finally:
            reconnection.cancel()

    def _reconnect(self) -> _Reconnection:
        assert self._failure
        reconnection, name = _Reconnection(), f"camera {self._camera}: substream"
        delay = self._retry.failed(self._failure)
        arguments = delay, self._connect
        threading.Thread(None, reconnection.run, name, arguments, daemon=True).start()
        return reconnection

    def _accept(self, outcome: tuple[_Substream, DecodedFrame] | Exception) -> _Substream | None:
        if isinstance(outcome, Exception):
            self._note_failure(outcome)
            return None
        substream, first = outcome
        if self._other_view and not self._proves_same_view(substream.stream, first):
            self._failure = self._other_view
            return None
        self._other_view = None
        return substream

    def _proves_same_view(self, stream: LiveStream, decoded: DecodedFrame) -> bool:
        if not self._main:
            return False
        matcher = StreamMatcher(self._main, stream, self.counters)
        matcher.watch(decoded.frame, stream.time_of(decoded.timing))
        return matcher.has_same_edges

    def _main_items(self) -> Items:
        """It starts with the held packets, so there is no wait for a keyframe."""
        address, reader = self._main_address, self._reader
        while not reader.has_tried.wait(POLL_SECONDS):
            self._update_main()
            yield KeepAlive()
        if not (main := self._update_main()):
            raise self._main_failure()
        decoder = demux.selective_decoder(main.new_stream(), address, self._selector)
        seen, main.is_followed = self._seen, True
        try:
            for item in demux.decode_live(self._follow(main), decoder, address):
                if isinstance(item, DecodedFrame | SkippedFrame):
                    if (moment := main.stream.time_of(item.timing)) <= seen:
                        continue
                    self._seen = moment
                if isinstance(item, DecodedFrame):
                    assert self._failure
                    item.late |= self._is_catching_up
                    self._note_main(item.frame, moment, self._failure)
                yield item
        finally:
            main.is_followed = False

    def _follow(self, main: MainConnection) -> demux.Arrivals:
        """From where the substream ended. A backlog that does not shrink is dropped."""
        buffer, earliest, lag = main.buffer, self._last_arrival, math.inf
        start = buffer.keyframe_before(self._seen) or buffer.keyframe_before(math.inf)
        number, self._is_catching_up = start.number if start else buffer.end, True
        while True:
            while not main.wait(lambda: buffer.end > number, POLL_SECONDS):  # noqa: B023
                self._reader.check(time.monotonic())
                if main.has_ended and self._reader.connection is not main:
                    raise self._main_failure()
                if main.has_ended:  # its thread is about to say why
                    time.sleep(POLL_SECONDS)
            held = buffer.get(number)
            behind = time.monotonic() - held.arrived if held else math.inf
            is_behind = behind > MAX_LAG_SECONDS
            self._is_catching_up &= is_behind
            if not held or held.is_keyframe:
                if is_behind and not (self._is_catching_up and behind < lag):
                    held, self._is_catching_up = buffer.keyframe_before(math.inf), False
                lag = behind
            if held and held.number >= number:
                # Scene time must not go back, even if this stream is the earlier one.
                yield held.packet, max(held.arrived, earliest), held.number - number
                number = held.number + 1
            else:
                number = buffer.end

    def _main_failure(self) -> CameraError:
        failure = self._reader.failure
        if isinstance(failure, CameraError):
            return failure
        return CameraError(reason_of(failure)) if failure else diagnosis.ended(self._main_address)
