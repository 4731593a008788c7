"""One connection to one of a camera's two streams, read in batches while nobody waits for it.

A thread that wakes for each packet finds the CPU's caches cold, which costs more than the reading.
So the reader pauses, and the packets wait in the socket. After a pause it reads until a read has to
wait for a packet. That packet's arrival time is true, and keeps the stream's clock right. While
packets come later than their timestamps say, the reader cannot tell this. It then does not pause,
but still passes the packets on in batches.
"""

import time
from collections.abc import Callable, Generator
from contextlib import ExitStack, closing

from falconet.video import demux, http, srt
from falconet.video.address import Address
from falconet.video.decoded import FrameTiming
from falconet.video.decoder import DEFAULT_RATE, DetachedStream
from falconet.video.opening import open_container, open_received
from falconet.video.packet_buffer import TimedPacket
from falconet.video.stream_clock import StreamClock

MAX_PAUSE_SECONDS = 0.4
MAX_PAUSE_BYTES = 128 << 10  # Linux's first TCP receive buffer; a camera drops what does not fit
MAX_BATCH_PACKETS = 64
WAITED_SECONDS = 0.003  # a read that takes this long has found the socket empty
RATE_SECONDS = 10.0


class LiveStream:
    def __init__(self, address: Address, socket_timeout: bool) -> None:
        """Connects, or raises CameraError. The thread that iterates `batches` closes it."""
        address.check_allowlist()
        socket_timeout &= (address.scheme, address.transport) == ("rtsp", "tcp")
        self.max_silence = 2 * address.timeout + 1 if socket_timeout else None
        """After this long without a packet, a read may have no end: see `open_container`."""
        self.is_rtsp = address.scheme.startswith("rtsp")
        with ExitStack() as opened:
            data = None
            if address.scheme in ("http", "https", "srt"):
                connect = srt.connect if address.scheme == "srt" else http.connect_to_stream
                data = opened.enter_context(closing(connect(address)))
                container = open_received(address, data)
            else:
                container = open_container(address, socket_timeout)
            opened.callback(container.close)
            stream = demux.video_stream(container, address)
            self.parameters = DetachedStream.of(stream)
            self.clock = StreamClock(float(1 / (stream.guessed_rate or DEFAULT_RATE)))
            # FFmpeg invents the timestamps of MJPEG over HTTP.
            self.has_timestamps = "jpeg" not in container.format.name
            # These readers know that an H.264 or H.265 frame has ended only when the next begins.
            is_parsed = self.is_rtsp or container.format.name == "mpegts"
            self._is_one_frame_late = is_parsed and stream.codec_context.name != "mjpeg"
            self._container = container
            self._packets = demux.live_packets(
                container, stream.index, address, data, opened.pop_all()
            )
        is_udp = address.scheme == "srt" or (self.is_rtsp and address.transport == "udp")
        self._can_pause = self.has_timestamps and not is_udp
        self._longest_pause = min(MAX_PAUSE_SECONDS, address.timeout / 4)
        self.paused_until = 0.0
        """Packets that arrived before this time, on the monotonic clock, may have waited."""

    @property
    def capture_origin(self) -> float:
        """As `clock.origin`, without the delay that FFmpeg adds."""
        return self.clock.origin - (self.clock.interval if self._is_one_frame_late else 0)

    def time_of(self, timing: FrameTiming) -> float:
        """A recent frame's time on `clock`."""
        if timing.pts is None or not self.has_timestamps:
            return (timing.arrival_time or 0.0) - self.clock.origin
        return timing.pts + self.clock.shift

    def batches(
        self, needed_at: Callable[[], float], pause: Callable[[float], object] = time.sleep
    ) -> Generator[list[TimedPacket], None, None]:
        """Ends by raising CameraError. Packets that arrive before `needed_at` may wait."""
        clock, tick = self.clock, float(self.parameters.time_base or 0)
        batch: list[TimedPacket] = []
        has_paused, arrived, batch_start = False, 0.0, 0.0
        asked = rate_start = time.monotonic()
        rate_bytes = 0
        with closing(self._packets) as packets:
            for packet in packets:
                now, pts, is_keyframe = time.monotonic(), packet.pts, packet.is_keyframe
                seconds = pts * tick if pts is not None and self.has_timestamps else None
                shown = clock.advance(seconds, is_keyframe, now)
                due, interval = clock.newest + clock.origin, clock.interval
                # A busy CPU makes a read slow too. Then the packet was due before the read.
                is_caught_up = now - asked >= WAITED_SECONDS and asked - due < interval / 2
                is_collecting = not is_caught_up and now - batch_start < self._longest_pause
                has_paused &= is_collecting
                arrived = max(arrived, due) if has_paused else now
                batch.append(TimedPacket(packet, shown, arrived, packet.size, is_keyframe))
                rate_bytes += packet.size
                if is_keyframe and self.is_rtsp:
                    self._read_sender_report()
                spare = needed_at() - arrived if self._can_pause and seconds is not None else 0
                if is_collecting and spare > 0 and len(batch) < MAX_BATCH_PACKETS:
                    asked = now
                    continue
                yield batch
                batch = []
                if is_caught_up and spare > interval:
                    fills = MAX_PAUSE_BYTES * (now - rate_start) / rate_bytes
                    pause(min(self._longest_pause, fills, spare))
                    has_paused, self.paused_until = True, time.monotonic()
                    if now - rate_start > RATE_SECONDS:
                        rate_start, rate_bytes = (rate_start + now) / 2, rate_bytes // 2 + 1
                asked = batch_start = time.monotonic()

    def _read_sender_report(self) -> None:
        """FFmpeg turns the first RTCP sender report into the wall clock time of timestamp 0."""
        clock = self.clock
        # PyAV 17 lacks the attribute.
        if not clock.has_jumped and (start := getattr(self._container, "start_time_realtime", 0)):
            clock.sender_origin = start / 1e6 - clock.shift
