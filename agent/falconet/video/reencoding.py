"""Decodes a cut and encodes it as H.264: for privacy, or for a codec that browsers do not play."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from fractions import Fraction
from typing import Any

import av
import numpy as np
from av.video.codeccontext import VideoCodecContext
from numpy.typing import NDArray

from falconet.errors import CameraError, PrivacyError
from falconet.preprocess import Frame, Preprocessor, crop_size
from falconet.video import mp4
from falconet.video.clip_cutting import Cut
from falconet.video.decoder import DecoderOutput
from falconet.video.main_stream import MainStream
from falconet.video.metadata import Redaction
from falconet.video.nal import NalRole
from falconet.video.timing import Sampler

MAX_SIDE = 960
MAX_RATE = 10.0
# The bit rate is limited, so a clip of the greatest length stays below 40 MiB.
_X264 = {"preset": "superfast", "crf": "26", "maxrate": "2M", "bufsize": "4M", "g": "20", "bf": "0"}
_BT601, _LIMITED_RANGE = 6, 1  # what FFmpeg converts BGR to; a browser would guess BT.709


def chosen_packets(clip: Cut) -> list[int]:
    """The indexes of those that are encoded again: MAX_RATE a second, and each event's.

    The frames between a keyframe and the start are only decoded.
    """
    sampler, of_events = Sampler(MAX_RATE), {index for _, index in clip.events}
    shown = sorted(range(len(clip.times)), key=clip.times.__getitem__)
    first = max((time for time in clip.times if time <= clip.start + 1e-6), default=0)
    shown = [index for index in shown if clip.times[index] >= first]
    return [index for index in shown if sampler.takes(clip.times[index]) or index in of_events]


def reencode(
    clip: Cut,
    stream: MainStream,
    redactions: Mapping[int, Redaction | None],
    pace: Callable[[], None],
) -> mp4.ClipFile:
    """`redactions` has a key for each of `chosen_packets`. `pace` is called for each packet.

    A frame that must be withheld is black. Raises PrivacyError if all are, and CameraError.
    """
    origin = min(clip.times[index] for index in redactions)
    clip = replace(clip, times=[time - origin for time in clip.times])
    encoder, withheld, shown = None, None, 0
    packets: list[av.Packet[Any]] = []
    for index, frame in _frames(clip, stream, redactions, pace):
        encoder = encoder or _new_encoder(frame)
        picture = _picture(frame, encoder.width, encoder.height)
        try:
            if redaction := redactions[index]:
                redaction(picture)
            shown += 1
        except PrivacyError as error:
            withheld, picture = error, np.zeros_like(picture)
        encoded = av.VideoFrame.from_ndarray(picture, "bgr24").reformat(format="yuv420p", threads=1)
        encoded.time_base = mp4.TIME_BASE
        # The file starts at 0 even if its first frames are damaged, so that the offsets hold.
        encoded.pts = round(clip.times[index] * mp4.TICKS) if encoder.is_open else 0
        packets += encoder.encode(encoded)
    if not (encoder and shown):
        raise withheld or CameraError("none of its frames can be decoded")
    packets += encoder.encode(None)
    samples = [mp4.Sample(bytes(p), (p.pts or 0) / mp4.TICKS, p.is_keyframe) for p in packets]
    track = mp4.TrackFormat("h264", encoder.extradata or b"", encoder.width, encoder.height)
    return mp4.write(clip, track, [sample.time for sample in samples], iter(samples))


def _frames(
    clip: Cut, stream: MainStream, wanted: Mapping[int, object], pace: Callable[[], None]
) -> Iterator[tuple[int, Frame]]:
    """Upright and in the order of showing, each with the index of its packet."""
    decoder = mp4.decoder_for(clip.packets[0], stream)
    has_sets, has_timestamps = any(clip.packets[0].parameter_sets or ()), clip.has_timestamps

    def outputs() -> Iterator[object]:
        for index, one in enumerate(clip.packets):
            pace()
            skip = has_timestamps and index not in wanted
            if skip and stream.codec == "mjpeg":
                continue
            packet = mp4.decodable(one, stream, has_sets)
            packet.pts = index
            skip &= decoder.nal_parser.role(memoryview(packet)) is NalRole.NON_REFERENCE
            yield from decoder.decode(packet, skip)
        yield from decoder.flush()

    last = -1.0
    decoded = (output for output in outputs() if isinstance(output, DecoderOutput))
    for count, output in enumerate(decoded):
        # Without timestamps, the n-th frame that the decoder gives has the n-th time.
        index = output.frame.pts if has_timestamps else count
        if index is not None and index in wanted and clip.times[index] > last:
            last = clip.times[index]
            yield index, decoder.to_frame(output)


def _new_encoder(frame: Frame) -> VideoCodecContext:
    shape = crop_size(frame)  # in square pixels
    scale = min(1, MAX_SIDE / max(shape))
    encoder = av.CodecContext.create("libx264", "w")
    encoder.width, encoder.height = (max(2, round(side * scale / 2) * 2) for side in shape)
    encoder.pix_fmt, encoder.colorspace, encoder.color_range = "yuv420p", _BT601, _LIMITED_RANGE
    encoder.time_base, encoder.framerate = mp4.TIME_BASE, Fraction(MAX_RATE)
    encoder.thread_count, encoder.options = 1, dict(_X264)
    encoder.flags |= av.codec.context.Flags.global_header
    return encoder


def _picture(frame: Frame, width: int, height: int) -> NDArray[np.uint8]:
    shrink = Preprocessor(width, height, order="bgr", layout="nhwc", dtype="uint8")
    picture: NDArray[np.uint8] = shrink(frame)[0]
    return picture
