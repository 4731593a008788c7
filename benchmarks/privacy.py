"""How many people `privacy.blur` leaves visible on PETS 2009 S2.L1, against the true boxes.

    python -m benchmarks.privacy [--tuning] [--pictures FOLDER]

The real agent detects once for each model. Its results then go through the agent's own choice of
boxes and its mosaic. A still has only the results up to its frame, which is the worst case. A
clip has all of the video's frames, also those that were not analysed.
"""

import argparse
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice, product
from pathlib import Path
from typing import Any, NamedTuple

import av
import cv2
import numpy as np

from falconet.drawing.redaction import redact
from falconet.families.registry import family_class
from falconet.pipeline.blur_boxes import BlurResult, as_boxes, boxes_at

from .counting import pets
from .counting.runs import MODELS, model_settings, run_falconet
from .counting.score import LabelledBox
from .counting.video import CACHE, ROOT

LOW_THRESHOLDS = {"fastestdet": 0.4, "yolox": 0.1}
RATES = (10, 5, 2)
HEAD = 0.2  # of a true box's height
HIDDEN_SHARE = 0.9  # a person is visible if less of the head is blurred than this
SIZE = np.array([pets.WIDTH, pets.HEIGHT] * 2, np.float32)


class Score(NamedTuple):
    visible: float
    """The share of the true boxes."""
    frames: float
    """The share of the frames that show somebody."""
    people: str
    """How many of the people are visible in at least one frame."""
    blurred: float

    def __str__(self) -> str:
        return f"{self.visible:.1%} | {self.frames:.1%} | {self.people} | {self.blurred:.0%}"


def detections(data: Path, model: str) -> list[list[dict[str, Any]]]:
    """Of every frame, at the low threshold. NMS keeps the same boxes above a higher one."""
    file = CACHE / f"privacy-{model}-{LOW_THRESHOLDS[model]}.json"
    if not file.exists():
        settings = model_settings(data, model) | {"threshold": LOW_THRESHOLDS[model]}
        run = run_falconet(settings, {"url": data / pets.VIDEO})
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps([result["detections"] for result in run.results]))
    return json.loads(file.read_text())


def blur_results(
    found: Sequence[Sequence[dict[str, Any]]], threshold: float, fps: int
) -> list[BlurResult]:
    return [
        BlurResult(
            frame / pets.RATE,
            as_boxes([d["box"] for d in found[frame] if d["score"] > threshold]) / SIZE,
            pets.WIDTH / pets.HEIGHT,
        )
        for frame in range(0, len(found), pets.RATE // fps)
    ]


def blur(picture: np.ndarray, results: Sequence[BlurResult], frame: int, still: bool) -> np.ndarray:
    now = frame / pets.RATE
    known = [result for result in results if not still or result.scene_time <= now]
    return redact(picture, *boxes_at(known, now), [])


def visible(hidden: np.ndarray, truth: Sequence[LabelledBox]) -> Iterator[LabelledBox]:
    for box in truth:
        x1, y1, x2, y2 = (max(0, round(edge)) for edge in box[2:])
        head = hidden[y1 : y1 + round(HEAD * (y2 - y1)), x1:x2]
        if head.size and (head > 0).mean() < HIDDEN_SHARE:
            yield box


def score(
    results: Sequence[BlurResult], truth: dict[int, list[LabelledBox]], frames: range, still: bool
) -> Score:
    picture, seen, blurred = np.zeros((pets.HEIGHT, pets.WIDTH, 3), np.uint8), [], []
    for frame in frames:
        hidden = blur(picture, results, frame, still)
        seen += visible(hidden, truth[frame])
        blurred.append(np.count_nonzero(hidden) / hidden.size)
    everybody = [box for frame in frames for box in truth[frame]]
    people = f"{len({b.person for b in seen})} of {len({b.person for b in everybody})}"
    in_frames = len({box.frame for box in seen}) / len(frames)
    return Score(len(seen) / len(everybody), in_frames, people, float(np.mean(blurred)))


def write_pictures(
    video: Path, results: Sequence[BlurResult], truth: dict[int, list[LabelledBox]], file: Path
) -> None:
    """Six frames of a clip. Red boxes mark the people who count as visible."""
    pictures = []
    with av.open(video) as container:
        for number, frame in islice(enumerate(container.decode(video=0)), 210, 400, 33):
            picture = frame.to_ndarray(format="bgr24")
            for box in visible(blur(picture, results, number, still=False), truth[number]):
                x1, y1, x2, y2 = map(round, box[2:])
                cv2.rectangle(picture, (x1, y1), (x2, y2), (0, 0, 255))
            pictures.append(picture)
    cv2.imwrite(str(file), np.vstack([np.hstack(pictures[:3]), np.hstack(pictures[3:])]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared/data")
    parser.add_argument("--tuning", action="store_true", help="the frames for choosing constants")
    parser.add_argument("--pictures", type=Path, help="a folder for pictures to look at")
    options = parser.parse_args()
    frames, truth = pets.TUNING if options.tuning else pets.HELD_OUT, defaultdict(list)
    for box in pets.boxes(options.data):
        truth[box.frame].append(box)
    print("model | threshold | fps | stills, then clips: visible | in frames | people | blurred")
    for model in MODELS:
        found = detections(options.data, model)
        thresholds = family_class(model).default_threshold, LOW_THRESHOLDS[model]
        results = blur_results(found, thresholds[0], pets.RATE)
        missed = sum(score([results[n]], truth, range(n, n + 1), True).visible for n in frames)
        print(f"{model}, with only each frame's own boxes: {missed / len(frames):.1%} visible")
        for threshold, fps in product(thresholds, RATES):
            results = blur_results(found, threshold, fps)
            stills = score(results, truth, frames[:: pets.RATE // fps], still=True)
            clips = score(results, truth, frames, still=False)
            print(f"{model} | {threshold} | {fps} | {stills} | {clips}", flush=True)
            if options.pictures:
                options.pictures.mkdir(parents=True, exist_ok=True)
                file = options.pictures / f"{model}-{threshold}-{fps}.png"
                write_pictures(options.data / pets.VIDEO, results, truth, file)


if __name__ == "__main__":
    main()
