"""A frame as a grid of brightness cells, and the places in it that have changed."""

import math
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from falconet import _core
from falconet.config.area import Fractions
from falconet.config.scene import MotionConfig
from falconet.families.inputs import Box
from falconet.preprocess import Frame, Preprocessor

COLUMNS, ROWS = 256, 144  # the smallest object that a 320-pixel detector finds covers a few cells
FADE_RATE = 4  # levels a second: a change of the light that is slower than this is not motion
MAX_MOVING_SHARE = 0.5  # of the grid; with more, the camera has moved or the light has changed
MAX_AREAS = 128  # more are rain, snow or noise
# Motion in which nothing is detected is constant once it has returned for this long, with no
# longer pause than the second figure. A clock changes each second; a walker soon leaves a cell.
CONSTANT_SECONDS, CONSTANT_PAUSE = 5.0, 3.0
CONSTANT_SHARE = 0.6  # of the cells under a box

Luma = NDArray[np.uint8]

_SHRINK = Preprocessor(COLUMNS, ROWS, order="gray", dtype="uint8")


class LumaGrid:
    """The cells cover the camera's `crop`."""

    def __init__(self, crop: Fractions | None, config: MotionConfig) -> None:
        self._crop = crop or (0, 0, 1, 1)
        self._masks = config.masks

    def area(self, frame: Frame) -> Box:
        left, top, right, bottom = self._crop
        width, height = frame.width, frame.height
        return left * width, top * height, right * width, bottom * height

    def luma(self, frame: Frame) -> Luma:
        return _SHRINK(frame, crop=self.area(frame)).reshape(ROWS, COLUMNS)

    @cached_property
    def watched(self) -> Luma:
        """0 inside the motion masks, and 1 elsewhere."""
        watched = np.ones((ROWS, COLUMNS), np.uint8)
        left, top, right, bottom = self._crop
        across = (left + (np.arange(COLUMNS) + 0.5) * (right - left) / COLUMNS).tolist()
        for row, cells in enumerate(watched):
            y = top + (row + 0.5) * (bottom - top) / ROWS
            for mask in self._masks.values():
                heights = [point[1] for point in mask.points]
                if min(heights) <= y <= max(heights):
                    cells[[not _core.distance_outside(mask.points, x, y, 1) for x in across]] = 0
        return watched


class MotionMap:
    """Each cell is compared with its value when it last showed motion, so slow movement adds up."""

    def __init__(self, grid: LumaGrid, config: MotionConfig) -> None:
        self._grid = grid
        self._threshold = config.threshold
        self._min_squares = math.floor(config.min_area * COLUMNS * ROWS) + 1
        self._reference: Luma | None = None
        self._faded = 0

    def update(self, luma: Luma, area: Box, now: float) -> list[Box] | None:
        """What has moved, in pixels of the frame. None if that cannot be told from this frame."""
        faded, self._faded = self._faded, math.floor(now * FADE_RATE)
        if self._reference is None:
            self._reference = luma
            return None
        fade = min(abs(self._faded - faded), 255)
        cells, self._reference = _core.moving_boxes(
            luma, self._reference, self._grid.watched, self._threshold, self._min_squares, fade
        )
        moving = sum((x2 - x1) * (y2 - y1) for x1, y1, x2, y2 in cells)
        if len(cells) > MAX_AREAS or moving > MAX_MOVING_SHARE * luma.size:
            self._reference = luma
            return None
        left, top, right, bottom = area
        across, down = (right - left) / COLUMNS, (bottom - top) / ROWS
        return [
            (left + x1 * across, top + y1 * down, left + x2 * across, top + y2 * down)
            for x1, y1, x2, y2 in cells
        ]


class ConstantMotion:
    """Learns where motion goes on without an object: a clock in the picture, a tree or a flag."""

    def __init__(self, area: Box) -> None:
        self._area = area
        self._first = np.zeros((ROWS, COLUMNS))
        self._last = np.full((ROWS, COLUMNS), -np.inf)

    def add(self, box: Box, now: float) -> bool:
        """Notes motion that lies on no object. True if there has long been such motion there."""
        cells = cells_under(box, self._area)
        first, last = self._first[cells], self._last[cells]
        first[abs(now - last) > CONSTANT_PAUSE] = now
        last[:] = now
        return bool(np.count_nonzero(first <= now - CONSTANT_SECONDS) > CONSTANT_SHARE * first.size)

    def forget(self, box: Box) -> None:
        """An object was detected there. Without this, steady traffic would become constant."""
        self._last[cells_under(box, self._area)] = -np.inf


def cells_under(box: Box, area: Box) -> tuple[slice, slice]:
    """The rows and columns of the grid that a box covers: at least two of each."""
    left, top, right, bottom = area
    across, down = COLUMNS / (right - left), ROWS / (bottom - top)
    rows = _span((box[1] - top) * down, (box[3] - top) * down, ROWS)
    return rows, _span((box[0] - left) * across, (box[2] - left) * across, COLUMNS)


def _span(start: float, end: float, count: int) -> slice:
    first = max(0, min(round(start), count - 2))
    return slice(first, max(round(end), first + 2))
