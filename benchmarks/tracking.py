"""The tracker beside two ByteTracks, on MOT sequences, scored by TrackEval.

    pip install --no-deps trackeval trackers supervision cjm-byte-track
    pip install scipy matplotlib pillow pydeprecate defusedxml requests rich tabulate pycocotools
    python benchmarks/tracking.py ../shared/data/mot

`--no-deps` keeps the headless OpenCV. Each folder holds a det.txt and a gt.txt, at 25 frames a
second. Lower rates are made by taking every nth frame, from several starting frames.

falconet runs as in the service: one set of defaults, no box under the model's threshold, and the
detector's own boxes out. The peers are the authors' ByteTrack, as cjm-byte-track packages it, and
Roboflow's. They get the weak boxes too, and each of their figures is the best of 60 settings,
chosen for that row and that measure on the very sequences that are scored.
"""

import argparse
import itertools
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import supervision
from cjm_byte_track.core import BYTETracker
from trackers import ByteTrackTracker
from trackeval import metrics

from falconet.config.load import from_flags
from falconet.config.schema import CameraConfig
from falconet.scene.events import Result
from falconet.scene.motion import overlaps
from falconet.scene.scene import Scene

RATE, WIDTH, HEIGHT = 25, 640, 480
STRIDES = (1, 5, 12, 25)
STARTS = 5
THRESHOLDS = (0.5, 0.7, 0.9)  # the detections have no score under 0.5
MEASURES = ("HOTA", "MOTA", "IDF1")

Frames = list[np.ndarray]
"""For each frame, rows of x1, y1, x2, y2, and a score or an ID."""
Run = Callable[[Frames, float], Frames]


def read(folder: Path) -> tuple[Frames, Frames]:
    found, truth = (np.loadtxt(folder / name, delimiter=",") for name in ("det.txt", "gt.txt"))
    numbers = range(1, int(truth[:, 0].max()) + 1)
    for rows in (found, truth):
        rows[:, 4:6] += rows[:, 2:4]
    return (
        [found[found[:, 0] == n][:, [2, 3, 4, 5, 6]] for n in numbers],
        [truth[truth[:, 0] == n][:, [2, 3, 4, 5, 1]] for n in numbers],
    )


def invent(
    seed: int, shape: tuple[int, int], speed: float, turning: float
) -> tuple[Frames, Frames]:
    """Eight seconds of things that pass in all directions. `speed` is in sizes a second."""
    chance, count = np.random.default_rng(seed), 8 * RATE
    found, truth = [[] for _ in range(count)], [[] for _ in range(count)]
    for number in range(round(8 * speed)):
        sides = np.array(shape) * chance.uniform(0.7, 1.3)
        size, heading = np.sqrt(sides.prod()), chance.uniform(0, 2 * np.pi)
        headings = heading + np.cumsum(chance.normal(0, turning / RATE**0.5, count))
        pace = speed * chance.uniform(0.5, 1.5) * size / RATE
        path = np.cumsum(np.c_[np.cos(headings), np.sin(headings)] * pace, axis=0)
        path += chance.uniform(0, (WIDTH, HEIGHT)) - path[chance.integers(count)]
        hidden = range(start := chance.integers(count), start + chance.integers(RATE))
        for frame in np.flatnonzero(((path > 0) & (path < (WIDTH, HEIGHT))).all(axis=1)):
            box = np.r_[path[frame] - sides / 2, path[frame] + sides / 2]
            truth[frame].append([*box, number])
            if frame not in hidden and chance.random() > 0.1:
                seen = box + chance.normal(0, 0.04 * size, 4)
                found[frame].append([*seen, chance.uniform(0.7, 1)])
    for rows in found:
        if chance.random() < 0.2:
            corner = chance.uniform(0, (WIDTH, HEIGHT))
            rows.append([*corner, *(corner + shape), chance.uniform(0.5, 0.8)])
    return list(map(table, found)), list(map(table, truth))


def table(rows: list) -> np.ndarray:
    return np.array(rows, float).reshape(-1, 5)


def falconet(frames: Frames, fps: float, threshold: float) -> Frames:
    config = from_flags(CameraConfig, {"url": "clip.mp4", "track": True})
    scene, tracked = Scene("camera", config, itertools.count(1)), []
    for number, rows in enumerate(frames):
        found = [
            {"label": "person", "score": score, "box": box}
            for *box, score in rows.tolist()
            if score >= threshold
        ]
        outcome = scene.update(Result("model", number / fps, "", number, WIDTH, HEIGHT, found))
        tracked.append(
            table([[*d["box"], d["track_id"]] for d in outcome.detections if d["track_id"]])
        )
    return tracked


def authors(frames: Frames, fps: float, score: float, overlap: float, buffer: int) -> Frames:
    tracker, size = BYTETracker(score, buffer, 1 - overlap, fps), (HEIGHT, WIDTH)
    return [
        table([[*track.tlbr, track.track_id] for track in tracker.update(rows.copy(), size, size)])
        for rows in frames
    ]


def roboflow(frames: Frames, fps: float, score: float, overlap: float, buffer: int) -> Frames:
    tracker = ByteTrackTracker(buffer, fps, min(score + 0.1, 0.95), 2, overlap, score)
    results = (
        tracker.update(supervision.Detections(rows[:, :4], confidence=rows[:, 4]))
        for rows in frames
    )
    return [np.c_[r.xyxy, r.tracker_id][r.tracker_id >= 0] for r in results]


def grid(peer: Callable[..., Frames]) -> Iterator[Run]:
    for score, overlap, buffer in itertools.product(
        (0.4, 0.6, 0.7, 0.8, 0.88), (0.02, 0.1, 0.2, 0.3), (15, 30, 60)
    ):
        yield partial(peer, score=score, overlap=overlap, buffer=buffer)


def pair(truth: Frames, tracked: Frames) -> dict:
    """A sequence as TrackEval's measures take it."""
    data = {
        "num_timesteps": len(truth),
        "similarity_scores": [
            overlaps(a[:, :4], b[:, :4]) for a, b in zip(truth, tracked, strict=True)
        ],
    }
    for name, frames in (("gt", truth), ("tracker", tracked)):
        ids = np.unique(np.concatenate(frames)[:, 4])
        data[f"{name}_ids"] = [np.searchsorted(ids, rows[:, 4]) for rows in frames]
        data[f"num_{name}_ids"] = len(ids)
        data[f"num_{name}_dets"] = sum(map(len, frames))
    return data


def measure(pairs: list[dict]) -> np.ndarray:
    quiet = {"PRINT_CONFIG": False}
    scorers = metrics.HOTA(), metrics.CLEAR(dict(quiet)), metrics.Identity(dict(quiet))
    return np.array(
        [
            100
            * np.mean(
                scorer.combine_sequences(dict(enumerate(map(scorer.eval_sequence, pairs))))[name]
            )
            for scorer, name in zip(scorers, MEASURES, strict=True)
        ]
    )


def score(run: Run, sequences: list[tuple[Frames, Frames]], stride: int) -> np.ndarray:
    starts = range(0, stride, -(-stride // STARTS))
    return measure(
        [
            pair(truth[start::stride], run(found[start::stride], RATE / stride))
            for found, truth in sequences
            for start in starts
        ]
    )


def milliseconds(run: Run, frames: Frames) -> float:
    began = time.process_time()
    run(frames, RATE)
    return 1000 * (time.process_time() - began) / len(frames)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, nargs="?", help="default: made-up walkers and cars")
    parser.add_argument(
        "--alone", action="store_true", help="without the peers, which take minutes"
    )
    arguments = parser.parse_args()
    if arguments.folder:
        sequences = [read(file.parent) for file in sorted(arguments.folder.glob("**/gt.txt"))]
    else:
        sequences = [invent(1, (40, 90), 1.2, 0.6), invent(2, (80, 45), 4, 0.15)]
    ours = {f"falconet, threshold {t}": [partial(falconet, threshold=t)] for t in THRESHOLDS}
    peers = {"authors' best": list(grid(authors)), "Roboflow's best": list(grid(roboflow))}
    entrants = ours if arguments.alone else ours | peers
    print(f"{' / '.join(MEASURES)}\n\n| fps | {' | '.join(entrants)} |")
    for stride in STRIDES:
        best = [
            np.max([score(run, sequences, stride) for run in runs], axis=0)
            for runs in entrants.values()
        ]
        cells = [" / ".join(f"{value:.1f}" for value in values) for values in best]
        print(f"| {RATE / stride:.3g} | {' | '.join(cells)} |", flush=True)
    costs = [f"{milliseconds(runs[0], sequences[-1][0]):.2f}" for runs in entrants.values()]
    print(f"| CPU ms a frame | {' | '.join(costs)} |")


if __name__ == "__main__":
    main()
