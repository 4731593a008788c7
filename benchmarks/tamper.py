"""Hits, delay and false alerts of the tamper check, and its CPU time.

    python benchmarks/tamper.py DATA [--part tuning|report] [--only WORD]

DATA is the folder of docs/testing.md. The scenes are third-party clips and photographs. All
tampering, and all night, weather and light, is SIMULATED on them. Each case gets sensor noise and a
running clock, and passes through x264. The thresholds were chosen on the `tuning` scenes only.
"""

import argparse
import statistics
import time
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from fractions import Fraction
from itertools import islice
from pathlib import Path

import av
import cv2
import numpy as np

from falconet.analytics.tamper import TamperDetector
from falconet.analytics.tamper_picture import TamperPicture, watched_area
from falconet.cli.demo_samples import street_clip
from falconet.preprocess import Frame

WIDTH, HEIGHT = 480, 270
AFTER, START = 10, 8  # seconds; each change begins at START
NOISE = np.random.default_rng(0).standard_normal((2 * HEIGHT, 2 * WIDTH), np.float32)
Y, X = np.mgrid[0 : 1 : HEIGHT * 1j, 0 : 1 : WIDTH * 1j].astype(np.float32)
CONSTANT_QUALITY = {"crf": "28"}
STRONG = {"crf": "40"}
CONSTANT_RATE = {"b": "200k", "maxrate": "200k", "bufsize": "400k"}

Picture = np.ndarray
Change = Callable[[Picture, float, "Scene"], Picture]
"""It gets the picture, and the seconds since START."""


class Scene:
    def __init__(self, name: str, frames: list[Picture], other: Picture) -> None:
        """`frames` are half a second apart. `other` shows another place."""
        self.name, self.frames, self.other = name, frames, other
        self.rng = np.random.default_rng(0)

    def at(self, seconds: float) -> Picture:
        forth = int(2 * seconds) % (2 * len(self.frames))
        return self.frames[min(forth, 2 * len(self.frames) - 1 - forth)].astype(np.float32)

    def noise(self, sigma: float) -> Picture:
        top, left = self.rng.integers(HEIGHT), self.rng.integers(WIDTH)
        return sigma * NOISE[top : top + HEIGHT, left : left + WIDTH]


def scenes(data: Path, part: str, photographs: int) -> Iterator[Scene]:
    def shrunk(picture: Picture) -> Picture:
        return cv2.resize(picture, (WIDTH, HEIGHT), interpolation=cv2.INTER_AREA)

    def clip(path: Path, frames: int | None = None) -> list[Picture]:
        with av.open(path) as video:
            step = round(video.streams.video[0].average_rate / 2)
            decoded = islice(video.decode(video=0), 0, frames or 120 * step, step)
            return [shrunk(frame.to_ndarray(format="gray")) for frame in decoded]

    files = sorted((data / "coco").rglob("*.jpg"))[part == "report" :: 2]
    stills = [shrunk(cv2.imread(str(file), cv2.IMREAD_GRAYSCALE)) for file in files]
    if part == "tuning":
        yield Scene("room", clip(data / "clips/one-by-one-person-detection.mp4"), stills[-1])
        yield Scene("cars", clip(data / "clips/car-detection.mp4"), stills[-2])
    else:
        yield Scene("pets", clip(data / "pets/S2L1.avi"), stills[-1])
        street = street_clip(Path(__file__).parents[1] / ".tools/clips")
        yield Scene("street", clip(street)[-1:], stills[-2])  # one frame, as its camera moves
    for n, file in enumerate(files[:photographs]):
        yield Scene(file.stem.lstrip("0"), [stills[n]], stills[n - 3])


def blurred(picture: Picture, share: float) -> Picture:
    small = cv2.resize(picture, (WIDTH // 6, HEIGHT // 6), interpolation=cv2.INTER_AREA)
    return cv2.resize(cv2.GaussianBlur(small, (0, 0), share * WIDTH / 6), (WIDTH, HEIGHT))


def spot(x: float, y: float, size: float) -> Picture:
    return np.exp(-((X - x) ** 2 + ((Y - y) * HEIGHT / WIDTH) ** 2) / size**2)


def moved(
    picture: Picture, right: float, down: float = 0, degrees: float = 0, fill=None
) -> Picture:
    matrix = cv2.getRotationMatrix2D((WIDTH / 2, HEIGHT / 2), degrees, 1)
    matrix[:, 2] += right * WIDTH, down * HEIGHT
    behind = (picture if fill is None else fill).astype(np.float32)
    return cv2.warpAffine(
        picture, matrix, (WIDTH, HEIGHT), behind, borderMode=cv2.BORDER_TRANSPARENT
    )


def dimmed(picture: Picture, light: float, scene: Scene) -> Picture:
    """The camera's gain makes more noise in less light."""
    return light * picture + (1 - light) * (10 + scene.noise(6))


def daylight(t: float, length: float) -> float:
    return 0.002 ** min(max(t / length, 0), 1)


def infrared(picture: Picture, t: float, scene: Scene) -> Picture:
    """A black second, and then other contrast, inverted patches, a hot spot and dark corners."""
    inverted = np.clip(
        (blurred(scene.other.astype(np.float32), 0.04) - scene.other.mean()) / 8, 0, 1
    )
    picture = 255 * (picture / 255) ** 0.6
    picture = inverted * (300 - picture) + (1 - inverted) * picture
    lit = picture * (0.1 + spot(0.5, 0.65, 0.35)) + 120 * spot(0.5, 0.7, 0.12)
    return (t >= 1) * lit + scene.noise(6)


def shadows(picture: Picture, t: float, scene: Scene) -> Picture:
    shapes = np.roll(blurred(scene.other.astype(np.float32), 0.015), int(6 * t), 1)
    return picture * np.where(shapes > shapes.mean(), 1, 1 - min(t / 40, 0.65))


def headlights(picture: Picture, t: float, scene: Scene) -> Picture:
    return dimmed(picture, 0.2, scene) + 600 * spot(min(t / 8, 0.6), 0.55, 0.2)


def bus(picture: Picture, left: float, scene: Scene) -> Picture:
    side = np.roll(scene.other, int(left * WIDTH), 1)
    return np.where((left < X) & (left + 2 > X), side, picture)


def crowd(picture: Picture, t: float, scene: Scene) -> Picture:
    for n in range(14):
        x = (n * 0.37 + t * 0.03 * (n % 5 - 2.2)) % 1
        body = ((X - x) / 0.08) ** 2 + ((Y - 0.7) / (0.45 + 0.02 * n)) ** 2 < 1
        picture = np.where(body, np.roll(scene.other, int((x + n / 7) * WIDTH), 1), picture)
    return picture


def rain(picture: Picture, t: float, scene: Scene) -> Picture:
    streaks = cv2.blur((scene.noise(1) > 2.3).astype(np.float32), (1, 15))
    return 0.6 * picture + 40 + 700 * streaks + scene.noise(8)


def cloth(scene: Scene) -> Picture:
    return 50 + 0.5 * blurred(scene.other.astype(np.float32), 0.06)


TAMPERING: dict[str, Change] = {
    "covered: cloth": lambda p, t, s: cloth(s) + s.noise(4),
    "covered: moving hand": lambda p, t, s: moved(cloth(s), *s.rng.normal(0, 0.01, 2)),
    "covered: infrared glare": lambda p, t, s: 120 + 160 * spot(0.4, 0.5, 0.4),
    "covered: spray": lambda p, t, s: 70 + 0.5 * blurred(p, 0.05),
    "covered: 90%": lambda p, t, s: np.where(X < 0.9, cloth(s), p),
    "covered: slowly, dark cloth": lambda p, t, s: np.where(t / 30 + 0.6 > X, dimmed(p, 0, s), p),
    "covered: at night": lambda p, t, s: dimmed(p, 0.3 * (t < 5), s),
    "black: cap": lambda p, t, s: dimmed(p, 0, s),
    "black: no signal": lambda p, t, s: 0 * p,
    "turned: away": lambda p, t, s: s.other,
    "turned: 10% sideways": lambda p, t, s: moved(p, 0.1, fill=s.other),
    "turned: 30% sideways, slowly": lambda p, t, s: moved(p, min(t / 20, 0.3), fill=s.other),
    "turned: 25% up": lambda p, t, s: moved(p, 0, 0.25, fill=s.other),
    "turned: 30 degrees": lambda p, t, s: moved(p, 0, 0, 30, s.other),
}
HARMLESS: dict[str, Change] = {
    "no change": lambda p, t, s: p,
    "nightfall and dawn": lambda p, t, s: dimmed(p, daylight(min(t, 100 - t), 40), s),
    "infrared switch": infrared,
    "lights off, 10% left": lambda p, t, s: dimmed(p, 0.1 if t < 16 else 1, s),
    "one lamp": lambda p, t, s: dimmed(p * spot(0.3, 0.5, 0.25), 0.7, s),
    "headlights": headlights,
    "exposure steps": lambda p, t, s: p * (2.5 if t < 14 else 0.3),
    "moving shadows": shadows,
    "crowd": crowd,
    "bus passing": lambda p, t, s: bus(p, 1 - t / 7, s),
    "bus parked, 60%": lambda p, t, s: bus(p, max(0.4, 1 - t / 7), s),
    "person close, 6 s": lambda p, t, s: cloth(s) if t % 12 < 6 else p,
    "wind shake": lambda p, t, s: moved(p, *s.rng.normal(0, 0.012, 2), s.rng.normal(0, 0.5)),
    "rain": rain,
}
# The noise of a picture that stands still, its encoder, and whether it is frozen.
STANDING = {
    "frozen: constant quality": (0, CONSTANT_QUALITY, True),
    "frozen: strong compression": (0, STRONG, True),
    "frozen: constant bit rate": (0, CONSTANT_RATE, True),
    "still: noise 0.5, strong compression": (0.5, STRONG, False),
    "still: noise 0.5, constant bit rate": (0.5, CONSTANT_RATE, False),
}

Samples = Iterator[tuple[Frame, int]]
"""One frame a second, with the count of keyframes."""


def encoded(pictures: Iterator[Picture], fps: int, options: dict[str, str]) -> Samples:
    encoder, decoder = av.CodecContext.create("libx264", "w"), av.CodecContext.create("h264", "r")
    encoder.width, encoder.height, encoder.pix_fmt = WIDTH, HEIGHT, "yuv420p"
    encoder.framerate, encoder.time_base, encoder.gop_size = fps, Fraction(1, fps), 2 * fps
    encoder.options = {"preset": "veryfast", "tune": "zerolatency", "threads": "1", **options}
    planes, keyframes = np.full((HEIGHT * 3 // 2, WIDTH), 128, np.uint8), 0
    for n, picture in enumerate(pictures):
        planes[:HEIGHT] = np.clip(picture + 0.5, 0, 255)
        cv2.putText(
            planes, f"2026-03-01 12:{n // fps // 60:02}:{n // fps % 60:02}", (8, 22), 0, 0.6, 255, 2
        )
        frame = av.VideoFrame.from_ndarray(planes, "yuv420p")
        frame.pts = n
        for packet in encoder.encode(frame):
            keyframes += packet.is_keyframe
            for decoded in decoder.decode(packet):
                if n % fps == 0:
                    yield Frame.gray(decoded.to_ndarray()[:HEIGHT].copy()), keyframes


def footage(scene: Scene, case: str) -> Samples:
    scene.rng = np.random.default_rng(zlib.crc32(f"{scene.name} {case}".encode()))
    if case in STANDING:
        sigma, options, _ = STANDING[case]
        times = np.arange(0, START + 40, 0.2)
        pictures = (scene.at(min(t, START)) + scene.noise(2 if t < START else sigma) for t in times)
        return encoded(pictures, 5, options)
    change = (TAMPERING | HARMLESS)[case]
    times = np.arange(-START, 100 if "nightfall" in case else 26, 0.5).tolist()
    changed = (
        change(scene.at(t + START), t, scene) if t >= 0 else scene.at(t + START) for t in times
    )
    return encoded((picture + scene.noise(2) for picture in changed), 2, CONSTANT_QUALITY)


def first_alert(samples: Samples, costs: list[float]) -> tuple[str, float] | None:
    """Its kind, and its seconds since START."""
    detector = TamperDetector()
    for now, (frame, keyframes) in enumerate(samples):
        began = time.thread_time()
        detector.update(TamperPicture(frame, watched_area(0)), now, keyframes, AFTER)
        costs.append(time.thread_time() - began)
        if detector.kind:
            return detector.kind, now - START
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--part", choices=("tuning", "report"), default="report")
    parser.add_argument("--photographs", type=int, default=14, help="at most 37")
    parser.add_argument("--only", default="", help="only the cases with this in their name")
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    views, costs = list(scenes(arguments.data, arguments.part, arguments.photographs)), []
    print("| case | should alert | alerts | kinds | median delay | wrong in |\n" + "|---" * 6 + "|")
    for case in [name for name in (*TAMPERING, *STANDING, *HARMLESS) if arguments.only in name]:
        should = STANDING[case][2] if case in STANDING else case in TAMPERING
        found = {view.name: first_alert(footage(view, case), costs) for view in views}
        alerts = [alert for alert in found.values() if alert]
        kinds = ", ".join(f"{n} {kind}" for kind, n in Counter(k for k, _ in alerts).items())
        delay = f"{statistics.median(delay for _, delay in alerts):g} s" if alerts else ""
        wrong = " ".join(name for name, alert in found.items() if bool(alert) != should)
        row = case, "yes" if should else "no", f"{len(alerts)} of {len(views)}", kinds, delay, wrong
        print(f"| {' | '.join(row)} |", flush=True)
    print(f"\nCPU time of one check: {1000 * statistics.median(costs):.2f} ms")


if __name__ == "__main__":
    main()
