"""What a clip costs: `python benchmarks/clips.py FOOTAGE`.

The footage is first made into 10 s of 1080p H.264 at 25 fps and 4 Mbit/s. The second part sends a
clip of the largest size from a process, beside a result every 5 ms, as a pipeline process does.
"""

import argparse
import asyncio
import os
import socket
import sys
import tempfile
import threading
import time
from fractions import Fraction
from itertools import islice, pairwise
from pathlib import Path
from types import SimpleNamespace

import av

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from falconet.history.evidence import Evidence
from falconet.pipeline.evidence_parts import in_parts
from falconet.pipeline.link import SupervisorLink
from falconet.supervisor.pipeline_process import PipelineProcess
from falconet.video.packet_buffer import MAX_CLIP_BYTES
from rig.clips import ClipCamera

AREA = {"areas": {"desk": {"points": [[0, 0], [0.3, 0], [0.3, 0.5], [0, 0.5]]}}}


def write_1080p(footage, path):
    options = {"preset": "superfast", "g": "50", "bf": "0", "sc_threshold": "0"}
    with av.open(footage) as source, av.open(path, "w") as target:
        stream = target.add_stream("libx264", 25, options, width=1920, height=1080)
        stream.bit_rate = 4_000_000
        for number, frame in enumerate(islice(source.decode(video=0), 250)):
            large = av.VideoFrame.from_ndarray(frame.to_ndarray(format="rgb24")).reformat(
                1920, 1080
            )
            large.pts, large.time_base = number, Fraction(1, 25)
            target.mux(stream.encode(large))
        target.mux(stream.encode())


def measure_cpu(path):
    start = time.process_time()
    with av.open(path) as container:
        container.streams.video[0].thread_count = 1
        for _ in container.decode(video=0):
            pass
    decoding = time.process_time() - start
    print(f"decoding every frame: {decoding * 1000:.0f} ms of CPU")
    for name, privacy in ("copied", {}), ("re-encoded", AREA):
        runs = []
        for _ in range(3):
            camera = ClipCamera(path, fps=1, clips={"before": 5, "after": 5}, privacy=privacy)
            metas = [captured.meta for captured in camera.source.frames()]
            camera.raise_event(metas[5], None)
            start = time.process_time()
            camera.recorder.finish()
            runs.append(time.process_time() - start)
        size, cost = len(camera.evidence[0].content) / 1e6, sorted(runs)[1]
        print(f"{name}: {cost * 1000:.0f} ms, {cost / decoding:.3f} of decoding, {size:.1f} MB")


def send_beside_results(connection, split):
    link = SupervisorLink(connection)
    clip = Evidence("yard", "clip", {}, os.urandom(MAX_CLIP_BYTES))

    def send_results():
        while True:
            link.send(("door",))
            time.sleep(0.005)

    threading.Thread(target=send_results, daemon=True).start()
    time.sleep(0.1)
    for message in in_parts(clip) if split else [clip]:
        link.send(message)
    time.sleep(0.1)
    os._exit(0)


async def measure_delay(ours, name):
    arrivals = []
    process = PipelineProcess(
        SimpleNamespace(socket=ours),
        lambda m: type(m) is tuple and arrivals.append(time.monotonic()),
    )
    ours.setblocking(False)
    asyncio.get_running_loop().add_reader(ours, process._read)
    await process._is_lost.wait()
    longest = max(later - earlier for earlier, later in pairwise(arrivals))
    print(f"{MAX_CLIP_BYTES >> 20} MiB {name}: at most {longest * 1000:.0f} ms between two results")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("footage", help="a video of at least 250 frames")
    footage = parser.parse_args().footage
    for name, split in ("in parts", True), ("in one message", False):
        ours, theirs = socket.socketpair()
        if not (child := os.fork()):
            send_beside_results(theirs, split)
        theirs.close()
        asyncio.run(measure_delay(ours, name))
        os.waitpid(child, 0)
    with tempfile.TemporaryDirectory() as folder:
        write_1080p(footage, path := f"{folder}/camera.mp4")
        measure_cpu(path)


if __name__ == "__main__":
    main()
