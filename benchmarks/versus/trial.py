"""One run of one contender, seen from outside: what reaches the broker, and what its processes use.

The measurement starts only after every camera has given a result and a warm-up has passed.
"""

import json
import os
import signal
import subprocess
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import psutil
from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion

from . import processes
from .peers.job import HOST, Job

ROOT = Path(__file__).resolve().parents[2]
START_SECONDS = 60
FILE_WARM_UP, LIVE_WARM_UP = 0.4, 1.0
STILL_WARM_UP = 4.0  # a motion gate starts open
STILL_WARM_UP_PER_CAMERA = 0.1  # and all the cameras' gates do so at once
SUBSTREAM_WARM_UP = 6.5  # falconet first decodes three key frames to compare its two streams
CATCH_UP_SECONDS = 5
MAX_CORES_OF_OTHERS = 0.3

Result = dict[str, Any]
Received = dict[str, list[tuple[float, bytes]]]
"""By topic, with the wall time of arrival."""
KINDS = ("results", "events", "snapshots", "stats")


class TrialError(Exception):
    pass


@dataclass(frozen=True)
class Trial:
    results: dict[str, list[Result]]
    """Of each camera, during the measurement."""
    rates: dict[str, float]
    cores: dict[str, float]
    """By the role of the process."""
    cores_of_servers: float
    """The broker, the RTSP server and the programs that feed it."""
    cores_of_others: float
    """Whatever else the machine was doing."""
    pss: Counter[str]
    """Megabytes, by the role of the process."""
    pss_mb_at_first: float
    rss_mb: float
    first_result_seconds: float
    wall_times: tuple[float, float]
    """The start and the end of the measurement."""
    received: dict[str, Received]
    """By kind, from the contender's start."""

    @property
    def is_quiet(self) -> bool:
        return self.cores_of_others <= MAX_CORES_OF_OTHERS

    @property
    def seconds(self) -> float:
        return self.wall_times[1] - self.wall_times[0]

    @property
    def camera_seconds(self) -> float:
        return self.seconds * len(self.results)

    @property
    def camera_ms(self) -> float:
        """CPU time for a second of one camera."""
        return 1000 * self.cores_used / len(self.results)

    @property
    def stats(self) -> list[Result]:
        """falconet's messages, from the last one before the measurement."""
        messages = [each for topic in self.received["stats"].values() for each in topic]
        first = max(0, sum(at < self.wall_times[0] for at, _ in messages) - 1)
        return [json.loads(payload) for _, payload in messages[first:]]

    @property
    def inference_ms(self) -> float | None:
        return stats[-1]["models"]["detector"]["inference_ms"] if (stats := self.stats) else None

    def rate(self, group: str, counter: str, name: str | None = None) -> float | None:
        """A counter's growth in a second, summed over a group of `stats` or for one member."""
        if len(stats := self.stats) < 2:
            return None
        ends = stats[0], stats[-1]
        before, after = (
            [each.get(counter) for key, each in end[group].items() if name in (None, key)]
            for end in ends
        )
        if None in before + after:
            return None
        return (sum(after) - sum(before)) / (ends[1]["uptime"] - ends[0]["uptime"])

    def history(self, kind: str, camera: int) -> list[Result]:
        """All of a camera's messages of one kind, also those before the measurement."""
        topics = self.received[kind].items()
        own = [each for topic, each in topics if topic.split("/")[3] == f"cam{camera}"]
        return [json.loads(payload) for messages in own for _, payload in messages]

    def during(self, kind: str) -> list[bytes]:
        """The payloads of one kind that arrived during the measurement."""
        start, end = self.wall_times
        topics = self.received[kind].values()
        return [data for each in topics for at, data in each if data and start <= at <= end]

    @property
    def cores_used(self) -> float:
        return sum(self.cores.values())

    @property
    def pss_mb(self) -> float:
        return self.pss.total()

    @property
    def fps(self) -> float:
        return sum(self.rates.values())

    @property
    def cpu_ms(self) -> float:
        return 1000 * self.cores_used / self.fps


def run_trial(
    command: list[str],
    job: Job,
    seconds: float,
    log: Path,
    server_pids: Sequence[int] = (),
    warm_up: float = 0,
) -> Trial:
    def server_seconds() -> float:
        return sum(map(processes.cpu_clock, server_pids))

    with _listening(job) as everything, _running(command, log) as process:
        launched, received = time.time(), everything["results"]
        while len(received) < len(job.sources):
            if process.poll() is not None or time.time() > launched + START_SECONDS:
                raise TrialError(f"not every camera gave a result:\n{log.read_text()[-2000:]}")
            time.sleep(0.05)
        _warm_up(job, received, warm_up)
        at_first = processes.megabytes(process)[0].total()
        idle, listener = processes.idle_seconds(), time.process_time()
        servers = server_seconds()
        before, start = processes.cpu_seconds(process), time.time()
        time.sleep(seconds)
        after, end = processes.cpu_seconds(process), time.time()
        servers = (server_seconds() - servers) / (end - start)
        idle, listener = processes.idle_seconds() - idle, time.process_time() - listener
        if process.poll() is not None:
            raise TrialError(f"it ended before the trial did:\n{log.read_text()[-2000:]}")
        pss, rss = processes.megabytes(process)
    results, rates = {}, {}
    for topic, messages in received.items():
        timed = [(at, payload) for at, payload in messages if start <= at <= end]
        results[topic] = [json.loads(payload) for _, payload in timed]
        if job.still:
            rates[topic] = len(timed) / (end - start)
            continue
        if len(timed) < 2:
            raise TrialError(f"{topic} gave fewer than two results:\n{log.read_text()[-2000:]}")
        # The results' own times are used. A live camera gives so few results that one more or less
        # would change the rate, and a file's results may arrive in batches.
        times = sorted(map(time_of, results[topic]))
        rates[topic] = (len(times) - 1) / (times[-1] - times[0])
        if job.fps:
            rates[topic] = min(rates[topic], (len(timed) + 1) / (end - start))
    cores = {role: (after[role] - before[role]) / (end - start) for role in {*before, *after}}
    others = len(os.sched_getaffinity(0)) - sum(cores.values()) - (idle + listener) / (end - start)
    first = min(messages[0][0] for messages in received.values()) - launched
    others = max(others - servers, 0)
    return Trial(
        results, rates, cores, servers, others, pss, at_first, rss, first, (start, end), everything
    )


def events_of(command: list[str], job: Job) -> list[Result]:
    """The events of a run that ends by itself."""
    with _listening(job) as received:
        subprocess.run(command, cwd=ROOT, check=True, capture_output=True)
        time.sleep(FILE_WARM_UP)
    return [json.loads(data) for each in received["events"].values() for _, data in each]


def time_of(result: Result) -> float:
    given = result["time"]
    return datetime.fromisoformat(given).timestamp() if isinstance(given, str) else float(given)


def _warm_up(job: Job, received: Received, at_least: float) -> None:
    seconds = LIVE_WARM_UP if job.fps else FILE_WARM_UP
    if job.still:
        seconds = STILL_WARM_UP + STILL_WARM_UP_PER_CAMERA * len(job.sources)
    time.sleep(max(seconds, at_least))
    if job.second_model:
        _await_first_crops(received)
    if job.fps:
        _await_catching_up(received, job.fps)


def _await_first_crops(received: Received) -> None:
    """falconet matches a camera's two streams once, when it first needs the main stream."""

    def has_crop(payload: bytes) -> bool:
        return any(d.get("track_id") and "answers" in d for d in json.loads(payload)["detections"])

    deadline = time.time() + CATCH_UP_SECONDS
    for messages in received.values():
        while not any(has_crop(payload) for _, payload in messages) and time.time() < deadline:
            time.sleep(0.1)


def _await_catching_up(received: Received, fps: int) -> None:
    """Video queues up while a contender starts, and is cheaper to analyse in one burst."""
    deadline = time.time() + CATCH_UP_SECONDS
    while (now := time.time()) < deadline:
        if all(sum(at > now - 1 for at, _ in each) <= fps + 1 for each in received.values()):
            return
        time.sleep(0.1)


@contextmanager
def _listening(job: Job) -> Iterator[dict[str, Received]]:
    """Payloads are parsed afterwards, as the listener shares the contender's cores."""
    received: dict[str, Received] = {kind: {} for kind in KINDS}

    def keep(_: Client, __: object, message: MQTTMessage) -> None:
        messages = received[message.topic.split("/")[2]].setdefault(message.topic, [])
        messages.append((time.time(), bytes(message.payload)))

    client = Client(CallbackAPIVersion.VERSION2)
    client.on_message = keep
    client.connect(HOST, job.port)
    client.subscribe([(f"falconet/{job.agent}/{kind}/#", 0) for kind in KINDS])
    client.loop_start()
    try:
        yield received
    finally:
        client.disconnect()
        client.loop_stop()


@contextmanager
def _running(command: list[str], log: Path) -> Iterator[psutil.Popen]:
    with log.open("wb") as file:
        process = psutil.Popen(
            command, stdin=subprocess.DEVNULL, stdout=file, stderr=file, cwd=ROOT, process_group=0
        )
    try:
        yield process
    finally:
        family = processes.tree(process)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        for member in family:  # falconet's workers may have groups of their own
            with suppress(psutil.NoSuchProcess):
                member.kill()
        process.wait()
