"""Configs with zones and lines, and a camera's scene that is fed with made-up detections."""

import itertools
from datetime import UTC
from types import SimpleNamespace

from falconet.analytics.events import SceneInput
from falconet.analytics.scene import Scene
from falconet.config.camera import CameraConfig
from falconet.config.schema import Config
from falconet.config.values import ValidationContext
from rig import ROOT

WIDTH, HEIGHT = 1000, 500
MIDDLE = [[0.4, 0.2], [0.6, 0.2], [0.6, 1], [0.4, 1]]
UPWARDS = [[0.5, 0.9], [0.5, 0.5]]


def detection_at(x, y=400, label="person", score=0.9, size=(40, 100)):
    """A detection that stands at x, y."""
    box = [x - size[0] / 2, y - size[1], x + size[0] / 2, y]
    return {"label": label, "class_id": 0, "score": score, "box": box}


def jittered(found, rng, pixels):
    x1, y1, x2, y2 = (edge + rng.gauss(0, pixels) for edge in found["box"])
    return found | {"box": [min(x1, x2), min(y1, y2), max(x1, x2), max(y1, y2)]}


def home_assistant_config(cameras, **homeassistant):
    """A whole config, with one model and Home Assistant on."""
    data = {
        "agent": {"id": "box"},
        "models": {"m": {"source": "m.onnx"}},
        "cameras": {name: {"url": "clip.mp4", **keys} for name, keys in cameras.items()},
        "homeassistant": {"enabled": True, **homeassistant},
    }
    return Config.model_validate(data, context=ValidationContext(ROOT, ["m"]))


def camera_with(**keys):
    context = ValidationContext(ROOT, ["m", "other"])
    return CameraConfig.model_validate({"url": "clip.mp4", **keys}, context=context)


class SceneSimulator:
    def __init__(self, fps=10, ids=None, occupancy=None, **keys):
        self.scene = Scene("yard", ids or itertools.count(1), occupancy)
        self.fps = fps
        self.now = 0.0
        self.idle_seconds = 0.0
        self.frame = 0
        self.events = []
        self.ids = set()
        self.time = "2026-01-01T10:00:00.000Z"
        self.configure(**keys)

    def configure(self, time_zone=UTC, **keys):
        update = self.scene.configure(self.scene.prepare(camera_with(**keys), time_zone))
        self.events += update.events
        return update

    def show(self, *detections, model="m", size=(WIDTH, HEIGHT)):
        result = SceneInput(
            model, self.now, self.time, self.frame, *size, detections, self.idle_seconds
        )
        tracked = self.scene.track(result)
        outcome = SimpleNamespace(
            detections=tracked, **vars(self.scene.apply_rules(model, tracked))
        )
        self.now += 1 / self.fps
        self.frame += 1
        self.events += outcome.events
        self.ids |= {found.get("track_id") for found in outcome.detections} - {None}
        return outcome

    def idle(self, seconds):
        """As behind a motion gate."""
        self.now += seconds
        self.idle_seconds += seconds
        self.events += self.scene.tick(self.now).events

    def play(self, seconds, scenery=lambda _: []):
        """`scenery` gives the detections for the seconds since this call."""
        return [self.show(*scenery(n / self.fps)) for n in range(round(seconds * self.fps))]

    def walk(self, *stops, speed=80, **looks):
        for start, end in itertools.pairwise(complex(*stop) for stop in stops):
            steps = max(1, round(abs(end - start) / speed * self.fps))
            for step in range(1, steps + 1):
                spot = start + (end - start) * step / steps
                self.show(detection_at(spot.real, spot.imag, **looks))

    @property
    def event_types(self):
        return [event.get("direction", event["type"]) for event in self.events]
