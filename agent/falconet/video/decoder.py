"""FFmpeg's decoder for one stream."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple, cast

import av
import structlog
from av.video.codeccontext import VideoCodecContext
from av.video.frame import VideoFrame
from av.video.stream import VideoStream

from falconet.errors import CameraError
from falconet.preprocess import Frame
from falconet.video import hwaccel
from falconet.video.address import Address
from falconet.video.decoded import (
    DECODER_DEADLINE,
    MAX_ASPECT,
    MAX_PIXELS,
    MAX_SIDE,
    Damage,
)
from falconet.video.hardware_decoder import REPEATED_PTS, HardwareDecoder, HardwareFrame
from falconet.video.nal import NalParser
from falconet.video.planes import is_mirrored, wrap
from falconet_drivers.cores import usable_cores

DEFAULT_RATE = 25
# Scalers leave flags such as 853:854 behind. Such a small difference is ignored.
NEARLY_SQUARE = 0.01
# Cinema is 2.4 to 1. A 16:9 picture whose shape was written as its pixel aspect is 3.2 to 1.
MAX_ELONGATION_BY_FLAG = 3
# The threads share the slices of a frame, and a frame seldom has more than four. By default FFmpeg
# starts one thread for each core, for every camera.
MAX_THREADS = 4


class DetachedStream(NamedTuple):
    """The parts of PyAV's VideoStream that a decoder needs. They outlive the container."""

    codec_context: VideoCodecContext
    time_base: Fraction | None
    sample_aspect_ratio: Fraction | None
    guessed_rate: Fraction | None

    @classmethod
    def of(cls, stream: VideoStream) -> "DetachedStream":
        return cls(
            stream.codec_context, stream.time_base, stream.sample_aspect_ratio, stream.guessed_rate
        )

    def unused_copy(self) -> "DetachedStream":
        """For one more decoder. It lacks the rotation flag that a file's container may have."""
        old = self.codec_context
        new = cast(VideoCodecContext, av.CodecContext.create(old.name, "r"))
        new.extradata, new.width, new.height = old.extradata, old.width, old.height
        if old.sample_aspect_ratio:
            new.sample_aspect_ratio = old.sample_aspect_ratio
        return self._replace(codec_context=new)


@dataclass(slots=True)
class DecoderOutput:
    frame: VideoFrame
    pts: float | None
    seconds: float
    pixel_aspect: float
    decoder: str
    """The codec, and the hardware if any decoded it: `h264 (cuda)`."""
    hardware: HardwareFrame | None


class Decoder:
    """It holds no reference to the container, because another thread may close that."""

    def __init__(
        self, stream: VideoStream | DetachedStream, address: Address, is_sparse: bool = False
    ) -> None:
        """`is_sparse` says that software would leave most frames undecoded."""
        self._codec = stream.codec_context
        self._codec.options["max_pixels"] = str(MAX_PIXELS)
        self._codec.thread_count = min(MAX_THREADS, usable_cores())
        # As integers, because arithmetic on a Fraction is slow.
        time_base = stream.time_base or 0
        self._time_base = time_base.numerator, time_base.denominator
        self._address = address
        if reason := self._size_error(self._codec):
            raise CameraError(reason)
        self._mirrored: bool | None = None
        # A container's own flag overrides the one in the video, as it does in players.
        stated = stream.sample_aspect_ratio
        self._container_aspect = None if stated == self._codec.sample_aspect_ratio else stated
        self._pixel_aspect = 1.0
        self._has_warned_of_flag = False
        self.codec: str = self._codec.name
        self.nal_parser = NalParser(self.codec, self._codec.extradata)
        self.interval = float(1 / (stream.guessed_rate or DEFAULT_RATE))
        self._size: tuple[int, int] | None = None
        self._is_skipping = False
        self._standard = self._codec.codec.canonical_name  # `av1`, where the codec is `libdav1d`
        self._hardware: HardwareDecoder | None = None
        if methods := hwaccel.methods_for(address, self._standard, is_sparse):
            self._hardware = HardwareDecoder(self._codec, methods, address)

    @property
    def needs_every_packet(self) -> bool:
        """Quick Sync and V4L2 M2M give their last frames only when they are closed."""
        return self._hardware is not None and self._hardware.is_wrapper

    @property
    def has_begun(self) -> bool:
        return self._mirrored is not None

    def seconds(self, ticks: int | None) -> float | None:
        return None if ticks is None else ticks * self._time_base[0] / self._time_base[1]

    def decode(
        self, packet: "av.Packet[Any] | None", skip: bool = False
    ) -> list[DecoderOutput | Damage]:
        """With `skip`, only the parameter sets in a non-reference frame's packet are read."""
        started = time.perf_counter()
        try:
            with DECODER_DEADLINE:
                frames = self._send(packet, skip)
        except av.FFmpegError as error:
            if reason := self._size_error(self._codec):
                return [Damage(reason)]
            # A live stream is joined between keyframes, so errors before the first are normal.
            if self._address.is_live and not self.has_begun:
                return []
            return [Damage(f"{self._address} has a damaged frame: {error.strerror}")]
        seconds = time.perf_counter() - started
        outputs = [
            frame if isinstance(frame, Damage) else self._output(frame, seconds)
            for frame in frames
            if not (isinstance(frame, VideoFrame) and frame.pts == REPEATED_PTS)
        ]
        if self._hardware and self._hardware.has_given_up:
            kept, self._hardware = self._hardware.kept_packets(), None
            for earlier in kept:
                outputs += self.decode(earlier)
            if packet is None:
                outputs += self.decode(None)
        return outputs

    def flush(self) -> list[DecoderOutput | Damage]:
        """The frames that the decoder has delayed. It can then continue only from a keyframe."""
        outputs = self.decode(None)
        with DECODER_DEADLINE:
            self._codec.flush_buffers()
        return outputs

    def to_frame(self, output: DecoderOutput) -> Frame:
        """Upright, and with the camera's `rotate` and `aspect`."""
        pixels = flagged = output.frame
        if output.hardware:
            pixels, flagged = output.hardware.pixels(), output.hardware.reference
        if self._mirrored is None:
            self._mirrored = is_mirrored(flagged)
        frame = wrap(pixels, self._mirrored, output.pixel_aspect, flagged.rotation)
        return self._address.corrected(frame)

    def _send(
        self, packet: "av.Packet[Any] | None", skip: bool
    ) -> Sequence[VideoFrame | HardwareFrame | Damage]:
        if self._hardware:
            return self._hardware.decode(packet, skip)
        if skip != self._is_skipping:
            self._is_skipping = skip
            self._codec.skip_frame = "NONREF" if skip else "DEFAULT"
        return self._codec.decode(packet)

    def _output(
        self, decoded: VideoFrame | HardwareFrame, seconds: float
    ) -> DecoderOutput | Damage:
        if isinstance(decoded, HardwareFrame):
            frame, hardware, codec = decoded.frame, decoded, decoded.parameters
            sized = decoded.reference if decoded.is_borrowed else frame
            name = f"{self._standard} ({decoded.method.api})"
        else:
            frame, sized, hardware, codec, name = decoded, decoded, None, self._codec, self.codec
        # A stream's parameters change only with a keyframe or with the size.
        if frame.key_frame or (sized.width, sized.height) != self._size:
            if reason := self._size_error(sized):
                return Damage(reason)
            self._read_parameters(sized, codec)
        pts = self.seconds(frame.pts)
        return DecoderOutput(frame, pts, seconds, self._pixel_aspect, name, hardware)

    def _size_error(self, sized: VideoFrame | VideoCodecContext) -> str | None:
        width, height = sized.width, sized.height
        if width * height <= MAX_PIXELS and max(width, height) <= MAX_SIDE:
            return None
        return (
            f"{self._address} has frames of {width}x{height}, which is over the limit of "
            f"{MAX_PIXELS} pixels, or {MAX_SIDE} a side"
        )

    def _read_parameters(self, frame: VideoFrame, codec: VideoCodecContext) -> None:
        # PyAV has only the decoder's pixel aspect, which runs ahead when the size changes.
        if (frame.width, frame.height) == (codec.width, codec.height):
            self._size = frame.width, frame.height
            stated = float(self._container_aspect or codec.sample_aspect_ratio or 1)
            self._pixel_aspect = 1.0
            if abs(stated - 1) > NEARLY_SQUARE:
                self._apply_aspect_flag(stated, frame.width / frame.height)

    def _apply_aspect_flag(self, pixel_aspect: float, stored_shape: float) -> None:
        limit = max(MAX_ELONGATION_BY_FLAG, _elongation(stored_shape))
        is_in_range = pixel_aspect > 0 and _elongation(pixel_aspect) <= MAX_ASPECT
        if is_in_range and _elongation(stored_shape * pixel_aspect) <= limit:
            self._pixel_aspect = pixel_aspect
        elif not (self._has_warned_of_flag or self._address.aspect):
            self._has_warned_of_flag = True
            structlog.get_logger().warning(
                "the stream's pixel aspect gives an unlikely shape, and is ignored; "
                "set aspect if the picture looks squeezed",
                source=str(self._address),
                pixel_aspect=round(pixel_aspect, 3),
            )


def _elongation(ratio: float) -> float:
    """The longer side over the shorter."""
    return max(ratio, 1 / ratio)
