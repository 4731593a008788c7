"""falconet beside FastDeploy's wheel, one picture at a time, in interleaved rounds.

    micromamba create -y -p ./.tools/fastdeploy -c conda-forge python=3.10 pip
    .tools/fastdeploy/bin/pip install fastdeploy-python==1.0.7 'numpy<2'
    python -m benchmarks.versus DATA --sections preprocess single-pictures

"preprocess" letterboxes a 1080p BGR picture to 640x640 float32 on one thread; FastDeploy's Python
takes no YUV. "single-pictures" runs FastestDet on decoded COCO pictures, waiting for each answer.
PicoDet has no row: FastDeploy reads only exports that decode their own boxes.
"""

import itertools
import json
import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from . import report
from .checks import iou
from .comparison import BenchmarkPlan, Figures
from .contenders import CORES, FASTDEPLOY, TUNED, Settings
from .peers.job import HEIGHT, WIDTH
from .trial import ROOT, TrialError
from .tuning import rotated

CASES = ("preprocess", "single-pictures")
PYTHON = ROOT / ".tools/fastdeploy/bin/python"
MODEL, PICTURES = "models/FastestDet.onnx", "coco/val2017"
CALLS = 100
TUNABLE = {TUNED, FASTDEPLOY}
CHOICES = [
    {"backend": backend, "threads": threads}
    for backend, threads in itertools.product(("onnxruntime", "openvino"), sorted({1, CORES}))
]
# FastDeploy allocates every picture anew. Unless glibc keeps that memory, it takes twice as long.
KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}
MAX_DIFFERENCE = 1.5 / 255  # OpenCV rounds to 8 bits
MIN_MATCHED_SHARE, MIN_IOU = 0.8, 0.7

Contender = Callable[[Settings], Figures]


def run(name: str, plan: BenchmarkPlan) -> Figures:
    data, chosen = plan.data, plan.contenders
    programs = {who: (each.python, "library") for who, each in plan.installs.items()}
    if name == "preprocess":
        programs.pop(TUNED, None)
    if FASTDEPLOY in chosen and PYTHON.is_file():
        programs[FASTDEPLOY] = PYTHON, "peers.fast_deploy"
    elif FASTDEPLOY in chosen:
        print(f"\n{name}: FastDeploy is left out, as {PYTHON} is missing; see {__file__}")
    with ExitStack() as stack:
        archive = _decoded(
            data / PICTURES, Path(stack.enter_context(tempfile.TemporaryDirectory()))
        )
        contenders = {
            who: stack.enter_context(_running(who, *program, archive, data / MODEL, name))
            for who, program in programs.items()
        }
        if name == "preprocess":
            settings, compare = {who: {"calls": CALLS} for who in contenders}, _tensors_differ
        else:
            settings, compare = {who: {} for who in contenders}, _detections_differ
            settings |= {who: _best(contenders[who]) for who in contenders.keys() & TUNABLE}
        measured = []
        for round_number in range(plan.rounds):
            order = rotated(contenders, round_number)
            figures = {who: contenders[who](settings[who]) for who in order}
            measured.append({who: figures[who] for who in contenders})
    for figures in measured:
        samples = {who: figures[who].pop("sample") for who in contenders}
        _, expected = samples.popitem()  # FastDeploy's, or else the baseline's
        for who, sample in samples.items():
            if problem := compare(sample, expected):
                figures[who]["problems"] = [problem]
    record = report.listed(name, measured)
    for who in TUNABLE & settings.keys():
        print(f"{who}: {report.describe(settings[who])}")
    return record | {"settings": settings}


def _best(contender: Contender) -> Settings:
    return min(CHOICES, key=lambda settings: contender(settings)["ms"])


def _decoded(pictures: Path, folder: Path) -> Path:
    """An archive with one 1080p frame, and then all the pictures."""
    # Not imported at the top: libraries that this process has loaded lower the contenders' PSS.
    import cv2
    import numpy as np

    decoded = [cv2.imread(str(file)) for file in sorted(pictures.glob("*.jpg"))]
    if not decoded:
        raise TrialError(f"{pictures} has no .jpg files")
    np.savez(archive := folder / "pictures.npz", cv2.resize(decoded[0], (WIDTH, HEIGHT)), *decoded)
    return archive


@contextmanager
def _running(
    who: str, python: Path, module: str, archive: Path, model: Path, case: str
) -> Iterator[Contender]:
    env = dict(os.environ)
    if who == FASTDEPLOY:
        env |= KEEP_MEMORY | ({"OPENCV_FOR_THREADS_NUM": "1"} if case == "preprocess" else {})
    command = [python, "-m", f"{__package__}.{module}", archive, model]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=ROOT, env=env, bufsize=0, **pipes) as process:

        def trial(settings: Settings) -> Figures:
            with suppress(BrokenPipeError):
                process.stdin.write(json.dumps(settings).encode() + b"\n")
            if not (line := process.stdout.readline()):
                raise TrialError(f"{who} ended with status {process.wait()}, given {settings}")
            return json.loads(line)

        trial({"calls": 1})  # waits for its imports, which would disturb another's trial
        yield trial


def _tensors_differ(ours: Any, theirs: Any) -> str | None:
    import numpy as np

    difference = np.abs(np.subtract(ours, theirs)).max()
    agree = difference <= MAX_DIFFERENCE
    return None if agree else f"the tensors differ by {255 * difference:.1f} levels"


def _detections_differ(ours: Any, theirs: Any) -> str | None:
    matched = sum(
        any(label == other and iou(box, match) >= MIN_IOU for other, match in mine)
        for mine, expected in zip(ours, theirs, strict=True)
        for label, box in expected
    )
    share = matched / max(1, *(sum(map(len, side)) for side in (ours, theirs)))
    return (
        None if share >= MIN_MATCHED_SHARE else f"only {share:.0%} of the detections are the same"
    )
