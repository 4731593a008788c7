"""The checks of `doctor` that open no camera and no device. A running agent starts this process.

It reads the agent's config and its survey of devices on stdin, and prints the findings as JSON.
"""

import asyncio
import json
import os
import pickle
import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

from uv import find_uv_bin

from falconet.config.schema import Config
from falconet.devices.survey import Survey
from falconet.tools.doctor import checkup, drivers, hardware, outputs
from falconet_drivers.checks import Finding, FixCommands

LOW_DISK_BYTES = 256 << 20


async def check(config: Config, survey: Survey, file: Path) -> list[Finding]:
    fixes = FixCommands(str(file), find_uv_bin())
    findings = [checkup.check_state_dir(config.agent.state_dir, fixes), *_check_disk(config)]
    if survey.pending:
        names = ", ".join(driver.name for driver in survey.pending)
        text = f"{names} did not list their devices yet, so drivers and devices are not checked"
        findings.append(Finding("warning", "drivers", text))
    else:
        findings += (await drivers.check_drivers(config, fixes, survey))[0]
        findings += (hardware.check_device(device, fixes) for device in survey.devices)
        for name, model in config.models.items():
            findings += hardware.check_model(name, model, survey, fixes)
    return [*findings, *outputs.check_outputs(config, fixes)]


def _check_disk(config: Config) -> Iterator[Finding]:
    with suppress(OSError):  # the check of the state folder reports it
        free = shutil.disk_usage(config.agent.state_dir).free
        finding = Finding("ok", "disk", f"{free >> 20} MiB are free for the state folder")
        yield finding if free >= LOW_DISK_BYTES else replace(finding, status="warning")


if __name__ == "__main__":
    os.nice(10)  # the cameras come first
    found = asyncio.run(check(*pickle.load(sys.stdin.buffer)))
    print("\n" + json.dumps([asdict(finding) for finding in found]))
