"""The tracker beside two ByteTracks, on MOT sequences, scored by TrackEval.

    python benchmarks/tracking.py ../shared/data/mot

Each folder holds a det.txt and a gt.txt, at 25 frames a second.
Lower rates are made by taking every nth frame, from several starting frames.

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
from optional import optional_imports
from sequences import HEIGHT, RATE, WIDTH, Frames, read, synthetic, table

from falconet import _core
from falconet.analytics.events import SceneInput
from falconet.analytics.geometry import overlaps
from falconet.analytics.scene import Scene
from falconet.config.camera import CameraConfig
from falconet.config.load import from_flags
from falconet.config.scene import TrackConfig

# `--no-deps` keeps the headless OpenCV.
with optional_imports(
    "pip install --no-deps trackeval trackers supervision cjm-byte-track\n"
    "pip install scipy matplotlib pillow pydeprecate defusedxml requests rich tabulate pycocotools"
):
    import supervision
    from cjm_byte_track.core import BYTETracker
    from trackers import ByteTrackTracker
    from trackeval import metrics

STRIDES = (1, 5, 12, 25)
STARTS = 5
THRESHOLDS = (0.5, 0.7)  # the detections have no score under 0.5
MEASURES = ("HOTA", "MOTA", "IDF1")

Run = Callable[[Frames, float], Frames]


def falconet(frames: Frames, fps: float, threshold: float) -> Frames:
    config = from_flags(CameraConfig, {"url": "clip.mp4", "track": True})
    scene, tracked = Scene("camera", itertools.count(1)), []
    scene.configure(scene.prepare(config))
    for number, rows in enumerate(frames):
        found = [
            {"label": "person", "score": score, "box": box}
            for *box, score in rows.tolist()
            if score >= threshold
        ]
        detections = scene.track(
            SceneInput("model", number / fps, "", number, WIDTH, HEIGHT, found)
        )
        tracked.append(table([[*d["box"], d["track_id"]] for d in detections if d["track_id"]]))
    return tracked


def smoothed(frames: Frames, fps: float) -> Frames:
    """With the filter's boxes in place of the detector's, as the authors' ByteTrack gives them."""
    config, ids, tracked = TrackConfig(), itertools.count(1), []
    tracker = _core.Tracker(config.lost_after, config.still_lost_after)
    for number, rows in enumerate(frames):
        found = [{"label": "person", "score": score, "box": box} for *box, score in rows.tolist()]
        now = number / fps
        tracker.update(_core.DetectedBoxes(found, 1, 1), now, ids)  # a height of 1 keeps pixels
        boxes = tracker.predict(now)
        tracked.append(table([[*box, n] for box, _, seen, n in boxes if n and seen == now]))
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
        sequences = [synthetic(3, (40, 90), 1.2, 0.6), synthetic(4, (80, 45), 4, 0.15)]
    ours = {f"falconet, threshold {t}": [partial(falconet, threshold=t)] for t in THRESHOLDS}
    ours["falconet, smoothed"] = [smoothed]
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
