"""Which hardware may decode a camera's stream, and how FFmpeg is told to use it.

FFmpeg has two kinds of hardware decoder. With CUDA and VA-API, its own decoder parses the stream,
and gives each picture to the device that it was told to open. Quick Sync and V4L2 M2M are
*wrappers*: the vendor's code gets the whole stream, and FFmpeg takes the first device that fits.
"""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import cast

import av
from av.codec.hwaccel import HWAccel, hwdevices_available
from av.video.codeccontext import VideoCodecContext

from falconet.errors import CameraError
from falconet.video.address import Address
from falconet.video.decoded import DECODER_DEADLINE, MAX_PIXELS
from falconet.video.decoding_devices import Api, DecodingDevice, find_devices

API_NAMES: dict[Api, str] = {
    "cuda": "NVDEC",
    "vaapi": "VA-API",
    "qsv": "Quick Sync",
    "v4l2m2m": "V4L2 M2M",
}
RETRY_SECONDS = 600.0  # until `auto` tries hardware again that has failed on a camera
RESCAN_SECONDS = 10.0  # a search takes a millisecond, and a short file opens again for each loop
MAX_REMEMBERED_CAMERAS = 4096
MAX_SPARSE_FPS = 1.0  # most cameras send a keyframe every second or two

_DEVICE_OPTIONS: dict[Api, dict[str, object]] = {
    # Without this, CUDA would create a context, of some hundred megabytes, for each camera.
    "cuda": {"primary_ctx": "1"},
    # Without this, FFmpeg would try an X11 display next, which may be on another GPU.
    "vaapi": {"connection_type": "drm"},
}
_WRAPPER_OPTIONS: dict[Api, dict[str, str]] = {
    "qsv": {"async_depth": "1"},  # the default, 4, delays each frame by three more
    "v4l2m2m": {"num_output_buffers": "4"},  # a slow device would hide a backlog of 16 packets
}
_WRAPPED_CODECS = "h264", "hevc"  # for these, falconet can see that the parameters change


@dataclass(frozen=True)
class DecodingMethod:
    """One API on one device."""

    api: Api
    device: str
    """Its ID. If FFmpeg chooses among several, all their IDs."""
    node: str = ""
    max_size: tuple[int, int] | None = field(default=None, compare=False)

    def __str__(self) -> str:
        return f"{API_NAMES[self.api]} on {self.device}"

    @property
    def is_wrapper(self) -> bool:
        return self.api in _WRAPPER_OPTIONS

    def create(self, codec: str) -> VideoCodecContext:
        """A decoder that never falls back to software. Raises FFmpegError."""
        if self.is_wrapper:
            context = av.CodecContext.create(f"{codec}_{self.api}", "r")
        else:
            device = HWAccel(self.api, self.node, False, _DEVICE_OPTIONS[self.api])
            context = av.CodecContext.create(codec, "r", device)
        # The wrappers convert timestamps to their own units. V4L2 loses them without a time base.
        options = {"max_pixels": str(MAX_PIXELS), "pkt_timebase": "1/25"}
        context.options = options | _WRAPPER_OPTIONS.get(self.api, {})
        context.thread_count = 1
        return cast(VideoCodecContext, context)


@dataclass
class Attempts:
    """What this process has tried for one camera."""

    chosen: DecodingMethod | None = None
    logged: DecodingMethod | None = None
    refusals: Sequence[str] = ()
    """Why each device or API was not tried."""
    failures: dict[DecodingMethod, tuple[str, float]] = field(default_factory=dict)
    """The reason, and the time on the monotonic clock."""

    @property
    def reasons(self) -> str:
        failed = [f"{method} {reason}" for method, (reason, _) in self.failures.items()]
        return "; ".join([*failed, *self.refusals])

    def note_failure(self, method: DecodingMethod, reason: str) -> None:
        self.chosen, self.failures[method] = None, (reason, time.monotonic())


@lru_cache(MAX_REMEMBERED_CAMERAS)
def attempts_of(address: Address) -> Attempts:
    """The same object for each connection to the camera."""
    return Attempts()


def is_sparse(fps: float | None, allows_keyframe_only: bool) -> bool:
    """Whether software may decode little more than the keyframes of such a camera."""
    return allows_keyframe_only or (fps is not None and fps <= MAX_SPARSE_FPS)


def methods_for(address: Address, codec: str, sparse: bool = False) -> list[DecodingMethod]:
    """Those to try, in order. Raises CameraError if there is none, and hardware is required.

    A wrapper decodes every frame, so `auto` does not use one for a `sparse` camera.
    """
    if address.decoder == "software" or (address.decoder, codec) == ("auto", "rawvideo"):
        return []
    with DECODER_DEADLINE:
        if address.decoder == "auto":
            devices = _recent_devices(time.monotonic() // RESCAN_SECONDS)
        else:
            devices = find_devices()
    found: list[DecodingMethod] = []
    refusals: list[str] = []
    for device in devices:
        if not address.names_decoder or device.id.lower() == address.decoder.lower():
            usable, reasons = _methods_of(device, codec, devices, address.names_decoder)
            found += (method for method in usable if method not in found)
            refusals += (f"{device.id}: {reason}" for reason in reasons)

    attempts, since = attempts_of(address), time.monotonic() - RETRY_SECONDS
    failed = {key: value for key, value in attempts.failures.items() if value[1] > since}
    attempts.chosen, attempts.refusals, attempts.failures = None, refusals, failed
    if address.decoder == "auto":
        return [one for one in found if one not in failed and not (sparse and one.is_wrapper)]
    if found:
        return sorted(found, key=failed.__contains__)
    if refusals:
        raise refusal(address, attempts.reasons)
    if not devices:
        raise refusal(address, "this machine has no decoding device")
    present = ", ".join(device.id for device in devices)
    raise refusal(address, f"there is no such device; the decoding devices are: {present}")


@lru_cache(1)
def _recent_devices(period: float) -> list[DecodingDevice]:
    """Searches again when `period` changes."""
    return find_devices()


def refusal(address: Address, reason: str) -> CameraError:
    if address.names_decoder:
        return CameraError(f"{address} is to be decoded by {address.decoder}, but {reason}")
    return CameraError(f"{address} is to be decoded by hardware, but {reason}")


def is_built_in(api: Api, codec: str = "h264") -> bool:
    """Whether this build of FFmpeg has the API, for this codec."""
    if api in _WRAPPER_OPTIONS:
        return codec in _WRAPPED_CODECS and f"{codec}_{api}" in av.codecs_available
    if api not in hwdevices_available() or codec not in av.codecs_available:
        return False
    configs = av.Codec(codec, "r").hardware_configs
    return any(config.is_supported and config.device_type.name == api for config in configs)


def _methods_of(
    device: DecodingDevice, codec: str, devices: Sequence[DecodingDevice], is_named: bool
) -> tuple[list[DecodingMethod], list[str]]:
    """With the reason for each of its APIs that is left out."""
    if device.problem:
        return [], [device.problem.reason]
    if not _may_decode(device, codec):
        return [], [f"it does not decode {codec}"]
    found, reasons = [], []
    for api in device.apis:
        name = API_NAMES[api]
        if not is_built_in(api):
            reasons.append(f"this build of FFmpeg has no {name}")
        elif not is_built_in(api, codec):
            reasons.append(f"{name} is not used for {codec}")
        elif api not in _WRAPPER_OPTIONS:
            found.append(DecodingMethod(api, device.id, device.node))
        else:
            ids = [other.id for other in devices if _wrapper_may_take(other, api, codec)]
            if is_named and set(ids) != {device.id}:
                reasons.append(f"FFmpeg's {name} cannot choose between {' and '.join(ids)}")
            else:
                found.append(DecodingMethod(api, " or ".join(ids), max_size=device.max_size))
    return found, reasons


def _may_decode(device: DecodingDevice, codec: str) -> bool:
    return device.codecs is None or codec in device.codecs


def _wrapper_may_take(device: DecodingDevice, api: Api, codec: str) -> bool:
    can_open = os.access(device.node, os.R_OK | os.W_OK)
    return api in device.apis and _may_decode(device, codec) and can_open
