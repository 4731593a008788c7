"""The supervisor's part of a camera's occupancy: which zones are blind, and why."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping

from falconet.analytics.events import Event, Occupancy
from falconet.analytics.rules.base import tally
from falconet.analytics.rules.line import DIRECTIONS, is_reversed
from falconet.config.camera import CameraConfig
from falconet.config.scene import ZoneConfig
from falconet.video.metadata import CameraHealth, CameraState


def count_visits(
    camera: CameraConfig, visits: Iterable[Event] = (), before: Occupancy | None = None
) -> Occupancy | None:
    """The counts of a camera that no pipeline runs. `visits` has one event of each open visit."""
    labels: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for event in visits:
        labels[event["zone"]][event["label"]] += 1
    zones = {name: tally(labels[name], zone.labels) for name, zone in camera.zones.items()}
    crossed = before["lines"] if before else {}
    lines = {
        name: crossed.get(name) or {direction: tally({}, line.labels) for direction in DIRECTIONS}
        for name, line in camera.lines.items()
    }
    return {"zones": zones, "lines": lines} if zones or lines else None


def without_reversed_lines(counts: Occupancy, old: CameraConfig, new: CameraConfig) -> Occupancy:
    """As in the pipeline, a reversed line starts at 0. A new process continues from these."""
    reset = {
        name: {direction: tally({}, line.labels) for direction in DIRECTIONS}
        for name, line in new.lines.items()
        if name in old.lines and is_reversed(old.lines[name], line)
    }
    return counts | {"lines": counts["lines"] | reset}


def mark_unknown(
    counts: Occupancy | None,
    zones: Mapping[str, ZoneConfig],
    health: CameraHealth,
    detectors: Mapping[str, bool],
    models_down: Collection[str] = (),
) -> Occupancy | None:
    """Adds `unknown` to each blind zone. `detectors` says whose results are coming."""
    if counts is None:
        return None
    reasons: dict[tuple[str, ...] | None, str | None] = {}
    marked = {}
    for name, counted in counts["zones"].items():
        wanted = zones[name].models if name in zones else None  # it is being removed
        if wanted not in reasons:
            reasons[wanted] = _why_blind(wanted, health, detectors, models_down)
        marked[name] = counted | {"unknown": reasons[wanted]} if reasons[wanted] else counted
    return counts | {"zones": marked}


def _why_blind(
    wanted: Collection[str] | None,
    health: CameraHealth,
    detectors: Mapping[str, bool],
    models_down: Collection[str],
) -> str | None:
    if health.state is not CameraState.STREAMING:
        return health.state.value
    if health.tamper:
        return "tampered"
    if any(not wanted or model in wanted for model in models_down):
        return "model_down"
    are_live = [is_live for model, is_live in detectors.items() if not wanted or model in wanted]
    return None if are_live and all(are_live) else "no_results"
