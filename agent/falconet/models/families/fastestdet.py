"""FastestDet: one grid, one box and one class for each cell."""

import numpy as np

from falconet.models.families.base import Outputs, Probe
from falconet.models.families.detector import Candidates, Detector, corners
from falconet.preprocess import Preprocessor

STRIDE = 16


class FastestDet(Detector):
    expects = f"one output [1,5+classes,H/{STRIDE},W/{STRIDE}]"
    default_threshold = 0.65
    default_size = (352, 352)
    overlap = 0.45

    @classmethod
    def count_classes(cls, probe: Probe) -> int | None:
        size = probe.size
        match list(probe.shapes.values()):
            case [(1, channels, rows, columns)] if channels > 5:
                fits = (columns, rows) == (-(-size[0] // STRIDE), -(-size[1] // STRIDE))
                return channels - 5 if fits else None
        return None

    def recipe(self) -> Preprocessor:
        return self.preparing(self.size, "bgr", (0, 0, 0), (255, 255, 255), fit="stretch")

    def candidates(self, outputs: Outputs, width: int, height: int) -> Candidates:
        (grid,) = (output[0] for output in outputs.values())
        scores = grid[0] ** 0.6 * grid[5:].max(axis=0) ** 0.4
        rows, columns = np.nonzero(scores > self.threshold)
        cells = grid[:, rows, columns].T
        centres = (np.stack([columns, rows], axis=1) + np.tanh(cells[:, 1:3])) / scores.shape[::-1]
        sizes = 1 / (1 + np.exp(-cells[:, 3:5]))
        boxes = corners(centres, sizes, width, height)
        return Candidates(boxes, scores[rows, columns], cells[:, 5:].argmax(axis=1))
