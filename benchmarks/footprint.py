"""The agent's memory over time, and its time to a first result, with one 1080p camera.

    python benchmarks/footprint.py MODEL CLIP [--minutes 10] [--url rtsp://…]

The clip is scaled to 1080p, encoded as H.264 and played in a loop at 25 frames a second, unless
`--url` names a live camera. The peer is the script that people write: OpenCV, numpy and
onnxruntime in one process, started on the same model and video. It publishes nothing.
"""

import argparse
import itertools
import json
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import av
import psutil

STARTS = 5
SAMPLE_SECONDS = 5
PEER = """
import os, sys
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import cv2, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
port = session.get_inputs()[0]
camera = cv2.VideoCapture(sys.argv[2])
while (frame := camera.read()[1]) is not None:
    session.run(None, {port.name: cv2.dnn.blobFromImage(frame, 1 / 255, port.shape[:1:-1])})
    print(flush=True)
"""


def write_1080p(clip: Path, target: Path) -> Path:
    with av.open(clip) as source, av.open(target, "w") as output:
        stream = output.add_stream("libx264", 25, options={"preset": "fast", "g": "50"})
        stream.width, stream.height = 1920, 1080
        for frame in itertools.islice(source.decode(video=0), 500):
            pixels = frame.to_ndarray(width=1920, height=1080, format="yuv420p")
            output.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "yuv420p")))
        output.mux(stream.encode())
    return target


def launch(command: list[str]) -> tuple[psutil.Popen, float]:
    """The running process, and the seconds to its first line."""
    started = time.monotonic()
    process = psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    if not process.stdout.readline():
        sys.exit(f"no result from: {command}")
    return process, time.monotonic() - started


def megabytes(process: psutil.Process) -> float:
    return float(process.memory_info().rss) / 1e6


def compare_starts(commands: dict[str, list[str]]) -> None:
    seconds: dict[str, list[float]] = {name: [] for name in commands}
    memory: dict[str, list[float]] = {name: [] for name in commands}
    for _, (name, command) in itertools.product(range(STARTS), commands.items()):
        process, wait = launch(command)
        for _ in range(50):
            process.stdout.readline()
        seconds[name].append(wait)
        memory[name].append(megabytes(process))
        process.terminate()
        process.communicate()
    for name in commands:
        ratio = statistics.median(seconds[name]) / statistics.median(seconds["peer"])
        share = statistics.median(memory[name]) / statistics.median(memory["peer"])
        print(
            f"{name}: first result after {statistics.median(seconds[name]):.2f} s "
            f"(slowest {max(seconds[name]):.2f}; {ratio:.2f} x peer), "
            f"{statistics.median(memory[name]):.0f} MB ({share:.2f} x peer)"
        )


def watch_memory(command: list[str], minutes: int) -> None:
    agent, _ = launch(command)
    results = itertools.count()
    threading.Thread(target=_count, args=(agent, results)).start()
    try:
        for minute in range(1, minutes + 1):
            samples = []
            for _ in range(60 // SAMPLE_SECONDS):
                time.sleep(SAMPLE_SECONDS)
                samples.append(megabytes(agent))
            children = ", ".join(
                f"{child.cmdline()[3].split('.')[-1]} {megabytes(child):.0f} MB"
                for child in agent.children()
            )
            print(
                f"minute {minute}: agent {min(samples):.1f} to {max(samples):.1f} MB, "
                f"{agent.num_fds()} descriptors, {agent.num_threads()} threads; {children}",
                flush=True,
            )
    finally:
        agent.terminate()
    print(f"{next(results)} results")


def _count(agent: psutil.Popen, results: "itertools.count[int]") -> None:
    for _ in agent.stdout:
        next(results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", type=Path)
    parser.add_argument("clip", type=Path)
    parser.add_argument("--minutes", type=int, default=10)
    parser.add_argument("--url")
    arguments = parser.parse_args()
    model = str(arguments.model.absolute())
    with tempfile.TemporaryDirectory() as folder:
        video = arguments.url or str(write_1080p(arguments.clip, Path(folder, "1080p.mp4")))
        config = Path(folder, "config.yaml")
        settings = {
            "mqtt": {"embedded_port": 0},
            "models": {"detector": {"source": model}},
            "cameras": {"camera": {"url": video}},
        }
        config.write_text(json.dumps(settings))
        agent = [sys.executable, "-m", "falconet", "run", "-c", str(config), "--jsonl", "-"]
        compare_starts({"falconet": agent, "peer": [sys.executable, "-c", PEER, model, video]})
        watch_memory(agent, arguments.minutes)


if __name__ == "__main__":
    main()
