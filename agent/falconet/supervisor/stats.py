"""The `stats` message: totals since the start, and rates and latencies since the last message."""

import time
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from falconet.payloads import Payload, timestamp
from falconet.supervisor.cameras import BranchCounters
from falconet.supervisor.detection_history import DetectionHistories
from falconet.supervisor.status import CameraSnapshot, ModelSnapshot, StatusSnapshot


class _Load(NamedTuple):
    """For each second: the inferences, the time that they took, and the device's busy time."""

    inferences: float = 0.0
    seconds: float = 0.0
    busy: float = 0.0


def stats_payload(
    now: StatusSnapshot, before: StatusSnapshot, started: float, histories: DetectionHistories
) -> Payload:
    elapsed = now.taken - before.taken
    loads = {n: _loads(model, before.models.get(n), elapsed) for n, model in now.models.items()}
    devices = sorted({device for by_device in loads.values() for device in by_device})
    cameras = {n: _camera(c, before.cameras.get(n), elapsed) for n, c in now.cameras.items()}
    totals = {
        (name, model): branch.detections
        for name, camera in now.cameras.items()
        for model, branch in camera.branches.items()
    }
    for (name, model), detections in histories.update(now.taken, now.revision, totals).items():
        cameras[name]["models"][model]["detections"] = detections
    return {
        "time": timestamp(time.time()),
        "uptime": round(now.taken - started, 1),
        "revision": now.revision,
        "cameras": cameras,
        "models": {name: _model(model, loads[name]) for name, model in now.models.items()},
        "devices": {
            device: _summary(by_device.get(device, _Load()) for by_device in loads.values())
            for device in devices
        },
        **now.counters,
    }


def _growth(total: float, before: float) -> float:
    """A total starts again when its camera or model is removed and added."""
    return total - before if total >= before else total


def _camera(camera: CameraSnapshot, before: CameraSnapshot | None, elapsed: float) -> Payload:
    counters, earlier = camera.counters, before.branches if before else {}
    frames = _growth(counters.frames, before.counters.frames if before else 0)
    return {
        "fps": round(frames / elapsed, 2),
        "frames": counters.frames,
        "skipped": counters.skipped,
        "undecoded": counters.undecoded,
        "gated": counters.gated,
        "still": counters.still,
        "decoder": camera.health.decoder,
        "dropped": counters.dropped,
        "damaged": counters.damaged,
        "failures": counters.failures,
        "held_bytes": counters.held_bytes,
        "main_decoded": counters.main_decoded,
        "main_missed": counters.main_missed,
        "models": {n: _branch(b, earlier.get(n), elapsed) for n, b in camera.branches.items()},
    }


def _branch(branch: BranchCounters, before: BranchCounters | None, elapsed: float) -> Payload:
    results = int(_growth(branch.results, before.results if before else 0))
    latencies = sorted(list(branch.latencies)[-results:]) if results else []
    return {
        "fps": round(results / elapsed, 2),
        "results": branch.results,
        "dropped": branch.dropped + branch.failed,
        "latency_ms": {
            name: round(1000 * latencies[int(share * len(latencies))], 1) if latencies else None
            for name, share in (("p50", 0.5), ("p99", 0.99))
        },
    }


def _loads(model: ModelSnapshot, before: ModelSnapshot | None, elapsed: float) -> dict[str, _Load]:
    loads = {}
    for device, work in model.work.items():
        old = before.work.get(device) if before else None
        totals = work.inferences, work.seconds, work.busy_seconds
        earlier = (old.inferences, old.seconds, old.busy_seconds) if old else _Load()
        loads[device] = _Load(*(growth / elapsed for growth in map(_growth, totals, earlier)))
    return loads


def _summary(loads: Iterable[_Load]) -> Payload:
    rate, seconds, busy = (sum(column) for column in zip(_Load(), *loads, strict=True))
    inference_ms = round(1000 * seconds / rate, 1) if rate else None
    return {"fps": round(rate, 2), "inference_ms": inference_ms, "busy": round(busy, 3)}


def _model(model: ModelSnapshot, loads: Mapping[str, _Load]) -> Payload:
    return _summary(loads.values()) | {
        "inferences": sum(work.inferences for work in model.work.values()),
        "errors": model.errors,
        "not_finite": model.not_finite,
        "restarts": model.restarts,
        "devices": {device: _summary([load]) for device, load in loads.items()},
    }
