"""Opening each kind of video source with FFmpeg."""

import time
from collections import deque
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import av
import structlog
from av.container import Flags, InputContainer

from falconet.errors import CameraError
from falconet.video import content, diagnosis, login
from falconet.video.address import Address
from falconet.video.bytestream import ByteStream
from falconet.video.decoded import MAX_PIXELS

# USB 2 carries raw video of this size at full speed. At 1080p it carries 5 frames a second.
LARGEST_FAST_RAW_PIXELS = 640 * 480
MAX_DEVICE_BUFFERS = 256  # as many as FFmpeg asks a V4L2 driver for
FULL_RATE = 24
# A relay may start its stream in the middle of a JPEG.
MAX_BYTES_BEFORE_JPEG = 4 << 20

# Camera firmware names its streams in any encoding. PyAV 19 accepts that by itself, and has
# dropped the argument that earlier versions need.
_ANY_METADATA: dict[str, Any] = (
    {"metadata_errors": "replace"} if int(av.__version__.partition(".")[0]) < 19 else {}
)
# Nearly all cameras have self-signed certificates, which FFmpeg 9 refuses by default.
_ALWAYS = {"max_pixels": str(MAX_PIXELS), "tls_verify": "0"}
_SHORT_PROBE = {"fpsprobesize": "0", "analyzeduration": "1000000"}
_WELL_FORMED = {"format_whitelist": "mpjpeg,flv,live_flv,mpegts", "formatprobesize": "2048"}
# FLV's streams appear only while FFmpeg probes, too late to be given `max_pixels`. So it may not
# decode while it probes.
_NO_DECODING = {"codec_whitelist": "none"}
# Playlists and numbered sequences (concat, hls, dash, image2) would open further files.
_SELF_CONTAINED = {
    "format_whitelist": "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,ivf,gif,h264,hevc,m4v,mjpeg,"
    "mpjpeg,jpeg_pipe,mpegvideo,yuv4mpegpipe,dhav"
}


def open_container(address: Address, socket_timeout: bool = False) -> InputContainer:
    """For a source that FFmpeg reads itself.

    PyAV's timeout takes the GIL three times for each RTP packet, which is 1000 times a second at
    4 Mbit/s. `socket_timeout` avoids that, for RTSP over TCP. But a read then never ends while the
    server sends only RTCP.
    """
    started = time.monotonic()
    try:
        if address.is_device:
            return _open_device(address)
        return _open(address, *_open_arguments(address), socket_timeout)
    except av.FFmpegError as error:
        raise diagnosis.of_opening(error, address, time.monotonic() - started) from None


def open_received(address: Address, data: ByteStream) -> InputContainer:
    """For HTTP and SRT. `data` has received the start of the second JPEG, if it holds any.

    Many cameras get the multipart framing wrong. The bare reader finds the JPEGs in anything, but
    it comes second, as it knows that one has ended only when the next begins.
    """
    head = bytes(data.received[: content.HEAD_BYTES])
    before, jpeg, _ = head.partition(content.JPEG_START)
    # Without one of these, FFmpeg's multipart reader would wait for ever for the end of a part.
    is_framed = b"content-length" in before.lower() or b"\r\n--" in data.received[len(before) :]
    try:
        if is_framed or not jpeg or not before.lstrip().startswith(b"--"):
            try:
                options = _SHORT_PROBE | _WELL_FORMED | _guard_for(head)
                container = _open(address, data, None, options)
                is_multipart = container.format.name == "mpjpeg"
                if not is_multipart or container.streams.video[0].codec_context.width:
                    return container
                container.close()
            except (av.InvalidDataError, av.ArgumentError):
                if not jpeg and (data.failure or content.is_mp4(head)):
                    raise
                if not _receive_jpeg_start(data):
                    raise diagnosis.not_video(address, content.describe(head)) from None
        return _open(address, data, "mjpeg", _SHORT_PROBE | {"probesize": "32"})
    except av.FFmpegError:
        raise data.failure or diagnosis.not_video(address, content.describe(head)) from None


def _receive_jpeg_start(data: ByteStream) -> bool:
    searched = 0
    while data.received.find(content.JPEG_START, searched) < 0:
        searched = max(0, len(data.received) - 2)  # a marker may be cut in two
        if searched > MAX_BYTES_BEFORE_JPEG or not data.fetch():
            return False
    return True


def _open(
    address: Address,
    source: str | ByteStream,
    container_format: str | None,
    options: dict[str, str],
    socket_timeout: bool = False,
) -> InputContainer:
    timeout: tuple[float, float | None] | None = None
    if isinstance(source, ByteStream):
        source.rewind()
    elif socket_timeout:
        timeout = address.first_timeout, None
        options = options | {"timeout": str(round(address.timeout * 1e6))}
    elif address.is_live:
        timeout = address.first_timeout, address.timeout
    container: InputContainer = av.open(
        source,
        "r",
        format=container_format,
        options=options | _ALWAYS,
        timeout=timeout,
        **_ANY_METADATA,
    )
    return container


def _open_device(address: Address) -> InputContainer:
    """A driver that lacks a size gives another, and FFmpeg does the same for a raw format."""

    def in_mode(size: tuple[int, int] | None, input_format: str | None) -> InputContainer:
        # A blocking read of a V4L2 device ignores every timeout. The flag has no name in FFmpeg.
        options = {"fflags": f"+{Flags.non_block.value}", "fpsprobesize": "0"}
        if size:
            options["video_size"] = "{}x{}".format(*size)
        if input_format:
            options["input_format"] = input_format
        return _open(address, str(address), "v4l2", options)

    container = in_mode(address.size, wanted := address.input_format)
    name, size, rate = _mode_of(container)
    is_raw = container.streams.video[0].codec_context.name == "rawvideo"
    if wanted and is_raw and wanted != "rawvideo" and av.VideoFormat(wanted).name != name:
        _close_device(container)
        raise CameraError(f"{address} does not have the format {wanted}; it offers {name} instead")
    if address.size and address.size != size:
        structlog.get_logger().warning(
            "the camera lacks this size, and gives another",
            source=str(address),
            asked="{}x{}".format(*address.size),
            given="{}x{}".format(*size),
        )
    if wanted or not is_raw or rate >= FULL_RATE or size[0] * size[1] <= LARGEST_FAST_RAW_PIXELS:
        return container
    _close_device(container)
    with suppress(av.ArgumentError):  # it has no MJPEG
        container = in_mode(size, "mjpeg")
        _, new_size, new_rate = _mode_of(container)
        if new_size == size and new_rate >= rate:
            return container
        _close_device(container)
    return in_mode(size, name)


def _close_device(container: InputContainer) -> None:
    """First discards the frames that probing has read: they hold the driver's buffers."""
    with suppress(av.FFmpegError):  # as when no further frame is ready
        deque(islice(container.demux(), MAX_DEVICE_BUFFERS), maxlen=0)
    container.close()


def _mode_of(container: InputContainer) -> tuple[str, tuple[int, int], float]:
    """A V4L2 camera's pixel format, size and frames a second."""
    stream = container.streams.video[0]
    codec = stream.codec_context
    return codec.pix_fmt or "", (codec.width, codec.height), float(stream.average_rate or 0)


def _open_arguments(address: Address) -> tuple[str, str | None, dict[str, str]]:
    location = address.location
    if isinstance(location, Path):
        # The prefix keeps a colon in the name from meaning a protocol; the list keeps a playlist
        # from reaching the network. Joined recordings may number their streams differently.
        options = {"protocol_whitelist": "file", "merge_pmt_versions": "1"}
        options |= _guard_for(content.head_of(location) or b"")
        return f"file:{location}", None, options | (_SELF_CONTAINED if address.allowlist else {})
    is_rtsp = location.scheme.startswith("rtsp")
    name = replace(location, username=None, password=None).reveal()
    if location.username is not None:
        name = name.replace(
            "://", f"://{(login.for_rtsp if is_rtsp else login.for_rtmp)(location)}@", 1
        )
    if is_rtsp:
        # Default probing takes seconds and then delivers the frames that it held back in a burst.
        options = {"probesize": "32", "allowed_media_types": "video"}
        return name, "rtsp", options | {"rtsp_transport": address.transport}
    options = {"protocol_whitelist": "rtmp,rtmps,tcp,tls,httpproxy"}
    return name, "live_flv", options | _SHORT_PROBE | _NO_DECODING


def _guard_for(head: bytes) -> dict[str, str]:
    return _NO_DECODING if head.startswith(b"FLV") else {}
