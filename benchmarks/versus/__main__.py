"""falconet and its peers on the same cores, clip, model and broker, in interleaved rounds.

    micromamba create -y -p ./.tools/ffmpeg -c conda-forge ffmpeg
    python -m benchmarks.versus DATA [--rounds 3] [--json FILE]

DATA holds models/ and clips/, as for the tests. A file is analysed whole, as fast as each can. Four
live cameras are analysed at 5 of their 25 frames a second, with and without B-frames. The limit is
bare decoding plus bare inference; "skipping" leaves the non-reference frames undecoded.

The broker and the cameras share the cores, but are charged to nobody; `taskset` chooses the cores.
It exits 1 if a contender did not do the same job as the others, or the machine was not quiet.
"""

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from . import clips, report
from .contenders import CONTENDERS, CORES
from .contest import Contest
from .peers.job import Job
from .trial import ROOT, TrialError

sys.path.insert(0, str(ROOT / "tests"))
from rig.servers import Mosquitto, RtspServer

CAMERAS, LIVE_FPS = 4, 5
CLIP, LABELS = "clips/one-by-one-person-detection.mp4", "models/coco80.txt"
MODELS = {"fastestdet": "models/FastestDet.onnx", "picodet": "models/picodet_xs_320_processed.onnx"}
WORK = {  # the model, whether it is live, and whether it has B-frames
    "file-fastestdet": ("fastestdet", False, True),
    "file-picodet": ("picodet", False, True),
    "live-b-frames": ("fastestdet", True, True),
    "live-no-b-frames": ("fastestdet", True, False),
}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.versus",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("data", type=Path)
    add("--rounds", type=int, default=3, choices=range(1, 100), metavar="N")
    add("--work", nargs="+", choices=WORK, default=list(WORK))
    add("--json", type=Path, metavar="FILE", help="write every figure here")
    add("--settings", type=Path, metavar="FILE", help="reuse the tuning in an earlier --json file")
    skip = "whether live peers leave non-reference frames undecoded, as an expert's would"
    add("--peers-skip", action=argparse.BooleanOptionalAction, default=True, help=skip)
    add("--ffmpeg", type=Path, default=ROOT / ".tools/ffmpeg/bin/ffmpeg")
    arguments = parser.parse_args()
    arguments.data, arguments.ffmpeg = arguments.data.resolve(), arguments.ffmpeg.resolve()
    files = [arguments.data / name for name in (CLIP, LABELS, *MODELS.values())]
    for file in (*files, arguments.ffmpeg, arguments.settings):
        if file and not file.is_file():
            parser.error(f"{file} is missing; see --help")
    return arguments


@contextmanager
def staged(name: str, arguments: argparse.Namespace) -> Iterator[Contest]:
    family, live, b_frames = WORK[name]
    data, ffmpeg = arguments.data, arguments.ffmpeg
    clip = clips.encoded(ffmpeg, data / CLIP, ROOT / ".tools/clips", b_frames)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        broker = Mosquitto(folder, "set_tcp_nodelay true")
        stack.callback(broker.stop)
        if live:
            server = RtspServer(folder)
            stack.callback(server.stop)
            for camera in range(CAMERAS):
                stack.callback(server.publish(clip, f"cam{camera}").stop)
            sources = [server.url(f"cam{camera}") for camera in range(CAMERAS)]
        else:
            sources = [str(clips.looped(ffmpeg, clip))]
        model, labels = str(data / MODELS[family]), str(data / LABELS)
        fps = LIVE_FPS if live else None
        job = Job(family, model, labels, sources, fps, broker.port, live and arguments.peers_skip)
        yield Contest(name, job, clip, folder, ffmpeg)


def main() -> int:
    arguments, began = parse(), time.monotonic()
    tuned = json.loads(arguments.settings.read_text())["settings"] if arguments.settings else {}
    work: dict[str, Any] = {}
    faults = []
    for name in arguments.work:
        family, live, _ = WORK[name]
        kind = "live" if live else name  # both streams share their settings, which saves a minute
        with staged(name, arguments) as contest:
            if kind not in tuned:
                tuned[kind] = {who: contest.tune(who) for who in CONTENDERS}
            rounds = [contest.play(tuned[kind], turn) for turn in range(arguments.rounds)]
        measure = "cpu_ms" if live else "fps"
        over = report.ratios(rounds, measure)
        work[name] = {"model": family, "measure": measure, "ratios": over, "rounds": rounds}
        faults += report.faults(name, rounds)
        print(report.table(name, rounds, measure, tuned[kind]), flush=True)
        if arguments.json:
            run = {"cores": CORES, "peers_skip": arguments.peers_skip, "faults": faults}
            arguments.json.write_text(
                json.dumps({**run, "settings": tuned, "work": work}, indent=1)
            )
    print(f"\n{time.monotonic() - began:.0f} s on {CORES} cores")
    print("\n".join(faults) or "Every contender did the same job.")
    return bool(faults)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except TrialError as error:
        sys.exit(str(error))
