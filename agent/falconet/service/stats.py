"""The `stats` message: totals since the start, rates and latencies since the last message."""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping

from falconet.cameras.camera import Camera
from falconet.inference.runner import Runner
from falconet.mqtt.publisher import Publisher
from falconet.service.lane import Lane
from falconet.service.messages import Payload, timestamp


class Stats:
    def __init__(self) -> None:
        self._started = self._last = time.monotonic()
        self._elapsed = 1.0
        self._totals: dict[tuple[object, str], float] = defaultdict(float)

    def take(
        self,
        cameras: Mapping[str, Camera],
        lanes: Mapping[str, Mapping[str, Lane]],
        runners: Mapping[str, Runner],
        publisher: Publisher,
    ) -> Payload:
        now = time.monotonic()
        self._elapsed, self._last = now - self._last, now
        models = {name: self._model(runner) for name, runner in runners.items()}
        return {
            "time": timestamp(time.time()),
            "uptime": round(now - self._started, 1),
            "cameras": {name: self._camera(cameras[name], lanes[name]) for name in cameras},
            "models": models,
            "devices": _by_device(models.values()),
            "mqtt": {"connections": publisher.connections, "dropped": publisher.backlog.dropped},
        }

    def _rate(self, owner: object, counter: str) -> float:
        total: float = getattr(owner, counter)
        growth, self._totals[owner, counter] = total - self._totals[owner, counter], total
        return growth / self._elapsed

    def _camera(self, camera: Camera, lanes: Mapping[str, Lane]) -> Payload:
        return {
            "fps": round(self._rate(camera, "frames"), 2),
            "frames": camera.frames,
            "skipped": camera.skipped,
            "damaged": camera.damaged,
            "failures": camera.failures,
            "models": {name: self._lane(lane) for name, lane in lanes.items()},
        }

    def _lane(self, lane: Lane) -> Payload:
        latencies = sorted(lane.latencies)
        lane.latencies.clear()
        return {
            "fps": round(self._rate(lane, "results"), 2),
            "results": lane.results,
            "dropped": lane.mailbox.dropped + lane.lost,
            "latency_ms": {
                name: round(1000 * latencies[int(share * len(latencies))], 1) if latencies else None
                for name, share in (("p50", 0.5), ("p99", 0.99))
            },
        }

    def _model(self, runner: Runner) -> Payload:
        rate, busy = self._rate(runner, "inferences"), self._rate(runner, "busy_seconds")
        return {
            "device": runner.status.identity and runner.status.identity.device,
            "fps": round(rate, 2),
            "inference_ms": round(1000 * busy / rate, 1) if rate else None,
            "busy": round(busy, 3),
            "inferences": runner.inferences,
            "errors": runner.errors,
            "not_finite": runner.not_finite,
            "restarts": runner.restarts,
        }


def _by_device(models: Iterable[Payload]) -> Payload:
    devices: Payload = {}
    for model in models:
        if model["device"]:
            sums = devices.setdefault(model["device"], {"fps": 0, "busy": 0})
            for key in sums:
                sums[key] = round(sums[key] + model[key], 3)
    return devices
