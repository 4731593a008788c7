"""`pytest -m hardware`: conformance on each accelerator in this box, by each driver that reads ONNX.

FALCONET_CONFIG may name a config, for its `drivers` and its state folder.
"""

import asyncio
import functools
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from falconet.config.load import load_or_default
from falconet.devices.inventory import survey
from rig import ROOT, conformance, need
from stand_ins.ipus import Ipus


@functools.cache
def pairs():
    config = os.environ.get("FALCONET_CONFIG")
    found = asyncio.run(survey(load_or_default(config and Path(config)).all_drivers()))
    return {
        f"{device.id} by {driver.name}": (device.id, driver)
        for device in found.devices
        if device.kind != "cpu" and device.state == "ready"
        for driver in found.drivers_for(device, None, "onnx")
    }


def pytest_generate_tests(metafunc):
    if "pair" in metafunc.fixturenames:
        found = pairs() if metafunc.config.option.markexpr == "hardware" else {}
        metafunc.parametrize("pair", found.values() or [None], ids=found or ["none"], scope="class")


@pytest.mark.hardware
class TestPresentDevice(conformance.Conformance):
    tolerance = 2e-2  # most compute in float16

    @pytest.fixture(scope="class")
    @classmethod
    def driver(cls, pair):
        cls.device, driver = need(pair, "no accelerator is ready; see: falconet devices")
        return driver


def test_the_hardware_suite_finds_and_runs_what_is_there(tmp_path):
    ipus = Ipus(tmp_path, count=2)
    config = tmp_path / "c.yaml"
    config.write_text(json.dumps({"drivers": {"ipu": {"backend": "popart", "env": ipus.env}}}))
    command = [sys.executable, "-m", "pytest", "-m", "hardware", "-v", __file__]
    env = os.environ | {"FALCONET_CONFIG": str(config)}
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert all(f"[{device} by ipu] PASSED" in done.stdout for device in ipus.ids)
