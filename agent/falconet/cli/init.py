"""`falconet init`."""

import itertools
import shlex
import shutil
import socket
import sys
from argparse import Namespace
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from falconet.cli.cameras_input import (
    find_devices,
    login_of,
    user_without_password,
    with_login,
)
from falconet.cli.demo_samples import FASTESTDET
from falconet.cli.signals import new_loop
from falconet.config.camera import CameraConfig
from falconet.config.load import from_flags
from falconet.config.schema import MAX_CAMERAS, Config
from falconet.config.values import check_name
from falconet.devices.inventory import survey
from falconet.devices.names import must_be_named
from falconet.errors import CameraError, ConfigError, ModelError
from falconet.systemd.install import sudo_command
from falconet.tools.cameras import config_files
from falconet.tools.cameras.detector import (
    FPS,
    YOLOX_NANO,
    Detector,
    DetectorCost,
    busy_warning,
    measure_detector,
)
from falconet.tools.cameras.first_config import Credentials, NewCamera, camera_name, config_text
from falconet.tools.cameras.found import Login, OnvifDevice
from falconet.tools.cameras.trial import StreamTrial
from falconet.urls import scheme_of
from falconet_drivers.cores import usable_cores

HTTP_PORT = 8080
DETECTORS = (
    YOLOX_NANO,
    Detector(FASTESTDET.url, FASTESTDET.sha256, f"FastestDet ({FASTESTDET.credit})"),
)
"""The most accurate first, and the fastest last."""


def main(arguments: Namespace) -> int:
    config = arguments.output or config_files.default_path()
    config_files.check_writable(config, arguments.force)
    credentials = Credentials(config_files.stored_credentials(config))
    cameras = [_named_camera(words) for words in arguments.camera]
    if len({camera.name.casefold() for camera in cameras}) < len(cameras):
        raise ConfigError("two cameras have the same name")
    detectors = [_own_detector(arguments.model)] if arguments.model else DETECTORS
    if config_files.is_for_service(config):
        _check_files_for_service(cameras, detectors)
    login = _add_login(cameras, arguments)
    if warning := busy_warning():
        _say(f"warning: {warning}")
    # Before the cameras, so that a missing model does not cost a try of their login.
    cost = _first_usable(detectors)
    devices = find_devices(arguments, login) if arguments.addresses or not cameras else []
    for device in devices:
        _add_channels(device, login, cameras)
    working = _try_streams(cameras)
    cost, fps = _fit(cost, detectors, working)
    _note_unused_accelerators(cost)
    port = _free_port()
    text = config_text(cameras, cost, fps, port, credentials, config_files.check_command(config))
    if backup := config_files.write(config, text, credentials.used, arguments.force):
        print(f"The earlier {config} is kept as {backup}.")
    print(f"Wrote {config}. Cameras that work: {len(working)}, each analysed at {fps} fps.")
    _print_next_steps(config, bool(credentials.used), port)
    disabled, failed = len(cameras) - len(working), sum(bool(d.problems) for d in devices)
    if disabled or failed:
        raise CameraError(
            f"the config runs, but is not complete. Disabled cameras: {disabled}. "
            f"Devices with a problem: {failed}. The causes are above"
        )
    return 0


def _say(text: str) -> None:
    print(text, flush=True)


def _named_camera(words: Sequence[str]) -> NewCamera:
    if len(words) not in (2, 3) or scheme_of(words[0]):
        raise ConfigError("--camera takes a name, a URL, and optionally the substream's URL")
    name, *urls = words
    try:
        check_name(name)
    except ValueError as error:
        raise ConfigError(f"--camera: {error}") from None
    camera = from_flags(CameraConfig, dict(zip(("url", "substream"), urls, strict=False)))
    return NewCamera(name, camera.url, camera.substream)


def _own_detector(source: str) -> Detector:
    return Detector(source if scheme_of(source) else str(Path(source).expanduser().absolute()))


def _check_files_for_service(cameras: Sequence[NewCamera], detectors: Sequence[Detector]) -> None:
    named = [Path(each.source) for each in detectors if not scheme_of(each.source)]
    named += [u for c in cameras for u in (c.url, c.substream) if isinstance(u, Path)]
    for file in named:
        if file.is_file() or file.is_dir():
            config_files.check_readable_by_service(file)


def _add_login(cameras: Sequence[NewCamera], arguments: Namespace) -> Login | None:
    streams = [url for camera in cameras for url in (camera.url, camera.substream) if url]
    users = set(filter(None, [arguments.user, *map(user_without_password, streams)]))
    if len(users) > 1:
        raise ConfigError("only one password can be asked for, but several users are named")
    login = login_of(arguments, next(iter(users), None))
    # A user in one URL is for that camera only. --user is for all.
    for camera in cameras:
        if arguments.user or user_without_password(camera.url):
            camera.url = with_login(camera.url, login)
        if camera.substream and (arguments.user or user_without_password(camera.substream)):
            camera.substream = with_login(camera.substream, login)
    return login if arguments.user else None


def _measure(detector: Detector) -> DetectorCost:
    _say(f"Measuring {detector.title or 'the detector'}.")
    cost = measure_detector(detector)
    _say(f"  {cost.seconds * 1000:.1f} ms for a frame, on {cost.device} ({cost.backend})")
    return cost


def _first_usable(detectors: Sequence[Detector]) -> DetectorCost:
    if len(detectors) == 1:
        return _measure(detectors[0])
    for detector in detectors:
        try:
            return _measure(detector)
        except ModelError as error:
            _say(f"  {error}")
    raise ModelError(
        "no detector could be fetched; on a box with no internet, bring one and give --model FILE, "
        f"such as {detectors[0].source}"
    )


def _add_channels(device: OnvifDevice, login: Login | None, cameras: list[NewCamera]) -> None:
    for kind, texts in (("note", device.notes), ("problem", device.problems)):
        for text in texts:
            _say(f"{device.url}: {kind}: {text}")
    for channel in device.channels:
        name = camera_name(device, channel, [camera.name for camera in cameras])
        camera = NewCamera(name, with_login(channel.main.url, login))
        if channel.substream:
            camera.substream = with_login(channel.substream.url, login)
        camera.comments.append(
            f"{device.model or 'ONVIF'} at {device.url}, channel {channel.number}"
        )
        cameras.append(camera)


def _try_streams(cameras: Sequence[NewCamera]) -> list[NewCamera]:
    """Returns those that work."""
    if len(cameras) > MAX_CAMERAS:
        raise ConfigError(f"there are {len(cameras)} cameras, and a config takes {MAX_CAMERAS}")
    trial = StreamTrial()
    for camera in cameras:
        trial.check(camera)
        _say(f"{camera.name}: {camera.comments[-1]}")
    if not (working := [camera for camera in cameras if camera.enabled]):
        raise CameraError("no camera works, so nothing was written")
    return working


def _fit(
    cost: DetectorCost, detectors: Sequence[Detector], cameras: Sequence[NewCamera]
) -> tuple[DetectorCost, int]:
    """A faster detector is better than fewer frames, because tracks break at a low rate."""
    decoding = sum(camera.decode_cores for camera in cameras) / len(cameras)
    box = len(cameras), usable_cores(), decoding
    for faster in itertools.islice(detectors, detectors.index(cost.detector) + 1, None):
        if cost.fps_for(*box) < FPS:
            _say(f"That detector is too slow for {len(cameras)} cameras at {FPS} fps.")
            try:
                cost = max(
                    cost, _measure(faster), key=lambda each: (each.fps_for(*box), -each.seconds)
                )
            except ModelError as error:
                _say(f"  {error}")
    if not cost.fps_for(*box):
        _say(
            "warning: this box is too slow for these cameras even at 1 fps, so it will drop frames"
        )
    return cost, max(1, cost.fps_for(*box))


def _note_unused_accelerators(cost: DetectorCost) -> None:
    if cost.device != "cpu":
        return
    for device in new_loop().run_until_complete(survey(Config().all_drivers())).devices:
        if device.kind != "cpu" and not must_be_named(device):
            cause = device.reason or "it may need its own model file; see docs/devices.md"
            _say(f"note: {device.id} is not used: {cause}")


def _free_port() -> int:
    for port in range(HTTP_PORT, HTTP_PORT + 100):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    return HTTP_PORT


def _print_next_steps(config: Path, has_credentials: bool, port: int) -> None:
    falconet = (
        "falconet" if shutil.which("falconet") else f"{shlex.quote(sys.executable)} -m falconet"
    )
    folder = config_files.credentials_folder(config)
    if has_credentials:
        print(f"The secrets are in {folder}.")
    print("\nNext:")
    if config_files.is_for_service(config):
        print(f"  {sudo_command(Path(sys.executable))} service install")
        print("  sudo systemctl enable falconet && sudo systemctl restart falconet")
    else:
        variable = f"CREDENTIALS_DIRECTORY={shlex.quote(str(folder))} " if has_credentials else ""
        print(f"  {variable}{falconet} run -c {shlex.quote(str(config))}")
    print(f"Then open http://127.0.0.1:{port} on this box.", flush=True)
