"""What falconet itself costs, beside an earlier commit in the same run.

    micromamba create -y -p ./.tools/ffmpeg -c conda-forge ffmpeg
    python benchmarks/overhead.py DATA [--baseline REV] [--rounds 5]

DATA holds models/ and clips/, as for the tests. Results go to mosquitto, which is not counted.
All processes of a contender are counted. The order of the contenders changes in each round.

cpu      A 32x32 H.264 file goes through a trivial model on ONNX Runtime, at 50 frames a second
         and flat out (`--once`). "Own" is the total less bare decoding and bare inference at the
         same rate. The main process is the supervisor.
startup  One 1080p H.264 file plays at 25 frames a second through FastestDet. It gives the memory,
         and the time from the start to the first result on the broker. The peer is a script with
         OpenCV, ONNX Runtime and paho in one process.

It exits with 1 if the machine was not quiet, or if a contender did not keep the frame rate.
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from benchmarks.versus import checks, clips, installs, report
from benchmarks.versus.comparison import Figures, rotated
from benchmarks.versus.contenders import BASELINE, DEFAULT, falconet, peer
from benchmarks.versus.installs import Install
from benchmarks.versus.peers.job import Job
from benchmarks.versus.processes import MAIN
from benchmarks.versus.trial import ROOT, Trial, TrialError, run_trial

from rig.servers import Mosquitto

FPS = 50
SCRIPT = "script"
MODEL, LABELS = "models/FastestDet.onnx", "models/coco80.txt"
_agents = count()


@dataclass(frozen=True)
class Fixture:
    installs: dict[str, Install]
    job: Job
    """FastestDet, the 1080p clip and the broker."""
    trivial_job: Job
    folder: Path
    seconds: float

    def trial(self, who: str, job: Job, once: bool = False, seconds: float | None = None) -> Trial:
        job = replace(job, agent=f"agent{next(_agents)}")
        if who == SCRIPT:
            command = peer(who, replace(job, settings={"threads": 1, "spin": False, "decoders": 1}))
        else:
            command = falconet(self.installs[who], job, {}, once)
        return run_trial(command, job, seconds or self.seconds, self.folder / "contender.log")


def cpu(fixture: Fixture, round_number: int) -> dict[str, Figures]:
    job = fixture.trivial_job
    figures: dict[str, Figures] = {who: {"problems": []} for who in fixture.installs}
    for rate, fps in (f"{FPS} fps", FPS), ("flat out", 0):
        arguments = [job.model, job.sources[0], str(fixture.seconds), str(fps)]
        program = [sys.executable, "-m", "benchmarks.versus.bare", *arguments]
        bare = float(subprocess.check_output(program, cwd=ROOT))
        for who in rotated(fixture.installs, round_number):
            trial = fixture.trial(who, job, once=not fps)
            by_role = {role: 1000 * cores / trial.fps for role, cores in trial.cores.items()}
            figures[who] |= {
                f"{rate}: frames a second": trial.fps,
                f"{rate}: CPU ms a frame, all processes": trial.cpu_ms,
                f"{rate}: of that, bare decoding and inference": bare,
                f"{rate}: of that, falconet's own": trial.cpu_ms - bare,
                f"{rate}: CPU ms a result, main process": by_role[MAIN],
                f"{rate}: CPU ms a result, pipelines": by_role.get("pipelines", 0),
                f"{rate}: CPU ms a result, workers": by_role["workers"],
            }
            figures[who]["problems"] += checks.delivery_problems(trial, fps)
    return figures


def startup(fixture: Fixture, round_number: int) -> dict[str, Figures]:
    figures: dict[str, Figures] = {who: {} for who in (*fixture.installs, SCRIPT)}
    state = {who: fixture.folder / f"state-{who}-{round_number}" for who in fixture.installs}
    empty = {who: replace(each, state_dir=state[who]) for who, each in fixture.installs.items()}
    fixture = replace(fixture, installs=empty)
    for who in rotated(figures, round_number):
        first = fixture.trial(who, fixture.job, seconds=1)
        trial = fixture.trial(who, fixture.job)
        figures[who] = {
            "first result, s: empty state folder": first.first_result_seconds,
            "first result, s: restart": trial.first_result_seconds,
            "RSS MB, all processes": trial.rss_mb,
            "PSS MB, all processes": trial.pss_mb,
            "PSS MB, main process": trial.pss[MAIN],
            "PSS MB, pipelines": trial.pss["pipelines"],
            "PSS MB, workers": trial.pss["workers"],
            "problems": list(checks.noise(trial)),
        }
    return figures


SECTIONS: dict[str, Callable[[Fixture, int], dict[str, Figures]]] = {"cpu": cpu, "startup": startup}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("data", type=Path)
    add("--baseline", default=installs.RELEASED, metavar="REV", help="default: %(default)s")
    add("--rounds", type=int, default=5, choices=range(1, 100), metavar="N", help="default: 5")
    add("--seconds", type=int, default=4, choices=range(1, 11), metavar="N", help="of a trial")
    add("--sections", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    add("--json", type=Path, metavar="FILE", help="write every figure here")
    add("--ffmpeg", type=Path, default=clips.FFMPEG)
    arguments = parser.parse_args()
    arguments.data, arguments.ffmpeg = arguments.data.resolve(), arguments.ffmpeg.resolve()
    files = [arguments.data / name for name in (clips.SOURCE, MODEL, LABELS)]
    for file in (*files, arguments.ffmpeg):
        if not file.is_file():
            parser.error(f"{file} is missing; see --help")
    return arguments


def prepare(arguments: argparse.Namespace, stack: ExitStack) -> Fixture:
    data, ffmpeg = arguments.data, arguments.ffmpeg
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    baseline = installs.baseline(folder, arguments.baseline)
    both = {DEFAULT: installs.checkout(folder), BASELINE: baseline}
    clip = clips.encoded(ffmpeg, data / clips.SOURCE, clips.CACHE, b_frames=False)
    tiny = clips.looped(ffmpeg, clips.small(ffmpeg, clip, "32:32", FPS), 400)
    # In another process: a library that this one has loaded would lower the contenders' PSS.
    code = "import sys, pathlib, rig.graphs as g; g.colour_model(pathlib.Path(sys.argv[1]))"
    trivial = folder / "trivial.onnx"
    subprocess.run([sys.executable, "-c", code, trivial], cwd=ROOT / "tests", check=True)
    broker = Mosquitto(folder, "set_tcp_nodelay true")
    stack.callback(broker.stop)
    sources = [str(clips.looped(ffmpeg, clip))]
    job = Job("fastestdet", str(data / MODEL), str(data / LABELS), sources, None, broker.port)
    settings = {"backend": "onnxruntime"}
    trivial_job = replace(job, model=str(trivial), sources=[str(tiny)], settings=settings)
    fixture = Fixture(both, job, trivial_job, folder, arguments.seconds)
    for who in both:  # so that nobody is the first to read the libraries from the disk
        fixture.trial(who, job, seconds=1)
    return fixture


def main() -> int:
    arguments, measured = parse(), {}
    with ExitStack() as stack:
        fixture = prepare(arguments, stack)
        for name in arguments.sections:
            measured[name] = [SECTIONS[name](fixture, n) for n in range(arguments.rounds)]
            print(report.figures_table(name, measured[name]), flush=True)
    note = f"\nThe baseline is {arguments.baseline}."
    return report.conclude(measured, arguments.baseline, arguments.json, note)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except TrialError as error:
        sys.exit(str(error))
