"""Results a second with one pipeline process and with several, when inference costs nothing.

    micromamba create -y -p ./.tools/ffmpeg -c conda-forge ffmpeg
    python benchmarks/pipelines.py DATA [--baseline REV] [--sections NAME…] [--rounds 3]

DATA holds clips/, as for the tests. A fast accelerator is stood in for by an ONNX model on one
stream of ONNX Runtime, which reads no input and gives fixed detections. Four cameras read every
frame of an H.264 file (`--once`), and each result goes to mosquitto at QoS 1. The broker counts the
results, so no subscriber takes CPU time. It shares the cores with the agent.

empty       32x32 frames and no detections. Nearly all the work is passing frames and results on.
tracked     The same with ten people, tracking, a zone and a line.
substream   The same with 640x360 frames and an input of 352x352, as with real cameras.
supervisor  The supervisor's ceiling. The pipeline sends each result of `tracked` 1000 times, so
            the supervisor is always behind. "live" is without `--once`, at QoS 0.

It exits with 1 if the machine was not quiet. Choose the cores with `taskset`.
"""

import argparse
import json
import queue
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

sys.path.insert(0, str(Path(__file__).parents[1]))
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from benchmarks.versus import clips, installs, processes, report
from benchmarks.versus.comparison import Figures, rotated
from benchmarks.versus.contenders import BASELINE, CORES, DEFAULT
from benchmarks.versus.installs import Install
from benchmarks.versus.trial import TrialError

from rig import graphs
from rig.servers import HOST, Mosquitto

CAMERAS, PEOPLE = 4, 10
RATE = "results a second"
START_SECONDS = 60
MAX_CORES_OF_OTHERS = 0.15
COUNTER = "$SYS/broker/publish/messages/received"
SCENE = {
    "zones": {"left": {"points": [[0, 0], [0.5, 0], [0.5, 1], [0, 1]]}},
    "lines": {"middle": {"points": [[0.5, 0], [0.5, 1]]}},
}
# The body of a rule's file, which the pipeline process loads. Results are the plain tuples.
REPEATER = """
from falconet.pipeline.link import SupervisorLink, pack
from falconet.rules import Rule

def send(self, message):
    with self._sending:
        self._socket.sendall(pack(message) * (1000 if type(message) is tuple else 1))

SupervisorLink.send = send

class Repeater(Rule):
    def update(self, scene):
        return []
"""


@dataclass(frozen=True)
class Workload:
    frame_size: str
    input_side: int
    people: int
    loops: int
    """Of the clip: enough for the longest trial."""


WORKLOADS = {
    "empty": Workload("32:32", 32, 0, 400),
    "tracked": Workload("32:32", 32, PEOPLE, 400),
    "substream": Workload("640:360", 352, PEOPLE, 80),
}


@dataclass(frozen=True)
class Fixture:
    installs: dict[str, Install]
    folder: Path
    ffmpeg: Path
    clip: Path
    seconds: int

    def trial(self, who: str, work: Workload, pipelines: int, once: bool, **camera: Any) -> Figures:
        small = clips.small(self.ffmpeg, self.clip, work.frame_size, 50)
        camera |= {"url": str(clips.looped(self.ffmpeg, small, work.loops))}
        model = {"family": "end2end", "backend": "onnxruntime", "devices": ["cpu"], "streams": 1}
        model |= {"source": str(self._model(work)), "options": {"num_of_threads": 1}}
        with ExitStack() as stack:
            state = stack.enter_context(tempfile.TemporaryDirectory(dir=self.folder))
            broker = Mosquitto(self.folder, "set_tcp_nodelay true", "sys_interval 1")
            stack.callback(broker.stop)
            config = {
                "agent": {"id": "box", "state_dir": state, "pipelines": pipelines},
                "mqtt": {"url": broker.url},
                "models": {"free": model},
                "cameras": {
                    f"cam{n}": camera | (SCENE if work.people else {}) for n in range(CAMERAS)
                },
            }
            (file := self.folder / "falconet.yaml").write_text(json.dumps(config))
            command = [self.installs[who].python, "-m", "falconet", "run", "-c", file]
            log = self.folder / "agent.log"
            agent = stack.enter_context(_running([*command, *["--once"] * once], log))
            try:
                _await_results(broker.port, work.people)
                return _measure(agent, broker, self.seconds)
            except TrialError as error:
                raise TrialError(f"{error}:\n{log.read_text()[-2000:]}") from None

    def _model(self, work: Workload) -> Path:
        rows, side = np.zeros((1, 2 * PEOPLE, 6), np.float32), work.input_side
        for n in range(work.people):  # side by side, and inside the letterbox
            left = (n + 0.1) / PEOPLE
            rows[0, n, :4] = np.array([left, 0.3, left + 0.8 / PEOPLE, 0.7]) * side
            rows[0, n, 4] = 0.9
        path = self.folder / "free.onnx"
        ports = {"picture": ("float32", (1, 3, side, side))}, {"rows": ("float32", rows.shape)}
        graphs.save(path, [graphs.node("Identity", ["fixed"], ["rows"])], *ports, {"fixed": rows})
        return path


@contextmanager
def _running(command: list[Any], log: Path) -> Iterator[psutil.Popen]:
    with log.open("wb") as file:
        agent = psutil.Popen(command, stdin=subprocess.DEVNULL, stdout=file, stderr=file)
    try:
        yield agent
    finally:
        agent.kill()  # its children end with it
        agent.wait()


@contextmanager
def _subscribed(port: int, topic: str) -> Iterator[Callable[[], bytes]]:
    """Gives a function that waits for the next payload."""
    payloads: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    client = Client(CallbackAPIVersion.VERSION2)
    client.on_message = lambda _, __, message: message.retain or payloads.put(message.payload)
    client.connect(HOST, port)
    client.subscribe(topic)
    client.loop_start()
    try:
        yield partial(payloads.get, timeout=START_SECONDS)
    except queue.Empty:
        raise TrialError(f"nothing came on {topic}") from None
    finally:
        client.disconnect()
        client.loop_stop()


def _await_results(port: int, people: int) -> None:
    for camera in range(CAMERAS):
        with _subscribed(port, f"falconet/box/results/cam{camera}/free") as receive:
            if (found := len(json.loads(receive())["detections"])) != people:
                raise TrialError(f"a result has {found} detections, and not {people}")


def _measure(agent: psutil.Popen, broker: Mosquitto, seconds: int) -> Figures:
    """From one of the broker's counts to a later one."""
    with _subscribed(broker.port, COUNTER) as receive:
        samples = []
        for _ in range(seconds + 1):
            count, now = int(receive()), time.monotonic()
            cpu = processes.cpu_seconds(agent)
            cpu["broker"] = processes.cpu_seconds(psutil.Process(broker.process.pid)).total()
            samples.append((count, now, processes.idle_seconds(), cpu))
    if agent.poll() is not None:
        raise TrialError("the agent ended before the trial did")
    results, elapsed, idle = (samples[-1][n] - samples[0][n] for n in range(3))
    cpu = samples[-1][3] - samples[0][3]
    roles = {"pipelines": "pipelines", "workers": "worker", processes.MAIN: "supervisor"}
    others = CORES - (cpu.total() + idle) / elapsed
    return {
        RATE: results / elapsed,
        "cores, with the broker": cpu.total() / elapsed,
        **{f"CPU ms a result, {name}": 1000 * cpu[role] / results for role, name in roles.items()},
        "CPU ms a result, broker": 1000 * cpu["broker"] / results,
        "problems": [f"others used {others:.2f} cores"] * (others > MAX_CORES_OF_OTHERS),
    }


def _joined(trials: dict[str, Figures]) -> Figures:
    figures = {f"{name}: {key}": v for name, each in trials.items() for key, v in each.items()}
    problems = [problem for name in trials for problem in figures.pop(f"{name}: problems")]
    return figures | {"problems": problems}


def scaling(work: Workload, fixture: Fixture, who: str, round_number: int) -> Figures:
    most = max(2, min(CORES, CAMERAS))
    order = (1, most)[:: -1 if round_number % 2 else 1]
    trials = {count: fixture.trial(who, work, count, once=True) for count in order}
    one, several = trials[1], trials[most]
    return _joined({"1 pipeline": one, f"{most} pipelines": several}) | {
        "gain": several[RATE] / one[RATE],
        "gain if every core were full, at the cost with 1": CORES / one["cores, with the broker"],
    }


def supervisor(fixture: Fixture, who: str, _: int) -> Figures:
    (rule := fixture.folder / "repeater.py").write_text(REPEATER)
    rules = {"repeater": {"python": str(rule)}}
    trial = partial(fixture.trial, who, WORKLOADS["tracked"], 1, rules=rules)
    return _joined({"--once": trial(once=True), "live": trial(once=False)})


SECTIONS: dict[str, Callable[[Fixture, str, int], Figures]] = {
    **{name: partial(scaling, work) for name, work in WORKLOADS.items()},
    "supervisor": supervisor,
}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("data", type=Path)
    add("--baseline", metavar="REV", help="also measure this commit")
    add("--rounds", type=int, default=3, choices=range(1, 100), metavar="N", help="default: 3")
    add("--seconds", type=int, default=2, choices=range(1, 11), metavar="N", help="of a trial")
    add("--sections", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    add("--json", type=Path, metavar="FILE", help="write every figure here")
    add("--ffmpeg", type=Path, default=clips.FFMPEG)
    arguments = parser.parse_args()
    arguments.data, arguments.ffmpeg = arguments.data.resolve(), arguments.ffmpeg.resolve()
    for file in (arguments.data / clips.SOURCE, arguments.ffmpeg):
        if not file.is_file():
            parser.error(f"{file} is missing; see --help")
    return arguments


def main() -> int:
    arguments, measured = parse(), {}
    clip = clips.encoded(arguments.ffmpeg, arguments.data / clips.SOURCE, clips.CACHE, False)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        versions = {DEFAULT: installs.checkout(folder)}
        if arguments.baseline:
            versions[BASELINE] = installs.baseline(folder, arguments.baseline)
        fixture = Fixture(versions, folder, arguments.ffmpeg, clip, arguments.seconds)
        for section in arguments.sections:
            rounds = measured[section] = []
            for number in range(arguments.rounds):
                order = rotated(versions, number)
                figures = {who: SECTIONS[section](fixture, who, number) for who in order}
                rounds.append({who: figures[who] for who in versions})
            print(report.figures_table(section, rounds), flush=True)
    return report.conclude(measured, arguments.baseline, arguments.json)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except TrialError as error:
        sys.exit(str(error))
