"""falconet and its peers on the same cores, clip, model and broker, in interleaved rounds.

    micromamba create -y -p ./.tools/ffmpeg -c conda-forge ffmpeg
    python -m benchmarks.versus DATA [--sections NAME…] [--contenders NAME…] [--baseline REV]

DATA holds models/, clips/ and pets/, as for the tests.

busy       Four 1080p cameras with substreams show a crowd; 5 of 25 frames a second are analysed.
detail     The same rates, with a second model on each new track and a snapshot for each event.
detail-rates    Crops for falconet alone, with more new tracks and with a longer GOP.
still      Mostly still cameras with substreams. Only contenders with a motion gate run.
still-64   64 of them, for falconet alone.
file-*     Every frame of a file, as fast as possible.
preprocess, single-pictures     Beside FastDeploy; see pictures.py.
overload, cameras, shortcuts    Without peers; see scaling.py.

"limit" is bare decoding plus bare inference. "baseline" is an earlier commit of falconet, which is
given no substream. The first run makes the clips and chooses the peers' settings, and later runs
reuse both. `--rounds 0` does only that.

The broker and the cameras share the cores, but are not counted. Choose the cores with `taskset`.
It exits with 1 if the contenders did not do the same job, or if the machine was not quiet.
"""

import argparse
import json
import signal
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

from . import chart, clips, files, installs, live, pictures, scaling, tuning
from .comparison import LABELS, MODELS, BenchmarkPlan, Figures
from .contenders import BASELINE, CONTENDERS, CORES, DEFAULT, FASTDEPLOY, LIMIT, TUNED
from .trial import TrialError

SECTIONS = (
    live.CASES
    | dict.fromkeys(files.FAMILIES, files.run)
    | dict.fromkeys(pictures.CASES, pictures.run)
    | dict.fromkeys(scaling.CASES, scaling.run)
)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.versus",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("data", type=Path)
    add("--rounds", type=int, default=3, choices=range(100), metavar="N")
    add("--sections", "--work", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    everyone = [*CONTENDERS, LIMIT, FASTDEPLOY]
    who = f"{DEFAULT} always runs. Default: all, but the baseline only with --baseline"
    add("--contenders", nargs="+", choices=everyone, help=who)
    add(
        "--baseline",
        metavar="REV",
        help=f"the commit to compare with; default: {installs.RELEASED}",
    )
    add("--chart", type=Path, metavar="FILE", help="draw the chart; needs falconet[chart]")
    add(
        "--json",
        type=Path,
        metavar="FILE",
        help="write every figure here. Other sections in the file stay, and --chart draws them too",
    )
    keep = "where the chosen settings are kept; delete it to choose again. Default: %(default)s"
    add("--settings", type=Path, metavar="FILE", default=tuning.FILE, help=keep)
    add("--ffmpeg", type=Path, default=clips.FFMPEG)
    arguments = parser.parse_args()
    arguments.data, arguments.ffmpeg = arguments.data.resolve(), arguments.ffmpeg.resolve()
    needed = [
        arguments.data / name for name in (clips.SOURCE, clips.PETS, LABELS, *MODELS.values())
    ]
    for file in (*needed, arguments.ffmpeg):
        if not file.is_file():
            parser.error(f"{file} is missing; see --help")
    if arguments.chart and not (
        find_spec("matplotlib") and chart.PANELS.keys() & arguments.sections
    ):
        parser.error(f"--chart needs falconet[chart], and one of {', '.join(chart.PANELS)}")
    chosen = {DEFAULT, *(arguments.contenders or set(everyone) - {BASELINE})}
    if arguments.baseline:
        chosen.add(BASELINE)
    arguments.contenders = [name for name in everyone if name in chosen]
    arguments.baseline = arguments.baseline or installs.RELEASED
    return arguments


def main() -> int:
    arguments, began = parse(), time.monotonic()
    record, work = arguments.json, {}
    earlier = json.loads(record.read_text())["work"] if record and record.exists() else {}
    with tempfile.TemporaryDirectory() as folder:
        plan = _plan(arguments, Path(folder))
        for name in arguments.sections:
            started = time.monotonic()
            work[name] = _section(name, plan)
            print(*work[name].get("problems", ()), sep="\n")
            print(f"{name} took {time.monotonic() - started:.0f} s", flush=True)
            if record and plan.rounds:
                record.write_text(json.dumps({"cores": CORES, "work": earlier | work}, indent=1))
    everything = earlier | work if plan.rounds else earlier
    finished = {name: result for name, result in everything.items() if "rounds" in result}
    if arguments.chart and chart.PANELS.keys() & finished:
        chart.draw(finished, arguments.chart)
    problems = [problem for result in work.values() for problem in result.get("problems", ())]
    print(f"\n{time.monotonic() - began:.0f} s on {CORES} cores")
    if plan.rounds or problems:
        print(f"Problems: {len(problems)}" if problems else "Every contender did the same job.")
    return bool(problems)


def _plan(arguments: argparse.Namespace, folder: Path) -> BenchmarkPlan:
    versions = {DEFAULT: installs.checkout(folder)}
    if TUNED in arguments.contenders:
        versions[TUNED] = versions[DEFAULT]
    if BASELINE in arguments.contenders:
        versions[BASELINE] = installs.baseline(folder, arguments.baseline)
    given = arguments.data, arguments.ffmpeg, arguments.rounds, arguments.contenders
    return BenchmarkPlan(*given, versions, arguments.settings)


def _section(name: str, plan: BenchmarkPlan) -> Figures:
    try:
        return SECTIONS[name](name, plan)
    except TrialError as error:  # the other sections are still worth their time
        return {"problems": [f"{name} failed: {error}"]}


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("stopped"))  # this also stops the contender
    try:
        sys.exit(main())
    except TrialError as error:
        sys.exit(str(error))
