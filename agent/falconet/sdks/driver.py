"""A driver is a backend in one environment."""

import importlib.util
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from falconet_drivers.backends import backend_class, backend_names


@dataclass(frozen=True)
class Driver:
    name: str
    backend: str
    python: Path | None = None
    """None for the agent's own."""
    sdk: Path | None = None
    env: Mapping[str, str] = field(default_factory=dict, repr=False, hash=False)


@dataclass(frozen=True)
class Launch:
    python: str
    env: Mapping[str, str] = field(repr=False)


def known_drivers(configured: Sequence[Driver], state_dir: Path) -> list[Driver]:
    """The best first: those of the config, those installed, and the agent's own SDKs."""
    own = [
        Driver(name, name)
        for name in backend_names()
        if name in ("openvino", "onnxruntime") and importlib.util.find_spec(backend_class(name).sdk)
    ]
    names = {driver.name for driver in configured}
    return [*configured, *(driver for driver in own if driver.name not in names)]


async def launch_of(driver: Driver) -> Launch:
    """Raises WorkerError if the environment is broken."""
    return Launch(str(driver.python or sys.executable), {**os.environ, **driver.env})
