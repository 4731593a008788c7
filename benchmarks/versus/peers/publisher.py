"""A peer's results as JSON, on the topics and at the QoS that falconet uses."""

import json
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from .detectors import Found
from .job import HEIGHT, HOST, SECOND_MODEL, WIDTH, Job


class Publisher:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._labels = Path(job.labels).read_text().splitlines()
        self._client = Client(CallbackAPIVersion.VERSION2)
        self._client.connect(HOST, job.port)
        self._client.loop_start()

    def send(
        self,
        camera: int,
        frame: int,
        found: Found,
        gated: bool,
        tracks: Sequence[tuple[int | None, Found]] = (),
    ) -> None:
        """`tracks` has the ID and the second model's answer for each detection."""
        detections = self._described(found)
        for detection, (track, answer) in zip(detections, tracks, strict=False):
            detection["track_id"] = track
            detection["answers"] = {SECOND_MODEL: {"detections": self._described(answer)}}
        result = {
            "camera": f"cam{camera}",
            "frame": frame,
            "time": time.time(),
            "width": WIDTH,
            "height": HEIGHT,
            "gated": gated,
            "detections": detections,
        }
        topic = f"falconet/{self._job.agent}/results/cam{camera}/detector"
        self._client.publish(topic, json.dumps(result), qos=0 if self._job.fps else 1)

    def send_entry(self, camera: int, jpeg: bytes) -> None:
        root, event = f"falconet/{self._job.agent}", {"type": "entered", "time": time.time()}
        self._client.publish(f"{root}/snapshots/cam{camera}", jpeg, qos=1)
        self._client.publish(f"{root}/events/cam{camera}", json.dumps(event), qos=1)

    def _described(self, found: Found) -> list[dict[str, Any]]:
        return [
            {"label": self._labels[kind], "class_id": kind, "score": score, "box": box}
            for kind, score, box in found
        ]
