"""Who takes part, how each is started, and which settings are tried for it."""

import json
import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from .peers.job import HOST, Job

CORES = len(os.sched_getaffinity(0))
DEFAULT, TUNED = "falconet", "falconet tuned"
PEERS = {"script": "script", "openvino queue": "queued", "frigate-style": "piped"}
CONTENDERS = (DEFAULT, TUNED, *PEERS)

Settings = dict[str, Any]


def choices(contender: str, live: bool) -> dict[str, list[Any]]:
    """The likeliest value comes first: threads speed a file up, but cost a camera CPU time."""
    threads = [1, CORES] if live else [CORES, 1]
    decoders = [1] if live else threads
    runtimes = ["openvino", "onnxruntime"]
    queues = ["1x1", f"{CORES}x1"] if live else [f"{CORES}x1", f"1x{CORES}", "1x1"]
    table: dict[str, dict[str, list[Any]]] = {
        DEFAULT: {},
        TUNED: {"num_of_threads": threads, "backend": runtimes},
        "script": {
            "threads": threads,
            "decoders": decoders,
            "spin": [False] if live else [False, True],
        },
        "openvino queue": {
            "resize": ["opencv", "openvino"],
            "streams_x_threads": queues,
            "decoders": decoders,
        },
        "frigate-style": {
            "height": [360, 1080],
            "runtime": runtimes,
            "threads": threads,
            "decoders": decoders,
        },
    }
    return {key: list(dict.fromkeys(values)) for key, values in table[contender].items()}


def command(contender: str, job: Job, folder: Path, ffmpeg: Path) -> list[str]:
    if contender in PEERS:
        job = replace(job, settings={**job.settings, "ffmpeg": str(ffmpeg)})
        return [sys.executable, "-m", f"{__package__}.peers.{PEERS[contender]}", job.argument()]
    model: Settings = {"source": job.model}
    if job.settings:
        model["backend"] = job.settings["backend"]
        model["options"] = {"num_of_threads": job.settings["num_of_threads"]}
    pace = {"fps": job.fps} if job.fps else {}
    config = {
        "agent": {"id": job.agent, "state_dir": str(folder / "state")},
        "mqtt": {"url": f"mqtt://{HOST}:{job.port}"},
        "models": {"detector": {**model, "devices": ["cpu"]}},
        "cameras": {f"cam{n}": {"url": url, **pace} for n, url in enumerate(job.sources)},
    }
    file = folder / "falconet.yaml"
    file.write_text(json.dumps(config))
    once = [] if job.fps else ["--once"]
    return [sys.executable, "-m", "falconet", "run", "-c", str(file), *once]
