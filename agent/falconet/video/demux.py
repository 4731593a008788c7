"""Demuxes a video file or a live stream, and passes its packets to the selective decoder."""

import time
from collections.abc import Callable, Generator, Iterable
from contextlib import ExitStack, closing
from typing import Any

import av
from av.container import InputContainer
from av.stream import Disposition
from av.video.stream import VideoStream

from falconet.errors import CameraError
from falconet.video import diagnosis, hwaccel
from falconet.video.address import Address
from falconet.video.bytestream import ByteStream
from falconet.video.decoded import KEY_FRAME_SECONDS, Damage, Items, KeepAlive
from falconet.video.decoder import Decoder, DetachedStream
from falconet.video.frame_selector import FrameSelector
from falconet.video.opening import open_container, open_received
from falconet.video.packet_queue import PacketQueue
from falconet.video.selective_decoder import SelectiveDecoder

DEVICE_POLL_SECONDS = 0.005
SHORTFALL_SECONDS = 0.5  # the last packets' durations are often unknown

Packets = Generator["av.Packet[Any]", None, None]
Arrivals = Iterable[tuple["av.Packet[Any]", float | None, int]]
"""Each packet with its time of arrival, and the number of packets dropped before it."""
Tap = Callable[[VideoStream, Packets], Packets]
"""Passes a live stream's packets on, and may hold them. It sees those that are dropped later."""


def read_video(
    address: Address,
    selector: FrameSelector,
    camera: str,
    data: ByteStream | None = None,
    tap: Tap | None = None,
) -> Items:
    """A file's frames to its end. A live stream has no end: it raises CameraError instead.

    `data` is the stream of an HTTP or SRT address, and is closed here.
    """
    with ExitStack() as opened:
        if data:
            opened.callback(data.close)
        container = open_received(address, data) if data else open_container(address)
        opened.callback(container.close)
        stream = video_stream(container, address)
        decoder = selective_decoder(stream, address, selector)
        if address.is_live:
            packets = live_packets(container, stream.index, address, data, opened.pop_all())
            if tap:
                packets = tap(stream, packets)
            with closing(PacketQueue(packets, f"camera {camera}: demux")) as queue:
                queue.can_wait = selector.can_wait
                yield from decode_live(queue, decoder, address)
        else:
            yield from _with_deferred(_file(container, stream, decoder, address), decoder)


def selective_decoder(
    stream: VideoStream | DetachedStream, address: Address, selector: FrameSelector
) -> SelectiveDecoder:
    gate = selector.gate
    is_sparse = hwaccel.is_sparse(selector.fps, bool(gate and gate.allows_keyframe_only))
    return SelectiveDecoder(Decoder(stream, address, is_sparse), selector)


def decode_live(packets: Arrivals, decoder: SelectiveDecoder, address: Address) -> Items:
    return _with_deferred(_live(packets, decoder, address), decoder)


def _with_deferred(items: Items, decoder: SelectiveDecoder) -> Items:
    """Frames that are still deferred at the end are counted too."""
    try:
        yield from items
    except Exception:
        yield from decoder.abandon()
        raise
    yield from decoder.abandon()


def video_stream(container: InputContainer, address: Address) -> VideoStream:
    is_mp4 = container.format.name.startswith("mov")
    if is_mp4 and not any(stream.codec_context for stream in container.streams):
        raise diagnosis.unfinished_mp4(address)
    for stream in container.streams.video:
        # FFmpeg would play a text file as a scrolling terminal.
        if not stream.disposition & Disposition.attached_pic and container.format.name != "tty":
            if stream.codec_context is None:
                raise CameraError(f"{address} holds video in a format that FFmpeg cannot decode")
            return stream
    raise CameraError(f"{address} holds no video")


def _file(
    container: InputContainer, stream: VideoStream, decoder: SelectiveDecoder, address: Address
) -> Items:
    index = stream.index
    ends: dict[int, int] = {}  # for each stream, in its own time base
    try:
        for packet in container.demux():
            if (pts := packet.pts) is not None:
                end = pts + (packet.duration or 0)
                if end > ends.get(packet.stream_index, 0):
                    ends[packet.stream_index] = end
            # An empty packet means "flush" to a decoder; in AVI it marks a dropped frame.
            if packet.size and packet.stream_index == index:
                yield from decoder.decode(packet)
    except av.FFmpegError as error:
        raise diagnosis.of_reading(error, address) from None
    yield from decoder.finish()
    if container.format.name.startswith(("mov", "matroska")):  # other formats only estimate it
        length = (container.duration or 0) / av.time_base
        seconds = (ends.get(s.index, 0) * (s.time_base or 0) for s in container.streams)
        if (found := float(max(seconds))) < length - SHORTFALL_SECONDS:
            yield Damage(
                f"{address} is cut short: it holds {found:.1f} of its {length:.1f} seconds"
            )


def _live(packets: Arrivals, decoder: SelectiveDecoder, address: Address) -> Items:
    first_wait = max(KEY_FRAME_SECONDS, address.timeout)
    deadline, has_keyframe = time.monotonic() + first_wait, False
    for packet, arrived, dropped in packets:
        progress = decoder.progress
        has_keyframe |= packet.is_keyframe
        yield from decoder.decode(packet, arrived, dropped)
        if decoder.progress != progress:
            deadline = time.monotonic() + 2 * address.timeout
        if time.monotonic() > deadline:
            if has_keyframe or decoder.progress:
                raise diagnosis.undecodable(address)
            raise CameraError(
                f"{address} sends video, but no key frame came in {first_wait:g} s; "
                "shorten the camera's key frame interval, or raise timeout"
            )
        yield KeepAlive()


def live_packets(
    container: InputContainer,
    index: int,
    address: Address,
    data: ByteStream | None,
    opened: ExitStack,
) -> Packets:
    """This runs on the demux thread. The same thread must close what is `opened`."""
    device = address.is_device
    last_video, has_begun, failure = time.monotonic(), False, None
    with opened:
        while not failure:
            try:
                # Every stream is read: sound that goes on would hide video that has stopped.
                for packet in map(_copy, container.demux()) if device else container.demux():
                    if packet.size and packet.stream_index == index:
                        if data:
                            data.note_video()
                        yield packet
                        last_video, has_begun = time.monotonic(), True
                    elif time.monotonic() - last_video >= (
                        address.timeout if has_begun else address.first_timeout
                    ):
                        break
                failure = diagnosis.ended(address)
            except BlockingIOError:
                time.sleep(DEVICE_POLL_SECONDS)
            except av.FFmpegError as error:
                failure = diagnosis.of_reading(error, address)
            if time.monotonic() - last_video >= address.timeout:
                failure = diagnosis.silence(address, has_begun)
    raise (data and data.failure) or failure


def _copy(packet: "av.Packet[Any]") -> "av.Packet[Any]":
    """Raw V4L2 frames point into the driver's buffers, which closing the device unmaps.

    No variable may keep the original: freeing it after the close writes to freed memory.
    """
    copy: av.Packet[Any] = av.Packet(packet.size)
    if packet.size:
        copy.update(bytes(packet))
    copy.pts, copy.dts, copy.time_base = packet.pts, packet.dts, packet.time_base
    copy.is_keyframe = packet.is_keyframe
    return copy
