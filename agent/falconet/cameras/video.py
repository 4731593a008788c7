"""Decoding a video file or a live stream."""

import time
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any

import av
from av.container import InputContainer
from av.stream import Disposition
from av.video.stream import VideoStream

from falconet.cameras.address import Address
from falconet.cameras.decoded import MAX_PIXELS, Damage, Picture
from falconet.cameras.opening import explain, open_container, silence
from falconet.cameras.planes import is_mirrored, wrap
from falconet.errors import CameraError

KEY_FRAME_SECONDS = 30.0  # "smart" codecs space key frames this far in a still scene
DEVICE_POLL_SECONDS = 0.005
USUAL_RATE = 25

Packets = Generator["av.Packet[Any]", None, None]


def read_video(address: Address) -> Generator[Picture | Damage, None, None]:
    """A file's pictures to its end. A live stream has no end: it raises CameraError instead."""
    started = time.monotonic()
    try:
        container = open_container(address)
    except av.FFmpegError as error:
        raise explain(error, address, time.monotonic() - started) from None
    with container:
        stream = _video_stream(container, address)
        read = _live_packets if address.is_live else _file_packets
        with closing(read(container, stream, address)) as packets:
            yield from _decode(packets, stream, address)


def _video_stream(container: InputContainer, address: Address) -> VideoStream:
    for stream in container.streams.video:
        if not stream.disposition & Disposition.attached_pic:
            if stream.codec_context is None:
                raise CameraError(f"{address} holds video in a format that FFmpeg cannot decode")
            stream.codec_context.options["max_pixels"] = str(MAX_PIXELS)
            return stream
    raise CameraError(f"{address} holds no video")


def _file_packets(container: InputContainer, stream: VideoStream, address: Address) -> Packets:
    try:
        # An empty packet means "drain" to a decoder; in AVI files it marks a dropped frame.
        yield from (packet for packet in container.demux(stream) if packet.size)
    except av.FFmpegError as error:
        raise explain(error, address, 0) from None


def _live_packets(container: InputContainer, stream: VideoStream, address: Address) -> Packets:
    device = address.is_device
    last_video = time.monotonic()
    while time.monotonic() - last_video < address.timeout:
        try:
            # Every stream is read: sound that goes on would otherwise hide video that has stopped.
            for packet in container.demux():
                if packet.size and packet.stream_index == stream.index:
                    yield _copy(packet) if device else packet
                    last_video = time.monotonic()
                elif time.monotonic() - last_video >= address.timeout:
                    break
            else:
                if time.monotonic() - last_video < address.timeout:
                    raise CameraError(f"{address} ended the stream")
        except BlockingIOError:
            time.sleep(DEVICE_POLL_SECONDS)
        except av.FFmpegError as error:
            raise explain(error, address, time.monotonic() - last_video) from None
    raise silence(address)


def _copy(packet: "av.Packet[Any]") -> "av.Packet[Any]":
    """Raw V4L2 frames point into the driver's buffers, which closing the device unmaps."""
    copy: av.Packet[Any] = av.Packet(packet.size)
    copy.update(bytes(packet))
    copy.pts, copy.dts, copy.time_base = packet.pts, packet.dts, packet.time_base
    return copy


def _decode(packets: Packets, stream: VideoStream, address: Address) -> Iterator[Picture | Damage]:
    decoder, live = stream.codec_context, address.is_live
    interval = float(1 / (stream.guessed_rate or USUAL_RATE))
    mirrored: bool | None = None

    def pictures(packet: "av.Packet[Any] | None") -> list[Picture | Damage]:
        nonlocal mirrored
        try:
            frames = decoder.decode(packet)
        except av.FFmpegError as error:
            # A live stream is joined between key frames, so errors before the first mean nothing.
            if live and mirrored is None:
                return []
            return [Damage(f"{address} has a damaged frame: {error.strerror}")]
        found: list[Picture | Damage] = []
        for frame in frames:
            mirrored = is_mirrored(frame) if mirrored is None else mirrored
            pts = None if frame.pts is None else float(frame.pts * (stream.time_base or 0))
            found.append(Picture(wrap(frame, mirrored), decoder.name, interval, pts))
        return found

    count = 0
    give_up = time.monotonic() + max(KEY_FRAME_SECONDS, address.timeout)
    for packet in packets:
        count += 1
        for item in pictures(packet):
            yield item
            if isinstance(item, Picture):
                give_up = time.monotonic() + 2 * address.timeout
        if live and time.monotonic() > give_up:
            raise CameraError(f"{address} sends data, but no picture can be decoded from it")
    yield from pictures(None)
    if count < stream.frames and "mp4" in stream.container.format.name:
        yield Damage(f"{address} is cut short: it holds {count} of its {stream.frames} frames")
