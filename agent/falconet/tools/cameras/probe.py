"""Measures one stream, with the reader that the service uses."""

import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from av.video.stream import VideoStream

from falconet.preprocess import Frame
from falconet.video.address import Address
from falconet.video.decoded import Damage, DecodedFrame
from falconet.video.demux import Packets, video_stream
from falconet.video.frame_selector import FrameSelector
from falconet.video.opening import open_container
from falconet.video.reading import read_selectively

MAX_FRAMES = 100_000


class FrameRecord(NamedTuple):
    time: float
    is_keyframe: bool
    dropped_before: int = 0


class PacketRecord(NamedTuple):
    size: int
    is_keyframe: bool


@dataclass(frozen=True)
class StreamFacts:
    """None means that it could not be measured, as for a still picture."""

    codec: str
    width: int
    height: int
    seconds: float
    """How much video was measured."""
    fps: float | None = None
    keyframe_interval: float | None = None
    """The longest, in seconds. None if fewer than two keyframes came."""
    kbit_per_second: float | None = None
    decode_cores: float | None = None
    """CPU time for each second of video, to receive and decode every frame."""
    decoder: str = ""
    has_b_frames: bool = False
    damaged: int = 0
    dropped: int = 0


@dataclass
class Recording:
    frames: list[FrameRecord] = field(default_factory=list)
    packets: list[PacketRecord] = field(default_factory=list)
    codec: str = ""
    has_b_frames: bool = False
    damaged: int = 0

    def tap(self, stream: VideoStream, packets: Packets) -> Packets:
        self.codec = stream.codec_context.codec.canonical_name
        return self._record(packets)

    def _record(self, packets: Packets) -> Packets:
        previous = None
        with closing(packets):
            for packet in packets:
                if packet.size and len(self.packets) < MAX_FRAMES:
                    self.packets.append(PacketRecord(packet.size, packet.is_keyframe))
                if packet.pts is not None:
                    self.has_b_frames |= previous is not None and packet.pts < previous
                    previous = packet.pts
                yield packet

    @property
    def seconds(self) -> float:
        return self.frames[-1].time - self.frames[0].time if self.frames else 0.0


def measure(address: Address, seconds: float, longest: float) -> tuple[StreamFacts, Frame]:
    """Reads `seconds` of video, or up to `longest` until a second keyframe comes.

    Returns the last frame too. Raises CameraError. The CPU time is that of the whole process, so
    nothing else may run in it meanwhile.
    """
    recording, keyframes, last = Recording(), 0, None
    started = cpu_started = cpu_seconds = 0.0
    selector = FrameSelector(address.is_live)
    with closing(read_selectively(address, selector, "probe", recording.tap)) as items:
        for item in items:
            recording.damaged += isinstance(item, Damage)
            if isinstance(item, DecodedFrame):
                if last is None:  # connecting is not a part of the cost
                    started, cpu_started = time.monotonic(), time.process_time()
                last, cpu_seconds = item, time.process_time() - cpu_started
                keyframes += item.timing.is_keyframe
                when = _time_of(item, address)
                recording.frames.append(FrameRecord(when, item.timing.is_keyframe, item.dropped))
            if last is None:
                continue
            # The wall clock ends a stream whose timestamps stand still.
            is_over = time.monotonic() - started > 2 * longest + 1 or recording.seconds >= longest
            is_enough = recording.seconds >= seconds and (keyframes > 1 or not recording.codec)
            if not address.is_live:
                is_enough &= keyframes > 1
            if is_over or is_enough or len(recording.frames) == MAX_FRAMES:
                break
    assert last  # the reader raises if it has no frame
    if not address.is_live and last.file is None:
        _read_packets_of_file(address, recording)
    return summarize(recording, last, cpu_seconds), last.frame


def _time_of(item: DecodedFrame, address: Address) -> float:
    # FFmpeg invents the timestamps of MJPEG over HTTP.
    is_invented = address.scheme.startswith("http") and "jpeg" in item.decoder
    if item.pts is not None and not is_invented:
        return item.pts
    return (item.arrived or time.monotonic()) if address.is_live else 0.0


def _read_packets_of_file(address: Address, recording: Recording) -> None:
    with closing(open_container(address)) as container:
        stream = video_stream(container, address)
        with closing(recording.tap(stream, (p for p in container.demux(stream)))) as packets:
            for _ in zip(recording.frames, packets, strict=False):
                pass


def summarize(recording: Recording, last: DecodedFrame, cpu_seconds: float) -> StreamFacts:
    frames, seconds = recording.frames, recording.seconds
    dropped = sum(frame.dropped_before for frame in frames[1:])
    fps = (len(frames) - 1 + dropped) / seconds if seconds > 0 else None
    keyframes = [frame.time for frame in frames if frame.is_keyframe]
    mean_bytes = _mean_size(recording.packets)
    return StreamFacts(
        recording.codec or ("picture" if last.decoder == "opencv" else last.decoder),
        last.frame.width,
        last.frame.height,
        max(seconds, 0.0),
        fps,
        max((later - earlier for earlier, later in pairwise(keyframes)), default=0) or None,
        mean_bytes * 8 * fps / 1000 if fps and mean_bytes else None,
        cpu_seconds / (len(frames) - 1) * fps if fps else None,
        last.decoder,
        recording.has_b_frames,
        recording.damaged,
        dropped,
    )


def _mean_size(packets: Sequence[PacketRecord]) -> float | None:
    """Over whole GOPs where there are any, since a keyframe is many times as large as the rest."""
    keyframes = [index for index, packet in enumerate(packets) if packet.is_keyframe]
    if len(keyframes) > 1:
        packets = packets[keyframes[0] : keyframes[-1]]
    return sum(packet.size for packet in packets) / len(packets) if packets else None
