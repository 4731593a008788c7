"""Decodes only the frames of a stream that are needed.

- A frame that no other frame depends on is skipped when `fps` does not select it: any frame of
  MJPEG, and a non-reference frame of H.264.
- The packets after the last selected frame of a GOP are deferred. In a still scene all packets but
  the keyframe are deferred: that is keyframe-only mode.

A deferred packet may be needed after all, because the expected keyframe does not come, or because
something moves. So the packets of the current GOP are kept, and the decoder can catch up on them
with no frame lost and no pixel wrong. Keyframe-only mode has two signs of motion: a packet that is
larger than those of the still scene, and a probe decode of the next keyframe that shows a change.
The decoder catches up at most once in a GOP, so it decodes a frame at most twice.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import av

from falconet.video.decoded import Damage, DecodedFrame, FrameTiming, Items, SkippedFrame
from falconet.video.decoder import Decoder, DecoderOutput
from falconet.video.frame_selector import FrameSelector
from falconet.video.gop import GopPredictor, PacketSizeBaseline
from falconet.video.nal import NalRole
from falconet.video.reorder_buffer import BufferedFrame, ReorderBuffer

MAX_GOP_BYTES = 16 << 20
MAX_GOP_PACKETS = 1000
MAX_GOP_SECONDS = 30.0
MAX_MJPEG_GAP_SECONDS = 0.5  # between two decodes; only a picture shows that the camera works


class DecodeState(Enum):
    """How far FFmpeg's decoder is behind the stream, within the current GOP.

    With B-frames the decoder delays its output, and only a flush gets those frames out. A flush
    also discards the reference frames, so catching up must then replay the GOP from its keyframe.

           keyframe                                 keyframe whose probe decode needed a flush
              |                                                         |
              v                    catch up, with replay                v
        +-> DECODING <---------------------------------------------- FLUSHED
        |     |   |  ^                                                  |
        |     |   |  +-------------- catch up, with replay ------+      | defer
      catch   |   |                                              |      v
       up   defer +--- flush the delayed frames, and defer --> DEFERRING_FLUSHED
        |     v
        +- DEFERRING

    A keyframe (IDR) starts again at the top, from any state. The deferred frames then count as
    skipped, unless the probe decode shows motion: in that case the decoder first catches up.
    """

    DECODING = auto()
    """The decoder has had every packet."""
    FLUSHED = auto()
    """The decoder has output the keyframe, but no longer holds it as a reference."""
    DEFERRING = auto()
    """Packets are waiting, and the decoder can continue with the first of them."""
    DEFERRING_FLUSHED = auto()
    """Packets are waiting, and the decoder has lost their reference frames."""


_DEFERRING = DecodeState.DEFERRING, DecodeState.DEFERRING_FLUSHED


@dataclass(slots=True)
class _GopPacket:
    packet: "av.Packet[Any]"
    role: NalRole
    timing: FrameTiming
    entry: BufferedFrame | None


class SelectiveDecoder:
    """It only queries the selector. The caller records what it yields."""

    def __init__(self, decoder: Decoder, selector: FrameSelector) -> None:
        self.progress = 0
        """Grows with each frame that is decoded or deferred."""
        self._decoder = decoder
        self._selector = selector
        self._reorder = ReorderBuffer()
        self._predictor = GopPredictor()
        self._baseline = PacketSizeBaseline()
        self._state = DecodeState.DECODING
        self._gop: list[_GopPacket] = []
        """The packets since the keyframe. Empty if none may be deferred in this GOP."""
        self._gop_bytes = 0
        self._deferred = 0
        """How many packets at the end of `_gop` are waiting."""
        self._replayed: set[float | None] = set()
        """The timestamps of frames that a replay may output a second time."""
        self._dropped = 0
        self._next_mjpeg_decode = 0.0

    def decode(
        self, packet: "av.Packet[Any]", arrived: float | None = None, dropped: int = 0
    ) -> Items:
        """`dropped` packets before this one were thrown away."""
        decoder, selector = self._decoder, self._selector
        self._dropped += dropped
        timing = FrameTiming(decoder.seconds(packet.pts), decoder.interval, arrived)
        timing.is_keyframe = packet.is_keyframe
        if decoder.codec == "mjpeg" and self._skips_mjpeg(timing):
            yield SkippedFrame(timing)
            return
        role = decoder.nal_parser.role(memoryview(packet))
        if role is NalRole.IDR and timing.pts is not None:
            yield from self._start_gop(packet, timing, timing.pts)
            return
        self._predictor.frames += 1
        defer = bool(self._gop) and self._may_defer(packet.size, timing)
        if defer:
            yield from self._defer(arrived)
        elif self._state is not DecodeState.DECODING:
            yield from self._catch_up()
        if selector.gate:
            self._baseline.add(packet.size, selector.gate.is_moving)
        current = _GopPacket(packet, role, timing, self._reorder.add(timing, defer))
        if self._gop:
            self._keep(current)
        if not defer:
            yield from self._emit(self._send(current), arrived)

    def finish(self) -> Items:
        """For the end of a file, where no further keyframe can show motion."""
        if self._selector.is_keyframe_only and self._state is not DecodeState.DECODING:
            yield from self._catch_up()
        yield from self._emit(self._decoder.flush(), None)

    def abandon(self) -> list[SkippedFrame]:
        """For the end of any stream: the frames that are still deferred."""
        return self._reorder.clear()

    def _start_gop(self, packet: "av.Packet[Any]", timing: FrameTiming, pts: float) -> Items:
        selector, reorder, arrived = self._selector, self._reorder, timing.arrival_time
        timing.gop = self._predictor.start_gop(pts, arrived)
        self._baseline.start_gop()
        keyframe_only = selector.is_keyframe_only and self._can_defer
        was_deferring = self._state in _DEFERRING
        if reorder and not was_deferring and (keyframe_only or not reorder.ends_before(pts)):
            yield from self._emit(self._decoder.flush(), arrived)
            yield from reorder.clear()

        probe, state = None, DecodeState.DECODING
        if keyframe_only:
            if not (probe := self._decoder.decode(packet)):
                probe, state = self._decoder.flush(), DecodeState.FLUSHED
            if was_deferring and self._shows_motion(probe):
                # The probe has replaced the reference frames that the deferred packets need.
                self._state = DecodeState.DEFERRING_FLUSHED
                yield from self._catch_up()
                probe, state = None, DecodeState.DECODING
        if self._state in _DEFERRING or probe is not None:
            yield from reorder.clear()

        self._state, self._deferred = state, 0
        keyframe = _GopPacket(packet, NalRole.IDR, timing, reorder.add(timing, deferred=False))
        # A flushed decoder needs the keyframe again, even if the gate has just been turned off.
        keep = selector.fps or selector.gate or state is DecodeState.FLUSHED
        self._gop, self._gop_bytes = [keyframe] if keep else [], packet.size
        yield from self._emit(self._send(keyframe) if probe is None else probe, arrived)

    def _defer(self, arrived: float | None) -> Items:
        if self._state not in _DEFERRING:
            flushed = self._state is DecodeState.FLUSHED
            if self._reorder:
                yield from self._emit(self._decoder.flush(), arrived)
                flushed = True
            self._state = DecodeState.DEFERRING_FLUSHED if flushed else DecodeState.DEFERRING
        self._deferred += 1
        self.progress += 1

    def _catch_up(self) -> Items:
        done = len(self._gop) - self._deferred
        replay = [] if self._state is DecodeState.DEFERRING else self._gop[:done]
        deferred = self._gop[done:]
        self._state, self._gop, self._deferred = DecodeState.DECODING, [], 0
        self._replayed = {kept.timing.pts for kept in replay}
        for kept in replay:
            self._decoder.decode(kept.packet, skip=kept.role is NalRole.NON_REFERENCE)
        for kept in deferred:
            yield from self._emit(self._send(kept), kept.timing.arrival_time, late=True)

    def _send(self, current: _GopPacket) -> list[DecoderOutput | Damage]:
        """Give a packet to the decoder, which skips a non-reference frame that is not wanted."""
        skip, selector = False, self._selector
        if entry := current.entry:
            if selector.fps and current.role is NalRole.NON_REFERENCE and self._reorder.is_trusted:
                skip = not selector.wants(self._reorder.upcoming(entry), exact=False)
            entry.omitted = skip
        return self._decoder.decode(current.packet, skip)

    def _emit(
        self, outputs: Sequence[DecoderOutput | Damage], arrived: float | None, late: bool = False
    ) -> Items:
        decoder = self._decoder
        for output in outputs:
            if isinstance(output, Damage):
                yield output
                continue
            if self._replayed:
                if output.pts in self._replayed:
                    continue
                self._replayed.clear()
            self.progress += 1
            skipped, timing = self._reorder.pop(output.pts, bool(output.frame.interlaced_frame))
            yield from skipped
            timing = timing or FrameTiming(output.pts, decoder.interval, arrived)
            # Keyframes and the first frame are always passed on: they show that the camera works.
            if (
                self._selector.wants([timing], exact=True)
                or output.frame.key_frame
                or not decoder.has_begun
            ):
                dropped, self._dropped = self._dropped, 0
                frame = decoder.to_frame(output)
                # Quick Sync and V4L2 M2M may hold 16 frames, which is seconds on a slow camera.
                is_held = output.hardware and output.hardware.method.is_wrapper
                since = timing.arrival_time if is_held else arrived
                yield DecodedFrame(
                    frame, output.decoder, timing, None, since, dropped, output.seconds, late
                )
            else:
                yield SkippedFrame(timing, was_decoded=True)

    @property
    def _can_defer(self) -> bool:
        return self._reorder.is_reliable and not self._decoder.needs_every_packet

    def _may_defer(self, size: int, timing: FrameTiming) -> bool:
        reorder, selector, pts = self._reorder, self._selector, timing.pts
        if pts is None or not (self._has_room(size, pts) and self._can_defer):
            return False
        is_deferring = self._state in _DEFERRING
        # Do not start among B-frames: those that are shown earlier would be counted later.
        if not (is_deferring or reorder.ends_before(pts)):
            return False
        if selector.is_keyframe_only:
            if not is_deferring:
                self._baseline.fix_limit()
            return not (selector.is_due(timing) or self._baseline.suggests_motion(size))
        last = self._predictor.last_frame
        if not (last and last.pts) or pts > last.pts + last.interval / 2:
            return False
        upcoming = [timing] if is_deferring else [*reorder.upcoming(), last]
        return not selector.wants(upcoming, exact=False)

    def _has_room(self, size: int, pts: float | None) -> bool:
        return (
            len(self._gop) < MAX_GOP_PACKETS
            and self._gop_bytes + size <= MAX_GOP_BYTES
            and pts is not None
            and 0 < pts - (self._gop[0].timing.pts or 0) <= MAX_GOP_SECONDS
        )

    def _keep(self, current: _GopPacket) -> None:
        if self._has_room(current.packet.size, current.timing.pts):
            self._gop.append(current)
            self._gop_bytes += current.packet.size
        else:
            self._gop = []

    def _shows_motion(self, probe: Sequence[DecoderOutput | Damage]) -> bool:
        gate = self._selector.gate
        if gate and probe and isinstance(output := probe[-1], DecoderOutput):
            return gate.detects_motion(self._decoder.to_frame(output))
        return True

    def _skips_mjpeg(self, timing: FrameTiming) -> bool:
        now = time.monotonic()
        if now < self._next_mjpeg_decode and not self._selector.wants([timing], exact=True):
            return True
        self._next_mjpeg_decode = now + MAX_MJPEG_GAP_SECONDS
        return False
