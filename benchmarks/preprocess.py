"""Time the core against OpenCV: one YUV frame to a letterboxed float32 NCHW tensor, one thread.

`--cases` times the jobs that the agent runs most, and `--against COMMIT` adds that commit's core.

The contenders take turns within each round and are timed in thread CPU time, so that a busy
machine slows them alike. A ratio is the median of the rounds' ratios, with their 10th to 90th
percentile.
"""

import argparse
import importlib.util
import itertools
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, TypeAlias

import cv2
import numpy as np
from numpy.typing import NDArray

from falconet import _core
from falconet.preprocess import Frame, Preprocessor, simd_target

Array: TypeAlias = NDArray[Any]
Contender: TypeAlias = Callable[[], Array]

ROOT = Path(__file__).resolve().parent.parent
PAD = 114
CALLS_IN_A_TURN = 5
SWEEP_BYTES = 64 << 20  # more than the caches hold
# In levels of 255. OpenCV rounds to 8 bits between its steps, and the usual chain repeats chroma
# samples where the others interpolate.
MEAN_DIFFERENCE = 1.0
LARGEST_DIFFERENCE = 6.0


@dataclass(frozen=True)
class Job:
    """A frame in one buffer, as cvtColor wants it, and the side of the model's input."""

    buffer: Array
    nv12: bool
    side: int

    @property
    def fitted(self) -> tuple[int, int]:
        height, width = self.buffer.shape[0] * 2 // 3, self.buffer.shape[1]
        return self.side, round(height * self.side / width)

    @property
    def top(self) -> int:
        return (self.side - self.fitted[1]) // 2


@dataclass(frozen=True)
class Case:
    """An I420 frame, or a crop of it that changes with every call, to one kind of input."""

    frame: tuple[int, int]
    size: tuple[int, int]
    fit: str = "stretch"
    gray: bool = False
    cropped: bool = False


CASES = {
    "1080p to 640x640, letterbox": Case((1920, 1080), (640, 640), "letterbox"),
    "1080p to 352x352": Case((1920, 1080), (352, 352)),
    "640x360 to 352x352": Case((640, 360), (352, 352)),
    "640x360 to 416x416, letterbox": Case((640, 360), (416, 416), "letterbox"),
    "crop of 1080p to 416x416": Case((1920, 1080), (416, 416), "letterbox", cropped=True),
    "640x360 to 256x144 gray": Case((640, 360), (256, 144), gray=True),
    "1080p to 256x144 gray": Case((1920, 1080), (256, 144), gray=True),
}


def planes_of(buffer: Array, nv12: bool) -> list[Array]:
    height, width = buffer.shape[0] * 2 // 3, buffer.shape[1]
    if nv12:
        return [buffer[:height], buffer[height:].reshape(height // 2, width // 2, 2)]
    return [buffer[:height], *buffer[height:].reshape(2, height // 2, width // 2)]


def make_job(width: int, height: int, nv12: bool, side: int) -> Job:
    """Luma with fine detail over smooth chroma, as in video."""
    rng = np.random.default_rng(0)
    buffer = np.empty((height * 3 // 2, width), np.uint8)
    luma, *chroma = planes_of(buffer, nv12)
    luma[:] = rng.integers(50, 200, luma.shape)
    for plane in chroma:
        coarse = rng.integers(108, 148, (9, 16, *plane.shape[2:]), dtype=np.uint8)
        plane[:] = cv2.resize(coarse, (width // 2, height // 2))
    return Job(buffer, nv12, side)


def core(job: Job, padded: bool = True) -> Contender:
    size = (job.side, job.side) if padded else job.fitted
    prepare = Preprocessor(*size, fit="letterbox", pad=PAD, std=255)
    out = np.empty(prepare.shape, prepare.dtype)
    planes = planes_of(job.buffer, job.nv12)
    return lambda: prepare(Frame.nv12(*planes) if job.nv12 else Frame.i420(*planes), out=out)


def usual(job: Job) -> Contender:
    code = cv2.COLOR_YUV2RGB_NV12 if job.nv12 else cv2.COLOR_YUV2RGB_I420
    bottom = job.side - job.fitted[1] - job.top

    def run() -> Array:
        small = cv2.resize(cv2.cvtColor(job.buffer, code), job.fitted)
        boxed = cv2.copyMakeBorder(
            small, job.top, bottom, 0, 0, cv2.BORDER_CONSTANT, value=(PAD,) * 3
        )
        tensor = np.ascontiguousarray(boxed.transpose(2, 0, 1), dtype=np.float32)
        tensor /= 255
        return tensor[None]

    return run


def scale_with_numpy(plane: Array, out: Array) -> None:
    np.multiply(plane, np.float32(1 / 255), out=out)


def scale_with_opencv(plane: Array, out: Array) -> None:
    cv2.addWeighted(plane, 1 / 255, plane, 0, 0, dst=out, dtype=cv2.CV_32F)


def scale_with_table(plane: Array, out: Array) -> None:
    cv2.LUT(plane, LEVELS, dst=out)


def scale_in_place(plane: Array, out: Array) -> None:
    np.copyto(out, plane)
    out *= np.float32(1 / 255)


LEVELS = np.arange(256, dtype=np.float32) / 255
SCALERS = (scale_with_numpy, scale_with_opencv, scale_with_table, scale_in_place)


def expert(job: Job, scale: Callable[[Array, Array], None], pad_once: bool) -> Contender:
    """Resize the planes first, convert the small picture, and allocate nothing."""
    width, height = job.fitted
    code = cv2.COLOR_YUV2RGB_NV12 if job.nv12 else cv2.COLOR_YUV2RGB_I420
    small = np.empty((height * 3 // 2, width), np.uint8)
    pairs = list(zip(planes_of(job.buffer, job.nv12), planes_of(small, job.nv12), strict=True))
    rgb = np.empty((height, width, 3), np.uint8)
    channels = list(np.empty((3, height, width), np.uint8))
    out = np.full((1, 3, job.side, job.side), PAD / 255, np.float32)
    top, bottom = job.top, job.top + height

    def run() -> Array:
        for plane, resized in pairs:
            cv2.resize(plane, (resized.shape[1], resized.shape[0]), dst=resized)
        cv2.cvtColor(small, code, dst=rgb)
        cv2.split(rgb, channels)
        for channel, plane in zip(channels, out[0], strict=True):
            scale(channel, plane[top:bottom])
        if not pad_once:
            out[0, :, :top] = PAD / 255
            out[0, :, bottom:] = PAD / 255
        return out

    return run


def fill(out: Array) -> Contender:
    def run() -> Array:
        out.fill(1)
        return out

    return run


def milliseconds(contenders: list[Contender], rounds: int, cold: bool = False) -> Array:
    """A row for each contender, a column for each round."""
    times = np.empty((len(contenders), rounds))
    sweep, calls = np.zeros(SWEEP_BYTES, np.uint8), 1 if cold else CALLS_IN_A_TURN
    # Shuffled, because a time depends a little on which contender ran before.
    in_order = np.tile(np.arange(len(contenders)), (rounds, 1))
    orders = np.random.default_rng(0).permuted(in_order, axis=1)
    for turn, place in itertools.product(range(rounds), range(len(contenders))):
        index = orders[turn, place]
        run = contenders[index]
        if cold:
            sweep += 1
        else:
            run()  # The previous contender has pushed this one's buffers out of the cache.
        start = time.thread_time()
        for _ in range(calls):
            run()
        times[index, turn] = (time.thread_time() - start) * 1000 / calls
    return times


def best_scaler(job: Job) -> Callable[[Array, Array], None]:
    """The quickest way from bytes to floats differs between processors and OpenCV builds."""
    times = milliseconds([expert(job, scale, pad_once=False) for scale in SCALERS], rounds=15)
    return SCALERS[int(np.median(times, axis=1).argmin())]


def check_agreement(name: str, found: Array, expected: Array) -> None:
    difference = np.abs(found - expected) * 255
    if not (difference.mean() <= MEAN_DIFFERENCE and difference.max() <= LARGEST_DIFFERENCE):
        raise SystemExit(
            f"{name} disagrees with the core: "
            f"mean {difference.mean():.2f}, largest {difference.max():.2f} levels"
        )


def report(job: Job, rounds: int, cold: bool) -> None:
    scale = best_scaler(job)
    contenders = {
        "core": core(job),
        "usual chain": usual(job),
        "expert OpenCV": expert(job, scale, pad_once=False),
        "expert, padding kept": expert(job, scale, pad_once=True),
    }
    for name, run in contenders.items():
        check_agreement(name, run(), core(job)())
    contenders["core, no padding"] = core(job, padded=False)
    contenders["plain fill"] = fill(np.empty((1, 3, job.side, job.side), np.float32))
    print(f"\n{'NV12' if job.nv12 else 'I420'} (the expert uses {scale.__name__})")
    print_times(contenders, rounds, cold)


def print_times(contenders: dict[str, Contender], rounds: int, cold: bool) -> None:
    times = milliseconds(list(contenders.values()), rounds, cold)
    for name, row in zip(contenders, times, strict=True):
        low, middle, high = np.percentile(row / times[0], [10, 50, 90])
        print(f"  {name:21}{np.median(row):7.3f} ms {middle:6.2f}x  ({low:.2f} to {high:.2f})")


def core_of(commit: str) -> ModuleType:
    """Builds that commit's extension under build/, once, and loads it beside the installed one."""

    def output(*command: str | Path, stdin: bytes | None = None) -> bytes:
        return subprocess.run(
            command, input=stdin, stdout=subprocess.PIPE, check=True, cwd=ROOT
        ).stdout

    name = output("git", "rev-parse", "--verify", f"{commit}^{{commit}}").decode().strip()
    folder = ROOT / "build" / f"core-{name}"
    if not any(folder.glob("_core*.so")):
        print(f"Building the core of {commit}", flush=True)
        folder.mkdir(parents=True, exist_ok=True)
        output("tar", "-xC", folder, stdin=output("git", "archive", name, "csrc"))
        pybind11 = output(sys.executable, "-m", "pybind11", "--cmakedir").decode().strip()
        # pybind11 refuses two classes with one C++ name, so this copy gets another namespace.
        options = ["-DCMAKE_CXX_FLAGS=-Dfalconet=falconet_before", "-DFALCONET_PYTHON=ON"]
        options += [f"-DPython_EXECUTABLE={sys.executable}", f"-Dpybind11_DIR={pybind11}"]
        output("cmake", "-S", folder / "csrc", "-B", folder, *options)
        output("cmake", "--build", folder)
    spec = importlib.util.spec_from_file_location("before._core", next(folder.glob("_core*.so")))
    assert spec is not None
    assert spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def case_on(module: ModuleType, case: Case, planes: list[Array], out: Array) -> Contender:
    """Calls the extension directly, since `falconet.preprocess` knows only the installed one."""
    frame = module.Frame("i420", dict(zip("yuv", planes, strict=True)), "bt601", False, 8, 0)
    prepare = module.Preprocessor(
        width=case.size[0],
        height=case.size[1],
        fit=case.fit,
        pad=PAD,
        order="gray" if case.gray else "rgb",
        layout="nchw",
        dtype=str(out.dtype),
        mean=0,
        std=1 if case.gray else 255,
        align="center",
        crop_fraction=1.0,
    )
    rng = np.random.default_rng(0)
    sides = rng.uniform(0.9, 1.3, (100, 1)) * case.size
    corners = rng.random((100, 2)) * (case.frame - sides)
    crops = itertools.cycle(np.hstack([corners, corners + sides]) if case.cropped else [None])

    def run() -> Array:
        prepare.run(frame, out, next(crops))
        return out

    return run


def report_cases(against: str | None, rounds: int, cold: bool) -> None:
    modules: dict[str, ModuleType] = {"core": _core}
    if against:
        before = modules[f"core of {against}"] = core_of(against)
        before.force_simd_target(simd_target())
    print(f"{simd_target()}, {'cold' if cold else 'warm'} caches")
    for title, case in CASES.items():
        # The buffers are shared: where they lie in memory changes a cold time by up to a quarter.
        planes = planes_of(make_job(*case.frame, nv12=False, side=0).buffer, nv12=False)
        channels, dtype = (1, np.uint8) if case.gray else (3, np.float32)
        out: Array = np.empty((channels, *case.size[::-1]), dtype)
        contenders = {name: case_on(module, case, planes, out) for name, module in modules.items()}
        outputs = [run() / (255 if case.gray else 1) for run in contenders.values()]
        check_agreement(f"{against}, {title},", outputs[-1], outputs[0])
        contenders["plain fill"] = fill(out)
        print(f"\n{title}")
        print_times(contenders, rounds, cold)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frame", type=int, nargs=2, default=(1920, 1080), metavar=("W", "H"))
    parser.add_argument("--side", type=int, default=640, help="of the model's square input")
    parser.add_argument("--rounds", type=int, default=60)
    parser.add_argument("--cold", action="store_true", help="empty the caches before each call")
    parser.add_argument("--target", choices=_core.simd_targets(), default=simd_target())
    parser.add_argument("--cases", action="store_true", help="time the agent's usual jobs instead")
    parser.add_argument(
        "--against", metavar="COMMIT", help="with --cases; needs cmake and pybind11"
    )
    args = parser.parse_args()
    _core.force_simd_target(args.target)
    if args.cases:
        report_cases(args.against, args.rounds, args.cold)
        return
    if args.against:
        parser.error("--against needs --cases")
    width, height = args.frame
    sizes = (width, height, args.side, round(height * args.side / max(width, 1)))
    if height > width or any(size < 2 or size % 2 for size in sizes):
        parser.error("OpenCV needs even sizes, before and after fitting, and a landscape frame")
    cv2.setNumThreads(1)
    print(f"{width}x{height} to {args.side}x{args.side}, {simd_target()}, OpenCV {cv2.__version__}")
    for nv12 in (False, True):
        report(make_job(width, height, nv12, args.side), args.rounds, args.cold)


if __name__ == "__main__":
    main()
