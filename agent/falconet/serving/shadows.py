"""What keeps a shadow model out of the way of the others: its devices, and its CPU priority."""

import asyncio
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil
import structlog

from falconet.config.model import ModelConfig
from falconet.devices.names import AUTO, is_exclusive
from falconet.errors import WorkerError
from falconet.serving.placement import BROKEN, PlacementState
from falconet.serving.status import ModelState, ModelStatus
from falconet_drivers.inventory import Device

LOWEST_NICENESS = 19
AUTOGROUP_TRIES, AUTOGROUP_SECONDS = 10, 0.15  # the kernel allows one change in 0.1 s


class ShadowDevices:
    """An accelerator has little memory, and an exclusive one has one worker for all its models."""

    def __init__(self, config: ModelConfig) -> None:
        self._is_auto = config.devices == (AUTO,)
        self._crashes: dict[str, str] = {}
        self._failing_before: dict[str, int] = {}
        """How many other models failed on each device already before the shadow was loaded."""

    def note_load(self, device: Device, others: Sequence[ModelStatus]) -> None:
        self._failing_before[device.id] = sum(s in BROKEN for s in _states_on(device, others))

    def note_failure(self, device: Device, error: Exception) -> None:
        if is_exclusive(device) and isinstance(error, WorkerError):
            self._crashes[device.id] = str(error)

    def obstacle(
        self, device: Device, others: Sequence[ModelStatus]
    ) -> tuple[PlacementState, str] | None:
        """Why the shadow may not be loaded on the device now. `others` are the ordinary models."""
        if device.kind == "cpu":
            return None
        states = _states_on(device, others)
        if states and (crash := self._crashes.get(device.id)):
            reason = f"{crash}; other models use that worker, so the shadow is not tried again"
            return PlacementState.QUARANTINED, reason
        if sum(s in BROKEN for s in states) > self._failing_before.get(device.id, len(states)):
            reason = f"another model fails on {device.id}, so the shadow makes room"
            return PlacementState.UNAVAILABLE, reason
        if states and self._is_auto and is_exclusive(device):
            reason = f"a shadow shares the worker of {device.id} only if `devices` names it"
            return PlacementState.UNAVAILABLE, reason
        is_placed = [other.placements or other.state is not ModelState.LOADING for other in others]
        if PlacementState.LOADING in states or not all(is_placed):
            return PlacementState.LOADING, "a shadow is loaded after the other models"
        return None


def _states_on(device: Device, models: Sequence[ModelStatus]) -> list[PlacementState]:
    return [p.state for model in models for p in model.placements if p.device == device.id]


async def lower_priority(pid: int) -> None:
    """The process then runs only on cores that nothing else wants."""
    try:
        with suppress(psutil.NoSuchProcess, ProcessLookupError, FileNotFoundError):
            for thread in psutil.Process(pid).threads():
                with suppress(ProcessLookupError):
                    os.sched_setscheduler(thread.id, os.SCHED_IDLE, os.sched_param(0))
            await _lower_autogroup(Path(f"/proc/{pid}/autogroup"))
    except (OSError, psutil.Error) as error:
        log = structlog.get_logger()
        log.warning("a shadow's priority cannot be lowered, so it may delay", reason=str(error))


async def _lower_autogroup(file: Path) -> None:
    """Each worker is a session. With autogroups, a priority counts only inside its own session."""
    for tries_left in reversed(range(AUTOGROUP_TRIES)):
        try:
            with file.open("r+") as opened:
                opened.write(str(LOWEST_NICENESS))
        except BlockingIOError:
            if not tries_left:
                raise
            await asyncio.sleep(AUTOGROUP_SECONDS)
        else:
            return
