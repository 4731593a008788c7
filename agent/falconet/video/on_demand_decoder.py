"""Decodes single frames from a main stream's held packets, with as little work as possible."""

import math
import time
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

from falconet.preprocess import Frame
from falconet.video.decoded import Damage
from falconet.video.decoder import Decoder, DecoderOutput
from falconet.video.hardware_decoder import MAX_DELAY_PACKETS
from falconet.video.main_stream import MainStream
from falconet.video.nal import NalRole
from falconet.video.packet_buffer import TimedPacket

IDLE_SECONDS = 20.0  # then the decoder is freed; at 1080p it holds about 20 MB
KEPT_FRAMES = 3
REORDER_FRAMES = 8  # a frame's packet comes before the packets of frames that are this much later
_NO_PTS = -(1 << 40)  # plus its number, for a packet that has no timestamp


@dataclass(slots=True)
class DetailCounters:
    """SourceCounters explains them."""

    decoded: int = 0
    missed: int = 0


class TimedFrame(NamedTuple):
    time: float
    frame: Frame


class OnDemandDecoder:
    """One thread at a time may use it, but any thread may call `cost`."""

    def __init__(self, stream: MainStream, counters: DetailCounters) -> None:
        self._stream = stream
        self._counters = counters
        self._decoder: Decoder | None = None
        self._next = -1
        """The number of the packet that the decoder can continue with, or -1."""
        self._shown = -math.inf
        """The time of the decoder's last output."""
        self._times: dict[int | None, float] = {}
        """For each packet in the decoder, by its timestamp."""
        self._outputs: deque[tuple[float, DecoderOutput]] = deque(maxlen=KEPT_FRAMES)
        self._last_use = 0.0

    def frame_at(self, moment: float) -> TimedFrame | None:
        """The nearest frame, if it is held or arrives in time. Raises CameraError."""
        self._last_use = time.monotonic()
        target = self._wait_for_packet(moment)
        return self.decode(target) if target else None

    def decode(self, target: TimedPacket) -> TimedFrame | None:
        if not (output := self._kept(target.time)):
            if not (start := self._stream.buffer.keyframe_before(target.time)):
                return None
            self._decode_up_to(target, start)
            output = self._kept(target.time)
        if output and self._decoder:
            return TimedFrame(target.time, self._decoder.to_frame(output))
        return None

    def cost(self, moment: float) -> int:
        """It counts non-reference frames too, and cannot know a keyframe that has not arrived."""
        buffer, interval = self._stream.buffer, self._stream.clock.interval
        start = buffer.keyframe_before(moment + interval / 2)
        if not start:
            return 0
        begin = start.time
        if self._next > start.number and self._shown < moment + interval / 2:
            begin = self._shown + interval
        elif moment > buffer.newest and (before := buffer.keyframe_before(begin - interval / 2)):
            gop = begin - before.time  # keyframes are expected to go on at this distance
            begin += (moment + interval / 2 - begin) // gop * gop
        return max(0, round((moment - begin) / interval) + 1)

    def free_if_idle(self, now: float) -> None:
        if self._decoder and now - self._last_use > IDLE_SECONDS:
            self._decoder, self._next = None, -1
            self._outputs.clear()

    def _kept(self, moment: float) -> DecoderOutput | None:
        return next((output for shown, output in self._outputs if shown == moment), None)

    def _wait_for_packet(self, moment: float) -> TimedPacket | None:
        stream, buffer = self._stream, self._stream.buffer
        # A little more than half, for a time that lies in the middle between two frames.
        interval = stream.clock.interval
        reach = 0.51 * interval

        def nearest() -> TimedPacket | None:
            start = buffer.keyframe_before(moment) or buffer.keyframe_before(moment + reach)
            packets = buffer.since(start) if start else []
            return min(packets, key=lambda packet: abs(packet.time - moment), default=None)

        def has_arrived() -> bool:
            if buffer.newest < moment - reach:
                return False
            if buffer.newest > moment + REORDER_FRAMES * interval:
                return True
            return bool((found := nearest()) and abs(found.time - moment) <= reach)

        stream.fill(moment, has_arrived)
        # Past the last packet, only the frame that is still on show will do.
        return nearest() if buffer.newest >= moment - interval else None

    def _decode_up_to(self, target: TimedPacket, start: TimedPacket) -> None:
        stream, buffer = self._stream, self._stream.buffer
        if not self._decoder:
            self._decoder = Decoder(stream.new_stream(), stream.address, is_sparse=True)
        decoder = self._decoder
        if not (start.number <= self._next and self._shown < target.time):
            if self._next >= 0:
                decoder.flush()
            self._next, self._shown = start.number, -math.inf
            self._times.clear()
        while self._shown < target.time and self._next <= target.number + MAX_DELAY_PACKETS:
            # With B-frames, the decoder gives a frame only after it has had further packets.
            stream.fill(target.time, lambda: buffer.end > self._next)
            if not (held := buffer.get(self._next)):
                self._keep(decoder.flush(), target)
                self._next = -1
                return
            packet = held.packet
            if packet.pts is None:
                packet.pts = _NO_PTS + held.number
            skip = (
                held.time < target.time
                and decoder.nal_parser.role(memoryview(packet)) is NalRole.NON_REFERENCE
            )
            if not skip:
                self._times[packet.pts] = held.time
                self._counters.decoded += 1
            self._next += 1
            self._keep(decoder.decode(packet, skip), target)

    def _keep(self, outputs: list[DecoderOutput | Damage], target: TimedPacket) -> None:
        for output in outputs:
            if isinstance(output, DecoderOutput) and output.frame.pts in self._times:
                self._shown = shown = self._times.pop(output.frame.pts)
                # Many frames may come at once. They must not push the wanted one out.
                if len(self._outputs) < KEPT_FRAMES or self._outputs[0][0] != target.time:
                    self._outputs.append((shown, output))
