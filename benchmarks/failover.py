"""How long results stop when a worker is killed under load, with a loaded spare and without.

    python benchmarks/failover.py MODEL CLIP

Four cameras play the clip. The pool is one IPU of the tests' stand-in SDK, whose worker is a real
process that computes the real model; the spare is the CPU. The peer is the same agent with no
fallback, which must start a new worker.
"""

import argparse
import itertools
import json
import queue
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from stand_ins.ipus import Ipus

KILLS = 5
HEALTHY_SECONDS = 11  # past the time after which a death no longer counts towards quarantine


def gaps(folder: Path, model: Path, clip: Path, fallback: list[str]) -> list[float]:
    ipus = Ipus(folder, count=1)
    settings = {
        "agent": {"state_dir": str(folder)},
        "mqtt": {"embedded_port": 0},
        "drivers": {"popart": {"env": ipus.env}},
        "models": {"m": {"source": str(model), "devices": "ipu", "fallback": fallback}},
        "cameras": {name: {"url": str(clip)} for name in "abcd"},
    }
    (config := folder / "config.yaml").write_text(json.dumps(settings))
    command = [sys.executable, "-m", "falconet", "run", "-c", config, "--jsonl", "-"]
    agent = psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    arrivals: queue.SimpleQueue[float] = queue.SimpleQueue()

    def listen() -> None:
        for _ in agent.stdout:
            arrivals.put(time.monotonic())

    threading.Thread(target=listen, daemon=True).start()
    found = []
    try:
        arrivals.get(timeout=60)
        for _ in range(KILLS):
            time.sleep(HEALTHY_SECONDS)
            (worker,) = (child for child in agent.children() if "popart" in child.cmdline())
            times = [time.monotonic()]
            worker.kill()
            while times[-1] < times[0] + 4:
                if (arrived := arrivals.get(timeout=60)) > times[0]:
                    times.append(arrived)
            found.append(max(after - before for before, after in itertools.pairwise(times)))
    finally:
        agent.terminate()
        agent.wait()
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", type=Path)
    parser.add_argument("clip", type=Path)
    arguments = parser.parse_args()
    model, clip = arguments.model.absolute(), arguments.clip.absolute()
    medians = []
    for name, fallback in (("with a spare", ["cpu"]), ("without", [])):
        with tempfile.TemporaryDirectory() as folder:
            found = gaps(Path(folder), model, clip, fallback)
        medians.append(statistics.median(found))
        print(f"{name}: longest silence {medians[-1]:.2f} s (worst of {KILLS}: {max(found):.2f} s)")
    print(f"ratio: {medians[0] / medians[1]:.2f}")


if __name__ == "__main__":
    main()
