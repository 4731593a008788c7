"""PicoDet, exported without its post-processing: scores and side distributions at four strides."""

import numpy as np

from falconet.models.families.base import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    Outputs,
    Probe,
    Shapes,
    softmax,
)
from falconet.models.families.detector import Candidates, Detector
from falconet.preprocess import Preprocessor

STRIDES = (8, 16, 32, 64)
BINS = 8


def _levels(outputs: Shapes, size: tuple[int, int]) -> list[tuple[str, str]] | None:
    """The names of the scores and the boxes at each stride. Exporters order them variously."""
    levels = []
    for stride in STRIDES:
        cells = -(-size[0] // stride) * -(-size[1] // stride)
        names = [name for name, shape in outputs.items() if shape[:-1] == (1, cells)]
        # A stable sort: with 32 classes the shapes are alike, and scores come first.
        names.sort(key=lambda name: outputs[name][2] == 4 * BINS)
        if len(names) != 2 or outputs[names[1]][2] != 4 * BINS:
            return None
        levels.append((names[0], names[1]))
    return levels


class PicoDet(Detector):
    expects = f"[1,cells,classes] and [1,cells,{4 * BINS}] for each of the strides {STRIDES}"
    default_threshold = 0.4
    default_size = (320, 320)
    overlap = 0.6

    @classmethod
    def count_classes(cls, probe: Probe) -> int | None:
        outputs, size = probe.shapes, probe.size
        counts = {outputs[scores][2] for scores, _ in _levels(outputs, size) or ()}
        return counts.pop() if len(counts) == 1 else None

    def recipe(self) -> Preprocessor:
        return self.preparing(self.size, "rgb", IMAGENET_MEAN, IMAGENET_STD, fit="stretch")

    def candidates(self, outputs: Outputs, width: int, height: int) -> Candidates:
        levels = _levels({name: array.shape for name, array in outputs.items()}, (width, height))
        found = []
        for stride, (score_name, box_name) in zip(STRIDES, levels or (), strict=True):
            scores = outputs[score_name][0]
            cells, classes = np.divmod(np.flatnonzero(scores > self.threshold), scores.shape[1])
            sides = softmax(outputs[box_name][0, cells].reshape(-1, 4, BINS)) @ np.arange(BINS)
            rows, columns = np.divmod(cells, -(-width // stride))
            centres = np.stack([columns, rows], axis=1) + 0.5
            boxes = (
                np.concatenate([centres - sides[:, :2], centres + sides[:, 2:]], axis=1) * stride
            )
            found.append((boxes.clip(0, [width, height] * 2), scores[cells, classes], classes))
        return Candidates(*(np.concatenate(parts) for parts in zip(*found, strict=True)))
