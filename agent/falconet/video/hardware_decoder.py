"""Decodes a stream in hardware, once the hardware has shown that it gives the right picture.

A device may open and then refuse the stream's profile, give nothing, or give a layout that FFmpeg
misreads. So software decodes the first picture, the *reference*, and each decoding method in turn
must give the same one. The packets are kept until then, so the next method, or software, loses no
frame. This check is repeated whenever the stream's parameters change. After the check, the packets
since the last keyframe are kept, so that software can continue where a device fails.

The reference also has what FFmpeg's wrappers (Quick Sync, V4L2 M2M) lose: the size without padding,
the colour matrix, the pixel aspect and the rotation. And a wrapper never sees the size change,
because it is replaced first: V4L2 M2M would wait for ever for the frames that are still in use.
"""

import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import av
import numpy as np
import structlog
from av.video.codeccontext import VideoCodecContext
from av.video.frame import VideoFrame

from falconet.errors import CameraError
from falconet.preprocess import Preprocessor
from falconet.video import hwaccel
from falconet.video.address import Address
from falconet.video.decoded import Damage
from falconet.video.hwaccel import DecodingMethod
from falconet.video.nal import NalParser
from falconet.video.planes import cropped_copy, wrap

MAX_KEPT_PACKETS = 1024  # "smart" codecs put keyframes 30 s apart
MAX_KEPT_BYTES = 32 << 20
# A decoder may delay 16 frames, each of two fields, and a few more wait in its queue.
MAX_DELAY_PACKETS = 40
# For a slow camera, which would time out before it has sent that many packets.
MAX_DELAY_SECONDS, MIN_DELAY_PACKETS = 5.0, 4
# Out of 255. H.264 and H.265 are exact, so no pixel may differ by more. For other codecs this is
# the mean, because their decoders round differently.
MAX_DIFFERENCE = 4
COMPARED_SIDE = 512
REPEATED_PTS = -(1 << 62)
"""The timestamp of a frame that software decodes only to catch up. Do not pass that frame on."""

_EXACT_CODECS = "h264", "hevc"
_8_BIT_420 = "yuv420p", "yuvj420p"

# What FFmpeg's own parsers raise for a damaged packet, before the device sees it.
_DAMAGE = av.InvalidDataError, av.ArgumentError, av.PatchWelcomeError


class HardwareFrame(NamedTuple):
    frame: VideoFrame
    reference: VideoFrame
    parameters: VideoCodecContext
    """The decoder that knows the stream's size and pixel aspect."""
    method: DecodingMethod
    is_borrowed: bool
    """It is one of the driver's few buffers, and may have padding. Use only `pixels`."""

    def pixels(self) -> VideoFrame:
        if self.is_borrowed:
            return cropped_copy(self.frame, self.reference.width, self.reference.height)
        return self.frame


@dataclass(slots=True)
class _PacketFacts:
    pts: int | None
    is_keyframe: bool
    is_discard: bool
    is_done: bool = False
    """The hardware has given its frame, or was told to skip it."""


class _Numbered(NamedTuple):
    """The decoders get `number` as the timestamp. V4L2 would change a negative or missing one."""

    number: int
    packet: "av.Packet[Any]"


class _UnusableError(Exception):
    """The method cannot decode this stream. The text continues a sentence about it."""


class HardwareDecoder:
    def __init__(
        self, software: VideoCodecContext, methods: Sequence[DecodingMethod], address: Address
    ) -> None:
        self._software = software
        self._methods = deque(methods)  # the first is in use, or being checked
        self._address = address
        self._attempts = hwaccel.attempts_of(address)
        self._extradata = software.extradata
        self._nal_parser = NalParser(software.name, software.extradata)
        self._parameter_sets = b""
        self._context: VideoCodecContext | None = None
        self._reference: VideoFrame | None = None
        self._has_keyframe = self._is_checked = False
        self._kept: deque[_Numbered] = deque()
        self._kept_bytes = 0
        self._start = 0  # the number of the keyframe from which another decoder could continue
        self._facts: dict[int | None, _PacketFacts] = {}
        self._count = 0
        self._count_at_output = 0  # or at the opening of the method
        self._opened = 0.0
        self._outputs: list[HardwareFrame | Damage] = []

    @property
    def has_given_up(self) -> bool:
        """Software must then decode `kept_packets`, and the rest of the stream."""
        return not self._methods

    def kept_packets(self) -> "Iterator[av.Packet[Any]]":
        for number, packet in self._kept:
            if self._facts[number].is_done:
                repeated: av.Packet[Any] = av.Packet(bytes(packet))
                repeated.pts, repeated.is_keyframe = REPEATED_PTS, packet.is_keyframe
                yield repeated
            else:
                yield packet

    @property
    def is_wrapper(self) -> bool:
        return bool(self._methods) and self._methods[0].is_wrapper

    def decode(
        self, packet: "av.Packet[Any] | None", skip: bool
    ) -> Sequence[HardwareFrame | VideoFrame | Damage]:
        """None flushes. Raises FFmpegError for a damaged packet, and CameraError for the device."""
        if not self._has_keyframe:
            # Hardware starts at a keyframe. Software can show some streams without one.
            if not (packet and packet.is_keyframe):
                return self._software.decode(packet) if self._address.decoder == "auto" else []
            self._has_keyframe = True
            self._software.flush_buffers()
        if packet is None:
            self._flush(restart=self.is_wrapper)
        else:
            if packet.is_keyframe and self._changes_parameters(packet):
                self._flush(restart=True)
            self._count += 1
            self._facts[self._count] = _PacketFacts(
                packet.pts, packet.is_keyframe, packet.is_discard
            )
            self._facts.pop(self._count - MAX_KEPT_PACKETS, None)
            self._keep(numbered := _Numbered(self._count, packet))
            if self._is_checked:
                self._decode(numbered, skip)
            else:
                self._check(numbered)
        outputs, self._outputs = self._outputs, []
        return outputs

    def _keep(self, packet: _Numbered) -> None:
        self._kept.append(packet)
        self._kept_bytes += packet.packet.size
        self._forget_before(packet.number - MAX_KEPT_PACKETS + 1)
        while len(self._kept) > 1 and self._kept_bytes > MAX_KEPT_BYTES:
            self._forget_before(self._kept[1].number)

    def _forget_before(self, number: int) -> None:
        while self._kept and self._kept[0].number < number:
            self._kept_bytes -= self._kept.popleft().packet.size

    def _changes_parameters(self, keyframe: "av.Packet[Any]") -> bool:
        before = self._extradata, self._parameter_sets
        if keyframe.has_sidedata("new_extradata"):
            self._extradata = bytes(keyframe.get_sidedata("new_extradata"))
        self._parameter_sets = self._nal_parser.sps(memoryview(keyframe)) or self._parameter_sets
        return before != (self._extradata, self._parameter_sets)

    def _flush(self, restart: bool) -> None:
        """A wrapper must be replaced: V4L2 M2M stays stopped, and Quick Sync leaks its frames."""
        with suppress(av.FFmpegError):
            if self._is_checked:
                self._decode(None, skip=False)
            elif self._kept:
                self._check(None)
        if self.has_given_up:
            return
        self._start = self._count + 1
        self._forget_before(self._start)
        if self._context and self._is_checked and not restart:
            self._context.flush_buffers()
        else:
            self._context, self._reference, self._is_checked = None, None, False
            self._software.flush_buffers()

    def _decode(self, packet: _Numbered | None, skip: bool) -> None:
        assert self._context
        if packet and not self.is_wrapper:  # the wrappers cannot skip
            self._context.skip_frame = "NONREF" if skip else "DEFAULT"
            self._facts[packet.number].is_done = skip
        try:
            frames = _send(self._context, packet)
        except av.FFmpegError as error:
            is_damage = isinstance(error, av.InvalidDataError if self.is_wrapper else _DAMAGE)
            if is_damage and not self._has_stopped(packet):
                raise
            self._give_up("stopped giving pictures" if is_damage else f"failed ({error.strerror})")
            return
        for frame in frames:
            self._output(frame)
        self._forget_before(self._start)
        if self._has_stopped(packet):
            self._give_up("stopped giving pictures")

    def _has_stopped(self, packet: _Numbered | None) -> bool:
        """After most of its errors, V4L2 M2M only gives no more frames.

        With CUDA and VA-API, FFmpeg reports some errors of the device as damage. Only `auto` acts
        on that, and only after two keyframes, because one lost packet can cost a whole GOP.
        """
        waiting = self._count - self._count_at_output
        if self.is_wrapper:
            return waiting > MAX_DELAY_PACKETS if packet else self._has_lost_last_frames()
        if self._address.decoder != "auto" or waiting <= MAX_DELAY_PACKETS:
            return False
        overdue = range(self._count_at_output + 1, self._count - MAX_DELAY_PACKETS)
        return sum(one.number in overdue and one.packet.is_keyframe for one in self._kept) >= 2

    def _has_lost_last_frames(self) -> bool:
        """After a flush. One packet without a frame is normal: it may be a second field."""
        done = [self._facts[n] for n, _ in self._kept if self._facts[n].is_done]
        last_pts = max((facts.pts for facts in done if facts.pts is not None), default=None)
        lost, is_after_done = 0, True
        for facts in (self._facts[number] for number, _ in reversed(self._kept)):
            is_after_done &= not facts.is_done
            is_shown_later = last_pts is not None and facts.pts is not None and facts.pts > last_pts
            lost += not facts.is_discard and (is_after_done or is_shown_later)
        return lost > 1

    def _give_up(self, reason: str) -> None:
        """Raises CameraError, unless software may continue and has the packets for that."""
        method = self._methods[0]
        self._attempts.note_failure(method, reason)
        self._context, self._is_checked = None, False
        self._methods.clear()
        has_packets = self._kept and self._kept[0].number <= self._start
        if self._address.decoder != "auto" or not has_packets:
            raise CameraError(f"cannot decode {self._address}: {method} {reason}") from None
        structlog.get_logger().warning(
            "decoding continues in software",
            source=str(self._address),
            reason=f"{method} {reason}",
        )

    def _output(self, frame: VideoFrame) -> None:
        self._count_at_output = self._count
        facts = self._facts.get(frame.pts, _PacketFacts(None, False, False))
        facts.is_done = True
        if facts.is_discard:  # before the start of an MP4's edit list
            return
        if self.is_wrapper and frame.is_corrupt:  # unlike software, it may not conceal the damage
            self._outputs.append(Damage(f"{self._address} has a damaged frame"))
            return
        if facts.is_keyframe and frame.pts:
            self._start = frame.pts
        frame.pts = facts.pts
        if self.is_wrapper:
            frame.key_frame = facts.is_keyframe  # type: ignore[misc]  # PyAV's stubs lack the setter
        self._outputs.append(self._described(frame))

    def _described(self, frame: VideoFrame) -> HardwareFrame:
        reference, method = self._reference, self._methods[0]
        assert reference
        assert self._context
        frame.colorspace, frame.color_range = reference.colorspace, reference.color_range
        parameters = self._software if method.is_wrapper else self._context
        is_borrowed = method.api == "v4l2m2m"
        return HardwareFrame(frame, reference, parameters, method, is_borrowed)

    # The check of the first picture.

    def _check(self, packet: _Numbered | None) -> None:
        if self.has_given_up or not (self._reference or self._find_reference(packet)):
            return
        while self._methods:
            try:
                self._try_method(packet)
            except av.FFmpegError as error:
                reason = error.strerror
                if self._methods[0].api == "qsv" and isinstance(error, av.UnknownError):
                    reason = "Intel's runtime may be missing, or may not support this GPU"
                self._reject(f"failed ({reason})")
            except _UnusableError as error:
                self._reject(str(error))
            else:
                return
        reason = self._attempts.reasons
        if self._address.decoder != "auto":
            raise hwaccel.refusal(self._address, reason)
        structlog.get_logger().info(
            "decoding in software", source=str(self._address), reason=reason
        )

    def _find_reference(self, packet: _Numbered | None) -> bool:
        try:
            frames = _send(self._software, packet)
        except av.FFmpegError:
            if packet:  # it is damaged, so a method would be rejected for it
                self._kept_bytes -= self._kept.pop().packet.size
            raise
        if not frames:
            return False
        self._reference = frames[0]
        self._software.flush_buffers()
        # Hardware starts at the last keyframe before the reference.
        starts = [one.number for one in self._kept if one.packet.is_keyframe]
        self._start = max((n for n in starts if n <= (frames[0].pts or 0)), default=0)
        self._forget_before(self._start)
        return True

    def _try_method(self, packet: _Numbered | None) -> None:
        packets = [packet]
        if self._context is None:
            self._context = self._open()
            self._count_at_output, self._opened = self._count, time.monotonic()
            packets = [self._with_parameter_sets(self._kept[0]), *islice(self._kept, 1, None)]
            if packet is None:
                packets.append(None)
        for next_packet in packets:
            for frame in _send(self._context, next_packet):
                if self._is_checked or self._is_reference(frame):
                    self._is_checked = True
                    self._output(frame)
            if len(packets) > MIN_DELAY_PACKETS:
                self._return_buffers()
        if self._is_checked:
            self._note_choice()
            return
        is_late = time.monotonic() - self._opened > MAX_DELAY_SECONDS
        limit = MIN_DELAY_PACKETS if is_late else MAX_DELAY_PACKETS
        if packet is None or self._count - self._count_at_output > limit:
            raise _UnusableError("gave no picture")

    def _open(self) -> VideoCodecContext:
        software, method = self._software, self._methods[0]
        # A V4L2 driver does not refuse a stream that it cannot decode. It may never answer.
        if (limit := method.max_size) and (software.width > limit[0] or software.height > limit[1]):
            raise _UnusableError("decodes at most {}x{}".format(*limit))
        assert self._reference
        if method.api == "v4l2m2m" and self._reference.format.name not in _8_BIT_420:
            raise _UnusableError("is used only for 8-bit 4:2:0")
        context = method.create(software.codec.canonical_name)
        context.extradata = self._extradata
        context.width, context.height = software.width, software.height
        if software.sample_aspect_ratio:
            context.sample_aspect_ratio = software.sample_aspect_ratio
        return context

    def _with_parameter_sets(self, first: _Numbered) -> _Numbered:
        """An RTSP camera may send them only in its SDP. A wrapper looks only in the packets."""
        extradata = self._extradata or b""
        is_annex_b = extradata.startswith((b"\0\0\1", b"\0\0\0\1"))
        if self.is_wrapper and is_annex_b and not self._nal_parser.sps(memoryview(first.packet)):
            return first._replace(packet=av.Packet(extradata + bytes(first.packet)))
        return first

    def _is_reference(self, frame: VideoFrame) -> bool:
        """Whether this is the hardware's copy of the reference. Raises if it looks different."""
        reference = self._reference
        assert reference
        if frame.pts != reference.pts:
            return False
        if frame.width < reference.width or frame.height < reference.height:
            raise _UnusableError(f"gave a picture of only {frame.width}x{frame.height}")
        if not reference.is_corrupt:  # each decoder conceals damage in its own way
            shrink = Preprocessor(width=COMPARED_SIDE, height=COMPARED_SIDE, dtype="uint8")
            expected = shrink(wrap(reference))[0].astype(np.int16)
            given = shrink(wrap(self._described(frame).pixels()))[0]
            difference = np.abs(given - expected)
            # Hardware packs 4:2:2 and 4:4:4 in formats that FFmpeg converts first, in its own way.
            is_exact = self._software.name in _EXACT_CODECS and "420" in reference.format.name
            if (difference.max() if is_exact else difference.mean()) > MAX_DIFFERENCE:
                raise _UnusableError("gave a wrong picture")
        return True

    def _return_buffers(self) -> None:
        """A long run of kept packets gives more frames than the driver has buffers."""
        self._outputs = [
            output._replace(frame=output.pixels(), is_borrowed=False)
            if isinstance(output, HardwareFrame)
            else output
            for output in self._outputs
        ]

    def _reject(self, reason: str) -> None:
        self._attempts.note_failure(self._methods.popleft(), reason)
        self._context, self._is_checked = None, False
        # It may have failed after its first frames. The next decoder gives those again.
        self._start = self._kept[0].number
        for number, _ in self._kept:
            self._facts[number].is_done = False
        self._outputs = [
            output
            for output in self._outputs
            if isinstance(output, Damage) or output.reference is not self._reference
        ]

    def _note_choice(self) -> None:
        self._attempts.chosen = self._methods[0]
        log = structlog.get_logger().bind(source=str(self._address))
        # A file opens for each loop, and a main stream's decoder for each request after a pause.
        is_new = self._address.is_live and self._attempts.logged != self._methods[0]
        self._attempts.logged = self._methods[0]
        write = log.info if is_new else log.debug
        write("decoding in hardware", by=str(self._methods[0]))


def _send(context: VideoCodecContext, numbered: _Numbered | None) -> list[VideoFrame]:
    if numbered is None:
        return context.decode(None)
    packet, pts = numbered.packet, numbered.packet.pts
    packet.pts = numbered.number
    try:
        return context.decode(packet)
    finally:
        packet.pts = pts
