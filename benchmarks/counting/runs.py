"""One run of the real `falconet run --once`: its results, its events and its cost."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import av
import psutil

from ..versus.processes import cpu_seconds
from .score import Crossing
from .video import ROOT

sys.path.insert(0, str(ROOT / "tests"))
from rig import eventually
from rig.agents import COMMAND, write_config
from rig.servers import Mosquitto
from rig.subscriber import Subscriber

MODELS = {"yolox": "models/yolox_nano.onnx", "fastestdet": "models/FastestDet.onnx"}
UNTIMED_FRAMES = 15  # at each end of the video, so that starting and stopping are left out

Settings = dict[str, Any]


class RunError(Exception):
    pass


@dataclass(frozen=True)
class CountingRun:
    results: list[dict[str, Any]]
    crossings: list[Crossing]
    inferences: float
    """For each analysed frame."""
    cpu_ms: float | None
    """For each analysed frame, over all processes but the broker. None for a peer."""


def model_settings(data: Path, model: str) -> Settings:
    return {"source": str(data / MODELS[model]), "only": "person", "devices": ["cpu"]}


def run_falconet(model: Settings, camera: Settings) -> CountingRun:
    """`model` and `camera` are sections of the config."""
    with av.open(camera["url"]) as video:
        frames = video.streams.video[0].frames
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.callback((broker := Mosquitto(folder)).stop)
        stack.callback((heard := Subscriber(broker.port)).stop)
        agent = {"state_dir": folder / "state", "stats_interval": 3600}
        cameras = {"c": camera | {"publish": "never"}}
        config = write_config(folder, {"m": model}, cameras, broker, agent=agent)
        command = [*COMMAND, "run", "-c", str(config), "--once", "--jsonl", "-"]
        results, cpu_ms = _timed(command, frames, folder / "log")
        eventually(lambda: heard.all("status")[-1:] == ["offline"])
        events, stats = heard.all("events/c"), heard.wait("stats")[-1]
    inferences = stats["models"]["m"]["inferences"] / len(results)
    return CountingRun(results, crossings_among(events), inferences, cpu_ms)


def crossings_among(events: Iterable[dict[str, Any]]) -> list[Crossing]:
    return [
        Crossing(event["frame"], event["line"], event["direction"])
        for event in events
        if event["type"] == "crossed"
    ]


def _timed(command: list[str], frames: int, log: Path) -> tuple[list[dict[str, Any]], float]:
    """The results that the command prints, and the CPU milliseconds for each."""
    marks = [UNTIMED_FRAMES, frames - UNTIMED_FRAMES]
    results, samples = [], []
    with (
        log.open("wb") as errors,
        psutil.Popen(command, stdout=subprocess.PIPE, stderr=errors) as process,
    ):
        for line in process.stdout:
            results.append(json.loads(line))
            if marks and results[-1]["frame"] >= marks[0]:
                samples.append((len(results), cpu_seconds(process).total()))
                del marks[0]
    if process.returncode or marks:
        raise RunError(f"falconet did not finish the video:\n{log.read_text()[-2000:]}")
    (first, before), (last, after) = samples
    return results, 1000 * (after - before) / (last - first)
