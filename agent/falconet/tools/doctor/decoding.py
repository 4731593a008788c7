"""Whether this machine can decode video in hardware, and why a camera does not."""

import asyncio
from collections.abc import Iterator

from falconet.config.camera import CameraConfig
from falconet.config.schema import Config
from falconet.tasks import in_thread
from falconet.video import device_check, hwaccel
from falconet.video.decoding_devices import Api, DecodingDevice, find_devices
from falconet.video.hwaccel import API_NAMES
from falconet_drivers.checks import Finding, FixCommands

GET_VAAPI = (
    "sudo micromamba create -y -p /opt/falconet-vaapi -c conda-forge python=3.12 'av>=17.1' pip"
    "  # then install falconet there; see docs/cameras.md"
)


async def check_decoding(config: Config, fixes: FixCommands) -> list[Finding]:
    """Call this after the cameras have been read, because that shows which hardware fails."""
    try:
        async with asyncio.timeout(device_check.TIMEOUT_SECONDS):
            devices = await in_thread("doctor", find_devices)
    except TimeoutError:
        text = "a video driver does not answer, so the decoding devices are not known"
        return [Finding("warning", "decoders", text, "sudo dmesg  # look for the driver's errors")]
    findings = [await _check_device(device, fixes) for device in devices]
    if any(finding.status == "ok" for finding in findings):
        findings += _check_cameras(config, fixes)
    return findings


async def _check_device(device: DecodingDevice, fixes: FixCommands) -> Finding:
    """Never a fault. A camera that requires the device has a fault of its own."""
    subject = f"decoder {device.id}"
    if device.problem:
        text = f"{device.name} cannot decode video: {device.problem.reason}"
        advice = "if the CPU is too busy, lower each camera's fps, or use a smaller stream"
        return Finding("warning", subject, text, device.problem.fix or fixes.edit(advice))
    reasons, fix = [], None
    for api in device.apis:
        if not hwaccel.is_built_in(api):
            reasons.append(f"this build of FFmpeg has no {API_NAMES[api]}")
        elif error := await device_check.opening_error(device, api):
            reasons.append(f"{API_NAMES[api]} does not start ({error})")
            fix = fix or _driver_fix(device, api)
        else:
            text = f"{device.name} is ready, through {API_NAMES[api]}"
            codecs = f", for {' and '.join(device.codecs)}" if device.codecs else ""
            return Finding("ok", subject, text + codecs)
    text = f"{device.name} cannot decode video: {'; '.join(reasons)}"
    from_pypi = fixes.pip("install", "--reinstall", "av") + "  # PyPI's build has it"
    build_fix = GET_VAAPI if "vaapi" in device.apis else from_pypi
    return Finding("warning", subject, text, fix or build_fix)


def _driver_fix(device: DecodingDevice, api: Api) -> str:
    if api == "cuda":
        return "nvidia-smi  # must list the GPU; in a container, add the driver capability video"
    if api == "qsv":
        older = "for a GPU before the 11th Core generation, get VA-API; see docs/cameras.md"
        return f"sudo apt install libmfx-gen1.2 intel-media-va-driver  # {older}"
    if api == "vaapi":
        driver = "i965-va-driver" if "qsv" in device.apis else "mesa-va-drivers"
        return f"sudo apt install {driver}"
    return "sudo dmesg  # look for the decoder's errors"


def _check_cameras(config: Config, fixes: FixCommands) -> Iterator[Finding]:
    for name, camera in config.cameras.items():
        subject, attempts = f"camera {name}", hwaccel.attempts_of(camera.address.streams[-1])
        if not camera.enabled:
            continue
        if camera.decoder == "software":
            yield Finding("ok", subject, "is decoded in software, because its decoder key says so")
        elif attempts.chosen and attempts.chosen.is_wrapper and _prefers_software(camera):
            text = (
                "is decoded in software, which skips the frames that fps or motion leave out; "
                f"{API_NAMES[attempts.chosen.api]} would decode every frame "
                f"(to use it, set cameras.{name}.decoder to hardware)"
            )
            yield Finding("ok", subject, text)
        elif attempts.chosen:
            yield Finding("ok", subject, f"is decoded by {attempts.chosen}")
        elif camera.decoder == "auto" and attempts.reasons:
            text = f"is decoded in software: {attempts.reasons}"
            advice = (
                "have the camera send 8-bit H.264 of at most 1080p, "
                f"or set cameras.{name}.decoder to software"
            )
            yield Finding("warning", subject, text, fixes.edit(advice))


def _prefers_software(camera: CameraConfig) -> bool:
    """The doctor has read the camera without `fps` and `motion`."""
    allows_keyframe_only = bool(camera.motion and camera.motion.doze)
    return camera.decoder == "auto" and hwaccel.is_sparse(camera.fps, allows_keyframe_only)
