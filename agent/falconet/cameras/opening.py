"""Opening each kind of video source with FFmpeg, and naming what went wrong."""

import errno
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import av
from av.container import Flags, InputContainer

from falconet.cameras.address import Address
from falconet.cameras.decoded import MAX_PIXELS
from falconet.cameras.hardware import accelerator_for, is_gone
from falconet.errors import CameraError, CameraLoginError

# Camera firmware names its streams in any encoding. PyAV 19 accepts that by itself, and has
# dropped the argument that earlier versions need.
_ANY_METADATA: dict[str, Any] = (
    {"metadata_errors": "replace"} if int(av.__version__.partition(".")[0]) < 19 else {}
)
# Nearly all cameras have self-signed certificates, which FFmpeg 9 refuses by default.
_ALWAYS = {"max_pixels": str(MAX_PIXELS), "tls_verify": "0"}
_WELL_FORMED = {"format_whitelist": "mpjpeg,flv,live_flv,mpegts", "formatprobesize": "2048"}
# Playlists and numbered sequences (concat, hls, dash, image2) would open further files.
_SELF_CONTAINED = {
    "format_whitelist": "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,ivf,gif,h264,hevc,m4v,mjpeg,"
    "mpjpeg,jpeg_pipe,mpegvideo,yuv4mpegpipe,dhav"
}
_DEVICE_HINTS = {
    errno.ENOTTY: "it is not a V4L2 camera",
    errno.EACCES: "permission denied; add this user to the group 'video'",
    errno.EBUSY: "another program is using it",
    errno.EINVAL: "it does not capture video in the size and format asked for",
}


def open_container(address: Address) -> InputContainer:
    name, container_format, options = _recipe(address)
    is_web = name.startswith("http")
    accelerator = accelerator_for(address)

    def attempt(container_format: str | None, options: dict[str, str]) -> InputContainer:
        container: InputContainer = av.open(
            name,
            format=container_format,
            options=options | _ALWAYS,
            timeout=address.timeout if address.is_live else None,
            hwaccel=accelerator,
            **_ANY_METADATA,
        )
        return container

    started = time.monotonic()
    try:
        container = _open_web(attempt, options) if is_web else attempt(container_format, options)
    except av.FFmpegError as error:
        failure = explain(error, address, time.monotonic() - started)
        if accelerator and is_gone():  # PyAV opens the device here too, and never falls back
            return open_container(address)
        raise failure from None
    except RuntimeError:  # PyAV's way to say that the accelerator knows none of the streams
        raise CameraError(f"{address} holds no video that the hardware can decode") from None
    if is_web and container.size:
        container.close()
        raise CameraError(f"{address} serves a page, a snapshot or a recording, not a live stream")
    return container


def _open_web(
    attempt: Callable[[str | None, dict[str, str]], InputContainer], options: dict[str, str]
) -> InputContainer:
    """Many cameras get the multipart framing wrong. The bare reader finds the JPEGs in anything,
    but it comes second, as it knows that one has ended only when the next begins."""
    with suppress(av.InvalidDataError, av.ArgumentError, av.ExitError):
        container = attempt(None, options | _WELL_FORMED)
        if container.format.name != "mpjpeg" or container.streams.video[0].codec_context.width:
            return container
        container.close()
    return attempt("mjpeg", options | {"probesize": "32"})


def _recipe(address: Address) -> tuple[str, str | None, dict[str, str]]:
    place = address.place
    if address.is_device:
        # A blocking read of a V4L2 device ignores every timeout. The flag has no name in FFmpeg.
        options = {"fflags": f"+{Flags.non_block.value}", "fpsprobesize": "0"}
        if address.size:
            options["video_size"] = "{}x{}".format(*address.size)
        if address.input_format:
            options["input_format"] = address.input_format
        return str(place), "v4l2", options
    if isinstance(place, Path):
        # The prefix keeps a colon in the name from meaning a protocol; the list keeps a playlist
        # from reaching the network. Joined recordings may number their streams differently.
        options = {"protocol_whitelist": "file", "merge_pmt_versions": "1"}
        return f"file:{place}", None, options | (_SELF_CONTAINED if address.fence else {})
    if place.scheme.startswith("rtsp"):
        # Default probing takes seconds and then delivers the frames that it held back in a burst.
        options = {"probesize": "32", "allowed_media_types": "video"}
        return place.reveal(), "rtsp", options | {"rtsp_transport": address.transport}
    options = {"fpsprobesize": "0", "analyzeduration": "1000000"}
    return place.reveal(), None, options | {"protocol_whitelist": "http,https,httpproxy,tcp,tls"}


def explain(error: av.FFmpegError, address: Address, waited: float) -> CameraError:
    """Only `strerror` is quoted: the error's full text holds the URL with its password."""
    if isinstance(error, av.HTTPUnauthorizedError | av.HTTPForbiddenError):
        return CameraLoginError(f"{address} refused the user name or password ({error.strerror})")
    # FFmpeg reports a timeout as an interruption, as invalid data or as the end, by where it was.
    if address.is_live and waited >= address.timeout:
        return silence(address)
    if address.is_device and error.errno in _DEVICE_HINTS:
        return CameraError(f"cannot read {address}: {_DEVICE_HINTS[error.errno]}")
    if address.fence and error.errno == errno.EINVAL:
        return CameraError(f"{address} is a playlist or the like, which only the file may name")
    return CameraError(f"cannot read {address}: {error.strerror}")


def silence(address: Address) -> CameraError:
    return CameraError(f"{address} timed out: it sent no video for {address.timeout:g} s")
