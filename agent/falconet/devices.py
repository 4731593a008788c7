"""The devices that models can run on, and the choice among them."""

import importlib.util
import platform
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from falconet.errors import DeviceError
from falconet.spelling import choose
from falconet_drivers.backends import BACKENDS

AUTO = "auto"
KINDS = (AUTO, "cpu", "gpu", "npu", "vpu", "ipu", "myriad")


@dataclass(frozen=True)
class Device:
    id: str
    aliases: tuple[str, ...]
    kind: str
    name: str
    backends: tuple[str, ...]
    """The best first."""
    state: str
    reason: str | None = None

    def answers_to(self, wanted: str) -> bool:
        names = (AUTO, self.id, self.kind, *self.aliases)
        return wanted.casefold() in (name.casefold() for name in names)


def discover() -> list[Device]:
    backends = tuple(name for name, kind in BACKENDS.items() if importlib.util.find_spec(kind.sdk))
    reason = None if backends else f"no backend is installed: pip install {' '.join(BACKENDS)}"
    state = "ready" if backends else "unusable"
    return [Device("cpu", ("CPU",), "cpu", _processor_name(), backends, state, reason)]


def _processor_name() -> str:
    match = re.search(r"^model name\s*:\s*(.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return match[1] if match else platform.machine()


def check_device_name(name: str) -> str:
    """Refuse what no box could ever answer to, since the service would wait for it for ever."""
    choose(re.split(r"[:.]", name)[0], KINDS, "kind of device")
    return name


def pick(
    present: Sequence[Device], wanted: Sequence[str], backend: str | None
) -> tuple[Device, str]:
    """The first wanted device that is present and can be driven, with the backend to drive it."""
    matches = [device for name in wanted for device in present if device.answers_to(name)]
    for device in matches:
        for name in device.backends:
            if backend in (None, name):
                return device, name
    if matches:
        raise DeviceError(
            matches[0].reason or f"backend {backend} is not installed: pip install {backend}"
        )
    raise DeviceError(
        f"{', '.join(wanted)} is not among the devices that falconet can drive here: "
        + ", ".join(device.id for device in present)
    )
