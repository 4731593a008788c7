"""What a shadow costs the model in use, when both are on the CPU.

    python benchmarks/shadow.py MODEL SHADOW CLIP

One camera plays the clip live. The peer is the same second model as an ordinary one. The cases
take turns, and each figure is the median of the rounds.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from rig.agents import RunningAgent, write_config
from rig.servers import Mosquitto
from rig.subscriber import Subscriber

CASES = {
    "none": None,
    "a shadow, share 0.1": {"shadow_of": "m"},
    "a shadow, share 1": {"shadow_of": "m", "shadow_share": 1},
    "an ordinary model": {},
}
COLUMNS = "results/s | median latency ms | p90 ms | CPU ms per result | second model's results/s"


def normal_cpu_seconds(agent: RunningAgent) -> float:
    """Of all processes but a shadow's worker, which uses only idle time."""
    processes = [agent.process, *agent.process.children(recursive=True)]
    normal = [p for p in processes if os.sched_getscheduler(p.pid) != os.SCHED_IDLE]
    return sum(sum(process.cpu_times()[:2]) for process in normal)


def measure(folder: Path, given: argparse.Namespace, second: dict | None) -> list[float]:
    models = {"m": {"source": given.model.resolve(), "devices": "cpu"}}
    if second is not None:
        models["next"] = {"source": given.shadow.resolve(), "devices": "cpu"} | second
    broker = Mosquitto(folder)
    heard = Subscriber(broker.port)
    cameras = {"cam": {"url": given.clip.resolve()}}
    agent = RunningAgent(write_config(folder, models, cameras, broker, agent={"state_dir": folder}))
    try:
        for name in models:
            heard.state(f"models/{name}", "ready")
        heard.more("results/cam/m", 10)
        heard.messages.clear()
        before = normal_cpu_seconds(agent)
        time.sleep(given.seconds)
        spent, messages = normal_cpu_seconds(agent) - before, heard.messages.copy()
    finally:
        agent.process.terminate()
        agent.process.wait()
        heard.stop()
        broker.stop()
    ours = [json.loads(m.payload) for m in messages if m.topic.endswith("results/cam/m")]
    latencies = np.percentile([result["latency_ms"] for result in ours], [50, 90])
    theirs = sum(message.topic.endswith("cam/next") for message in messages)
    return [len(ours) / given.seconds, *latencies, 1000 * spent / len(ours), theirs / given.seconds]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "shadow", "clip"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        rounds = [
            {name: measure(Path(folder), given, second) for name, second in CASES.items()}
            for _ in range(given.rounds)
        ]
    print(f"| second model | {COLUMNS} |")
    for name in CASES:
        medians = map(statistics.median, zip(*(one[name] for one in rounds), strict=True))
        print(f"| {name} | {' | '.join(f'{value:.1f}' for value in medians)} |")
    print(f"load average: {os.getloadavg()[1]:.1f}")


if __name__ == "__main__":
    main()
