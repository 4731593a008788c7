"""The contenders: how each is started, and which settings are tried for it."""

import json
import os
import sys
from typing import Any

from .installs import Install
from .peers.job import HEIGHT, HOST, SECOND_MODEL, SUB_HEIGHT, Job

CORES = len(os.sched_getaffinity(0))
DEFAULT, TUNED, BASELINE = "falconet", "falconet-tuned", "baseline"
NO_SUBSTREAM, FRIGATE = "falconet-no-substream", "frigate-style"
PEERS = {"script": "script", "openvino-queue": "queued", FRIGATE: "piped"}
CONTENDERS = (DEFAULT, TUNED, NO_SUBSTREAM, BASELINE, *PEERS)
"""Those that analyse video."""
LIMIT, FASTDEPLOY = "limit", "fastdeploy"

Settings = dict[str, Any]


def choices(contender: str, job: Job) -> dict[str, list[Any]]:
    """The likeliest value comes first: threads speed a file up, but cost a camera CPU time."""
    live = bool(job.fps)
    threads = [1, CORES] if live else [CORES, 1]
    decoders = [1] if live else threads
    runtimes = ["openvino", "onnxruntime"]
    queues = ["1x1", f"{CORES}x1"] if live else [f"{CORES}x1", f"1x{CORES}", "1x1"]
    streams = {"detect_on": ["main", "substream"]} if job.second_model else {}
    piped = {"height": [SUB_HEIGHT] if live else [SUB_HEIGHT, HEIGHT]}
    if job.second_model:
        piped = {"detect_on": ["main"], "height": [HEIGHT]}
    table: dict[str, dict[str, list[Any]]] = {
        TUNED: {"backend": runtimes, "streams": [CORES, 1]},
        "script": {
            **streams,
            "threads": threads,
            "decoders": decoders,
            "spin": [False] if live else [False, True],
        },
        "openvino-queue": {
            **streams,
            "resize": ["opencv", "openvino"],
            "streams_x_threads": queues,
            "decoders": decoders,
        },
        FRIGATE: {
            **piped,
            "runtime": runtimes,
            "threads": threads,
            "decoders": decoders,
        },
    }
    return {key: list(dict.fromkeys(values)) for key, values in table.get(contender, {}).items()}


def peer(name: str, job: Job) -> list[str]:
    return [sys.executable, "-m", f"{__package__}.peers.{PEERS[name]}", job.argument()]


def falconet(install: Install, job: Job, camera: Settings, once: bool) -> list[str]:
    """The job's settings are keys of the model."""
    config: Settings = {
        "agent": {"id": job.agent, "state_dir": str(install.state_dir)},
        "mqtt": {"url": f"mqtt://{HOST}:{job.port}"},
        "models": {"detector": {"source": job.model, "devices": ["cpu"], **job.settings}},
        "cameras": {f"cam{n}": {"url": url, **camera} for n, url in enumerate(job.sources)},
    }
    for keys, substream in zip(config["cameras"].values(), job.substreams, strict=False):
        keys["substream"] = substream
    if job.second_model:
        second = {"source": job.second_model, "devices": ["cpu"], "after": "detector"}
        config["models"][SECOND_MODEL] = second
        config["agent"]["stats_interval"] = 1  # they count the crops
    file = install.state_dir.with_suffix(".yaml")
    file.write_text(json.dumps(config))
    return [str(install.python), "-m", "falconet", "run", "-c", str(file), *["--once"] * once]
