"""Config changes in a row leave nothing behind."""

import time

import pytest

from rig import eventually, graphs
from rig.audit import Auditor
from rig.remote import ConfigSender

pytestmark = pytest.mark.extended

NEW_WORKER_EVERY = 60
POOL_THREADS = 4  # a pool may still add some, up to its fixed size, at a busy moment


# The thread pools and their malloc arenas grow for the first hundred.
@pytest.mark.parametrize(("changes", "leeway_mb"), [(30, 12), pytest.param(200, 4, marks=pytest.mark.long)])  # fmt: skip
def test_changes_of_cameras_and_models(start, broker, toys, clip, rtsp, own, changes, leeway_mb):
    """The stand-in IPU keeps its worker from one model to the next, which makes this affordable."""
    heard = own(Auditor(broker.port))
    operator = ConfigSender(heard)
    toys.set("ipu:a-0")
    toys.set("gpu:a")
    own(rtsp.publish(clip))
    models = {"m": toys.model("ipu:a-0"), "apart": toys.model("gpu:a")}
    cameras = {"cam": {"url": clip, "fps": 2, "durable": True}}
    agent = start(cameras=cameras, models=models, remote={"enabled": True}, env=toys.env)
    heard.wait("results/cam/apart")
    processes = agent.process, agent.pipeline()

    def change(n):
        labels = [f"{colour}-{n}" for colour in graphs.COLOURS]
        renamed = {f"m{n - 1}": None, f"m{n}": toys.model("ipu:a-0", labels=labels)}
        apart = {"apart": {"labels": labels}} if n % NEW_WORKER_EVERY == 20 else {}
        url = rtsp.url() if n % 10 == 1 else clip
        cameras = {f"c{n - 1}": None, f"c{n}": {"url": url, "fps": 5, "models": [f"m{n}"]}}
        operator.apply({"models": renamed | apart, "cameras": cameras})

    def held():
        descriptors = sum(process.num_fds() for process in processes)
        threads = sum(process.num_threads() for process in processes)
        return descriptors, threads, len(agent.process.children(recursive=True))

    def run(numbers):
        for n in numbers:
            change(n)
        heard.more(f"results/c{numbers[-1]}/m{numbers[-1]}", 2)
        time.sleep(1)
        return sum(process.memory_info().rss for process in processes)

    memory = run(range(1, changes // 2 + 1))
    before = held()
    growth = run(range(changes // 2 + 1, changes + 1)) - memory
    print(f"descriptors, threads, processes: {before}, then {held()}; {growth >> 10} KiB more")
    most = before[0], before[1] + POOL_THREADS, before[2]
    eventually(lambda: all(now <= limit for now, limit in zip(held(), most, strict=True)))
    assert growth < leeway_mb << 20
    assert heard.more("results/cam/m")[-1]["revision"] == changes
