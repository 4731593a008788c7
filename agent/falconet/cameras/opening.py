"""Opening each kind of video source with FFmpeg, and naming what went wrong."""

import errno
from pathlib import Path

import av
from av.container import Flags, InputContainer

from falconet.cameras.address import Address
from falconet.cameras.decoded import MAX_PIXELS
from falconet.errors import CameraError, CameraLoginError

_DEVICE_HINTS = {
    errno.ENOTTY: "it is not a V4L2 camera",
    errno.EACCES: "permission denied; add this user to the group 'video'",
    errno.EBUSY: "another program is using it",
    errno.EINVAL: "it does not capture video in the size and format asked for",
}


def open_container(address: Address) -> InputContainer:
    name, container_format, options = _recipe(address)
    container = av.open(
        name,
        format=container_format,
        options=options | {"max_pixels": str(MAX_PIXELS)},
        timeout=address.timeout if address.is_live else None,
        metadata_errors="replace",  # camera firmware names its streams in any encoding
    )
    if address.is_live and (container.duration or container.format.name == "hls"):
        # It would be read as fast as the network allows, and nearly every frame dropped.
        container.close()
        raise CameraError(f"{address} serves a recording or a snapshot, not a live stream")
    return container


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
        # from reaching the network.
        return f"file:{place}", None, {"protocol_whitelist": "file"}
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
    return CameraError(f"cannot read {address}: {error.strerror}")


def silence(address: Address) -> CameraError:
    return CameraError(f"{address} timed out: it sent no video for {address.timeout:g} s")
