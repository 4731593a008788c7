"""Frigate-style regions, rewritten from the design of Frigate 0.18. This is not Frigate.

Boxes of motion and of tracked objects are clustered into squares, and the detector sees each
square. The model, its threshold, the tracker and the lines are falconet's, so only the regions
and the merging of their boxes differ.

Left out are the grid of region sizes, which Frigate learns over days and which only enlarges
regions, and its calibration at the start, during which it would miss people.
"""

import math
from collections import deque
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np

import falconet

from . import pets
from .boxes import Box, area_of, iou, shared_area
from .replay import LineCounter
from .runs import CountingRun, Settings
from .scenes import CountingScene
from .video import Picture, Size, read_video

# These are constants in Frigate, or the defaults of settings that these scenes do not exercise.
SMALLEST_REGION = 320
TRACK_PADDING, MOTION_PADDING = 1.35, 2.0  # a region's side, in sides of what it must hold
SEED_SHARE, MEMBER_SHARE = 0.1, 0.05  # the least part of a region that a box must fill
BACKGROUND_RATE, BACKGROUND_DELAY_FRAMES, CONTRAST_FRAMES = 0.01, 10, 50
CONTOUR_AREA = 10
STATIONARY_FRAMES, STATIONARY_IOU = 10 * pets.RATE, 0.6
EDGE_PIXELS, CUT_WEIGHT, NMS_IOU, CONTAINED = 5, 0.6, 0.4, 0.9

Detection = dict[str, Any]


@dataclass(frozen=True)
class FrigateSettings:
    """The settings that a user of Frigate has, with its defaults."""

    height: int = 1080
    """`detect.height`. In a smaller frame, the smallest region covers more of the scene."""
    motion_rows: int = 100
    """`motion.frame_height`."""
    motion_threshold: int = 30
    max_disappeared: int = 5 * pets.RATE
    """The frames for which a region follows an object that is no longer detected."""


class MotionBoxes:
    """Where a small grey frame differs from its running mean."""

    def __init__(self, settings: FrigateSettings) -> None:
        self._settings = settings
        self._levels: deque[np.ndarray] = deque(maxlen=CONTRAST_FRAMES)
        self._background: np.ndarray | None = None
        self._moving_frames = 0

    def find(self, picture: Picture) -> list[Box]:
        scale = picture.shape[0] / self._settings.motion_rows
        small = cv2.resize(
            picture, None, fx=1 / scale, fy=1 / scale, interpolation=cv2.INTER_NEAREST
        )
        grey = cv2.cvtColor(small, cv2.COLOR_BGR2GRAY)
        self._levels.append(np.percentile(grey, (4, 96)))
        dark, light = np.mean(self._levels, axis=0)
        stretched = ((grey - dark) * 255 / max(light - dark, 1)).clip(0, 255).astype(np.float32)
        blurred = cv2.GaussianBlur(stretched, (3, 3), 1)
        if self._background is None:
            self._background = blurred
        changed = abs(blurred - self._background) > self._settings.motion_threshold
        outlines, _ = cv2.findContours(
            cv2.dilate(changed.view(np.uint8), None), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE
        )
        found = [cv2.boundingRect(o) for o in outlines if cv2.contourArea(o) > CONTOUR_AREA]
        self._moving_frames = self._moving_frames + 1 if found else 0
        if not 0 < self._moving_frames < BACKGROUND_DELAY_FRAMES:
            cv2.accumulateWeighted(blurred, self._background, BACKGROUND_RATE)
        return [(x * scale, y * scale, (x + w) * scale, (y + h) * scale) for x, y, w, h in found]


class FollowedObject:
    def __init__(self, detection: Detection, frame: int) -> None:
        self.detection, self.last_seen = detection, frame
        self._velocity = np.zeros(2)
        self._rest_box, self._rest_since = detection["box"], frame

    def update(self, detection: Detection, frame: int) -> None:
        step = _centre(detection["box"]) - _centre(self.detection["box"])
        self._velocity += 0.3 * (step / (frame - self.last_seen) - self._velocity)
        self.detection, self.last_seen = detection, frame
        if iou(detection["box"], self._rest_box) < STATIONARY_IOU:
            self._rest_box, self._rest_since = detection["box"], frame

    def estimate(self, frame: int) -> Box:
        return tuple(self.detection["box"] + np.tile(self._velocity, 2) * (frame - self.last_seen))

    def needs_no_look(self, frame: int, motion: list[Box]) -> bool:
        """A stationary object is looked at only now and then, or when motion touches it."""
        return (
            frame - self._rest_since >= STATIONARY_FRAMES
            and frame % STATIONARY_FRAMES != 0
            and self.last_seen == frame - 1
            and not any(shared_area(self.detection["box"], box) for box in motion)
        )


def run_frigate_style(
    data: Path, scene: CountingScene, model: Settings, settings: FrigateSettings
) -> CountingRun:
    size = round(scene.size[0] * settings.height / scene.size[1]), settings.height
    counter, motion_boxes = LineCounter(scene.lines(), size), MotionBoxes(settings)
    followed: dict[int, FollowedObject] = {}
    unconfirmed: list[Box] = []
    inferences = 0
    keys = {key: value for key, value in model.items() if key != "devices"}
    with falconet.load(device=model["devices"], **keys) as detector:
        for frame, whole in enumerate(read_video(scene.video(data))):
            picture = cv2.resize(whole, size, interpolation=cv2.INTER_AREA)
            motion = motion_boxes.find(picture)
            resting = [each for each in followed.values() if each.needs_no_look(frame, motion)]
            expected = [each.estimate(frame) for each in followed.values() if each not in resting]
            in_view = [box for box in expected if shared_area(box, (0, 0, *size))]
            regions = choose_regions(in_view + unconfirmed, motion, size)
            inferences += len(regions)
            found = [each.detection | {"rank": each.detection["score"]} for each in resting]
            for region in regions:
                found += _detect(detector, picture, region)
            tracked = counter.add(frame, without_duplicates(found))
            unconfirmed = [each["box"] for each in tracked if each["track_id"] is None]
            for each in tracked:
                if (track := each["track_id"]) in followed:
                    followed[track].update(each, frame)
                elif track is not None:
                    followed[track] = FollowedObject(each, frame)
            oldest = frame - settings.max_disappeared
            followed = {n: each for n, each in followed.items() if each.last_seen >= oldest}
    return CountingRun([], counter.crossings, inferences / len(scene.shown), None)


def choose_regions(objects: list[Box], motion: list[Box], size: Size) -> list[Box]:
    """Squares for the objects, and then for the motion that those do not hold."""
    regions = [_square(cluster, TRACK_PADDING, size) for cluster in _clusters(objects, size)]
    left = [box for box in motion if not any(_holds(region, box) for region in regions)]
    return regions + [_square(cluster, MOTION_PADDING, size) for cluster in _clusters(left, size)]


def without_duplicates(found: list[Detection]) -> list[Detection]:
    """NMS by `rank`. Then a box that lies inside a larger one of a similar size is dropped."""
    kept: list[Detection] = []
    for detection in sorted(found, key=lambda each: -each["rank"]):
        if all(iou(detection["box"], other["box"]) <= NMS_IOU for other in kept):
            kept.append(detection)
    return [each for each in kept if not any(_is_part(each["box"], o["box"]) for o in kept)]


def _clusters(boxes: list[Box], size: Size) -> list[list[Box]]:
    """Each first box takes in those near it, unless a box would become too small in the region."""
    clusters = []
    while boxes:
        seed, *others = boxes
        side = max(SMALLEST_REGION, math.sqrt(area_of(seed) / SEED_SHARE))
        reach = side - 0.55 * np.subtract(seed[2:], seed[:2])
        neighbourhood = (*(_centre(seed) - reach), *(_centre(seed) + reach))
        cluster, boxes = [seed], []
        for box in others:
            area = area_of(_square([*cluster, box], TRACK_PADDING, size))
            smallest = min(map(area_of, [*cluster, box]))
            fits = area <= SMALLEST_REGION**2 or smallest >= MEMBER_SHARE * area
            (cluster if fits and _holds(neighbourhood, box) else boxes).append(box)
        clusters.append(cluster)
    return clusters


def _square(boxes: list[Box], padding: float, size: Size) -> Box:
    first, last = np.min(boxes, axis=0)[:2], np.max(boxes, axis=0)[2:]
    side = max(SMALLEST_REGION, int(padding * max(last - first)) // 4 * 4)
    corner = np.minimum((first + last - side) / 2, np.subtract(size, side)).clip(0)
    left, top = map(int, corner)
    return left, top, left + side, top + side


def _detect(detector: falconet.Model, picture: Picture, region: Box) -> list[Detection]:
    """A box that the region's edge cuts gets a low `rank`, so that a whole one wins."""
    left, top, right, bottom = region
    height, width = picture.shape[:2]
    square = np.zeros((bottom - top, right - left, 3), np.uint8)
    square[: height - top, : width - left] = picture[top:bottom, left:right]
    inner_edges = np.array([left, top, width - right, height - bottom]) > EDGE_PIXELS
    found = []
    for detection in detector.predict(square)["detections"]:
        box = np.add(detection["box"], (left, top, left, top)).clip(0, (width, height) * 2)
        is_cut = (inner_edges & (abs(box - region) <= EDGE_PIXELS)).any()
        if area_of(box):
            rank = CUT_WEIGHT * detection["score"] if is_cut else detection["score"]
            found.append(detection | {"box": box.tolist(), "rank": rank})
    return found


def _centre(box: Box) -> np.ndarray:
    return np.add(box[:2], box[2:]) / 2


def _holds(outer: Box, box: Box) -> bool:
    return outer[0] <= box[0] and outer[1] <= box[1] and box[2] <= outer[2] and box[3] <= outer[3]


def _is_part(box: Box, other: Box) -> bool:
    area = area_of(box)
    return (
        MEMBER_SHARE * area_of(other) <= area < area_of(other)
        and shared_area(box, other) > CONTAINED * area
    )
