"""Which boxes of a picture are blurred, given what a detector found at about that time.

A detector misses a person in some frames, and a clip has frames that no detector saw. So the
results before and after a picture count too, with boxes that grow by how far the object may have
moved. No tracker is used: it needs several detections to start, and filters and masks come first.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from falconet.config.area import Fractions

# These were chosen on the first 200 frames of PETS 2009 S2.L1, with benchmarks/privacy.py.
MARGIN = 0.15
"""Around each box, as a share of its longer side."""
SPEED = 0.6
"""How far a box grows in a second, as a share of its longer side."""
HOLD_SECONDS = 1.0
"""A detection counts for this long before and after its frame."""
MAX_DISTANCE = 0.6
"""Seconds from a picture to the nearest result. Further away, a person may have come unseen."""

Boxes = NDArray[np.float32]
"""Rows of left, top, right and bottom, in fractions of the frame."""

WHOLE_FRAME: Boxes = np.array([[0, 0, 1, 1]], np.float32)


@dataclass(frozen=True, slots=True)
class BlurResult:
    """What one result of a detector has of the labels to blur."""

    scene_time: float
    boxes: Boxes
    aspect: float
    """The frame's width over its height."""
    time_error: float = 0.0
    """Seconds by which the main stream's picture of this moment may differ from the substream's."""
    reach: float = MAX_DISTANCE


def is_covered(results: Iterable[BlurResult], scene_time: float) -> bool:
    """Whether a result is near enough to say who is in a picture of this moment."""
    return any(abs(result.scene_time - scene_time) <= result.reach for result in results)


def boxes_at(results: Iterable[BlurResult], scene_time: float) -> tuple[Boxes, Boxes]:
    """The boxes to blur, and the width and height of the object in each, with its margin."""
    boxes, sizes = [np.empty((0, 4), np.float32)], [np.empty((0, 2), np.float32)]
    for result in results:
        if (seconds := abs(result.scene_time - scene_time)) > HOLD_SECONDS:
            continue
        size = result.boxes[:, 2:] - result.boxes[:, :2]
        shape = np.array([result.aspect, 1], np.float32)
        longer = (size * shape).max(axis=1, keepdims=True) / shape
        growth = longer * (MARGIN + SPEED * (seconds + result.time_error))
        boxes.append(result.boxes + np.hstack([-growth, growth]))
        sizes.append(size + 2 * MARGIN * longer)
    return np.vstack(boxes), np.vstack(sizes)


def outside(crop: Fractions | None) -> Boxes:
    """The parts of the frame in which no model looks."""
    x1, y1, x2, y2 = crop or (0, 0, 1, 1)
    sides = [(0, 0, x1, 1), (x2, 0, 1, 1), (0, 0, 1, y1), (0, y2, 1, 1)]
    return as_boxes([side for side in sides if side[0] < side[2] and side[1] < side[3]])


def as_boxes(rows: Sequence[Sequence[float]]) -> Boxes:
    return np.array(rows, np.float32).reshape(-1, 4)
