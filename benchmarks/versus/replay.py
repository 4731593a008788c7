"""Line crossings from a contender's detections, by falconet's tracker: JSON in, JSON out.

Every contender's answers go through this same tracker, after the trial. It is a program of its own,
because libraries that the benchmark has loaded would lower the contenders' PSS.
"""

import json
import sys
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

from falconet.analytics.events import SceneInput
from falconet.analytics.scene import Scene
from falconet.config.camera import CameraConfig
from falconet.config.values import ValidationContext


def crossings(
    lines: dict[str, Any], results: list[dict[str, Any]], fps: float
) -> Iterator[tuple[int, str, str]]:
    """The index of the result, the line and the direction."""
    keys = {"url": "replay.mp4", "lines": lines, "filters": {"labels": ["person"]}}
    config = CameraConfig.model_validate(keys, context=ValidationContext(Path(), ["detector"]))
    scene = Scene("replay", count(1), None)
    scene.configure(scene.prepare(config))
    for index, result in enumerate(results):
        size = result["width"], result["height"]
        given = SceneInput("detector", index / fps, "", index, *size, result["detections"])
        for event in scene.apply_rules("detector", scene.track(given)).events:
            yield index, event["line"], event["direction"]


if __name__ == "__main__":
    lines, cameras, fps = json.load(sys.stdin)
    json.dump([list(crossings(lines, results, fps)) for results in cameras], sys.stdout)
