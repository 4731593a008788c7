"""PETS 2009 S2.L1 (Ferryman and Shahrokni), its boxes (Anton Milan), and the lines across it."""

import csv
from collections import defaultdict
from pathlib import Path

import numpy as np

from .runs import model_settings, run_falconet
from .score import TOLERANCE_FRAMES, Crossing, LabelledBox, Line, true_crossings
from .video import CACHE

VIDEO, BOXES = "pets/S2L1.avi", "pets/truth.csv"
WIDTH, HEIGHT, RATE, FRAMES = 768, 576, 10, 795

TUNING, HELD_OUT = range(200), range(200, 400)
"""Choose settings and constants by the first part only."""
LABELLED = range(400)
MODEL_LABELLED = range(400, FRAMES - TOLERANCE_FRAMES)

LINES: dict[str, Line] = {
    **{f"x{x}": ((x, 0), (x, HEIGHT)) for x in (150, 250, 350, 450, 550, 650)},
    **{f"y{y}": ((0, y), (WIDTH, y)) for y in (200, 300)},
}

# The part of the picture where people walk, in two tiles of about the model's own size.
LABELLER = {"crop": [0, 0.13, 1, 0.85], "tiles": "2x1", "track": True}
SMOOTHING_FRAMES = 5


def boxes(data: Path) -> list[LabelledBox]:
    return _read(data / BOXES)


def model_labelled_boxes(data: Path) -> list[LabelledBox]:
    """Of every frame: YOLOX-nano's tracks, smoothed afterwards. They are made once."""
    file = CACHE / "counting-model-labelled.csv"
    if not file.exists():
        run = run_falconet(model_settings(data, "yolox"), {"url": data / VIDEO} | LABELLER)
        tracks = defaultdict(list)
        for result in run.results:
            for found in result["detections"]:
                if (person := found["track_id"]) is not None:
                    tracks[person].append(LabelledBox(result["frame"], person, *found["box"]))
        rows = [LabelledBox._fields, *(box for each in tracks.values() for box in _smoothed(each))]
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    return _read(file)


def crossings(data: Path, frames: range = LABELLED) -> list[Crossing]:
    """From the best labels that there are for `frames`."""
    labelled = boxes(data) if frames.stop <= LABELLED.stop else model_labelled_boxes(data)
    return true_crossings(labelled, LINES)


def _smoothed(track: list[LabelledBox]) -> list[LabelledBox]:
    corners, reach = np.array(track)[:, 2:], SMOOTHING_FRAMES // 2
    windows = (corners[max(n - reach, 0) : n + reach + 1] for n in range(len(track)))
    return [
        LabelledBox(box.frame, box.person, *np.median(window, axis=0).round(1).tolist())
        for box, window in zip(track, windows, strict=True)
    ]


def _read(file: Path) -> list[LabelledBox]:
    rows = list(csv.reader(file.read_text().splitlines()))[1:]
    return [LabelledBox(int(frame), int(who), *map(float, box)) for frame, who, *box in rows]
