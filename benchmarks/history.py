"""The history with a million events, and what it adds to a busy camera.

    python benchmarks/history.py pages [--events 1000000]
    python benchmarks/history.py cpu DATA [--model FILE] [--seconds 80] [--full-hd] [--one-line]

pages  Stores events of 16 cameras over 13 days. Then it times a page of 50 for each combination of
       the filters: with common values, with rare ones, and with values that never come together;
       at the newest event, in the middle and near the oldest.
cpu    Agents with and without history run at the same time. Each plays PETS 2009 S2.L1 as H.264
       at 10 frames a second through the model, with three lines and a zone. All their processes
       are counted, and the broker is not. DATA holds models/ and pets/, as for the tests.
       With --full-hd, its first 300 frames play as 1080p at 25 a second, of which 5 are analysed.
       With --one-line, the camera has only the middle line, and so has fewer events.
"""

import argparse
import itertools
import random
import statistics
import sys
import tempfile
import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import av
import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from falconet.history.database import FILTERS
from falconet.history.limits import MIB, Limits
from falconet.history.reader import EventQuery, HistoryReader
from falconet.history.store import HistoryStore
from falconet.history.tables import NewEvent
from rig import eventually
from rig.agents import RunningAgent, write_config
from rig.histories import disk_bytes, event, settle
from rig.servers import Mosquitto
from rig.subscriber import Subscriber

SPAN = 13 * 86_400
LIMITS = Limits(14, 2000 * MIB)
COMMON = dict(zip(FILTERS, ("cam0", "alert", "label0", "zone0", "line0", "rule0"), strict=True))
RARE = dict(zip(FILTERS, ("attic", "rule_error", "bear", "roof", "hatch", "once"), strict=True))


def events(count: int, start: float) -> Iterator[NewEvent]:
    rng = random.Random(1)
    yield NewEvent.of(event(start, **RARE))
    for number in range(1, count):
        kind = rng.choice(["entered", "left", "dwelling", "crossed", "alert"])
        fields = {
            "type": kind,
            "camera": f"cam{rng.randrange(16)}",
            "label": f"label{min(79, int(rng.expovariate(0.3)))}",
            "zone": None if kind == "crossed" else f"zone{rng.randrange(4)}",
            "line": f"line{rng.randrange(2)}" if kind in ("crossed", "alert") else None,
            "rule": f"rule{rng.randrange(2)}" if kind == "alert" else None,
        }
        usual = {"schema": 1, "agent": "gate-1", "model": "people", "frame": number, "pts": 0.1}
        box = {"score": 0.8123, "box": [round(rng.uniform(0, 1920), 1) for _ in range(4)]}
        yield NewEvent.of(event(start + SPAN * number / count, **fields, **usual, **box))


def filter_sets() -> Iterator[dict[str, str]]:
    for size in range(len(FILTERS) + 1):
        for names in itertools.combinations(FILTERS, size):
            common = {name: COMMON[name] for name in names}
            yield common
            if names:
                yield {name: RARE[name] for name in names}
                yield common | {names[-1]: RARE[names[-1]]}


def pages(folder: Path, count: int) -> None:
    start, process = time.time() - SPAN, psutil.Process()
    store, source = HistoryStore(folder, LIMITS, 0), events(count, start)
    for tenth in range(1, 11):
        part = itertools.islice(source, count // 10)
        while batch := deque(itertools.islice(part, 500)):
            store.write(batch)
        print(
            f"{tenth * count // 10:9} events: {process.memory_info().rss / MIB:.0f} MiB of memory"
        )
    store.close()
    began = time.perf_counter()
    settle(store := HistoryStore(folder, LIMITS, 0))
    print(f"a start, with its clean-up: {1000 * (time.perf_counter() - began):.0f} ms")
    reader, timings = HistoryReader(folder), []
    with reader.connect() as db:
        (series,) = db.execute("SELECT count(*) FROM series").fetchone()
    print(f"{disk_bytes(folder) / MIB:.0f} MiB on the disk; {series} combinations of values")
    for filters, depth in itertools.product(filter_sets(), (1, 0.5, 0.01)):
        query = EventQuery(cursor=f"{round(1000 * (start + depth * SPAN))}_0", **filters)
        began, began_cpu = time.perf_counter(), time.process_time()
        reader.events(query)
        timings.append((time.process_time() - began_cpu, time.perf_counter() - began))
    for name, seconds in zip(("CPU", "elapsed"), zip(*timings, strict=True), strict=True):
        median, worst = 1000 * statistics.median(seconds), 1000 * max(seconds)
        print(f"{len(seconds)} pages, {name}: median {median:.1f} ms, worst {worst:.1f} ms")
    print(f"after reading: {process.memory_info().rss / MIB:.0f} MiB of memory")
    store.close()


def as_h264(source: Path, target: Path, is_full_hd: bool) -> Path:
    """As a camera sends it: a keyframe every two seconds, and no B-frames."""
    with av.open(source) as read, av.open(target, "w") as written:
        rate, width, height = (25, 1920, 1080) if is_full_hd else (10, 768, 576)
        options = {"g": str(2 * rate), "bf": "0", "preset": "veryfast"}
        stream = written.add_stream("libx264", rate, options, width=width, height=height)
        frames = itertools.islice(read.decode(video=0), 300 if is_full_hd else None)
        for number, frame in enumerate(frames):
            pixels = frame.to_ndarray(width=width, height=height, format="yuv420p")
            picture = av.VideoFrame.from_ndarray(pixels, "yuv420p")
            picture.pts = number
            written.mux(stream.encode(picture))
        written.mux(stream.encode())
    return target


def cpu_seconds(agent: RunningAgent) -> float:
    processes = [agent.process, *agent.process.children(recursive=True)]
    return sum(sum(process.cpu_times()[:4]) for process in processes)


def cpu(folder: Path, arguments: argparse.Namespace) -> None:
    data, seconds, is_full_hd = arguments.data.resolve(), arguments.seconds, arguments.full_hd
    model = {"source": data / "models" / arguments.model, "only": ["person"]}
    camera = {
        "url": as_h264(data / "pets/S2L1.avi", folder / "pets.mp4", is_full_hd),
        "fps": 5 if is_full_hd else 10,
        "lines": {f"x{n}": {"points": [[n / 4, 1], [n / 4, 0]]} for n in (1, 2, 3)},
        "zones": {"middle": {"points": [[0.3, 0.3], [0.7, 0.3], [0.7, 0.7], [0.3, 0.7]]}},
    }
    if arguments.one_line:
        camera |= {"lines": {"x2": camera["lines"]["x2"]}, "zones": {}}
    contenders = {
        "none": (camera, "false"),
        "none-again": (camera, "false"),
        "pictures": (camera, "true"),
        "pictures-and-clips": (camera | {"clips": "true"}, "true"),
    }
    with ExitStack() as stack:
        broker = Mosquitto(folder)
        stack.callback(broker.stop)
        agents, heard = {}, {}
        for name, (its_camera, history) in contenders.items():
            heard[name] = Subscriber(broker.port, root=f"falconet/{name}")
            stack.callback(heard[name].stop)
            own = {"id": name, "state_dir": folder / name, "stats_interval": 5}
            sections = {"agent": own, "history": history}
            config = write_config(folder, {"m": model}, {"cam": its_camera}, broker, **sections)
            agents[name] = RunningAgent(config, "--log-level", "warning")
            stack.callback(agents[name].stop)  # it prints the warnings
        eventually(lambda: all(one.all("events/cam") for one in heard.values()), 90)
        time.sleep(15)  # until the first pictures and clips have loaded their libraries

        def totals(name: str) -> tuple[float, int, int]:
            topics = [message.topic for message in list(heard[name].messages)]
            root = f"falconet/{name}"
            results = topics.count(f"{root}/results/cam/m")
            return cpu_seconds(agents[name]), results, topics.count(f"{root}/events/cam")

        before = {name: totals(name) for name in agents}
        time.sleep(seconds)
        grown = {n: [b - a for a, b in zip(before[n], totals(n), strict=True)] for n in agents}
        plain = statistics.mean(grown[name][0] / grown[name][1] for name in ("none", "none-again"))
        for name, (used, results, count) in grown.items():
            kept = heard[name].all("stats")[-1].get("history", {})
            print(
                f"{name:20}{results / seconds:5.1f} frames and {count / seconds:.2f} events/s,"
                f" {1000 * used / results:.2f} ms a frame: {used / results / plain - 1:+.1%};"
                f" {kept.get('snapshots', 0)} pictures, {kept.get('clips', 0)} clips"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parts = parser.add_subparsers(dest="part", required=True)
    parts.add_parser("pages").add_argument("--events", type=int, default=1_000_000)
    busy = parts.add_parser("cpu")
    busy.add_argument("data", type=Path)
    busy.add_argument("--model", default="FastestDet.onnx", help="a file in DATA/models")
    busy.add_argument("--seconds", type=float, default=80)
    busy.add_argument("--full-hd", action="store_true")
    busy.add_argument("--one-line", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.part == "pages":
            pages(Path(folder, "history"), arguments.events)
        else:
            cpu(Path(folder), arguments)


if __name__ == "__main__":
    main()
