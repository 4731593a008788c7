"""Judging a new revision by how often its workers and pipeline processes crash."""

from collections.abc import Collection

from falconet.serving.model import ServedModel
from falconet.serving.placement import BROKEN, PlacementState
from falconet.serving.status import ModelState
from falconet.supervisor.runtime import Runtime
from falconet.supervisor.updates.revisions import MAX_CRASHES

_CAMERA = "cameras/"  # no model's name has a slash


class Probation:
    """`already_failing` names what also failed under the last good revision."""

    def __init__(self, runtime: Runtime, now: float, already_failing: frozenset[str]) -> None:
        self.already_failing = already_failing
        self._crashes = runtime.pipelines.crashes
        self._created = self._began = now
        self._deaths = {
            model: 0
            for name, model in runtime.models.items()
            if name not in already_failing and not model.deployment.config.shadow_of
        }
        self._seen = {model: model.restarts for model in self._deaths}

    def failure(self) -> str | None:
        for model in self._deaths:
            self._deaths[model] += model.restarts - self._seen[model]
            self._seen[model] = model.restarts
            if self._deaths[model] >= MAX_CRASHES or _is_quarantined(model):
                why = model.status.reason
                return f"the worker of model {model.name} keeps dying{f': {why}' if why else ''}"
        crashes = [
            crash
            for crash in self._crashes
            if crash.time >= self._created
            and self.already_failing.isdisjoint(_CAMERA + name for name in crash.suspects)
        ]
        if len(crashes) >= MAX_CRASHES:
            return f"a pipeline process keeps crashing: {crashes[-1].reason}"
        return None

    def is_over(self, now: float, seconds: float) -> bool:
        """Its time starts when the models have loaded, which after a start may take long."""
        if any(m.status.state is ModelState.LOADING and not m.work for m in self._deaths):
            self._began = now
        return now - self._began >= seconds

    def overlook(self, names: Collection[str]) -> None:
        """Ignores these models' latest crashes, which another change may have caused."""
        self._seen |= {model: model.restarts for model in self._deaths if model.name in names}


def _is_quarantined(model: ServedModel) -> bool:
    """Since an earlier revision that never passed. In quarantine it crashes too seldom to count."""
    states = [placement.state for placement in model.status.placements]
    return model.deployment.restarts >= MAX_CRASHES and PlacementState.QUARANTINED in states


def in_trouble(runtime: Runtime) -> frozenset[str]:
    """The models that fail now, and the cameras that have lately crashed their process."""
    models = [
        name
        for name, model in runtime.models.items()
        if model.status.state is ModelState.FAILED
        or any(p.state in BROKEN for p in model.status.placements)
    ]
    crashes = [crash for crash in runtime.pipelines.crashes if not crash.is_external]
    return frozenset([*models, *(_CAMERA + name for crash in crashes for name in crash.suspects)])
