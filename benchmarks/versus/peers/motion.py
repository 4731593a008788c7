"""A motion gate of Frigate's kind: a small luma plane against its running mean."""

import cv2
import numpy as np

from .detectors import Array

ROWS = 100
MEMORY = 0.01
LEAST_CHANGE = 30
LEAST_AREA = 10


class MotionGate:
    def __init__(self) -> None:
        self._background: Array | None = None

    def opens(self, luma: Array) -> bool:
        size = (ROWS * luma.shape[1] // luma.shape[0], ROWS)
        small = cv2.resize(luma, size, interpolation=cv2.INTER_NEAREST)
        below = np.bincount(small.ravel(), minlength=256).cumsum()
        dark, light = below.searchsorted([0.04 * small.size, 0.96 * small.size])
        stretch = (np.arange(256) - dark) * 255 / max(light - dark, 1)
        small = cv2.GaussianBlur(cv2.LUT(small, stretch.clip(0, 255).astype(np.uint8)), (3, 3), 1)
        if self._background is None:
            self._background = small.astype(np.float32)
            return True
        change = cv2.absdiff(small, cv2.convertScaleAbs(self._background))
        cv2.accumulateWeighted(small, self._background, MEMORY)
        moved = cv2.dilate((change > LEAST_CHANGE).view(np.uint8), np.ones((3, 3), np.uint8))
        outlines, _ = cv2.findContours(moved, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        return any(cv2.contourArea(outline) > LEAST_AREA for outline in outlines)
