"""Loading a new config's models and cameras beside the running ones, so a failure changes nothing.

An exclusive device has one worker and little memory. Its models pause while another one loads. If
the device refuses the new model while it still holds a model that is to be replaced, the old model
is unloaded for a second try. If that fails too, the old model is loaded again. Pauses are measured.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Self

from falconet.config.privacy import detected_labels
from falconet.devices.names import is_exclusive
from falconet.errors import ConfigError, ModelError
from falconet.serving.deployment import Deployment
from falconet.serving.placement import BROKEN, UNDER_WAY, PlacementRole, PlacementState
from falconet.serving.status import ModelState, ModelStatus
from falconet.supervisor.runtime import Runtime
from falconet.supervisor.shadows import wrong_kinds
from falconet.supervisor.updates.desired import DesiredConfig
from falconet.supervisor.updates.privacy import added_privacy
from falconet.tasks import wait_at_most

RELOAD_SECONDS = 2.0  # within this, a model that has lost its worker is loading again


def is_proven(status: ModelStatus, already_failing: Collection[str]) -> bool | None:
    """Whether a new model is proven; None while that is open.

    A device that refuses it counts against it, also if a fallback could serve, unless that device
    is `already_failing` because it did not run the old model either.
    """
    placements = [p for p in status.placements if p.role is not PlacementRole.AUTO]
    if any(p.state in BROKEN and p.device not in already_failing for p in placements):
        return False
    if status.state is ModelState.LOADING or any(p.state in UNDER_WAY for p in status.placements):
        return None
    return status.state is ModelState.READY


class Transaction:
    """A context manager. Leaving it without `commit` puts everything back."""

    def __init__(self, runtime: Runtime, desired: DesiredConfig, revision: int) -> None:
        self._runtime = runtime
        self._desired = desired
        self._revision = revision
        self._fresh: dict[str, Deployment] = {}
        self._evicted: list[str] = []
        self._abort_reason: str | None = None
        self._visited: set[str] = set()
        self._changed = asyncio.Event()
        self._gaps: dict[str, float] = defaultdict(float)
        self._paused: dict[str, float] = {}
        self._watched = [name for name, r in runtime.models.items() if _works(r.status)]
        self._already_failing = {
            name: [p.device for p in model.status.placements if p.state in BROKEN]
            for name, model in runtime.models.items()
        }
        self.changed = [name for name in desired.config.models if self._is_changed(name)]
        # Noted now: a load that kills the worker takes the old models off the device too.
        self._leaving = {
            name: {r.device.id for r in model.deployment.replicas if is_exclusive(r.device)}
            for name, model in runtime.models.items()
            if name in self.changed or name not in desired.config.models
        }

    @property
    def progress(self) -> str:
        steps = (
            f"{name}: {d.status.reason or d.status.state}" for name, d in self._unproven().items()
        )
        return "; ".join(steps) or "the cameras are prepared, or the old models are restored"

    @property
    def gaps_ms(self) -> dict[str, int]:
        """For how long each running model had no device to work on."""
        now = time.monotonic()
        gaps = {n: self._gaps[n] + now - self._paused.get(n, now) for n in self._watched}
        return {name: round(1000 * gap) for name, gap in gaps.items() if gap}

    @property
    def neighbours(self) -> set[str]:
        """The running models that have shared a worker with a new one."""
        return {
            name
            for name, model in self._runtime.models.items()
            if any(placement.device in self._visited for placement in model.status.placements)
        }

    async def __aenter__(self) -> Self:
        self._runtime.listeners.append(self._update)
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if kind is None or issubclass(kind, Exception):
                await self._undo()
        finally:
            self._runtime.listeners.remove(self._update)

    async def prepare(self) -> None:
        """Loads the models, and then builds the cameras. Raises FalconetError."""
        limit = self._desired.config.remote.prepare_seconds
        self._launch(self.changed)
        try:
            async with asyncio.timeout(limit):
                while failed := await self._first_failure():
                    if not await self._make_room(failed):
                        raise ModelError(f"models.{failed.name}: {failed.status.reason}")
                running = {name: m.deployment for name, m in self._runtime.models.items()}
                wrong = wrong_kinds(self._desired.config, running | self._fresh)
                for name, problem in wrong.items():
                    if {name, self._desired.config.models[name].shadow_of} & self._fresh.keys():
                        raise ModelError(f"models.{name}.shadow_of: {problem}")
                await self._runtime.prepare(self._desired, self._revision, self._fresh)
        except TimeoutError:
            late = f"not ready within remote.prepare_seconds ({limit:g} s)"
            raise ModelError(f"{late}: {self.progress}") from None

    def abort(self, reason: str) -> None:
        """Makes `prepare` fail, if it is still waiting for a model."""
        self._abort_reason = reason
        self._changed.set()

    def check_new_blur_labels(self) -> None:
        """After `prepare`. A wrong label stops all pictures, and no message could take it back."""
        config, running = self._desired.config, self._runtime.desired.config
        for name, camera in added_privacy(config, running).items():
            labels = [self._detected_labels(model) for model in config.models_of(name)]
            detected = [label for each in labels for label in each or ()]
            if None not in labels and (problem := camera.privacy.label_problem(detected)):
                raise ConfigError(f"cameras.{name}.{problem}")

    def _detected_labels(self, name: str) -> Sequence[str] | None:
        deployment = self._fresh.get(name) or self._runtime.models[name].deployment
        for loaded in filter(None, (replica.model for replica in deployment.serving)):
            return detected_labels(deployment.config, loaded.identity.kind, loaded.labels)
        return None

    async def commit(self) -> None:
        fresh, self._fresh, self._evicted = self._fresh, {}, []
        await self._runtime.switch(self._desired, self._revision, fresh)

    def _is_changed(self, name: str) -> bool:
        if (model := self._runtime.models.get(name)) is None:
            return True
        old, new = model.deployment, self._desired
        return (old.config, old.allowlists) != (new.config.models[name], new.model_allowlists(name))

    def _launch(self, names: list[str]) -> None:
        self._fresh |= {name: self._runtime.launch(name, self._desired) for name in names}

    def _is_proven(self, deployment: Deployment) -> bool | None:
        return is_proven(deployment.status, self._already_failing.get(deployment.name, ()))

    def _unproven(self) -> dict[str, Deployment]:
        return {name: d for name, d in self._fresh.items() if self._is_proven(d) is None}

    async def _first_failure(self) -> Deployment | None:
        """None when all are proven."""
        while True:
            self._changed.clear()
            failed = next((d for d in self._fresh.values() if self._is_proven(d) is False), None)
            if failed or not self._unproven():
                return failed
            if self._abort_reason:
                raise ConfigError(self._abort_reason)
            await self._changed.wait()

    async def _make_room(self, failed: Deployment) -> bool:
        refusing_devices = {p.device for p in failed.status.placements if p.state in BROKEN}
        in_the_way = [
            self._runtime.models[name].deployment
            for name, devices in self._leaving.items()
            if devices & refusing_devices and name not in self._evicted
        ]
        if not in_the_way:
            return False
        self._evicted += [deployment.name for deployment in in_the_way]
        self._update()
        await self._runtime.retire([failed, *in_the_way], to_the_end=True)
        self._launch([failed.name])
        return True

    async def _undo(self) -> None:
        runtime, fresh, self._fresh = self._runtime, self._fresh, {}
        await runtime.retire(list(fresh.values()))
        restored = {name: runtime.launch(name, runtime.desired) for name in self._evicted}
        self._evicted = []
        if restored:
            await runtime.switch(runtime.desired, runtime.revision, restored)
        else:
            await runtime.pipelines.settle()
        self._update()
        began, limit = time.monotonic(), self._desired.config.remote.prepare_seconds
        while self._paused and (waited := time.monotonic() - began) < max(limit, RELOAD_SECONDS):
            states = [runtime.models[name].status.state for name in self._paused]
            if waited > RELOAD_SECONDS and ModelState.LOADING not in states:
                return
            self._changed.clear()
            await wait_at_most(self._changed, RELOAD_SECONDS)

    def _update(self) -> None:
        now, models = time.monotonic(), self._runtime.models
        for name in self._watched:
            if name not in models or (name not in self._evicted and _works(models[name].status)):
                self._gaps[name] += now - self._paused.pop(name, now)
            else:
                self._paused.setdefault(name, now)
        for deployment in self._fresh.values():
            self._visited |= {r.device.id for r in deployment.replicas if is_exclusive(r.device)}
        self._changed.set()


def _works(status: ModelStatus) -> bool:
    serving = {identity.device for identity in status.serving}
    return any(p.device in serving and p.state is PlacementState.READY for p in status.placements)
