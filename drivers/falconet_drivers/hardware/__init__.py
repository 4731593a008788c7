"""What is on the box's buses, from sysfs alone: no SDK is needed to say that hardware is there."""

from __future__ import annotations

from ..backends.base import Found
from . import cpu, pci, usb


def scan() -> list[Found]:
    return [cpu.found(), *pci.cards(), *usb.sticks()]
