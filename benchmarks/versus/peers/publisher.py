"""A peer's results as JSON, on the topics and at the QoS that falconet uses."""

import json
import time
from pathlib import Path

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from .detectors import Found
from .job import HEIGHT, HOST, WIDTH, Job


class Publisher:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._labels = Path(job.labels).read_text().splitlines()
        self._client = Client(CallbackAPIVersion.VERSION2)
        self._client.connect(HOST, job.port)
        self._client.loop_start()

    def send(self, camera: int, frame: int, found: Found, gated: bool = False) -> None:
        result = {
            "camera": f"cam{camera}",
            "frame": frame,
            "time": time.time(),
            "width": WIDTH,
            "height": HEIGHT,
            "gated": gated,
            "detections": [
                {"label": self._labels[kind], "class_id": kind, "score": score, "box": box}
                for kind, score, box in found
            ],
        }
        topic = f"falconet/{self._job.agent}/results/cam{camera}/detector"
        self._client.publish(topic, json.dumps(result), qos=0 if self._job.fps else 1)
