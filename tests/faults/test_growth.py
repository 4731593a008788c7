"""200 config changes in a row leave nothing behind."""

import time

from rig import eventually, graphs

CHANGES = 200
WARM_UP = 40  # the ledger has its 20 revisions by then, and the thread pools have grown
NEW_WORKER_EVERY = 40
LEEWAY_BYTES = 6 << 20


def test_200_changes_of_cameras_and_models(start, operator, heard, toys, clip, rtsp, own):
    """The stand-in IPU keeps its worker from one model to the next, which makes this affordable."""
    toys.set("ipu:a-0")
    toys.set("gpu:a")
    own(rtsp.publish(clip))
    models = {"m": toys.model("ipu:a-0"), "apart": toys.model("gpu:a")}
    cameras = {"cam": {"url": clip, "fps": 10, "durable": True}}
    agent = start(cameras=cameras, models=models, remote={"enabled": True}, env=toys.env)
    heard.wait("results/cam/apart")

    def change(n):
        labels = [f"{colour}-{n}" for colour in graphs.COLOURS]
        renamed = {f"m{n - 1}": None, f"m{n}": toys.model("ipu:a-0")}
        apart = {"apart": {"labels": labels}} if n % NEW_WORKER_EVERY == 1 else {}
        url = rtsp.url() if n % 4 == 1 else clip
        cameras = {f"c{n - 1}": None, f"c{n}": {"url": url, "models": [f"m{n}"]}}
        operator.apply({"models": {"m": {"labels": labels}} | renamed | apart, "cameras": cameras})

    def held():
        process = agent.process
        return process.num_fds(), process.num_threads(), len(process.children(recursive=True))

    def run(numbers):
        for n in numbers:
            change(n)
        heard.more(f"results/c{numbers[-1]}/m{numbers[-1]}", 5)
        time.sleep(1)
        return agent.process.memory_info().rss

    memory = run(range(1, WARM_UP + 1))
    before = held()
    growth = run(range(WARM_UP + 1, CHANGES + 1)) - memory
    print(f"descriptors, threads, processes: {before}, then {held()}; {growth >> 10} KiB more")
    eventually(lambda: all(now <= then for now, then in zip(held(), before, strict=True)))
    assert growth < LEEWAY_BYTES
    assert heard.more("results/cam/m")[-1]["revision"] == CHANGES
