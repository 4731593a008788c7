"""Runs all the checks of `falconet doctor`."""

import asyncio
import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory

from uv import find_uv_bin

from falconet.config.schema import Config
from falconet.tools.doctor import decoding, drivers, hardware, models, network, outputs
from falconet_drivers.checks import Finding, FixCommands

CAMERAS_AT_ONCE = 16


async def checkup(config: Config, file: Path | None) -> list[Finding]:
    fixes = FixCommands(str(file) if file else None, find_uv_bin())
    camera_limit = asyncio.Semaphore(CAMERAS_AT_ONCE)

    async def check_camera(name: str) -> list[Finding]:
        async with camera_limit:
            return await network.check_camera(name, config.cameras[name].address, fixes)

    enabled = [name for name, camera in config.cameras.items() if camera.enabled]
    local, broker, cameras = await asyncio.gather(
        _check_drivers_and_models(config, fixes),
        network.check_broker(config.mqtt, fixes),
        asyncio.gather(*map(check_camera, enabled)),
    )
    networked = [broker, *(finding for findings in cameras for finding in findings)]
    decoders = await decoding.check_decoding(config, fixes)
    local += outputs.check_outputs(config, fixes)
    return [check_state_dir(config.agent.state_dir, fixes), *local, *networked, *decoders]


async def _check_drivers_and_models(config: Config, fixes: FixCommands) -> list[Finding]:
    findings, found = await drivers.check_drivers(config, fixes)
    findings += (hardware.check_device(device, fixes) for device in found.devices)
    labels, checks = {}, {}
    with usable_state_dir(config) as folder:
        for name, model in config.models.items():
            findings += hardware.check_model(name, model, found, fixes)
            checked = await models.check_model(name, config, folder, found, fixes)
            findings += checked.findings
            labels[name], checks[name] = checked.labels, checked
    findings += models.check_pairs(config, checks, fixes)
    return [*findings, *models.check_labels(config, labels, fixes)]


@contextmanager
def usable_state_dir(config: Config) -> Iterator[Path]:
    """The state folder, or a temporary one if that belongs to another user."""
    state_dir = config.agent.state_dir
    with TemporaryDirectory() if _is_another_users(state_dir) else nullcontext(state_dir) as folder:
        yield Path(folder)


def _is_another_users(folder: Path) -> bool:
    """That user could not write to the subfolders that a download or a compile would leave."""
    try:
        return folder.stat().st_uid not in (0, os.geteuid())
    except OSError:
        return False


def check_state_dir(folder: Path, fixes: FixCommands) -> Finding:
    """Only a warning: with local models the service runs without it, but starts more slowly."""
    if _is_another_users(folder):
        text = f"{folder} belongs to another user, so models are downloaded again, and not kept"
        owner = shlex.quote(f"#{folder.stat().st_uid}")
        return Finding("warning", "state", text, f"sudo -u {owner} {fixes.falconet('doctor')}")
    places = (folder.absolute(), *folder.absolute().parents)
    nearest = next(place for place in places if os.access(place, os.F_OK))
    if nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK):
        return Finding("ok", "state", f"{folder} can be written")
    text = f"{folder} cannot be written, so no model can be downloaded or cached"
    fix = f"sudo install -d -o {os.getuid()} {shlex.quote(str(folder))}"
    return Finding("warning", "state", text, fix)
