"""Canary analysis: compares an agent's statistics after a change with those before it.

Rates come from the totals at both ends of a window, so a lost `stats` message does not matter. A
problem that existed before the change does not count.
"""

import math
import statistics
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from falconet.config.camera_defaults import DEFAULTS, with_defaults
from falconet.supervisor.updates.documents import Json, at
from falconet.tools.fleet.detections import has_key
from falconet.tools.fleet.reports import (
    CameraModelReport,
    CameraReport,
    ModelReport,
    StatsReport,
    StatusReport,
)

FRAME_TOLERANCE = 1  # a window may just miss a frame at either end
ERROR_SHARE = 0.01  # of inferences may fail, in addition to twice the earlier share
LATENCY_MS = 100.0  # a smaller increase is noise, whatever its ratio

_SOURCE_KEYS = ("url", "substream", "size", "format")


@dataclass(frozen=True)
class StatsWindow:
    """The statistics of one period under one config."""

    samples: Sequence[StatsReport]
    config: Json
    models: Mapping[str, StatusReport]
    """Each model's status at the end of the period."""

    @property
    def seconds(self) -> float:
        return self.samples[-1].uptime - self.samples[0].uptime

    def frames(self, camera: str) -> int:
        return self._increase([stats.cameras.get(camera) for stats in self._ends], "frames")

    def camera_model(self, camera: str, model: str, counter: str) -> int:
        return self._increase(
            [_camera_model(stats, camera, model) for stats in self._ends], counter
        )

    def model(self, model: str, counter: str) -> int:
        return self._increase([stats.models.get(model) for stats in self._ends], counter)

    def latency(self, camera: str, model: str) -> float | None:
        reports = [_camera_model(stats, camera, model) for stats in self.samples[1:]]
        known = [
            camera_model.latency_ms.p50
            for camera_model in reports
            if camera_model and camera_model.latency_ms.p50 is not None
        ]
        return statistics.median(known) if known else None

    def setting(self, camera: str, key: str) -> Json:
        return at(with_defaults(at(self.config, "cameras", camera), at(self.config, DEFAULTS)), key)

    def is_judged(self, model: str, changed: Collection[str]) -> bool:
        """A shadow's trouble harms nothing, so it counts only against a change to that shadow."""
        is_shadow = at(self.config, "models", model, "shadow_of")
        return not is_shadow or has_key(changed, f"models.{model}")

    def max_fps(self, camera: str) -> float:
        fps = self.setting(camera, "fps")
        return fps if isinstance(fps, int | float) else math.inf

    @property
    def _ends(self) -> tuple[StatsReport, StatsReport]:
        return self.samples[0], self.samples[-1]

    @staticmethod
    def _increase(
        ends: Sequence[CameraReport | CameraModelReport | ModelReport | None], counter: str
    ) -> int:
        first, last = (int(getattr(part, counter, 0)) for part in ends)
        return max(0, last - first)


def _camera_model(stats: StatsReport, camera: str, model: str) -> CameraModelReport | None:
    return stats.cameras[camera].models.get(model) if camera in stats.cameras else None


def hard_failures(
    before: StatsWindow, after: StatsWindow, changed: Collection[str]
) -> Iterator[str]:
    """Failures that cannot be an effect of warm-up."""
    for name in after.samples[-1].models:
        if not after.is_judged(name, changed):
            continue
        if after.model(name, "restarts") and not before.model(name, "restarts"):
            yield f"a worker of model {name} has died"
        was, now = _error_share(before, name), _error_share(after, name)
        if now > 2 * was + ERROR_SHARE or (now == 1 and was < 1):
            yield f"model {name} fails on {now:.0%} of its inputs, and did on {was:.0%}"


def _error_share(window: StatsWindow, model: str) -> float:
    errors = window.model(model, "errors")
    tries = window.model(model, "inferences") + errors
    return min(1.0, (errors + window.model(model, "not_finite")) / max(1, tries))


def regressions(
    before: StatsWindow, after: StatsWindow, changed: Collection[str], slowdown: float
) -> Iterator[str]:
    """Problems that may be temporary, as while a camera connects. `changed` has the diff's keys."""
    for name, condition in after.models.items():
        was = before.models.get(name)
        is_new_trouble = condition.state != "ready" and (was is None or was.state == "ready")
        if is_new_trouble and after.is_judged(name, changed):
            yield f"model {name} is {condition}"
    for name, camera in after.samples[-1].cameras.items():
        # Check the diff too, because a new path or password is masked in both configs.
        is_same_source = all(
            before.setting(name, key) == after.setting(name, key)
            and f"cameras.{name}.{key}" not in changed
            for key in _SOURCE_KEYS
        )
        if problem := _too_few_frames(before, after, name, is_same_source, slowdown):
            yield f"camera {name} {problem}"
            continue
        for model in camera.models:
            if problem := _too_slow(before, after, name, model, slowdown):
                yield f"model {model} on camera {name} {problem}"


def _too_few_frames(
    before: StatsWindow, after: StatsWindow, name: str, is_same_source: bool, slowdown: float
) -> str | None:
    got, was = after.frames(name), before.frames(name) / before.seconds
    is_new = name not in before.samples[-1].cameras
    # For a folder of pictures, `fps` sets the speed.
    is_slowed = after.max_fps(name) < before.max_fps(name)
    expected = min(math.inf if is_new else was, after.max_fps(name) if is_slowed else math.inf)
    if not got and expected * after.seconds > 2 * FRAME_TOLERANCE:
        return "gives no frames"
    if (
        is_same_source
        and not is_new
        and got + FRAME_TOLERANCE < expected * after.seconds / slowdown
    ):
        return f"gives {got / after.seconds:.1f} frames a second, and gave {was:.1f}"
    return None


def _too_slow(
    before: StatsWindow, after: StatsWindow, camera: str, model: str, slowdown: float
) -> str | None:
    got = after.camera_model(camera, model, "results")
    was = before.camera_model(camera, model, "results") / before.seconds
    is_new = _camera_model(before.samples[-1], camera, model) is None
    if is_new and not got and after.camera_model(camera, model, "dropped") > FRAME_TOLERANCE:
        return "gives no results"
    # With motion gating a still scene gives few results, so their number says nothing.
    is_gated = after.setting(camera, "motion") not in (None, False)
    expected = min(min(was, after.max_fps(camera)) * after.seconds, after.frames(camera))
    if not is_gated and (
        got + FRAME_TOLERANCE < expected / slowdown or (not got and expected > 2 * FRAME_TOLERANCE)
    ):
        return f"gives {got / after.seconds:.1f} results a second, and gave {was:.1f}"
    took, takes = before.latency(camera, model), after.latency(camera, model)
    if took is not None and takes is not None and takes > max(took * slowdown, took + LATENCY_MS):
        return f"takes {takes:.0f} ms, and took {took:.0f}"
    return None
