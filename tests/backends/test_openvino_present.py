"""The conformance suite on this box's own Intel GPUs, NPUs and sticks: `pytest -m hardware`."""

import pytest

from falconet.sdks.driver import Driver
from falconet_drivers.hardware import pci, usb
from rig.conformance import Conformance
from rig.workers import sdk_python


class OnPresentDevice(Conformance):
    tolerance = 2e-2  # they compute in float16

    @pytest.fixture(scope="class")
    @classmethod
    def driver(cls):
        python = sdk_python("myriad") if cls.device.startswith("vpu") else None
        return Driver("openvino", "openvino", python)


for found in (*pci.intel_cards("gpu"), *pci.intel_cards("npu"), *usb.sticks()):
    name = "Test_" + "".join(letter if letter.isalnum() else "_" for letter in found.id)
    globals()[name] = pytest.mark.hardware(type(name, (OnPresentDevice,), {"device": found.id}))
