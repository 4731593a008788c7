"""Hearing from udev that something was plugged in or out."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import structlog

SUBSYSTEMS = ("usb", "pci", "drm", "accel")


@contextmanager
def hotplug_events(notify: Callable[[], None]) -> Iterator[None]:
    """Without udev, as in many containers, there are no events and the caller's polling serves."""
    try:
        import pyudev

        monitor = pyudev.Monitor.from_netlink(pyudev.Context())
        for subsystem in SUBSYSTEMS:
            monitor.filter_by(subsystem)
        monitor.start()
    except (ImportError, OSError) as error:
        structlog.get_logger().debug("no udev events; devices are polled", reason=str(error))
        yield
        return

    def drain() -> None:
        with suppress(OSError):  # an overrun loses events, but a scan follows all the same
            while monitor.poll(0) is not None:
                pass
        notify()

    loop = asyncio.get_running_loop()
    loop.add_reader(monitor.fileno(), drain)
    try:
        yield
    finally:
        loop.remove_reader(monitor.fileno())
