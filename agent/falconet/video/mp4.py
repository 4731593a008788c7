"""Writes a cut as an MP4 file in memory, with the camera's own packets or with new ones."""

import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import pairwise
from typing import Any, NamedTuple

import av
import orjson

from falconet.errors import CameraError
from falconet.video.clip_cutting import Cut
from falconet.video.decoded import DECODER_DEADLINE, MAX_PIXELS
from falconet.video.decoder import Decoder, DecoderOutput
from falconet.video.main_stream import MainStream
from falconet.video.nal import NalRole
from falconet.video.packet_buffer import TimedPacket
from falconet.video.planes import is_mirrored

TICKS = 90_000
TIME_BASE = Fraction(1, TICKS)
# An offset lies this far inside its frame. At the very edge, rounding may show the frame before.
OFFSET_MARGIN = 0.001
# Room for the index is reserved at the start of the file, so that a browser can play it at once.
# FFmpeg's `faststart` would need a file with a name.
INDEX_BYTES, INDEX_BYTES_EACH_FRAME = 4096, 44
_TAGS = {"h264": "avc1", "hevc": "hvc1"}  # Safari refuses FFmpeg's default, hev1


class ClipFile(NamedTuple):
    content: bytes
    offsets: dict[str, float]
    """By event ID."""


class Sample(NamedTuple):
    data: bytes
    time: float
    is_keyframe: bool


@dataclass(frozen=True)
class TrackFormat:
    codec: str
    parameter_sets: bytes
    width: int
    height: int
    pixel_aspect: float = 1.0
    rotation: int = 0
    """Degrees counter-clockwise."""
    is_mirrored: bool = False


def can_remux(clip: Cut, stream: MainStream) -> bool:
    if stream.codec == "h264":
        # Chromium stops with an error at a start in an open GOP or an intra refresh.
        first = memoryview(clip.packets[0].packet)
        return clip.has_timestamps and stream.nal_parser.role(first) is NalRole.IDR
    return stream.codec == "hevc" and clip.has_timestamps


def may_be_damaged(clip: Cut, stream: MainStream) -> bool:
    """FFmpeg marks the packets that MPEG-TS has lost a part of, but not those of RTP."""
    is_udp = stream.address.scheme.startswith("rtsp") and stream.address.transport == "udp"
    return is_udp or any(one.packet.is_corrupt for one in clip.packets)


def is_intact(clip: Cut, stream: MainStream, pace: Callable[[], None]) -> bool:
    """Decodes as strictly as Chromium, which stops with an error at a frame that lacks a part."""
    codec = stream.new_stream().codec_context
    codec.extradata = b"".join(clip.packets[0].parameter_sets or ())
    codec.options = {"err_detect": "explode", "max_pixels": str(MAX_PIXELS)}
    codec.thread_count = 1
    try:
        for one in clip.packets:
            pace()
            with DECODER_DEADLINE:
                codec.decode(decodable(one, stream, has_sets=True))
    except av.FFmpegError:
        return False
    return True


def remux(clip: Cut, stream: MainStream) -> ClipFile:
    """Only the first keyframe is decoded, for its size and flags. Raises CameraError."""
    annex_b = stream.nal_parser.annex_b
    samples = (
        Sample(annex_b(memoryview(one.packet)), time, one.is_keyframe)
        for one, time in zip(clip.packets, clip.times, strict=True)
    )
    return write(clip, _format_of(clip.packets[0], stream), clip.times, samples)


def decoder_for(first: TimedPacket, stream: MainStream) -> Decoder:
    """On one thread of the CPU. It takes the packets of `decodable`."""
    detached = stream.new_stream()
    if sets := b"".join(first.parameter_sets or ()):
        detached.codec_context.extradata = sets
    decoder = Decoder(detached, replace(stream.address, decoder="software"))
    detached.codec_context.thread_count = 1
    return decoder


def decodable(one: TimedPacket, stream: MainStream, has_sets: bool) -> "av.Packet[Any]":
    """A copy, because other threads use the held packet."""
    data = memoryview(one.packet)
    return av.Packet(stream.nal_parser.annex_b(data) if has_sets else bytes(data))


def write(
    clip: Cut, track: TrackFormat, times: Sequence[float], samples: Iterator[Sample]
) -> ClipFile:
    """`times` are those of the samples, in decoding order."""
    offsets = {event.id: round(clip.times[n] + OFFSET_MARGIN, 3) for event, n in clip.events}
    listed = [{"id": e.id, "pts": e.pts, "offset": offsets[e.id]} for e, _ in clip.events]
    comment = orjson.dumps({"events": listed})
    reserved = INDEX_BYTES + INDEX_BYTES_EACH_FRAME * len(times)
    reserved += len(comment) + len(track.parameter_sets)
    file = io.BytesIO()
    with av.open(file, "w", "mp4", container_options={"moov_size": str(reserved)}) as container:
        container.metadata["comment"] = comment.decode()
        stream = _add_stream(container, track)
        for sample, (pts, dts, duration) in zip(samples, timestamps(times), strict=True):
            packet: av.Packet[Any] = av.Packet(sample.data)
            packet.stream, packet.time_base = stream, TIME_BASE
            packet.pts, packet.dts, packet.duration = pts, dts, duration
            packet.is_keyframe = sample.is_keyframe
            container.mux(packet)
    return ClipFile(file.getvalue(), offsets)


def timestamps(times: Sequence[float]) -> list[tuple[int, int, int]]:
    """PTS, DTS and duration in ticks. RTSP sends no DTS, and a camera may repeat a PTS."""
    shown: list[int] = []
    pts = [0] * len(times)
    for index in sorted(range(len(times)), key=times.__getitem__):
        pts[index] = max(round(times[index] * TICKS), shown[-1] + 1 if shown else 0)
        shown.append(pts[index])
    delay = max(slot - own for slot, own in zip(shown, pts, strict=True))
    steps = [later - earlier for earlier, later in pairwise(shown)] or [TICKS // 25]
    steps.append(steps[-1])
    return [(own, slot - delay, step) for own, slot, step in zip(pts, shown, steps, strict=False)]


def _format_of(first: TimedPacket, stream: MainStream) -> TrackFormat:
    decoder, sets = decoder_for(first, stream), b"".join(first.parameter_sets or ())
    outputs = decoder.decode(decodable(first, stream, has_sets=True)) + decoder.flush()
    if not (sets and outputs and isinstance(output := outputs[-1], DecoderOutput)):
        raise CameraError("its first keyframe cannot be decoded")
    stored, pixel_aspect = output.frame, decoder.to_frame(output).pixel_aspect
    rotation = (round(stored.rotation / 90) * 90 - stream.address.rotate) % 360
    return TrackFormat(
        stream.codec,
        sets,
        stored.width,
        stored.height,
        1 / pixel_aspect if rotation % 180 else pixel_aspect,
        rotation,
        is_mirrored(stored),
    )


def _add_stream(container: av.container.OutputContainer, track: TrackFormat) -> av.VideoStream:
    """Only a stream that is made from a template keeps its parameters, and starts no encoder."""
    with av.open(io.BytesIO(), "w", "mp4") as unused:
        template = unused.add_stream(track.codec, width=track.width, height=track.height)
        stream = container.add_stream_from_template(template)
    assert isinstance(stream, av.VideoStream)
    stream.time_base = TIME_BASE
    codec = stream.codec_context
    codec.extradata, codec.codec_tag = track.parameter_sets, _TAGS[track.codec]
    codec.sample_aspect_ratio = Fraction(track.pixel_aspect).limit_denominator(1000)
    if track.is_mirrored:  # our frames are flipped and then turned; PyAV has the other order
        stream.set_display_rotation(-track.rotation, vflip=True)
    elif track.rotation:
        stream.set_display_rotation(track.rotation)
    return stream
