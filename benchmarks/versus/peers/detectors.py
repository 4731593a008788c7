"""The two models' inputs and outputs, in OpenCV and numpy, at their makers' thresholds."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from .job import HEIGHT, WIDTH

Array = NDArray[Any]
Found = list[tuple[int, float, list[float]]]
"""Class, score and corners in the source's pixels."""


class Detector:
    side: int
    rgb: bool
    mean: tuple[float, float, float]
    scale: tuple[float, float, float]
    threshold: float
    overlap: float

    def shrink(self, bgr: Array) -> Array:
        return cv2.resize(bgr, (self.side, self.side))

    def tensor(self, small: Array) -> Array:
        planes = small.transpose(2, 0, 1)[:: -1 if self.rgb else 1].astype(np.float32, order="C")
        if any(self.mean):
            planes -= np.array(self.mean, np.float32)[:, None, None]
        planes *= 1 / np.array(self.scale, np.float32)[:, None, None]
        return planes[None]

    def candidates(self, outputs: Sequence[Array]) -> tuple[Array, Array, Array]:
        """Corners as fractions of the picture, scores and classes."""
        raise NotImplementedError

    def detections(self, outputs: Sequence[Array]) -> Found:
        corners, scores, classes = self.candidates(outputs)
        if not len(scores):
            return []
        corners = corners.clip(0, 1) * [WIDTH, HEIGHT, WIDTH, HEIGHT]
        boxes = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])
        kept = cv2.dnn.NMSBoxesBatched(
            boxes.tolist(), scores.tolist(), classes.tolist(), self.threshold, self.overlap
        )
        return [
            (int(classes[n]), round(float(scores[n]), 3), corners[n].round(1).tolist())
            for n in kept
        ]


class FastestDet(Detector):
    side, rgb, mean, scale = 352, False, (0, 0, 0), (255, 255, 255)
    threshold, overlap = 0.65, 0.45

    def candidates(self, outputs: Sequence[Array]) -> tuple[Array, Array, Array]:
        grid = outputs[0][0]
        scores = grid[0] ** 0.6 * grid[5:].max(axis=0) ** 0.4
        y, x = np.nonzero(scores > self.threshold)
        cells = grid[:, y, x].T
        centres = (np.column_stack([x, y]) + np.tanh(cells[:, 1:3])) / grid.shape[1]
        halves = 0.5 / (1 + np.exp(-cells[:, 3:5]))
        return np.hstack([centres - halves, centres + halves]), scores[y, x], cells[:, 5:].argmax(1)


class PicoDet(Detector):
    side, rgb, mean, scale = 320, True, (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
    threshold, overlap = 0.4, 0.6

    def candidates(self, outputs: Sequence[Array]) -> tuple[Array, Array, Array]:
        by_shape = {output.shape[1:]: output[0] for output in outputs}
        corners, scores, classes = [], [], []
        for stride in (8, 16, 32, 64):
            across = self.side // stride
            level = by_shape[across**2, 80]
            cells, kinds = np.divmod(np.flatnonzero(level > self.threshold), 80)
            bins = np.exp(by_shape[across**2, 32][cells].reshape(-1, 4, 8))
            reach = bins @ np.arange(8) / bins.sum(axis=2)
            centres = np.column_stack([cells % across, cells // across]) + 0.5
            corners.append(np.hstack([centres - reach[:, :2], centres + reach[:, 2:]]) / across)
            scores.append(level[cells, kinds])
            classes.append(kinds)
        return np.concatenate(corners), np.concatenate(scores), np.concatenate(classes)


DETECTORS = {"fastestdet": FastestDet(), "picodet": PicoDet()}
